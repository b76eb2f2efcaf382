"""From scores to calibrated probabilities: temperature scaling, Platt scaling and decision thresholds."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

# Platt scaling's Gaussian priors: on the slope, on the shift that all classes share, and on each class's.
SLOPE_MEAN, SLOPE_STD = 2.5, 1.0
SHIFT_MEAN, SHIFT_STD = -0.5, 1.0  # the mean is relative to the logit of the base rate
CLASS_SHIFT_STD = 0.3
MIN_SLOPE = 0.1  # calibration never reverses a ranking

THRESHOLD_GRID = np.arange(5, 96) / 100
EXPECTATION_WEIGHT = 300.0  # the F1 that the probabilities predict counts as this many held-out images


def fitted_temperature(logits: Tensor, targets: Tensor) -> float:
    """Temperature scaling (Guo et al., 2017): the divisor of `logits` with the least cross-entropy.

    Args:
        logits: (images, classes).
        targets: Classes (images,), or probabilities (images, classes).
    """
    candidates = torch.logspace(-1, 1.5, 101).tolist()
    return min(candidates, key=lambda temperature: float(F.cross_entropy(logits / temperature, targets)))


def platt_scaling(scores: np.ndarray, present: np.ndarray, base_rate: float) -> tuple[float, np.ndarray]:
    """One slope, and a shift for each class, that turn `scores` into logits (Platt, 1999).

    The shifts have a hierarchical prior, so with few labels the classes shift together.

    Args:
        scores: (images, classes), from a model that did not see these images.
        present: (images, classes), true where an image has the class.
        base_rate: The share of the images that have a class, in the mean over classes.
    """
    from scipy.optimize import minimize  # which takes too long to import for every prediction
    from scipy.special import expit, logit

    n_classes = scores.shape[1]
    prior_mean = np.r_[SLOPE_MEAN, logit(base_rate) + SHIFT_MEAN, np.zeros(n_classes)]
    prior_std = np.r_[SLOPE_STD, SHIFT_STD, np.full(n_classes, CLASS_SHIFT_STD)]

    def loss_and_gradient(parameters: np.ndarray) -> tuple[float, np.ndarray]:
        slope, shared_shift, class_shifts = parameters[0], parameters[1], parameters[2:]
        logits = slope * scores + shared_shift + class_shifts
        deviation = (parameters - prior_mean) / prior_std
        loss = (np.logaddexp(0, logits) - present * logits).sum() + deviation @ deviation / 2
        error = expit(logits) - present
        return loss, np.r_[np.vdot(error, scores), error.sum(), error.sum(0)] + deviation / prior_std

    bounds = [(MIN_SLOPE, None), *[(None, None)] * (1 + n_classes)]
    best = minimize(loss_and_gradient, prior_mean, jac=True, method="L-BFGS-B", bounds=bounds).x
    return float(best[0]), best[1] + best[2:]


def f1_thresholds(held_out: np.ndarray, present: np.ndarray, unlabelled: np.ndarray) -> np.ndarray:
    """For each class, the threshold on its probability that promises the best F1.

    A few held-out labels would choose by chance. So the counts also hold what the probabilities themselves
    predict for all the images, and that part fades as the labels grow.

    Args:
        held_out: Probabilities (labelled, classes), from models that did not see these images.
        present: (labelled, classes), true where an image has the class.
        unlabelled: Probabilities (unlabelled, classes).
    """
    everything = np.vstack([held_out, unlabelled])
    weight = EXPECTATION_WEIGHT / max(len(everything), 1)
    positives = present.sum(0) + weight * everything.sum(0)
    f1 = []
    for threshold in THRESHOLD_GRID:
        chosen_held_out = held_out >= threshold
        chosen = everything >= threshold
        true_positives = (chosen_held_out & present).sum(0) + weight * (chosen * everything).sum(0)
        predicted = chosen_held_out.sum(0) + weight * chosen.sum(0)
        f1.append(2 * true_positives / np.maximum(predicted + positives, 1e-9))
    is_best = np.array(f1) >= np.max(f1, 0) - 1e-9
    return np.array([np.quantile(THRESHOLD_GRID[ties], 0.5, method="lower") for ties in is_best.T])
