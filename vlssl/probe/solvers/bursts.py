"""Bursts: distinct shots of one scene, found by their features. A fold that parted one would flatter.

Copies of one picture are found by their pixels instead, and given to the solver. Features also join pictures
that merely look alike, which is harmless in a fold, so they never decide that an image is dropped.
"""

from itertools import combinations_with_replacement

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from vlssl.probe.solvers.arrays import Features, chunks, concatenated_units, evenly_spaced, take, unit

# Two shots of a burst exceed both cosines. The second is in the solver's space, which removes what all images
# share. It cannot stand alone, because in a small set it also brings mere classmates that close.
MIN_RAW_COSINE = 0.92
MIN_WHITENED_COSINE = 0.75
# Fixed cosines miss a shaken frame, and any burst where all images look alike. So two labels of a class
# are also in one burst if their distance is under this share of what is usual for each.
MAX_RELATIVE_DISTANCE = 0.45
CLASSMATE_QUANTILE = 0.8  # of an image's distances to its class's labels, which is its usual distance
MAX_BURST_SHARE = 0.4  # of a mean class: more images than this are a kind of picture, and no burst
SAMPLE_SIZE = 2000  # images that show what is usual
WHOLE_CLASS_SHARE = 0.8  # of a class's labels that count as all of them, since some may be wrong


def similar_pairs(
    features: Features,
    points: np.ndarray,
    other_features: Features,
    other_points: np.ndarray,
    min_cosine: float = MIN_WHITENED_COSINE,
) -> sparse.csr_array:
    """A mask (images, other images) of the pairs that may be of one burst. The points share one `Space`."""
    other_whitened = unit(other_points)
    other_raw = concatenated_units(other_features) / len(other_features)
    masks = []
    for rows in chunks(len(points)):
        is_close = unit(points[rows]) @ other_whitened.T > min_cosine
        has_candidate = is_close.any(1)
        raw = concatenated_units(take(take(features, rows), has_candidate))
        is_close[has_candidate] &= raw @ other_raw.T > MIN_RAW_COSINE
        masks.append(sparse.csr_array(is_close))
    return sparse.vstack(masks, format="csr")


def _distances(units: Features, other_units: Features) -> np.ndarray:
    """The geometric mean (images, other images) of each encoder's cosine distances."""
    logs = [np.log(np.maximum(1 - x @ other.T, 1e-6)) for x, other in zip(units, other_units, strict=True)]
    return np.exp(np.mean(logs, 0))


def _close_classmates(features: Features, labels: np.ndarray) -> sparse.csr_array:
    """A mask (images, images) of the pairs of labelled images, of one class, that are unusually close.

    An image's usual distance is the lesser of two: that to most labels of its class, so that a tight class is
    no burst, and that within which the largest possible burst of any images would lie.
    """
    classes = np.unique(labels[labels >= 0])
    any_images = [unit(evenly_spaced(x, SAMPLE_SIZE)) for x in features]
    pairs = []
    for c in classes:
        rows = np.flatnonzero(labels == c)
        members = [unit(x[rows]) for x in features]
        classmates = [evenly_spaced(x, SAMPLE_SIZE) for x in members]
        usual = np.zeros(len(rows))
        for chunk in chunks(len(rows)):
            queries = take(members, chunk)
            usual[chunk] = np.minimum(
                np.quantile(_distances(queries, classmates), CLASSMATE_QUANTILE, axis=1),
                np.quantile(_distances(queries, any_images), MAX_BURST_SHARE / len(classes), axis=1),
            )
        for left, right in combinations_with_replacement(chunks(len(rows)), 2):
            distances = _distances(take(members, left), take(members, right))
            limits = MAX_RELATIVE_DISTANCE * np.minimum.outer(usual[left], usual[right])
            first, second = np.nonzero(distances < limits)
            pairs.append([rows[left][first], rows[right][second]])
    edges = np.hstack(pairs)
    return sparse.csr_array((np.ones(edges.shape[1], bool), edges), (len(labels), len(labels)))


def find_groups(features: Features, points: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, bool]:
    """Group the bursts that hold labelled images.

    Only labelled images form chains, and an unlabelled shot joins one of them. A burst that is all of a
    class, unlabelled images included, is simply what that class looks like, so it is no group.

    Returns:
        A group number for each image, and whether some whole class is one burst.
    """
    groups = np.arange(len(labels))
    labelled = np.flatnonzero(labels >= 0)
    if not len(labelled):
        return groups, False
    pairs = similar_pairs(features, points, take(features, labelled), points[labelled])
    pairs += _close_classmates(features, labels)[:, labelled]
    _, components = connected_components(pairs[labelled], directed=False)
    has_match = np.diff(pairs.indptr) > 0
    first_match = pairs.indices[pairs.indptr[:-1][has_match]]
    groups[has_match] = len(labels) + components[first_match]

    classes = np.unique(labels[labelled])
    class_is_one_burst = False
    for c in classes:
        class_groups, counts = np.unique(groups[labels == c], return_counts=True)
        members = np.flatnonzero(groups == class_groups[counts.argmax()])
        holds_the_labels = counts.max() > max(1, WHOLE_CLASS_SHARE * counts.sum())
        is_as_large_as_a_class = len(members) >= len(labels) / len(classes) / 2
        if holds_the_labels and is_as_large_as_a_class:
            groups[members] = members
            class_is_one_burst = True
    return groups, class_is_one_burst
