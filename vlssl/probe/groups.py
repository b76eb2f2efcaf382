"""Images that must not be parted by a fold: those of a given group, and near copies of each other."""

from itertools import combinations_with_replacement

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from vlssl.probe.space import Features, blocks, unit

# The least cosines between near copies. The second is in the solver's space, which removes what all images
# share. It cannot stand alone, because in a small set it also brings mere classmates that close.
RAW, WHITENED = 0.92, 0.75
# Fixed cosines miss a shaken frame, and any copy where all images look alike. So two labels of a class are
# also near copies if their distance is under this share of what is usual for each.
CLOSE = 0.45
LARGEST = 0.4  # of a mean class: more images than this are a kind of picture, and no burst
SAMPLE = 2000  # images that show what is usual
NEARLY_ALL = 0.8  # of a class's labels, since some may be wrong


def near_copies(
    features: Features,
    points: np.ndarray,
    others: Features,
    other_points: np.ndarray,
    least: float = WHITENED,
) -> sparse.csr_array:
    """A mask of the pairs of an image and one of the `others` that are near copies."""
    theirs, their_units = unit(other_points), np.hstack([unit(x) for x in others]) / len(others)
    found = []
    for rows in blocks(len(points)):
        close = unit(points[rows]) @ theirs.T > least
        some = close.any(1)
        close[some] &= np.hstack([unit(x[rows][some]) for x in features]) @ their_units.T > RAW
        found.append(sparse.csr_array(close))
    return sparse.vstack(found, format="csr")


def _distances(features: Features, others: Features) -> np.ndarray:
    """The geometric mean of each encoder's cosine distances, from unit features."""
    each = [np.log(np.maximum(1 - x @ other.T, 1e-6)) for x, other in zip(features, others, strict=True)]
    return np.exp(np.mean(each, 0))


def _close_classmates(features: Features, labels: np.ndarray) -> sparse.csr_array:
    """A mask of the pairs of labelled images, of one class, that are unusually close.

    An image's usual distance is the lesser of two: that to most labels of its class, so that a tight class is
    no burst, and that within which the `LARGEST` burst of any images lies.
    """
    classes, pairs = np.unique(labels[labels >= 0]), []
    anyone = [unit(x[:: -(-len(x) // SAMPLE)]) for x in features]
    for c in classes:
        rows = np.flatnonzero(labels == c)
        own, usual = [unit(x[rows]) for x in features], np.zeros(len(rows))
        classmates = [x[:: -(-len(x) // SAMPLE)] for x in own]
        for some in blocks(len(rows)):
            these = [x[some] for x in own]
            usual[some] = np.minimum(
                np.quantile(_distances(these, classmates), 0.8, axis=1),
                np.quantile(_distances(these, anyone), LARGEST / len(classes), axis=1),
            )
        for left, right in combinations_with_replacement(blocks(len(rows)), 2):
            apart = _distances([x[left] for x in own], [x[right] for x in own])
            first, second = np.nonzero(apart < CLOSE * np.minimum.outer(usual[left], usual[right]))
            pairs.append([rows[left][first], rows[right][second]])
    ends = np.hstack(pairs)
    return sparse.csr_array((np.ones(ends.shape[1], bool), ends), (len(labels),) * 2)


def find_groups(features: Features, points: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, bool]:
    """A number for each image's burst of near copies, and whether some whole class is one burst.

    Only labelled images chain, and an unlabelled copy joins one of them. A burst that is all of a class,
    unlabelled images included, is simply what that class looks like, so it is no group.
    """
    groups, given = np.arange(len(labels)), np.flatnonzero(labels >= 0)
    if not len(given):
        return groups, False
    pairs = near_copies(features, points, [x[given] for x in features], points[given])
    pairs += _close_classmates(features, labels)[:, given]
    bursts = len(labels) + connected_components(pairs[given], directed=False)[1]
    joined = np.diff(pairs.indptr) > 0
    groups[joined] = bursts[pairs.indices[pairs.indptr[:-1][joined]]]
    classes, whole = np.unique(labels[given]), False
    for c in classes:
        own, counts = np.unique(groups[labels == c], return_counts=True)
        members = np.flatnonzero(groups == own[counts.argmax()])
        if (
            counts.max() > max(1, NEARLY_ALL * counts.sum())
            and len(members) >= len(labels) / len(classes) / 2
        ):
            groups[members], whole = members, True
    return groups, whole


def numbered(groups: np.ndarray) -> np.ndarray:
    """Given groups, with a number of its own for each image that has none (-1)."""
    return np.where(groups < 0, groups.max() + 1 + np.arange(len(groups)), groups)
