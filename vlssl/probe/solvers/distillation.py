"""Distillation: a head on a cheap encoder's features, learnt from the probe's soft labels for the pool."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from scipy.special import softmax

from vlssl.evaluation.calibration import fitted_temperature
from vlssl.evaluation.folds import joined_groups
from vlssl.models.aligned_head import TEXT_SCALE
from vlssl.models.heads import apply_to_features
from vlssl.models.probe_head import OUTSIDER_THRESHOLD, ProbeHead
from vlssl.probe.solvers.arrays import (
    NO_CLASS,
    UNLABELLED,
    Features,
    Layout,
    as_logits,
    evenly_spaced,
    take,
    unit,
)
from vlssl.probe.solvers.bursts import MAX_BURST_SHARE, MIN_WHITENED_COSINE
from vlssl.probe.solvers.class_prior import matching_bias
from vlssl.probe.solvers.gaussians import fit_gaussians
from vlssl.probe.solvers.neighbours import NEIGHBOURS, nearest
from vlssl.probe.solvers.out_of_distribution import MAX_CALIBRATION_IMAGES, fit_detector
from vlssl.probe.solvers.space import LinearModel, Space, principal_axes

PRIOR_ADJUSTMENT = 0.5  # of the bias that matches the teacher's prior; all of it would give up rare classes
RIDGE_PENALTY = 1.0  # beside points of length 1
AGREEMENT_FOLDS = 5

# From points (images, dimensions) with orthogonal columns, the teacher's probabilities (images, classes), and
# those with the labels in place, to a classifier and its leave-one-out logits (images, classes).
Learner = Callable[[np.ndarray, np.ndarray, np.ndarray], tuple[LinearModel, np.ndarray]]


def class_means(
    points: np.ndarray, teacher: np.ndarray, targets: np.ndarray
) -> tuple[LinearModel, np.ndarray]:
    """GDA, with the targets as the responsibilities. The class means average the teacher's mistakes away."""
    return fit_gaussians(points, points**2, targets)


def logit_regression(
    points: np.ndarray, teacher: np.ndarray, targets: np.ndarray
) -> tuple[LinearModel, np.ndarray]:
    """Ridge regression to the teacher's logits, as in Ba and Caruana (2014). It copies the teacher closely.

    Each image gives a number for every class, so even a rare class is learnt from the whole pool.
    """
    logits = as_logits(teacher)
    logits -= logits.mean(1, keepdims=True)
    bias = logits.mean(0)
    logits -= bias
    inverse = 1 / (np.square(points).sum(0) + RIDGE_PENALTY)  # the columns are orthogonal
    weight = inverse[:, None] * (points.T @ logits)
    leverage = (np.square(points) @ inverse)[:, None]
    return LinearModel(0, weight, bias), (points @ weight - leverage * logits) / (1 - leverage) + bias


def aligned_probabilities(embeddings: np.ndarray, names: np.ndarray, teacher: np.ndarray) -> np.ndarray:
    """What a text-aligned student learns (images, classes): the centred embeddings' cosines with the classes.

    Regression is linear, so learning these logits is the same as learning the embeddings and then comparing
    those with the classes. Each class is its name, corrected by the mean of the teacher's images for it.

    Args:
        embeddings: (images, width), from an image-text model.
        names: (classes, width), from the same model.
        teacher: Probabilities (images, classes).
    """
    images, texts = (unit(unit(rows) - unit(rows).mean(0)) for rows in (embeddings, names))
    classes = unit(texts + unit(teacher.T @ images))
    return softmax(TEXT_SCALE * images @ classes.T, 1)


