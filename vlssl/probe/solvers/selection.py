"""Active learning: choosing the images that are most worth labelling."""

import heapq
from collections.abc import Callable
from functools import partial

import numpy as np

from vlssl.probe.solvers.arrays import Features, Layout, take
from vlssl.probe.solvers.neighbours import nearest
from vlssl.probe.solvers.sources import labels_needed
from vlssl.probe.solvers.space import Space

MAX_CANDIDATES = 6000  # a larger pool is sampled


def select_for_labelling(
    features: Features,
    labels: np.ndarray,
    probabilities: np.ndarray | None,
    count: int,
    *,
    layout: Layout | None = None,
    seed: int = 0,
) -> np.ndarray:
    """The indices of up to `count` unlabelled images, the most useful first, by weighted facility location.

    The least certain images alone would be odd ones, and much alike. So each pick is the one that most
    raises the pool's similarity to its nearest label, with each image weighted by its need of a label.
    Before the first label the model's `probabilities` (images, classes) are untested, and are not used.
    """
    is_labelled = labels >= 0
    pool = np.random.default_rng(seed).permutation(np.flatnonzero(~is_labelled))[: max(MAX_CANDIDATES, count)]
    if not len(pool) or count < 1:
        return pool[:0]
    points = Space(features, 1, [None] * len(features), layout).points
    pool_probabilities = np.ones((len(pool), 1), np.float32)
    label_counts = np.zeros(1, int)
    coverage = np.zeros(len(pool), np.float32)
    if is_labelled.any():
        cosines, _ = nearest(points[pool], points[is_labelled], 1)
        coverage = _to_similarity(cosines[:, 0])
        if probabilities is not None:
            pool_probabilities = probabilities[pool].astype(np.float32)
            label_counts = np.bincount(labels[is_labelled], minlength=probabilities.shape[1])
    points = points[pool]
    similarity = _to_similarity(points @ points[:MAX_CANDIDATES].T)
    needs = partial(_needs, pool_probabilities, label_counts)
    return pool[_greedy_cover(similarity, coverage[:MAX_CANDIDATES], needs, count)]


def select_shifted_first(
    features: Features,
    labels: np.ndarray,
    probabilities: np.ndarray | None,
    count: int,
    is_shifted: np.ndarray,
    *,
    layout: Layout | None = None,
    seed: int = 0,
) -> np.ndarray:
    """`select_for_labelling`, which starts with the images (a mask) of the sources that lack labels.

    Those get up to half of the picks, and no more than they need.
    """

    def select(among: np.ndarray, count: int) -> np.ndarray:
        rows = np.flatnonzero(among | (labels >= 0))
        of_rows = None if probabilities is None else probabilities[rows]
        return rows[
            select_for_labelling(take(features, rows), labels[rows], of_rows, count, layout=layout, seed=seed)
        ]

    if not is_shifted.any():
        return select_for_labelling(features, labels, probabilities, count, layout=layout, seed=seed)
    wanted = min((count + 1) // 2, max(1, labels_needed(labels, is_shifted)))
    n_others = int((~is_shifted & (labels < 0)).sum())
    first = select(is_shifted, max(wanted, count - n_others))
    return np.concatenate([first, select(~is_shifted, count - len(first))])


def _needs(probabilities: np.ndarray, label_counts: np.ndarray, picks: list[int]) -> np.ndarray:
    """Each image's uncertainty, raised where its likely classes are rare and have few labels.

    The `picks` count as labels of their likely classes. Otherwise the largest class would get them all.
    """
    expected_labels = label_counts + probabilities[picks].sum(0)
    scarcity = 1 / (expected_labels + 0.5) / np.sqrt(probabilities.sum(0) + 1)
    candidates = probabilities[:MAX_CANDIDATES]
    uncertainty = 1.001 - candidates.max(1)  # never zero, so that coverage decides among certain images
    return uncertainty * (candidates @ scarcity.astype(np.float32))


def _to_similarity(cosines: np.ndarray) -> np.ndarray:
    """Square the positive cosines and zero the others, in place."""
    return np.square(np.maximum(cosines, 0, out=cosines), out=cosines)


def _greedy_cover(
    similarity: np.ndarray, coverage: np.ndarray, weigh: Callable[[list[int]], np.ndarray], count: int
) -> list[int]:
    """Lazy greedy maximisation (Minoux, 1978). Gains only fall, so only the best stale gain is recomputed."""
    picks: list[int] = []
    weights = weigh(picks)
    queue = [(-np.inf, row) for row in range(len(similarity))]  # a min-heap of negated gains
    while queue and len(picks) < count:
        _, row = heapq.heappop(queue)
        gain = float(np.maximum(similarity[row] - coverage, 0) @ weights)
        if queue and -gain > queue[0][0]:
            heapq.heappush(queue, (-gain, row))
        else:
            picks.append(row)
            coverage = np.maximum(coverage, similarity[row])
            weights = weigh(picks)
    return picks
