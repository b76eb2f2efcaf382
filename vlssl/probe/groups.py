"""Images that must not be parted by a fold: those of a given group, and near copies of each other."""

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from vlssl.probe.space import Features, blocks, unit

# The least cosines between near copies. The second is in the solver's space, which removes what all images
# share. It cannot stand alone, because in a small set it also brings mere classmates that close.
RAW, WHITENED = 0.92, 0.75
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


def find_groups(features: Features, points: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, bool]:
    """A number for each image's burst of near copies, and whether some whole class is one burst.

    Only labelled images chain, and an unlabelled copy joins one of them. A burst that is all of a class,
    unlabelled images included, is simply what that class looks like, so it is no group.
    """
    groups, given = np.arange(len(labels)), np.flatnonzero(labels >= 0)
    if not len(given):
        return groups, False
    pairs = near_copies(features, points, [x[given] for x in features], points[given])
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
