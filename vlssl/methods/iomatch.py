"""IOMatch (Li et al., 2023): images from outside the classes are learnt as one more class."""

from typing import Literal

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from vlssl.methods import (
    Alignment,
    Count,
    Method,
    Probability,
    Projection,
    Setup,
    Step,
    Targets,
    Use,
    View,
    Weight,
    confident,
)

# Its authors align over 128 batches with 20 known classes or more, and not at all with CIFAR-10's six.
ALIGN_BATCHES = 128
ALIGN_FROM_CLASSES = 20
OUTLIER_THRESHOLD = 0.5  # the outlier score from which an image gets no closed-set pseudo-label


class IOMatch(Method):
    """One-against-rest classifiers estimate which images are outliers, and an open-set head learns from that.

    Args:
        threshold: The confidence from which a closed-set pseudo-label counts.
        open_threshold: The same for an open-set target.
        binary_weight: Multiplies the one-against-rest loss.
        open_weight: Multiplies the open-set loss.
        projection: The width of the features that both further heads see.
        align_batches: How many batches distribution alignment averages over, or None for no alignment.
        warmup: The share of the run before the open-set loss begins.
    """

    views = {"weak": View(Use.TEACHER), "strong": View(Use.ALL, strong=True)}
    outliers: Tensor

    def __init__(
        self,
        setup: Setup,
        *,
        threshold: Probability = 0.95,
        open_threshold: Probability = 0.5,
        binary_weight: Weight = 1.0,
        open_weight: Weight = 1.0,
        projection: Count = 128,
        align_batches: Count | Literal["auto"] | None = "auto",
        warmup: Probability = 1 / 256,
    ) -> None:
        super().__init__(setup)
        self.threshold = threshold
        self.open_threshold = open_threshold
        self.start = warmup * setup.steps
        self.binary_weight = binary_weight
        self.open_weight = open_weight
        if align_batches == "auto":
            align_batches = ALIGN_BATCHES if setup.classes >= ALIGN_FROM_CLASSES else None
        self.align = Alignment(setup.classes, align_batches) if align_batches else nn.Identity()
        self.project = Projection(setup.width, projection, unit=False)
        self.binary = nn.Linear(projection, 2 * setup.classes, bias=False)
        self.open = nn.Linear(projection, setup.classes + 1)
        nn.init.xavier_normal_(self.binary.weight)
        nn.init.xavier_normal_(self.open.weight)
        nn.init.zeros_(self.open.bias)
        self.register_buffer("outliers", torch.tensor(0.0))

    def _one_against_rest(self, features: Tensor) -> tuple[Tensor, ...]:
        """For each class, the log-probabilities that an image lies outside it, and inside."""
        return self.binary(self.project(features)).unflatten(1, (2, -1)).log_softmax(1).unbind(1)

    def choose_targets(self, probs: Tensor, step: Step) -> Targets:
        """Select the confident inliers, and note the open-set targets (images, classes + 1).

        With o (images, classes) the one-against-rest probabilities of lying inside each class, an open-set
        target is p · o for the classes, and the outlier score Σ p · (1 − o) for the last entry.
        """
        probs = self.align(probs)
        outside, inside = self._one_against_rest(step.seen["weak"].features)
        outlier_score = (probs * outside.exp()).sum(1)
        open_probs = torch.cat([probs * inside.exp(), outlier_score[:, None]], dim=1)  # (images, classes + 1)
        step.notes["iomatch"] = confident(open_probs, self.open_threshold, soft=open_probs)
        self.outliers.copy_((outlier_score >= OUTLIER_THRESHOLD).to(probs).mean())
        targets = confident(probs, self.threshold, soft=probs)
        return targets._replace(weights=targets.weights * (outlier_score < OUTLIER_THRESHOLD))

    def further_losses(self, step: Step, targets: Targets) -> dict[str, Tensor]:
        """The one-against-rest loss with the hardest negative class, and the open-set head's loss."""
        outside, inside = self._one_against_rest(step.seen["labelled"].features)
        hardest = (-outside).scatter(1, step.labels[:, None], 0).amax(1)
        logits = self.open(self.project(step.seen["strong"].features))
        open_loss = self.loss(logits, step.notes["iomatch"], step.number)
        return {
            "binary": self.binary_weight * (F.nll_loss(inside, step.labels) + hardest.mean()),
            "open": self.open_weight * (step.number >= self.start) * open_loss,
        }

    def statistics(self) -> dict[str, Tensor]:
        return {"outliers": self.outliers}
