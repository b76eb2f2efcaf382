"""SemiVisBooster's text guidance: a projector over a frozen bank, a contrastive loss and TEDS."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from vlssl.methods.base import TextRows, histogram

TEDS_MARGIN = 1e-5
LOGGED_CLASSES = 256  # without TEDS, `text_cosine` is taken over at most this many, evenly spaced


def _cosines(a: Tensor, b: Tensor) -> Tensor:
    return F.normalize(a, dim=1) @ F.normalize(b, dim=1).T


def _log(weights: Tensor) -> Tensor:
    """A logarithm that is finite at 0, so that a row of weight 0 adds 0 and not NaN."""
    return weights.log().clamp_min(-1e4)


def _mean_loss(logits: Tensor, labels: Tensor, weights: Tensor) -> Tensor:
    return weights @ F.cross_entropy(logits, labels, reduction="none") / weights.sum()


def class_aware_loss(similarity: Tensor, labels: Tensor, weights: Tensor) -> Tensor:
    """Each image against the texts of all rows, with those of its own class as positives.

    Rows of one class share a text, so this is cross-entropy over the classes with log n_c added.
    """
    return _mean_loss(similarity + _log(histogram(labels, weights, similarity.shape[1])), labels, weights)


def symmetric_loss(similarity: Tensor, labels: Tensor, weights: Tensor) -> Tensor:
    """CLIP's loss over the rows, which treats another image of the same class as a negative."""
    pairs, own = similarity[:, labels], torch.arange(len(labels), device=labels.device)
    return (
        _mean_loss(pairs + _log(weights), own, weights) + _mean_loss(pairs.T + _log(weights), own, weights)
    ) / 2


LOSSES = {"class_aware": class_aware_loss, "symmetric": symmetric_loss, "all_classes": _mean_loss}


def _overlap(texts: Tensor) -> Tensor:
    """The sum of |cos| over the ordered pairs of different classes."""
    return 2 * _cosines(texts, texts).triu(1).abs().sum()


def _teds(overlap: Tensor, classes: int) -> Tensor:
    return (overlap / classes**2 - TEDS_MARGIN).relu()


def _mean_over_pairs(overlap: Tensor, classes: int) -> Tensor:
    return overlap / (classes * (classes - 1))


def teds_loss(texts: Tensor) -> Tensor:
    return _teds(_overlap(texts), len(texts))


def mean_cosine(texts: Tensor) -> Tensor:
    return _mean_over_pairs(_overlap(texts), len(texts))


class Guidance(nn.Module):
    bank: Tensor

    def __init__(
        self,
        bank: Tensor,
        width: int,
        *,
        weight: float = 1.0,
        teds_weight: float = 0.01,
        temperature: float = 0.07,
        loss: str = "class_aware",
        weak_rows: bool = False,
    ) -> None:
        super().__init__()
        self.register_buffer("bank", bank)
        self.projector = nn.Linear(bank.shape[1], width)
        self.weight, self.teds_weight, self.temperature = weight, teds_weight, temperature
        self.contrast = LOSSES[loss]
        self.weak_rows = weak_rows
        self._logged: dict[str, Tensor] = {}

    def texts(self) -> Tensor:
        return self.projector(self.bank)

    def forward(self, features: Tensor, labels: Tensor, weights: Tensor) -> dict[str, Tensor]:
        """The weighted terms, for rows of image features with their labels or pseudo-labels."""
        rows = self.rows(features, labels, weights)
        return self.terms(rows.usual_loss, rows.texts)

    def rows(self, features: Tensor, labels: Tensor, weights: Tensor) -> TextRows:
        texts = self.texts()
        similarity = _cosines(features, texts) / self.temperature
        usual = self.contrast(similarity, labels, weights)
        return TextRows(features, labels, weights, texts, self.bank, similarity, usual)

    def terms(self, contrastive: Tensor, texts: Tensor) -> dict[str, Tensor]:
        """The weighted terms, for the projected `texts` (classes × width).

        Only TEDS compares every pair of classes, and the logged cosine reuses its sum.
        """
        if self.teds_weight:
            overlap = _overlap(texts)
            teds = self.teds_weight * _teds(overlap, len(texts))
            cosine = _mean_over_pairs(overlap.detach(), len(texts))
        else:
            teds = texts.new_zeros(())
            stride = math.ceil(len(texts) / LOGGED_CLASSES)
            cosine = mean_cosine(texts.detach()[::stride])
        self._logged = {"text_cosine": cosine}
        return {"contrastive": self.weight * contrastive, "teds": teds}

    def statistics(self) -> dict[str, Tensor]:
        """Of the texts that `terms` was last given."""
        return self._logged
