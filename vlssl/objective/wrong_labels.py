"""Controls that show what a frozen teacher's wrong pseudo-labels do. They read the hidden labels."""

from typing import Literal

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from vlssl.methods.base import Targets

Treatment = Literal["keep", "drop", "correct", "classification_only", "contrastive_only"]


class WrongLabelControl(nn.Module):
    """Changes the targets after the method has chosen them, so every treatment starts from one selection.

    Each function takes the targets of the pool images `index` (images,).

    Args:
        truth: (pool images,), the true classes. An image of no class has a negative number.
        treatment: What becomes of the wrong pseudo-labels.
    """

    def __init__(self, truth: Tensor, treatment: Treatment) -> None:
        super().__init__()
        self.truth = nn.Buffer(truth, persistent=False)
        self.treatment = treatment

    def for_any_loss(self, targets: Targets, index: Tensor) -> Targets:
        """The targets that the student learns from in at least one loss. These are the ones to log."""
        if self.treatment == "drop":
            return self._without_wrong(targets, index)
        if self.treatment == "correct":  # an image of no class has no right label, so it is dropped
            return self._without_wrong(self._corrected(targets, index), index)
        return targets

    def for_classification(self, targets: Targets, index: Tensor) -> Targets:
        return self._without_wrong(targets, index) if self.treatment == "contrastive_only" else targets

    def for_contrastive(self, targets: Targets, index: Tensor) -> Targets:
        return self._without_wrong(targets, index) if self.treatment == "classification_only" else targets

    def _is_wrong(self, targets: Targets, index: Tensor) -> Tensor:
        """A method's negative label means that it gives none."""
        return (targets.labels != self.truth[index]) & (targets.labels >= 0)

    def _without_wrong(self, targets: Targets, index: Tensor) -> Targets:
        return targets._replace(weights=targets.weights.masked_fill(self._is_wrong(targets, index), 0))

    def _corrected(self, targets: Targets, index: Tensor) -> Targets:
        truth = self.truth[index]
        changes = self._is_wrong(targets, index) & (truth >= 0)
        soft = targets.soft
        if soft is not None:
            one_hot = F.one_hot(truth.clamp_min(0), soft.shape[1]).to(soft.dtype)
            soft = torch.where(changes[:, None], one_hot, soft)
        return Targets(torch.where(changes, truth, targets.labels), targets.weights, soft)
