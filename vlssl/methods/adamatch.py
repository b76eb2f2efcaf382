"""AdaMatch (Berthelot et al., 2022): align to the labelled images, and take the threshold from them too."""

import torch
from torch import Tensor

from vlssl.methods import (
    Count,
    Method,
    Momentum,
    MovingMean,
    Probability,
    Setup,
    Step,
    Targets,
    Use,
    View,
    align,
    confident,
)


class AdaMatch(Method):
    """w = [max p̃ ≥ τ · the labelled images' mean confidence], where p̃ is aligned to their mean prediction.

    Args:
        threshold: τ.
        momentum: Of the two moving means, or None to suit the run's length.
        ease_in: The steps over which the unlabelled loss rises from 0.
    """

    views = {"labelled": View(Use.EARLY, labelled=True), **Method.views}
    reads_weak_view = False
    wanted: Tensor  # the moving mean of the labelled images' probabilities
    bar: Tensor  # this step's confidence threshold

    def __init__(
        self,
        setup: Setup,
        *,
        threshold: Probability = 0.95,
        momentum: Momentum | None = None,
        ease_in: Count | None = None,
    ) -> None:
        super().__init__(setup)
        self.threshold = threshold
        self.rate = 1 - setup.momentum(momentum)
        self.ease_in = (ease_in or 0) / setup.steps  # as a share of the run, which may be above 1
        self.usual = MovingMean(setup.classes, setup.momentum(momentum))
        self.register_buffer("wanted", torch.full((setup.classes,), 1 / setup.classes))
        self.register_buffer("bar", torch.tensor(0.0))

    def choose_targets(self, probs: Tensor, step: Step) -> Targets:
        """Align `probs` (images, classes), and keep those above τ times the labels' mean confidence."""
        labelled = step.seen["labelled"].logits.softmax(1)
        self.wanted.lerp_(labelled.mean(0), self.rate)
        self.bar.copy_(self.threshold * labelled.amax(1).mean())
        return confident(align(probs, self.usual(probs), self.wanted), self.bar)

    def loss(self, logits: Tensor, targets: Targets, step: int) -> Tensor:
        return self.setup.ramp(step, self.ease_in) * super().loss(logits, targets, step)

    def statistics(self) -> dict[str, Tensor]:
        return {"threshold": self.bar}
