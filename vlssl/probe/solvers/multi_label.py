"""The solver for several labels an image: an independent score for each class, and a threshold on it.

1. Ridge regression on the labels corrects the zero-shot scores.
2. One round of self-training refits it, with soft pseudo-labels for the pool.
3. Out-of-fold scores calibrate the result by Platt scaling, and place the thresholds.
"""

from dataclasses import dataclass, field

import numpy as np
from scipy.linalg import solve
from scipy.special import expit

from vlssl.evaluation.calibration import f1_thresholds, platt_scaling
from vlssl.evaluation.folds import MAX_FOLD_POOL, MIN_HELD_OUT, Fold, group_folds
from vlssl.models.probe_head import ProbeHead
from vlssl.probe.solvers.arrays import Features, TextEmbeddings, concatenated_units, take, unit
from vlssl.probe.solvers.sources import Source
from vlssl.probe.solvers.space import LinearModel, Space, text_directions
from vlssl.runtime.errors import VlsslError

PRIOR_CLASSES_PER_IMAGE = 1.5  # assumed before any label
PRIOR_IMAGES = 4.0  # the labelled images that this assumption is worth
TEXT_RIDGE = 0.2  # the larger, the more of what the names share is left in each
PRIOR_TEXT_WEIGHT = 0.5  # how well a name usually predicts its class
PRIOR_TEXT_CELLS = 20.0  # the cells of the label matrix that this assumption is worth
INTERCEPT = 0.3  # the constant feature, beside points of length 1
RIDGE = 1.0
LABEL_WEIGHT = 3.0  # of a labelled image, beside a pseudo-labelled one
PSEUDO_LABEL_SHARPNESS = 5.0  # the slope of the sigmoid from a standardised score to a pseudo-label
MIN_RELATIVE_RATE = 0.25  # a class is given at least this share of the base rate in the pool
MAX_RATE = 0.95  # and at most this share of the pool
BASELINE_RIDGE = 0.1  # the best for the labels alone, on features that are not whitened


@dataclass(frozen=True)
class HeldOutScores:
    """Results (held out, classes) for the labelled images at `rows`, each made without the image's group."""

    rows: np.ndarray
    scores: np.ndarray
    logits: np.ndarray  # the calibrated scores
    chosen: np.ndarray  # the decisions
    labels_only: np.ndarray  # the supervised baseline's scores


@dataclass(frozen=True)
class MultiLabelSolution:
    """The sigmoids of the head's logits are the probabilities. A class is present from its threshold on."""

    head: ProbeHead
    thresholds: np.ndarray
    groups: np.ndarray
    held_out: HeldOutScores | None
    folds: list[Fold]
    sources: list[Source] = field(default_factory=list)  # the foreign ones, which `held_out` does not cover


def solve_multi_label(
    features: Features,
    present: np.ndarray,
    is_labelled: np.ndarray,
    text: TextEmbeddings,
    groups: np.ndarray,
    *,
    seed: int = 0,
) -> MultiLabelSolution:
    """Fit a calibrated head and its thresholds.

    Args:
        present: (images, classes), true where an image has the class. Only labelled rows are read.
        is_labelled: (images,).
        groups: (images,), a number for every image. No fold parts a group.
    """
    if all(t is None for t in text) and not present[is_labelled].any():
        raise VlsslError("There is nothing to learn from. Label some images, or give meaningful class names.")
    space = Space(features, present.shape[1], [None if t is None else _decorrelated(t) for t in text])
    base_rate = _base_rate(present[is_labelled])
    model = _fit(space, np.arange(len(present)), present, is_labelled, base_rate)
    pool_scores = space.logits(model, np.flatnonzero(~is_labelled)[:MAX_FOLD_POOL])

    folds = list(group_folds(is_labelled, groups, seed))
    rows = np.concatenate([np.zeros(0, int), *(fold.held_out for fold in folds)])
    fold_scores = [
        space.logits(_fit(space, train, present, is_labelled, base_rate), held_out)
        for train, held_out in folds
    ]
    scores = np.vstack([pool_scores[:0], *fold_scores])
    truth = present[rows]

    def calibrate(used: np.ndarray) -> tuple[float, np.ndarray, np.ndarray]:
        """The slope, the shifts and the thresholds, from the held-out images under the mask `used`."""
        slope, shifts = platt_scaling(scores[used], truth[used], base_rate)
        labelled, unlabelled = expit(slope * scores[used] + shifts), expit(slope * pool_scores + shifts)
        return slope, shifts, f1_thresholds(labelled, truth[used], unlabelled)

    held_out = None
    if len(rows) >= MIN_HELD_OUT and truth.any():
        chosen, logits, baseline = np.zeros_like(truth), np.zeros_like(scores), np.zeros_like(scores)
        for fold in folds:
            in_fold = np.isin(rows, fold.held_out)
            slope, shifts, thresholds = calibrate(~in_fold)  # no image helps to place its thresholds either
            logits[in_fold] = slope * scores[in_fold] + shifts
            chosen[in_fold] = expit(logits[in_fold]) >= thresholds
            train = fold.train[is_labelled[fold.train]]
            baseline[in_fold] = labels_only(
                take(features, train), present[train], take(features, fold.held_out)
            )
        held_out = HeldOutScores(rows, scores, logits, chosen, baseline)

    slope, shifts, thresholds = calibrate(np.ones(len(rows), bool))
    model = model * slope + LinearModel(0, np.zeros_like(model.weight), shifts.astype(np.float32))
    return MultiLabelSolution(space.head(model), thresholds, groups, held_out, folds)


