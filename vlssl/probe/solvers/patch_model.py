"""The patch model: from the detectors' scores to logits.

Each class's score is taken to be Gaussian, with one mean where the class is present and another where it is
absent. A class that is only the absence of the others, such as "ok", has the same mean in both, so its
detector gets no say.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from scipy.special import expit, logit, softmax

from vlssl.evaluation.folds import Fold
from vlssl.models.patch_head import PatchHead
from vlssl.probe.solvers.arrays import Patches
from vlssl.probe.solvers.patch_detectors import (
    DEFAULT_SETTINGS,
    DetectorLearner,
    DetectorSettings,
    fit_whitening,
    image_scores,
)

POOL_SAMPLE = 600  # unlabelled images whose scores place the Gaussians
EM_ROUNDS = 5
POOL_WEIGHT = 64  # the pool counts as at most this many labelled images, since its labels are guesses
PRIOR_GAP, PRIOR_GAP_IMAGES = 0.1, 2  # between the two means, and the images that this assumption is worth
PRIOR_STD, PRIOR_STD_IMAGES = 0.07, 4  # likewise, of a score around its mean
PSEUDO_COUNT = 2  # images that are added to each class's share of the pool


@dataclass(frozen=True)
class PatchFit:
    """The patch model alone. With one class an image, its logits assume a uniform prior.

    Attributes:
        head: It gives the whole-image logits no weight yet.
        held_out_logits: (images, classes). The rows that some fold holds out are from that fold's head.
        patches: Of all images.
    """

    head: PatchHead
    held_out_logits: np.ndarray
    patches: Patches

    @cached_property
    def logits(self) -> np.ndarray:
        """The head's, for all images (images, classes)."""
        return patch_logits(self.head, self.patches, np.arange(len(self.held_out_logits)))

    @property
    def knows_every_class(self) -> bool:
        return bool(self.head.detectors.any(0).all())


def fit_patches(
    patches: Patches,
    present: np.ndarray,
    labelled: np.ndarray,
    pool: np.ndarray,
    folds: list[Fold],
    *,
    multi_label: bool = False,
    seed: int = 0,
    settings: DetectorSettings = DEFAULT_SETTINGS,
) -> PatchFit | None:
    """Fit the patch model, and again for each fold. None if the labels tell no class from another.

    Args:
        present: (images, classes), true where a labelled image has the class.
        labelled: The indices of the labelled images.
        pool: Those of the unlabelled images to learn from.
    """
    if not (present[labelled].any(0) & ~present[labelled].all(0)).any():
        return None
    rng = np.random.default_rng(seed)
    labelled, pool = rng.permutation(labelled), rng.permutation(pool)[:POOL_SAMPLE]
    everything = np.concatenate([labelled, pool])
    whitening = fit_whitening(patches, everything, settings.shrinkage)
    learner = DetectorLearner(patches, whitening, present, labelled, pool)
    parts = [*(fold.train for fold in folds), everything]
    detectors = learner.learn(parts, settings)  # (channels, parts, classes)
    del learner

    def scores_of(rows: np.ndarray, parts: slice) -> np.ndarray:
        chosen = detectors[:, parts]
        scores = image_scores(patches, rows, whitening, chosen.flatten(1), settings.top)
        return scores.reshape(len(rows), *chosen.shape[1:])

    pool_scores = scores_of(pool, slice(None))
    held_out_scores = np.zeros(present.shape, np.float32)
    fold_of = fold_numbers(folds, len(present))
    for number, fold in enumerate(folds):
        held_out_scores[fold.held_out] = scores_of(fold.held_out, slice(number, number + 1))[:, 0]

    def head_of(part: int, learnt_from: np.ndarray) -> PatchHead:
        rows = learnt_from[fold_of[learnt_from] >= 0]
        scores = held_out_scores[rows]
        if not len(rows):  # so the labels' own scores must serve, too far apart as they are
            rows = np.intersect1d(learnt_from, labelled)
            scores = scores_of(rows, slice(part, part + 1))[:, 0]
        in_pool = pool_scores[np.isin(pool, learnt_from), part]
        slope, bias = _calibrate(scores, present[rows], in_pool, multi_label)
        head = PatchHead(len(detectors), present.shape[1], settings.top)
        head.whitening = whitening
        head.detectors.copy_(detectors[:, part])
        has_detector = head.detectors.any(0)
        head.slope.copy_(torch.from_numpy(slope) * has_detector)
        head.bias.copy_(torch.from_numpy(bias) * has_detector)
        return head

    held_out_logits = np.zeros_like(held_out_scores)
    for number, (train, rows) in enumerate(folds):
        head = head_of(number, train)
        held_out_logits[rows] = head.slope.numpy() * held_out_scores[rows] + head.bias.numpy()
    return PatchFit(head_of(len(folds), everything), held_out_logits, patches)


