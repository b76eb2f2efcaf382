"""UDA (Xie et al., 2020): sharpened soft targets above a threshold, and training signal annealing."""

import math
from typing import Literal

import torch.nn.functional as F
from torch import Tensor

from vlssl.methods import Method, Positive, Probability, Setup, Step, Targets, confident, sharpen


class UDA(Method):
    reads_weak_view = False

    def __init__(
        self,
        setup: Setup,
        *,
        threshold: Probability = 0.8,
        temperature: Positive = 0.4,
        annealing: Literal["none", "linear", "exp", "log"] = "none",
    ) -> None:
        super().__init__(setup)
        self.threshold, self.temperature, self.annealing = threshold, temperature, annealing

    def select(self, probs: Tensor, index: Tensor, step: int) -> Targets:
        return confident(probs, self.threshold, sharpen(probs, self.temperature))

    def further_losses(self, step: Step, targets: Targets) -> dict[str, Tensor]:
        """Annealing leaves out a labelled image whose own class is already above a rising ceiling."""
        if self.annealing == "none":
            return {}
        done, chance = step.number / self.setup.steps, 1 / self.setup.classes
        rise = {"linear": done, "exp": math.exp(5 * (done - 1)), "log": 1 - math.exp(-5 * done)}
        losses = F.cross_entropy(step.seen["labelled"].logits, step.labels, reduction="none")
        kept = (-losses).exp() <= chance + (1 - chance) * rise[self.annealing]
        return {"labelled": (kept * losses).sum() / kept.sum().clamp_min(1)}
