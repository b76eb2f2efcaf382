"""From the multi-label solver's held-out scores to probabilities and thresholds."""

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit, logit

USUAL_CLASSES, SHARE_DOUBT = (
    1.5,
    4.0,
)  # an image's classes before any label, and the images that this is worth
SLOPE, SLOPE_SPREAD = 2.5, 1.0  # the calibration's Gaussian priors
SHIFT, SHIFT_SPREAD, CLASS_SPREAD = -0.5, 1.0, 0.3
CANDIDATES = np.arange(5, 96) / 100
PROMISE = 300.0  # the held-out images that count as much as the probabilities' own promise


def mean_share(tags: np.ndarray) -> float:
    """The share of the images that a class has, in the mean over classes."""
    usual = min(USUAL_CLASSES / tags.shape[1], 0.5)
    return float((tags.mean(1).sum() + SHARE_DOUBT * usual) / (len(tags) + SHARE_DOUBT))


def calibrate(scores: np.ndarray, present: np.ndarray, share: float) -> tuple[float, np.ndarray]:
    """The slope and the shifts that make `scores` logits. With few labels, the classes shift together."""
    prior = np.r_[SLOPE, logit(share) + SHIFT, np.zeros(scores.shape[1])]
    spreads = np.r_[SLOPE_SPREAD, SHIFT_SPREAD, np.full(scores.shape[1], CLASS_SPREAD)]

    def objective(own: np.ndarray) -> tuple[float, np.ndarray]:
        logits, away = own[0] * scores + own[1] + own[2:], (own - prior) / spreads
        error = expit(logits) - present
        loss = (np.logaddexp(0, logits) - present * logits).sum() + away @ away / 2
        return loss, np.r_[np.vdot(error, scores), error.sum(), error.sum(0)] + away / spreads

    bounds = [(0.1, None), *[(None, None)] * (len(prior) - 1)]  # a ranking is never turned over
    best = minimize(objective, prior, jac=True, method="L-BFGS-B", bounds=bounds).x
    return float(best[0]), best[1] + best[2:]


def place_thresholds(held_out: np.ndarray, present: np.ndarray, unlabelled: np.ndarray) -> np.ndarray:
    """For each class, the probability that promises the best F1.

    A few held-out labels would choose by chance, so the counts also hold what the probabilities themselves
    expect of all the images. That part fades as the labels grow.
    """
    every = np.vstack([held_out, unlabelled])
    weight = PROMISE / max(len(every), 1)
    true = present.sum(0) + weight * every.sum(0)
    f1 = []
    for threshold in CANDIDATES:
        known, expected = held_out >= threshold, every >= threshold
        right = (known & present).sum(0) + weight * (expected * every).sum(0)
        f1.append(2 * right / np.maximum(known.sum(0) + weight * expected.sum(0) + true, 1e-9))
    is_best = np.array(f1) >= np.max(f1, 0) - 1e-9
    return np.array([np.quantile(CANDIDATES[own], 0.5, method="lower") for own in is_best.T])
