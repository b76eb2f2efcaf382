"""Dash (Xu et al., 2021): keep the images whose own loss is below a bound that shrinks."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from vlssl.data.view_makers import Use, View
from vlssl.methods.base import Method, Positive, Probability, Setup, Step, Targets

LOWEST_BOUND = 0.05  # once the bound reaches this, the targets become hard
TEMPERATURE = 0.5  # sharpens the targets until then
SHRINKING = 1.27  # γ, the factor from one stage's bound to the next
MARGIN = 1.0001  # C, the first bound over ρ₀


class Dash(Method):
    """w = [CE(z_weak, target) ≤ ρ], where ρ = max(C · γ^−j · ρ₀, 0.05) in stage j.

    ρ₀ is the mean loss of the labelled images' strong views over the last tenth of the warm-up. USB measures
    it on the test set, which training may not see here.

    Args:
        warmup: The share of the run that trains on the labels alone.
        stages: How many stages the run is divided into.
    """

    views = {**Method.views, "labelled_strong": View(Use.PIXELS, strong=True, labelled=True)}
    reads_weak_view = False
    loss_sum: Tensor
    batches: Tensor

    def __init__(self, setup: Setup, *, warmup: Probability = 0.01, stages: Positive = 20.0) -> None:
        super().__init__(setup)
        self.warmup = math.ceil(warmup * setup.steps)
        self.stages = stages
        self.register_buffer("loss_sum", torch.tensor(0.0))
        self.register_buffer("batches", torch.tensor(0))

    def choose_targets(self, probs: Tensor, step: Step) -> Targets:
        """Measure ρ₀ at the end of the warm-up, and then `select`."""
        if self.warmup - self.warmup // 10 <= step.number <= self.warmup:
            self.loss_sum += F.cross_entropy(step.run(step.pixels("labelled_strong")).logits, step.labels)
            self.batches += 1
        return super().choose_targets(probs, step)

    def bound(self, step: int) -> Tensor:
        """ρ at this step."""
        stage = self.stages * step // self.setup.steps
        return (MARGIN * SHRINKING**-stage * self.loss_sum / self.batches.clamp_min(1)).clamp_min(
            LOWEST_BOUND
        )

    def select(self, probs: Tensor, index: Tensor, step: int) -> Targets:
        labels = probs.argmax(1)
        bound = self.bound(step)
        log_probs = probs.clamp_min(1e-30).log()
        hard = F.one_hot(labels, self.setup.classes).to(probs.dtype)
        soft = torch.where(bound > LOWEST_BOUND, (log_probs / TEMPERATURE).softmax(1), hard)
        kept = (-(soft * log_probs).sum(1) <= bound) & (step >= self.warmup)
        return Targets(labels, kept.to(probs.dtype), soft)
