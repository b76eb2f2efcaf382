"""UDA (Xie et al., 2020): sharpened soft targets above a threshold, and training signal annealing."""

import math
from typing import Literal

import torch.nn.functional as F
from torch import Tensor

from vlssl.methods import Method, Positive, Probability, Setup, Step, Targets, confident, sharpen

ANNEALING_RATE = 5  # the paper's, in its exponential and logarithmic schedules


class UDA(Method):
    """FixMatch with soft targets.

    Args:
        threshold: The confidence from which a target counts.
        temperature: Sharpens the targets.
        annealing: The schedule of training signal annealing.
    """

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
        self.threshold = threshold
        self.temperature = temperature
        self.annealing = annealing

    def select(self, probs: Tensor, index: Tensor, step: int) -> Targets:
        return confident(probs, self.threshold, sharpen(probs, self.temperature))

    def further_losses(self, step: Step, targets: Targets) -> dict[str, Tensor]:
        """Annealing leaves out a labelled image whose own class is already above a rising ceiling."""
        if self.annealing == "none":
            return {}
        done = step.number / self.setup.steps
        chance = 1 / self.setup.classes
        rise = {
            "linear": done,
            "exp": math.exp(ANNEALING_RATE * (done - 1)),
            "log": 1 - math.exp(-ANNEALING_RATE * done),
        }
        losses = F.cross_entropy(step.seen["labelled"].logits, step.labels, reduction="none")
        kept = (-losses).exp() <= chance + (1 - chance) * rise[self.annealing]
        return {"labelled": (kept * losses).sum() / kept.sum().clamp_min(1)}
