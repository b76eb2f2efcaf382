"""FlexMatch (Zhang et al., 2021): lower the threshold of the classes that few images have reached."""

import torch
from torch import Tensor

from vlssl.methods.base import Method, Probability, Setup, Targets


class FlexMatch(Method):
    """w = [max p ≥ τ · β / (2 − β)], where β is the learning progress of the pseudo-label's class.

    τ is `threshold`. The state is each pool image's last class with confidence τ, and each class's count.
    """

    replayable = True
    last_class: Tensor
    counts: Tensor

    def __init__(self, setup: Setup, *, threshold: Probability = 0.95) -> None:
        super().__init__(setup)
        self.threshold = threshold
        # One class more than there are stands for "never confident".
        self.register_buffer("last_class", torch.full((setup.pool_size,), setup.classes))
        unused = setup.pool_size - setup.never_drawn
        self.register_buffer("counts", torch.tensor([0] * setup.classes + [unused]))

    def progress(self) -> Tensor:
        """β, of shape (classes,): each class's count over the largest, "never confident" included."""
        return self.counts[:-1] / self.counts.max()

    def select(self, probs: Tensor, index: Tensor, step: int) -> Targets:
        confidence, labels = probs.max(1)
        progress = self.progress()[labels]
        weights = (confidence >= self.threshold * progress / (2 - progress)).to(probs.dtype)
        self._record(index, labels, confidence >= self.threshold)
        return Targets(labels, weights)

    def _record(self, index: Tensor, labels: Tensor, confident: Tensor) -> None:
        """A small pool repeats within a batch. An image then counts once, by its last confident view."""
        places = torch.arange(len(index), device=index.device)
        latest = torch.where((index[:, None] == index) & confident, places, -1).amax(1)
        before = self.last_class[index]
        after = torch.where(latest >= 0, labels[latest], before)
        moves = (latest == places).long()
        self.counts.index_add_(0, before, -moves).index_add_(0, after, moves)
        self.last_class[index] = after

    def statistics(self) -> dict[str, Tensor]:
        progress = self.progress()
        return {"threshold": (self.threshold * progress / (2 - progress)).mean()}
