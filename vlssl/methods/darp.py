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


def strongest(probs: Tensor, sizes: Tensor, keep: float) -> Tensor:
    """Each class keeps its `keep` × size likeliest images, scaled to sum to its size. Rows then sum to 1."""
    ranks = probs.argsort(dim=0, descending=True, stable=True).argsort(dim=0)
    kept = probs * (ranks < (keep * sizes + 1e-3).floor())
    return F.normalize(kept * (sizes + 1e-6) / (kept.sum(0) + 1e-6) + 1e-6, p=1, dim=1)


def refine(probs: Tensor, sizes: Tensor, rounds: int) -> Tensor:
    """The least Σ KL(row ‖ old row) / entropy(old row) with columns that sum to `sizes`, by dual ascent."""
    entropy = -(probs * (probs + 1e-6).log()).sum(1, keepdim=True)
    logs, prices = probs.log(), torch.ones_like(sizes)
    for _ in range(rounds):
        scaled = logs - (logs - entropy * prices).logsumexp(1, keepdim=True)
        for _ in range(50):  # Newton's method on the log of each column's sum, which is convex in its price
            columns = scaled - entropy * prices
            excess = columns.logsumexp(0) - sizes.log()
            prices = prices + excess / (entropy * columns.softmax(0)).sum(0)
            if excess.abs().max() < 1e-4:
                break
    return (logs - entropy * prices).softmax(1)


class DARP(OnTop):
    counts: Tensor
    latest: Tensor
    refined: Tensor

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
        self.start, self.keep = round(darp_warmup * setup.steps), darp_keep
        self.every, self.rounds = darp_every, darp_rounds
        self.register_buffer("counts", counts)
        for name in ("latest", "refined"):  # an image's row is zeros until it has one
            self.register_buffer(name, torch.zeros(setup.pool_size, setup.classes))

    def choose_targets(self, probs: Tensor, step: Step) -> Targets:
        write_rows(self.latest, step.index, probs)
        if step.number >= self.start:
            if (step.number - self.start) % self.every == 0:
                met = self.latest.any(1)  # the others would be dealt out to the classes, with confidence
                sizes = met.sum() * self.counts.to(probs) / self.counts.sum()
                self.refined[met] = refine(strongest(self.latest[met], sizes, self.keep), sizes, self.rounds)
            refined = self.refined[step.index]
            probs = torch.where(refined.any(1, keepdim=True), refined, probs)
        return super().choose_targets(probs, step)
