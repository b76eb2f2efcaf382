"""ReMixMatch (Berthelot et al., 2020): MixMatch on strong views, with aligned guesses and rotations."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from vlssl.methods import (
    Count,
    Method,
    Momentum,
    MovingMean,
    Positive,
    Probability,
    Setup,
    Step,
    Targets,
    Use,
    View,
    VlsslError,
    Weight,
    align,
    confident,
    mixup,
    sharpen,
)

ROTATION_WEIGHT = 0.5  # the default
QUARTER_TURNS = 4


class ReMixMatch(Method):
    """Distribution alignment and augmentation anchoring: the weak view's guess trains two strong views.

    Args:
        temperature: Sharpens the guessed labels.
        alpha: Of MixUp's Beta(α, α).
        unmixed_weight: Multiplies the loss on the first strong view before mixing.
        rotation_weight: Multiplies the loss for predicting rotations. None is 0.5, or 0 for cached features.
        momentum: Of the alignment's moving mean, or None to suit the run's length.
        ramp: The share of the run over which the unlabelled losses rise from 0.
        ease_in: The steps over which the mixing and those losses rise from 0.
    """

    views = {
        "labelled": View(Use.PIXELS, labelled=True),
        "strong": View(Use.ALL, strong=True),
        "second_strong": View(Use.PIXELS, strong=True),
        "weak": View(Use.TEACHER),
    }
    student_view = None
    default_weight = 1.5
    counts: Tensor

    def __init__(
        self,
        setup: Setup,
        *,
        temperature: Positive = 0.5,
        alpha: Positive = 0.75,
        unmixed_weight: Weight = 0.5,
        rotation_weight: Weight | None = None,
        momentum: Momentum | None = None,
        ramp: Probability = 1 / 64,
        ease_in: Count | None = None,
    ) -> None:
        super().__init__(setup)
        if rotation_weight and setup.cached:
            raise VlsslError("Cached features cannot be rotated. Set method.rotation_weight=0.")
        self.temperature = temperature
        self.alpha = alpha
        self.ramp = ramp
        self.ease_in = (ease_in or 0) / setup.steps  # as a share of the run, which may be above 1
        self.unmixed_weight = unmixed_weight
        if rotation_weight is None:
            rotation_weight = 0.0 if setup.cached else ROTATION_WEIGHT
        self.rotation_weight = rotation_weight
        self.rotation = nn.Linear(setup.width, QUARTER_TURNS) if self.rotation_weight else None
        self.usual = MovingMean(setup.classes, setup.momentum(momentum))
        self.register_buffer("counts", setup.class_counts())

    def select(self, probs: Tensor, index: Tensor, step: int) -> Targets:
        """Align `probs` (images, classes) to the labels' class prior, and sharpen. All weights are 1."""
        shares = self.counts.to(probs) / self.counts.sum()
        guess = sharpen(align(probs, self.usual(probs), shares), self.temperature)
        return confident(guess, 0, soft=guess)

    def further_losses(self, step: Step, targets: Targets) -> dict[str, Tensor]:
        """Cross-entropies on the mix of all four views, on the unmixed strong view, and on its rotation."""
        assert targets.soft is not None
        given = F.one_hot(step.labels, self.setup.classes).to(targets.soft)
        count = len(step.labels)
        pixels = torch.cat([step.pixels(name) for name in self.views])
        ease = self.setup.ramp(step.number, self.ease_in)
        mixed, wanted = mixup(pixels, torch.cat([given, *[targets.soft] * 3]), self.alpha, ease)
        logits = step.run(mixed).logits
        ramp = ease * self.setup.ramp(step.number, self.ramp)
        losses = {
            "labelled": F.cross_entropy(logits[:count], wanted[:count]),
            "unlabelled": ramp * F.cross_entropy(logits[count:], wanted[count:]),
            "unmixed": ramp * self.unmixed_weight * F.cross_entropy(step.seen["strong"].logits, targets.soft),
        }
        if self.rotation:
            strong = step.pixels("strong")
            turns = torch.randint(QUARTER_TURNS, [len(strong)])
            turned = [image.rot90(k, (1, 2)) for image, k in zip(strong, turns.tolist(), strict=True)]
            guessed = self.rotation(step.run(torch.stack(turned)).features)
            rotation = F.cross_entropy(guessed, turns.to(strong.device))
            losses["rotation"] = ease * self.rotation_weight * rotation
        return losses
