"""FixMatch (Sohn et al., 2020): keep the pseudo-labels above one fixed confidence."""

from torch import Tensor

from vlssl.methods.base import Method, Probability, Setup, Targets


class FixMatch(Method):
    """w = [max p ≥ τ], where τ is `threshold`."""

    replayable = True

    def __init__(self, setup: Setup, *, threshold: Probability = 0.95) -> None:
        super().__init__(setup)
        self.threshold = threshold

    def select(self, probs: Tensor, index: Tensor, step: int) -> Targets:
        confidence, labels = probs.max(1)
        return Targets(labels, (confidence >= self.threshold).to(probs.dtype))
