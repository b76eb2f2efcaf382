"""Dash (Xu et al., 2021): keep the images whose own loss is below a bound that shrinks."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from vlssl.data.viewers import Use, View
from vlssl.methods.base import Method, Positive, Probability, Setup, Step, Targets

FLOOR = 0.05
SHARPENING = 0.5
SHRINKING = 1.27  # γ, the factor from one stage's bound to the next
MARGIN = 1.0001  # C, the first bound over ρ₀


class Dash(Method):
    """ρ₀ is the mean loss of the labelled images' strong views over the last tenth of the warm-up.

    USB measures it on the test set, which training may not see here.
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
        if self.warmup - self.warmup // 10 <= step.number <= self.warmup:
            self.loss_sum += F.cross_entropy(step.run(step.pixels("labelled_strong")).logits, step.labels)
            self.batches += 1
        return super().choose_targets(probs, step)

    def bound(self, step: int) -> Tensor:
        stage = self.stages * step // self.setup.steps
        return (MARGIN * SHRINKING**-stage * self.loss_sum / self.batches.clamp_min(1)).clamp_min(FLOOR)

    def select(self, probs: Tensor, index: Tensor, step: int) -> Targets:
        labels, bound = probs.argmax(1), self.bound(step)
        log_probs = probs.clamp_min(1e-30).log()
        hard = F.one_hot(labels, self.setup.classes).to(probs.dtype)
        soft = torch.where(bound > FLOOR, (log_probs / SHARPENING).softmax(1), hard)
        kept = (-(soft * log_probs).sum(1) <= bound) & (step >= self.warmup)
        return Targets(labels, kept.to(probs.dtype), soft)