def distil(
    features: Features,
    layout: Layout,
    teacher: np.ndarray,
    labels: np.ndarray,
    is_used: np.ndarray,
    learner: Learner = class_means,
) -> ProbeHead:
    """Fit a student. Its temperature is that at which its leave-one-out logits best match the teacher.

    Args:
        features: The student's.
        layout: Of those features.
        teacher: Probabilities (images, classes).
        labels: (images,). A label overrules the teacher.
        is_used: (images,), a mask of those to learn from.
        learner: `class_means` for a student on its own, or `logit_regression` for a stage of a cascade.
    """
    n_classes = teacher.shape[1]
    one_hot = labels[:, None] == np.arange(n_classes)
    targets = np.where(labels[:, None] >= 0, one_hot, teacher).astype(np.float32)
    space = Space(features, n_classes, [None] * len(features), layout, is_used)
    axes = principal_axes(space.points[is_used], space.points.shape[1])
    points = space.points[is_used] @ axes
    model, left_out_logits = learner(points, teacher[is_used], targets[is_used])

    logits = evenly_spaced(left_out_logits, MAX_CALIBRATION_IMAGES)
    wanted = evenly_spaced(targets[is_used], MAX_CALIBRATION_IMAGES)
    temperature = fitted_temperature(torch.from_numpy(logits), torch.from_numpy(wanted))
    bias = model.bias / temperature + PRIOR_ADJUSTMENT * matching_bias(logits / temperature, wanted.sum(0))
    head = space.head(LinearModel(0, axes @ model.weight / temperature, bias))

    student_logits = apply_to_features(head, features)
    head.guard = fit_detector(space, features, labels, is_used, targets.max(1), student_logits, text_trust=0)
    return head


def answers_and_confidence(head: ProbeHead, features: Sequence[Any]) -> tuple[np.ndarray, np.ndarray]:
    """Each image's likeliest class and its probability, which is zero for an image that the head flags."""
    probabilities = softmax(apply_to_features(head, features), 1)
    is_flagged = apply_to_features(head.outsider_scores, features) > OUTSIDER_THRESHOLD
    return probabilities.argmax(1), np.where(is_flagged, 0, probabilities.max(1))


def out_of_fold_answers(
    learn: Callable[[np.ndarray], ProbeHead],
    features: Sequence[Any],
    is_used: np.ndarray,
    fold_of: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """`answers_and_confidence` for the images in a fold, each from a student that has not seen its fold.

    Args:
        learn: Fits a student to the images at the indices that it is given.
        features: The student's, with any patches last.
        is_used: (images,), a mask of those that may be learnt from.
        fold_of: (images,), from `pool_folds`.
    """
    answers, confidence = np.zeros(len(fold_of), int), np.zeros(len(fold_of), np.float32)
    for fold in np.unique(fold_of[fold_of >= 0]):
        is_held_out = fold_of == fold
        head = learn(np.flatnonzero(is_used & ~is_held_out))
        answers[is_held_out], confidence[is_held_out] = answers_and_confidence(
            head, take(features, is_held_out)
        )
    return answers[fold_of >= 0], confidence[fold_of >= 0]


def neighbourhoods(points: np.ndarray, groups: np.ndarray, n_classes: int) -> np.ndarray:
    """`groups` (images,), joined so that each image is with its nearest neighbour, and with its burst.

    The solver groups only the bursts that hold a label. A student that had learnt from another shot of the
    same scene would seem far better than it is on a new day's photos.
    """
    if len(points) < 2:
        return groups
    cosines, indices = nearest(unit(points), unit(points), min(NEIGHBOURS, len(points) - 1), skip_self=True)
    with_nearest = joined_groups(groups, np.c_[np.arange(len(points)), indices[:, 0]])
    rows, ranks = np.nonzero(cosines > MIN_WHITENED_COSINE)
    with_bursts = joined_groups(with_nearest, np.c_[rows, indices[rows, ranks]])
    _, burst_of, sizes = np.unique(with_bursts, return_inverse=True, return_counts=True)
    is_burst = sizes[burst_of] <= MAX_BURST_SHARE * len(points) / n_classes
    return np.where(is_burst, with_bursts, with_nearest)


def pool_folds(
    labels: np.ndarray, groups: np.ndarray, is_used: np.ndarray, seed: int, together: np.ndarray
) -> np.ndarray:
    """The fold (images,) in which each image measures a student's agreement with its teacher, or -1.

    Those are the groups that hold no label, since the teacher has no doubt about the others. If they are
    fewer than half of the images, all groups serve. None does if a fold would leave nothing to learn from.
    Images with the same number in `together` (images,) share a fold.
    """
    can_serve = ~np.isin(groups, groups[labels != UNLABELLED])
    if can_serve.mean() < 0.5:
        can_serve = labels != NO_CLASS
    serving, group_of = np.unique(together[can_serve], return_inverse=True)
    fold_of = np.full(len(labels), -1)
    fold_of[can_serve] = (np.random.default_rng(seed).permutation(len(serving)) % AGREEMENT_FOLDS)[group_of]
    can_learn = all((is_used & (fold_of != fold)).sum() > 1 for fold in range(AGREEMENT_FOLDS))
    return fold_of if can_learn else np.full(len(labels), -1)
