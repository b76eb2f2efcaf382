"""Choosing the images that are most worth labelling."""

import heapq
from collections.abc import Callable
from functools import partial

import numpy as np

from vlssl.probe.space import Features, Parts, Space, nearest

CANDIDATES = 6000  # a larger pool is sampled


def suggest(
    features: Features,
    labels: np.ndarray,
    probabilities: np.ndarray | None,
    n: int,
    *,
    parts: Parts | None = None,
    seed: int = 0,
) -> np.ndarray:
    """Up to `n` unlabelled images, best first: those most like many needy images that no label is near.

    The least certain images alone would be odd ones, and much alike. So each pick is the one that most
    raises the pool's similarity to its nearest label, with each image weighted by its need of a label.
    Before the first label, the names' confidence is untested and every image counts the same.
    """
    given = labels >= 0
    pool = np.random.default_rng(seed).permutation(np.flatnonzero(~given))[: max(CANDIDATES, n)]
    if not len(pool) or n < 1:
        return pool[:0]
    points = Space(features, 1, [None] * len(features), parts).points
    beliefs, counts = np.ones((len(pool), 1), np.float32), np.zeros(1, int)
    covered = np.zeros(len(pool), np.float32)
    if given.any():
        covered = _likeness(nearest(points[pool], points[given], 1)[0][:, 0])
        if probabilities is not None:
            beliefs = probabilities[pool].astype(np.float32)
            counts = np.bincount(labels[given], minlength=beliefs.shape[1])
    points = points[pool]
    likeness = _likeness(points @ points[:CANDIDATES].T)
    return pool[_greedy_cover(likeness, covered[:CANDIDATES], partial(_needs, beliefs, counts), n)]


def _needs(beliefs: np.ndarray, counts: np.ndarray, picks: list[int]) -> np.ndarray:
    """The model's doubt of each image, raised where its likely classes are rare and have few labels.

    The `picks` count as labels of their likely classes. Otherwise the largest class would get them all.
    """
    scarcity = 1 / (counts + beliefs[picks].sum(0) + 0.5) / np.sqrt(beliefs.sum(0) + 1)
    own = beliefs[:CANDIDATES]
    return (1.001 - own.max(1)) * (own @ scarcity.astype(np.float32))


def _likeness(cosines: np.ndarray) -> np.ndarray:
    return np.square(np.maximum(cosines, 0, out=cosines), out=cosines)


def _greedy_cover(
    likeness: np.ndarray, covered: np.ndarray, weigh: Callable[[list[int]], np.ndarray], n: int
) -> list[int]:
    """Greedy facility location. Gains only fall, so a stale gain that is not the best need not be redone."""
    picks: list[int] = []
    queue, weights = [(-np.inf, row) for row in range(len(likeness))], weigh(picks)
    while queue and len(picks) < n:
        _, row = heapq.heappop(queue)
        cost = -float(np.maximum(likeness[row] - covered, 0) @ weights)
        if queue and cost > queue[0][0]:
            heapq.heappush(queue, (cost, row))
        else:
            picks.append(row)
            covered, weights = np.maximum(covered, likeness[row]), weigh(picks)
    return picks
