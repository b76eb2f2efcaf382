"""DARP (Kim et al., 2020): the pool's pseudo-labels, moved as little as possible to the right class sizes."""

from typing import Literal

import torch
import torch.nn.functional as F
from torch import Tensor

from vlssl.methods import (
    Count,
    Method,
    OnTop,
    Positive,
    Probability,
    Setup,
    Step,
    Targets,
    VlsslError,
    write_rows,
)

NEWTON_STEPS = 50  # at most, in a round of dual ascent
NEWTON_TOLERANCE = 1e-4  # of the logarithm of a column's sum


def strongest(probs: Tensor, sizes: Tensor, keep: float) -> Tensor:
    """Each class keeps its `keep` × size likeliest images, scaled to sum to its size. Rows then sum to 1."""
    ranks = probs.argsort(dim=0, descending=True, stable=True).argsort(dim=0)
    kept = probs * (ranks < (keep * sizes + 1e-3).floor())
    return F.normalize(kept * (sizes + 1e-6) / (kept.sum(0) + 1e-6) + 1e-6, p=1, dim=1)


def refine(probs: Tensor, sizes: Tensor, rounds: int) -> Tensor:
    """The least Σ KL(row ‖ old row) / entropy(old row) with columns that sum to `sizes`, by dual ascent."""
    entropy = -(probs * (probs + 1e-6).log()).sum(1, keepdim=True)
    logs = probs.log()
    prices = torch.ones_like(sizes)
    for _ in range(rounds):
        scaled = logs - (logs - entropy * prices).logsumexp(1, keepdim=True)
        # Newton's method on the log of each column's sum, which is convex in its dual variable, the price.
        for _ in range(NEWTON_STEPS):
            columns = scaled - entropy * prices
            excess = columns.logsumexp(0) - sizes.log()
            prices = prices + excess / (entropy * columns.softmax(0)).sum(0)
            if excess.abs().max() < NEWTON_TOLERANCE:
                break
    return (logs - entropy * prices).softmax(1)


class DARP(OnTop):
    """Distribution aligning refinery of pseudo-labels, applied before the base method selects.

    Args:
        darp_shares: The class prior of the pool: that of the "labels", "uniform", or a number for each class.
        darp_warmup: The share of the run before refining begins.
        darp_keep: Each class keeps this multiple of its size in candidate images.
        darp_every: The steps between two refinements.
        darp_rounds: The rounds of dual ascent in each.
    """

    counts: Tensor  # (classes,), proportional to the class prior
    latest: Tensor  # (pool images, classes), each image's last probabilities
    refined: Tensor  # the same after refining

    def __init__(
        self,
        setup: Setup,
        base: Method,
        *,
        darp_shares: Literal["labels", "uniform"] | list[Positive] = "labels",
        darp_warmup: Probability = 0.78,
        darp_keep: Positive = 2.0,
        darp_every: Count = 10,
        darp_rounds: Count = 10,
    ) -> None:
        super().__init__(setup, base)
        named = {"labels": setup.class_counts(), "uniform": torch.ones(setup.classes)}
        counts = named[darp_shares] if isinstance(darp_shares, str) else torch.tensor(darp_shares)
        if len(counts) != setup.classes:
            raise VlsslError(f"method.darp_shares must have {setup.classes} numbers, one for each class.")
        if not base.uses_pool():
            raise VlsslError("DARP refines pseudo-labels, and its base has none. Set method.base=fixmatch.")
        self.start = round(darp_warmup * setup.steps)
        self.keep = darp_keep
        self.every = darp_every
        self.rounds = darp_rounds
        self.register_buffer("counts", counts)
        for name in ("latest", "refined"):  # an image's row is zeros until it has one
            self.register_buffer(name, torch.zeros(setup.pool_size, setup.classes))

    def choose_targets(self, probs: Tensor, step: Step) -> Targets:
        """Store `probs` (images, classes), refine the pool when due, and give the base the refined rows."""
        write_rows(self.latest, step.index, probs)
        if step.number >= self.start:
            if (step.number - self.start) % self.every == 0:
                seen = self.latest.any(1)  # the others would be dealt out to the classes, with confidence
                sizes = seen.sum() * self.counts.to(probs) / self.counts.sum()
                candidates = strongest(self.latest[seen], sizes, self.keep)
                self.refined[seen] = refine(candidates, sizes, self.rounds)
            refined = self.refined[step.index]
            probs = torch.where(refined.any(1, keepdim=True), refined, probs)
        return super().choose_targets(probs, step)
