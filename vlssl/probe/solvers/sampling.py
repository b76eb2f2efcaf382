"""Which images of a large pool to add to a random sample, so that it keeps the rare classes.

Every image has cheap features, and only the random sample has a classifier's probabilities. A regression from
the one to the other ranks the whole pool for each class. A class that the sample lacks altogether cannot be
ranked, so the images that are least like any in the sample are taken too.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import softmax

from vlssl.probe.solvers.arrays import Features, Layout, as_logits, evenly_spaced
from vlssl.probe.solvers.class_prior import matching_bias
from vlssl.probe.solvers.neighbours import nearest
from vlssl.probe.solvers.space import Space

CLASS_FLOOR = 0.5  # of an equal share of the sample; a rarer class is topped up to that
UNUSUAL_SHARE = 0.05  # of the sample, which goes to the images that are least like the others
RIDGE_PENALTY = 1.0  # beside points of length 1
MAX_REFERENCES = 3000  # images with which each of the others is compared


class Additions(NamedTuple):
    """Images to add to the sample, by their rows, and for each class how many were added for its sake."""

    rows: np.ndarray
    by_class: np.ndarray


class PoolRanker:
    """Scores images by their cheap features, a chunk at a time, and then chooses among them all.

    Args:
        features: The cheap features of the labelled images and of a random part of the pool.
        layout: Of those features.
        probabilities: (images, classes), a classifier's for the same images.
        labels: (images,). A label overrules the classifier.
        sample_size: How many unlabelled images the finished sample has.
    """

    def __init__(
        self,
        features: Features,
        layout: Layout,
        probabilities: np.ndarray,
        labels: np.ndarray,
        sample_size: int,
    ) -> None:
        n_classes = probabilities.shape[1]
        classes = np.where(labels >= 0, labels, probabilities.argmax(1))
        pool_counts = np.bincount(classes[labels < 0], minlength=n_classes)
        expected = sample_size * pool_counts / max(pool_counts.sum(), 1)  # in a random sample of that size
        self._shortfalls = np.maximum(CLASS_FLOOR * sample_size / n_classes - expected, 0).astype(int)
        self._unusual_count = int(UNUSUAL_SHARE * sample_size)
        # A class with no image so far has nothing to be ranked by.
        self._rare = np.intersect1d(np.flatnonzero(self._shortfalls), classes)

        self._space = Space(features, n_classes, [None] * len(features), layout)
        points = self._space.points
        self._references = evenly_spaced(points, MAX_REFERENCES)
        scatter = points.T @ points + RIDGE_PENALTY * np.eye(points.shape[1], dtype=np.float32)
        is_member = (classes[:, None] == self._rare).astype(np.float32)
        self._directions = np.linalg.solve(scatter, points.T @ is_member)

    def scores(self, features: Features) -> np.ndarray:
        """(images, 1 + rare classes): how unusual each image is, and how like each rare class."""
        points, _ = self._space.transform(features)
        cosines, _ = nearest(points, self._references, 1)
        return np.hstack([-cosines, points @ self._directions])

    def choose(self, scores: np.ndarray, limit: int) -> Additions:
        """At most `limit` rows of the other images' `scores`. The rarest class comes first."""
        is_taken = np.zeros(len(scores), bool)

        def take_best(column: int, count: int) -> int:
            ranked = np.argsort(-scores[:, column], kind="stable")
            rows = ranked[~is_taken[ranked]][: min(count, limit - int(is_taken.sum()))]
            is_taken[rows] = True
            return len(rows)

        by_class = np.zeros(len(self._shortfalls), int)
        for number in np.argsort(-self._shortfalls[self._rare], kind="stable").tolist():
            by_class[self._rare[number]] = take_best(1 + number, self._shortfalls[self._rare[number]])
        take_best(0, self._unusual_count)
        return Additions(np.flatnonzero(is_taken), by_class)


def prior_of_sample(prior: np.ndarray, added: np.ndarray, sample_size: int, pool_size: int) -> np.ndarray:
    """The classes' shares (classes,) of a sample to which `added` (classes,) images were added on purpose.

    `prior` is that of the whole pool. An added image is taken to be of its class, while the pool has more.
    """
    at_random = prior * (sample_size - added.sum())
    counts = np.minimum(at_random + added, prior * pool_size)
    return (counts / counts.sum()).astype(prior.dtype)


def class_sizes(probabilities: np.ndarray, of_sample: np.ndarray, sample_prior: np.ndarray) -> np.ndarray:
    """How many (classes,) of some images are of each class, from their `probabilities` (images, classes).

    A head follows its prior only in part, so the plain sum would overstate a rare class. The sum is therefore
    taken with the bias under which the same head's probabilities `of_sample` give the `sample_prior`.
    """
    bias = matching_bias(as_logits(of_sample), len(of_sample) * sample_prior)
    return softmax(as_logits(probabilities) + bias, 1).sum(0)
