"""FreeMatch (Wang et al., 2023): thresholds that follow the model's confidence, and a fairness term."""

from typing import Annotated

import torch
from pydantic import Field
from torch import Tensor

from vlssl.methods.base import Method, Momentum, Probability, Setup, Targets, histogram


def _ratio_shares(probs: Tensor, counts: Tensor) -> Tensor:
    """normalise(probs / counts), where a division by zero gives 0."""
    # The floor keeps the ratio finite for a class whose moving share has decayed to almost nothing.
    ratio = probs * torch.where(counts > 0, counts.clamp_min(1e-30).reciprocal(), 0)
    return ratio / ratio.sum().clamp_min(1e-30)


class AdaptiveThresholds(Method):
    """FreeMatch's selection, which PEPL shares: w = [max p ≥ τ_t · p̃_ŷ / max p̃].

    Args:
        momentum: Of the moving averages, or None to suit the run's length.
        initial_threshold: Where τ_t and p̃ start, or None for the paper's 1 / classes.
    """

    threshold: Tensor  # τ_t, the moving average of the confidence
    class_probs: Tensor  # p̃, that of the probabilities
    label_shares: Tensor  # h̃, that of the pseudo-labels' histogram

    def __init__(
        self, setup: Setup, *, momentum: Momentum | None = None, initial_threshold: Probability | None = None
    ) -> None:
        super().__init__(setup)
        self.rate = 1 - setup.momentum(momentum)
        even = 1 / setup.classes
        start = even if initial_threshold is None else float(initial_threshold)
        self.register_buffer("threshold", torch.tensor(start))
        self.register_buffer("class_probs", torch.full((setup.classes,), start))
        self.register_buffer("label_shares", torch.full((setup.classes,), even))

    def select(self, probs: Tensor, index: Tensor, step: int) -> Targets:
        """Update τ_t, p̃ (classes,) and h̃ (classes,) from `probs` (images, classes), and then select."""
        confidence, labels = probs.max(1)
        shares = histogram(labels, torch.ones_like(confidence), self.setup.classes) / len(labels)
        self.threshold.lerp_(confidence.mean(), self.rate)
        self.class_probs.lerp_(probs.mean(0), self.rate)
        self.label_shares.lerp_(shares, self.rate)
        thresholds = self.threshold * self.class_probs / self.class_probs.max()
        return Targets(labels, (confidence >= thresholds[labels]).to(probs.dtype))

    def statistics(self) -> dict[str, Tensor]:
        return {"threshold": self.threshold}


class FreeMatch(AdaptiveThresholds):
    """Self-adaptive thresholds, with the fairness term L_fair = Σ_c a_c · log b_c.

    a = normalise(p̃ / h̃) comes from the moving averages, and b likewise from the selected strong views.
    `fairness_weight` is λ_f. `AdaptiveThresholds` describes the other arguments.
    """

    replayable = True

    def __init__(
        self,
        setup: Setup,
        *,
        momentum: Momentum | None = None,
        initial_threshold: Probability | None = None,
        fairness_weight: Annotated[float, Field(ge=0)] = 0.001,
    ) -> None:
        super().__init__(setup, momentum=momentum, initial_threshold=initial_threshold)
        self.fairness_weight = fairness_weight

    def extra_losses(self, logits: Tensor, targets: Targets) -> dict[str, Tensor]:
        """λ_f · L_fair, from the strong views' `logits` (images, classes). It is 0 if nothing is selected."""
        if not self.fairness_weight:
            return {}
        # Sums over the selected views stand in for their means: the count cancels in the ratio.
        probs = targets.weights @ logits.softmax(1)
        counts = histogram(logits.argmax(1), targets.weights, self.setup.classes)
        any_selected = targets.weights.amax()
        # With nothing selected the sums are 0, so 1 is added to keep the gradient finite.
        batch = _ratio_shares(probs + (1 - any_selected), counts + (1 - any_selected))
        fairness = _ratio_shares(self.class_probs, self.label_shares) @ (batch + 1e-12).log()
        return {"fairness": self.fairness_weight * any_selected * fairness}