def _base_rate(present: np.ndarray) -> float:
    """The smoothed share of the images that have a class, in the mean over classes."""
    prior = min(PRIOR_CLASSES_PER_IMAGE / present.shape[1], 0.5)
    return float((present.mean(1).sum() + PRIOR_IMAGES * prior) / (len(present) + PRIOR_IMAGES))


def _fit(
    space: Space, rows: np.ndarray, present: np.ndarray, is_labelled: np.ndarray, base_rate: float
) -> LinearModel:
    """A regression of the standardised labels, from the images at `rows`."""
    points = np.pad(space.points[rows], [(0, 0), (0, 1)], constant_values=INTERCEPT)
    is_labelled = is_labelled[rows]
    label_std = (base_rate * (1 - base_rate)) ** 0.5
    targets = ((present[rows] - base_rate) / label_std).astype(np.float32)

    text_mean = space.text_scores[rows].mean(0)
    text_std = max(float(space.text_scores[rows].std(0).mean()), 1e-6)
    zero_shot = (space.text_scores[rows] - text_mean) / text_std
    text_weight = _text_weight(points[is_labelled], zero_shot[is_labelled], targets[is_labelled])
    zero_shot *= text_weight
    weight = _ridge(points[is_labelled], (targets - zero_shot)[is_labelled], RIDGE)

    if not is_labelled.all():
        pseudo_labels = _pseudo_labels((zero_shot + points @ weight)[~is_labelled], base_rate, label_std)
        targets[~is_labelled] = (pseudo_labels - base_rate) / label_std
        row_scale = np.where(is_labelled, LABEL_WEIGHT**0.5, 1).astype(np.float32)[:, None]
        weight = _ridge(points * row_scale, (targets - zero_shot) * row_scale, RIDGE)
    text_scale = text_weight / text_std
    return LinearModel(text_scale, weight[:-1], INTERCEPT * weight[-1] - text_scale * text_mean)


def _text_weight(points: np.ndarray, zero_shot: np.ndarray, targets: np.ndarray) -> float:
    """The zero-shot scores' coefficient, fitted jointly with the points. It is never negative."""
    residual = zero_shot - points @ _ridge(points, zero_shot, RIDGE)  # what the points cannot explain
    agreement = np.vdot(residual, targets) + PRIOR_TEXT_WEIGHT * PRIOR_TEXT_CELLS
    return max(0.0, float(agreement / (np.vdot(residual, zero_shot) + PRIOR_TEXT_CELLS)))


def _pseudo_labels(scores: np.ndarray, base_rate: float, label_std: float) -> np.ndarray:
    """Soft labels (pool, classes) that give each class to its top images, as many as its scores imply."""
    rates = np.clip(base_rate + label_std * scores.mean(0), base_rate * MIN_RELATIVE_RATE, MAX_RATE)
    cutoffs = [np.quantile(column, 1 - rate) for column, rate in zip(scores.T, rates, strict=True)]
    return expit(PSEUDO_LABEL_SHARPNESS * (scores - cutoffs) / max(float(scores.std(0).mean()), 1e-6))


def _decorrelated(text: np.ndarray) -> np.ndarray:
    """Directions (classes, width) that each respond to one name only, since no softmax removes the rest."""
    return _ridge(unit(text), np.eye(len(text), dtype=np.float32), TEXT_RIDGE).T


def _ridge(points: np.ndarray, targets: np.ndarray, penalty: float) -> np.ndarray:
    """Ridge regression's weights (width, targets), by the primal or the dual system, whichever is smaller."""
    ridge = penalty * np.eye(min(points.shape), dtype=np.float32)
    if len(points) < points.shape[1]:
        return points.T @ solve(points @ points.T + ridge, targets, assume_a="pos")
    return solve(points.T @ points + ridge, points.T @ targets, assume_a="pos")


def names_only(features: Features, text: TextEmbeddings) -> np.ndarray | None:
    """The zero-shot baseline's scores (images, classes), or None without names."""
    embeddings = [t for t in text if t is not None]
    if not embeddings:
        return None
    return concatenated_units(features) @ text_directions(features, text, len(embeddings[0]))


def labels_only(labelled: Features, present: np.ndarray, queries: Features) -> np.ndarray:
    """The supervised baseline's scores (queries, classes), by ridge regression on the unit features."""
    points = concatenated_units(labelled)
    centre = points.mean(0)
    rates = present.mean(0, dtype=np.float32)
    weight = _ridge(points - centre, present - rates, BASELINE_RIDGE)
    return (concatenated_units(queries) - centre) @ weight + rates
