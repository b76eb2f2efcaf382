"""The anchor: the zero-shot classifier, corrected by logistic regression on the labels.

It uses no unlabelled image, so it cannot drift. EM starts from it, and is held near it.
"""

import numpy as np
from scipy.special import log_softmax, softmax

from vlssl.models.regression import logistic_regression
from vlssl.probe.solvers.space import LinearModel

ZERO_SHOT_SCALE = 100.0  # about the logit scale at which image-text models are trained
TEXT_SCALE_GRID = np.linspace(0, 130, 27)  # the scales among which the labels choose
WEIGHT_VARIANCE = 30.0  # of the Gaussian prior on the regression's weights
INTERCEPT = 0.5  # the constant feature, beside points of length 1
IMPOSSIBLE_LOGIT = -1e4  # rules a class out
LBFGS_OPTIONS = {"maxiter": 100, "ftol": 1e-4, "maxcor": 5}  # a rough optimum serves, and each fold needs one


def fit_anchor(
    points: np.ndarray, text_scores: np.ndarray, labels: np.ndarray, has_text: bool
) -> LinearModel:
    """Fit the anchor to labelled images. Without any, it is the zero-shot classifier.

    Args:
        points: (labelled, dimensions).
        text_scores: (labelled, classes).
        labels: (labelled,).
        has_text: Whether the text scores mean anything.
    """
    n_classes = text_scores.shape[1]
    bias = np.zeros(n_classes, np.float32)
    if not len(labels):
        return LinearModel(ZERO_SHOT_SCALE, np.zeros((points.shape[1], n_classes), np.float32), bias)
    log_counts = log_label_counts(labels, n_classes)
    if has_text:
        text_scale = _posterior_text_scale(text_scores, log_counts, labels)
    else:
        text_scale = 0.0
        bias[log_counts == IMPOSSIBLE_LOGIT] = IMPOSSIBLE_LOGIT  # a class with neither name nor label
    inputs = np.pad(points, [(0, 0), (0, 1)], constant_values=INTERCEPT)
    targets = (labels[:, None] == np.arange(n_classes)).astype(np.float32)
    offset = text_scale * text_scores + log_counts
    weight = logistic_regression(inputs, targets, offset, WEIGHT_VARIANCE, **LBFGS_OPTIONS)
    return LinearModel(text_scale, weight[:-1], bias + INTERCEPT * weight[-1])


def log_label_counts(labels: np.ndarray, n_classes: int) -> np.ndarray:
    """The offsets (classes,) of logit adjustment (Menon et al., 2021).

    Added while fitting and dropped afterwards, they leave a classifier that favours no class for having
    more labels, and does not penalise one for having none.
    """
    counts = np.bincount(labels, minlength=n_classes)
    return np.where(counts > 0, np.log(np.maximum(counts, 1)), IMPOSSIBLE_LOGIT).astype(np.float32)


def _posterior_text_scale(text_scores: np.ndarray, offset: np.ndarray, labels: np.ndarray) -> float:
    """The posterior mean of the names' logit scale. It is near zero when the labels contradict the names."""
    rows = np.arange(len(labels))
    log_likelihoods = [
        log_softmax(float(scale) * text_scores + offset, 1)[rows, labels].sum() for scale in TEXT_SCALE_GRID
    ]
    return float(softmax(np.array(log_likelihoods, np.float64)) @ TEXT_SCALE_GRID)
