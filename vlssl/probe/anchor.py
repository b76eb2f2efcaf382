"""The classifier that ignores the pool's structure: the names, corrected by the labels."""

import numpy as np
from scipy.optimize import minimize
from scipy.special import log_softmax, softmax

from vlssl.probe.space import Linear

TEXT_SCALES = np.linspace(0, 130, 27)  # contrastive models are trained at a logit scale of about 100
TEXT_SCALE_ALONE = 100.0
WEIGHT_VARIANCE = 30.0  # the prior on the labels' correction
ABSENT = -1e4  # a logit that rules a class out


def fit_anchor(points: np.ndarray, scores: np.ndarray, labels: np.ndarray, named: bool) -> Linear:
    """Logistic regression on labelled images, on top of the names' scores at the scale that they earn."""
    n_classes = scores.shape[1]
    bias = np.zeros(n_classes, np.float32)
    if not len(labels):
        return Linear(TEXT_SCALE_ALONE, np.zeros((points.shape[1], n_classes), np.float32), bias)
    # How often a class was labelled says nothing of its images, so the counts explain that part away.
    # In the limit, a class with no label is not penalised for it.
    counts = np.bincount(labels, minlength=n_classes)
    chosen = np.where(counts > 0, np.log(np.maximum(counts, 1)), ABSENT).astype(np.float32)
    if not named:
        bias[counts == 0] = ABSENT  # nothing is known of such a class
    scale = _text_scale(scores, chosen, labels) if named else 0.0
    return Linear(scale, _regress(points, scale * scores + chosen, labels), bias)


def _text_scale(scores: np.ndarray, offset: np.ndarray, labels: np.ndarray) -> float:
    """The posterior mean of the names' logit scale: near zero when the labels contradict the names."""
    rows = np.arange(len(labels))
    evidence = [log_softmax(float(scale) * scores + offset, 1)[rows, labels].sum() for scale in TEXT_SCALES]
    return float(softmax(evidence) @ TEXT_SCALES)


def _regress(points: np.ndarray, offset: np.ndarray, labels: np.ndarray) -> np.ndarray:
    shape, rows = (points.shape[1], offset.shape[1]), np.arange(len(labels))

    def objective(flat: np.ndarray) -> tuple[float, np.ndarray]:
        weight = flat.reshape(shape).astype(np.float32)
        logs = log_softmax(offset + points @ weight, 1)
        error = np.exp(np.maximum(logs, -40))
        error[rows, labels] -= 1
        loss = flat @ flat / (2 * WEIGHT_VARIANCE) - logs[rows, labels].sum(dtype=np.float64)
        return loss, (points.T @ error).ravel() + flat / WEIGHT_VARIANCE

    options = {"maxiter": 100, "ftol": 1e-4, "maxcor": 5}
    result = minimize(objective, np.zeros(np.prod(shape)), jac=True, method="L-BFGS-B", options=options)
    return result.x.reshape(shape).astype(np.float32)
