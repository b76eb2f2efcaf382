"""The class prior: how it steers EM, whether it is imbalanced, and a rough estimate from the pool alone."""

import numpy as np
from scipy.linalg import eigh
from scipy.special import expit, softmax

SINKHORN_STEPS = 8
SINKHORN_POWER = 0.9  # how hard the classes are pushed to their sizes; 1 would force them
FREE_PRIOR_STEPS = 4
PRIOR_EM_STEPS = 5
PSEUDO_COUNT = 2  # images that are added to each class's size
MATCHING_STEPS = 20
MATCHING_PSEUDO_COUNT = 0.1

# Without labels in every class, imbalance is judged by the graph alone. It is as likely as not when balanced
# classes cut this much more of the graph than free ones do, as a log ratio.
EVEN_ODDS_LOG_CUT_RATIO = 0.2
CUT_RATIO_SLOPE = 4
# With them, by a logistic model: its intercept, and the weights of the signals in `imbalance_probability`.
IMBALANCE_WEIGHTS = np.array([-4.3, 5.0, 4.0, 11.0])
DISPLACEMENT_AXES = 5  # principal components along which the labelled images are compared with the pool
ADJUSTMENT_POWER = 0.3  # of its prior, by which a class is favoured; at 1, rare classes would be given up


def sinkhorn_factors(prior: np.ndarray | None, odds: np.ndarray, is_pool: np.ndarray) -> np.ndarray:
    """Factors (classes,) on the odds that nearly give the pool this prior, or a uniform one if it is None.

    This is a damped Sinkhorn-Knopp iteration. `odds` (images, classes) are unnormalised probabilities.
    """
    factors = np.ones(odds.shape[1], np.float32)
    wanted = factors if prior is None else prior.astype(np.float32)
    for _ in range(SINKHORN_STEPS):
        mass_per_factor = (is_pool / (odds @ factors)) @ odds
        factors = (wanted / (mass_per_factor + 1e-3)) ** SINKHORN_POWER
    return factors


def free_factors(odds: np.ndarray, is_pool: np.ndarray) -> np.ndarray:
    """Factors (classes,) that follow the classes' sizes in the pool, as EM's mixing weights do.

    They are the square roots of the sizes. In full, those would let large classes swallow small ones.
    """
    factors = np.ones(odds.shape[1], np.float32)
    for _ in range(FREE_PRIOR_STEPS):
        class_sizes = factors * ((is_pool / (odds @ factors)) @ odds)
        factors = np.sqrt(class_sizes + PSEUDO_COUNT)
    return factors


def imbalance_probability(
    points: np.ndarray, anchor_logits: np.ndarray, labels: np.ndarray, cut_ratio: float
) -> float:
    """The probability that the classes are imbalanced, from three signals.

    1. Balanced classes cut more of the neighbour graph than free ones: `cut_ratio` is over 1.
    2. The mean of the classes' labelled means is displaced from the pool's mean.
    3. The anchor's predictions crowd into a few classes.

    The names are too biased for the last two, so those are used only if every class has a label.
    """
    n_images, n_classes = anchor_logits.shape
    counts = np.bincount(labels[labels >= 0], minlength=n_classes)
    if not counts.all():
        return float(expit(CUT_RATIO_SLOPE * (np.log(cut_ratio) / EVEN_ODDS_LOG_CUT_RATIO - 1)))
    predicted = np.bincount(anchor_logits.argmax(1), minlength=n_classes) / n_images
    crowding_by_chance = np.log1p((n_classes - 1) / n_images)
    crowding = np.log(n_classes * predicted @ predicted) - crowding_by_chance
    signals = [1, np.log(cut_ratio), np.log(_displacement(points, labels, counts) + 0.5), crowding]
    return float(expit(IMBALANCE_WEIGHTS @ signals))


def _displacement(points: np.ndarray, labels: np.ndarray, counts: np.ndarray) -> float:
    """The mean squared z-score of the class-balanced mean of the labels. Balanced classes keep it under 1."""
    centred = points.astype(np.float64) - points.mean(0)
    width = points.shape[1]
    leading = (max(width - DISPLACEMENT_AXES, 0), width - 1)
    scatter, axes = eigh(centred.T @ centred, subset_by_index=leading)
    weights = 1 / counts[labels[labels >= 0]] / len(counts)
    offsets = weights @ centred[labels >= 0] @ axes
    return float(np.mean(offsets**2 / np.maximum(scatter / len(points), 1e-9)) / (weights @ weights))


def imbalance_of(prior: np.ndarray) -> float:
    """How imbalanced a known prior is: 0 if it is uniform, and soon near 1 if not."""
    return float(np.tanh(3 * np.log(len(prior) * prior @ prior)))


def em_prior(logits: np.ndarray) -> np.ndarray:
    """The prior (classes,) by the EM of Saerens et al. (2002), from logits that assume a uniform one.

    It is stopped early, because running it to the end magnifies the classifier's biases.
    """
    probabilities = softmax(logits, 1)
    n_images, n_classes = probabilities.shape
    prior = np.ones(n_classes, np.float32)
    for _ in range(PRIOR_EM_STEPS):
        class_sizes = prior * ((1 / (probabilities @ prior)) @ probabilities)
        prior = (class_sizes + PSEUDO_COUNT) / (n_images + PSEUDO_COUNT * n_classes)
    return prior


def matching_bias(logits: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """The bias (classes,) with which the probabilities of each class add up to its size (classes,)."""
    wanted = sizes + MATCHING_PSEUDO_COUNT
    bias = np.zeros(len(sizes), np.float32)
    for _ in range(MATCHING_STEPS):
        bias += np.log(wanted / (softmax(logits + bias, 1).sum(0) + MATCHING_PSEUDO_COUNT))
    return bias


def prior_adjustment(prior: np.ndarray, imbalance: float) -> np.ndarray:
    """What to add (classes,) to logits that assume a uniform prior, if `prior` is only rough."""
    return (ADJUSTMENT_POWER * imbalance * np.log(prior * len(prior))).astype(np.float32)
