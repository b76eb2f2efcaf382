"""Predictions for labelled images from classifiers that never saw them, and what those say of trust.

They decide how much the pool's clusters count beside the anchor, and how sharp the logits are.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy.special import log_softmax, softmax

from vlssl.probe.anchor import label_odds
from vlssl.probe.clusters import learn
from vlssl.probe.space import Space, neighbour_graph

FOLDS = 4
FOLD_POOL = 2500  # a fold learns from at most this many pool images, which bounds the cost
FOLD_LABELS = 2500  # and from this many labels
WITNESSES = 2000  # held-out images that are enough to judge by
SHARPNESS = 0.75  # the usual factor that calibrates the logits

# A mix is a pair of weights, on the anchor and on the classifier that learnt from the pool.
_TRUST, _LOG_SHARPNESS = (a.ravel() for a in np.meshgrid([1, 0.5, 0.2, 0], np.linspace(-1.4, 1.4, 15)))
MIXES = (np.c_[1 - _TRUST, SHARPNESS * _TRUST] * np.exp(_LOG_SHARPNESS)[:, None]).astype(np.float32)
LOG_PRIOR = np.log(np.where(_TRUST == 1, 0.55, 0.15)) - (_LOG_SHARPNESS / 0.4) ** 2 / 2


@dataclass(frozen=True)
class HeldOut:
    """Labelled `rows`, and the two classifiers' logits for them (rows × classes × 2)."""

    rows: np.ndarray
    logits: np.ndarray

    def evidence(self, labels: np.ndarray) -> np.ndarray:
        """The log probability of each row's label under each of `MIXES`."""
        odds = label_odds(labels[labels >= 0], self.logits.shape[1])
        own = np.arange(len(self.rows)), labels[self.rows]
        anchor, pooled = np.ascontiguousarray(np.moveaxis(self.logits, 2, 0))
        return np.column_stack([log_softmax(a * anchor + b * pooled + odds, 1)[own] for a, b in MIXES])

    def sample(self, seed: int) -> "HeldOut":
        chosen = np.sort(np.random.default_rng(seed).permutation(len(self.rows))[:WITNESSES])
        return HeldOut(self.rows[chosen], self.logits[chosen])


def best_mix(evidence: np.ndarray) -> np.ndarray:
    """The posterior mean of the mix, from the labels' total log probability under each."""
    return softmax(evidence + LOG_PRIOR, -1) @ MIXES


def hold_out(space: Space, labels: np.ndarray, seed: int) -> HeldOut | None:
    """Learn once for each fold. None if no class has two labels."""
    rng = np.random.default_rng(seed)
    rows, logits = [], []
    for kept, held in folds(labels, seed):
        points = space.points[kept]
        both = learn(points, space.scores[kept], neighbour_graph(points, rng), labels[kept], space.named)
        rows.append(held)
        logits.append(np.stack([model(space.points[held], space.scores[held]) for model in both], 2))
    return HeldOut(np.concatenate(rows), np.vstack(logits)) if rows else None


def folds(labels: np.ndarray, seed: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """The images to learn from and those to hold out. A class's only label is never held out."""
    order = np.random.default_rng(seed).permutation(len(labels))
    pool, given = order[labels[order] < 0][:FOLD_POOL], order[labels[order] >= 0]
    given = given[np.argsort(labels[given], kind="stable")]
    _, starts, counts = np.unique(labels[given], return_index=True, return_counts=True)
    if not (counts > 1).any():
        return
    n_folds = min(FOLDS, int(np.median(counts[counts > 1])))
    fold = np.where(np.repeat(counts, counts) > 1, np.arange(len(given)) % n_folds, -1)
    turn = np.arange(len(given)) - np.repeat(starts, counts)
    by_turn = np.argsort(turn, kind="stable")  # so that the cap drops labels of the largest classes
    given, fold = given[by_turn], fold[by_turn]
    most = max(FOLD_LABELS, 2 * len(counts))
    for k in range(n_folds):
        yield np.concatenate([given[fold != k][:most], pool]), given[fold == k]