def _calibrate(
    scores: np.ndarray, present: np.ndarray, pool_scores: np.ndarray, multi_label: bool
) -> tuple[np.ndarray, np.ndarray]:
    """The slope and the bias (classes,) from scores to logits, by EM over labelled images and the pool."""
    n_pool = len(pool_scores)
    all_scores = np.vstack([scores, pool_scores])
    weights = np.r_[np.ones(len(scores)), np.full(n_pool, min(1, POOL_WEIGHT / max(n_pool, 1)))]
    slope, bias = _log_likelihood_ratio(scores, present, weights[: len(scores)])
    shares = np.full(present.shape[1], 0.5)
    for _ in range(EM_ROUNDS):
        logits = slope * pool_scores + bias
        guesses = expit(logits + logit(shares)) if multi_label else softmax(logits + np.log(shares), 1)
        counted = np.vstack([present, guesses]) if multi_label else guesses
        shares = (counted.sum(0) + PSEUDO_COUNT) / (len(counted) + 2 * PSEUDO_COUNT)
        slope, bias = _log_likelihood_ratio(all_scores, np.vstack([present, guesses]), weights)
    return slope, bias + logit(shares) if multi_label else bias


def _log_likelihood_ratio(
    scores: np.ndarray, present: np.ndarray, weights: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """A slope and a bias for each class. The ratio is 1 where both means are equally many deviations away."""
    with_class = _Gaussians.of(scores, weights[:, None] * present)
    without = _Gaussians.of(scores, weights[:, None] * (1 - present.astype(float)))
    total_gap = with_class.size * (with_class.mean - without.mean) + PRIOR_GAP_IMAGES * PRIOR_GAP
    gap = np.maximum(total_gap / (with_class.size + PRIOR_GAP_IMAGES), 0)
    slope = 2 * gap / (with_class.std**2 + without.std**2)
    mean_with_class = np.where(with_class.size > 0, with_class.mean, without.mean + PRIOR_GAP)
    boundary = (mean_with_class * without.std + without.mean * with_class.std) / (
        with_class.std + without.std
    )
    return slope, -slope * boundary


class _Gaussians(NamedTuple):
    """One for each class, fitted to weighted scores."""

    size: np.ndarray
    mean: np.ndarray
    std: np.ndarray

    @classmethod
    def of(cls, scores: np.ndarray, weights: np.ndarray) -> "_Gaussians":
        size = weights.sum(0)
        mean = (weights * scores).sum(0) / np.maximum(size, 1e-9)
        squares = (weights * (scores - mean) ** 2).sum(0) + PRIOR_STD_IMAGES * PRIOR_STD**2
        return cls(size, mean, np.sqrt(squares / (size + PRIOR_STD_IMAGES)))


def patch_logits(head: PatchHead, patches: Patches, rows: np.ndarray) -> np.ndarray:
    """What `head` adds to the logits (rows, classes) of some images."""
    scores = image_scores(patches, rows, head.whitening, head.detectors, head.top)
    return head.slope.numpy() * scores + head.bias.numpy()


def fold_numbers(folds: list[Fold], n_images: int) -> np.ndarray:
    """The fold that holds each image out, or -1."""
    numbers = np.full(n_images, -1)
    for number, fold in enumerate(folds):
        numbers[fold.held_out] = number
    return numbers
