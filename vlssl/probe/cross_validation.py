"""Predictions for labelled images from classifiers that never saw them, and what those say of trust.

They decide how much the pool's clusters count beside the anchor, and how sharp the logits are.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy.special import log_softmax, softmax

from vlssl.probe.anchor import label_odds
from vlssl.probe.clusters import learn
from vlssl.probe.space import Space

FOLDS = 4
FOLD_POOL = 2500  # a fold learns from at most this many pool images, which bounds the cost
FOLD_LABELS = 2500  # and from this many labels
WITNESSES = 2000  # held-out images that are enough to judge by

# A mix is a pair of weights, on the anchor and on the classifier that learnt from the pool.
_TRUST, _LOG_SHARPNESS = (a.ravel() for a in np.meshgrid([1, 0.5, 0.2, 0], np.linspace(-1.4, 1.4, 15)))
MIXES = (np.c_[1 - _TRUST, _TRUST] * np.exp(_LOG_SHARPNESS)[:, None]).astype(np.float32)
LOG_PRIOR = np.log(np.where(_TRUST == 1, 0.55, 0.15)) - (_LOG_SHARPNESS / 0.4) ** 2 / 2

Fold = tuple[np.ndarray, np.ndarray]  # the images to learn from, and those to hold out


@dataclass(frozen=True)
class HeldOut:
    """Labelled `rows`, the two classifiers' logits for them (rows × classes × 2), and their folds' leans."""

    rows: np.ndarray
    logits: np.ndarray
    leans: np.ndarray

    def evidence(self, labels: np.ndarray) -> np.ndarray:
        """The log probability of each row's label under each of `MIXES`."""
        odds = label_odds(labels[labels >= 0], self.logits.shape[1])
        own = np.arange(len(self.rows)), labels[self.rows]
        anchor, pooled = np.ascontiguousarray(np.moveaxis(self.logits, 2, 0))
        return np.column_stack([log_softmax(a * anchor + b * pooled + odds, 1)[own] for a, b in MIXES])

    def sample(self, seed: int) -> "HeldOut":
        chosen = np.sort(np.random.default_rng(seed).permutation(len(self.rows))[:WITNESSES])
        return HeldOut(self.rows[chosen], self.logits[chosen], self.leans[chosen])


def best_mix(evidence: np.ndarray) -> np.ndarray:
    """The posterior mean of the mix, from the labels' total log probability under each."""
    return softmax(evidence + LOG_PRIOR, -1) @ MIXES


def hold_out(
    space: Space, labels: np.ndarray, parts: list[Fold], stated: np.ndarray | None, seed: int
) -> HeldOut | None:
    """Learn once for each fold, if there is any."""
    rng, logits, leans = np.random.default_rng(seed), [], []
    for kept, held in parts:
        own = learn(space, kept, labels, stated, rng)
        logits.append(
            np.stack([f(space.points[held], space.scores[held]) for f in (own.anchor, own.pooled)], 2)
        )
        leans.append(np.tile(own.lean, (len(held), 1)))
    if not parts:
        return None
    return HeldOut(np.concatenate([held for _, held in parts]), np.vstack(logits), np.vstack(leans))


def folds(labels: np.ndarray, seed: int, groups: np.ndarray | None = None) -> Iterator[Fold]:
    """Each group lies on one side of every fold, its unlabelled images too. Labels under -1 lie on neither.

    Every fold learns every class, so the group that holds all of a class's labels is never held out.
    """
    order = np.random.default_rng(seed).permutation(len(labels))
    pool, given = order[labels[order] == -1], order[labels[order] >= 0]
    groups = np.arange(len(labels)) if groups is None else np.unique(groups, return_inverse=True)[1]
    given = given[np.argsort(labels[given], kind="stable")]
    fold = _deal(labels[given], groups[given], len(labels))[groups]
    _, starts, counts = np.unique(labels[given], return_index=True, return_counts=True)
    turn = np.arange(len(given)) - np.repeat(starts, counts)
    given = given[np.argsort(turn, kind="stable")]  # so that the cap drops labels of the largest classes
    most = max(FOLD_LABELS, 2 * len(counts))
    for k in np.unique(fold[fold >= 0]):
        kept = [given[fold[given] != k][:most], pool[fold[pool] != k][:FOLD_POOL]]
        yield np.concatenate(kept), given[fold[given] == k]


def _deal(labels: np.ndarray, groups: np.ndarray, n_groups: int) -> np.ndarray:
    """Each group's fold, or -1. The largest go first, each to where its classes are rarest so far."""
    fold = np.full(n_groups, -1)
    spans = np.bincount(np.unique(np.c_[labels, groups], axis=0)[:, 0])
    if not (spans > 1).any():
        return fold
    totals = np.bincount(labels)
    loads = np.zeros((min(FOLDS, int(np.median(spans[spans > 1]))), len(totals)), int)
    members: dict[int, list[int]] = {}
    for label, group in zip(labels.tolist(), groups.tolist(), strict=True):
        members.setdefault(group, []).append(label)
    sizes = np.zeros(len(loads), int)
    for group, own in sorted(members.items(), key=lambda item: -len(item[1])):
        classes, counts = np.unique(own, return_counts=True)
        for k in np.lexsort((sizes, loads[:, classes] @ (counts / totals[classes]))):
            if (loads[k, classes] + counts < totals[classes]).all():
                fold[group] = k
                loads[k, classes] += counts
                sizes[k] += len(own)
                break
    return fold
