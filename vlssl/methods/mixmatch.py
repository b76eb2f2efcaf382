"""MixMatch (Berthelot et al., 2019): guess labels from two views, then train on mixes of all the images."""

import torch
import torch.nn.functional as F
from torch import Tensor

from vlssl.methods import (
    Count,
    Method,
    Positive,
    Probability,
    Setup,
    Step,
    Targets,
    Use,
    View,
    confident,
    mixup,
    sharpen,
)


class MixMatch(Method):
    """Cross-entropy on the mixed labelled images, and squared error on the mixed unlabelled ones.

    Args:
        temperature: Sharpens the guessed labels.
        alpha: Of MixUp's Beta(α, α).
        ramp: The share of the run over which L_u rises from 0.
        ease_in: The steps over which the mixing and L_u rise from 0.
    """

    views = {
        "labelled": View(Use.PIXELS, labelled=True),
        "weak": View(Use.TEACHER),
        "second_weak": View(Use.TEACHER),
    }
    student_view = None
    default_weight = 10.0

    def __init__(
        self,
        setup: Setup,
        *,
        temperature: Positive = 0.5,
        alpha: Positive = 0.5,
        ramp: Probability = 0.4,
        ease_in: Count | None = None,
    ) -> None:
        super().__init__(setup)
        self.temperature = temperature
        self.alpha = alpha
        self.ramp = ramp
        self.ease_in = (ease_in or 0) / setup.steps  # as a share of the run, which may be above 1

    def choose_targets(self, probs: Tensor, step: Step) -> Targets:
        """The sharpened mean (images, classes) of the two weak views' probabilities, with weight 1."""
        guess = sharpen((probs + step.seen["second_weak"].logits.softmax(1)) / 2, self.temperature)
        return confident(guess, 0, soft=guess)

    def further_losses(self, step: Step, targets: Targets) -> dict[str, Tensor]:
        """MixUp over all three views, then L_s on the labelled rows and L_u on the others."""
        assert targets.soft is not None
        given = F.one_hot(step.labels, self.setup.classes).to(targets.soft)
        count = len(step.labels)
        pixels = torch.cat([step.pixels(name) for name in self.views])
        ease = self.setup.ramp(step.number, self.ease_in)
        mixed, wanted = mixup(pixels, torch.cat([given, targets.soft, targets.soft]), self.alpha, ease)
        logits = step.run(mixed).logits
        ramp = ease * self.setup.ramp(step.number, self.ramp)
        return {
            "labelled": F.cross_entropy(logits[:count], wanted[:count]),
            "unlabelled": ramp * F.mse_loss(logits[count:].softmax(1), wanted[count:]),
        }
