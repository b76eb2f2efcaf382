"""Gaussian discriminant analysis (GDA) with a shared covariance, fitted to soft labels."""

import numpy as np
from scipy import linalg

from vlssl.probe.solvers.arrays import chunks
from vlssl.probe.solvers.space import LinearModel

SHRINKAGE = 0.7  # of the shared covariance towards a multiple of the identity
MARGIN = 11.0  # how far, in logits, a well-estimated mean puts its class ahead of a typical other class
HALF_WEIGHT_CLASS_SIZE = 12  # with this many images per class, the Gaussian logits get half weight
MIN_TOTAL_VARIANCE = 0.05  # within the classes, beside points of length 1


def fit_gaussians(
    points: np.ndarray, squares: np.ndarray, responsibilities: np.ndarray
) -> tuple[LinearModel, np.ndarray]:
    """Fit one Gaussian to each class: the M-step of EM.

    With precision P and class mean m, the logit of x is `x P m - m P m / 2`, times a common scale. This
    differs from textbook GDA in three ways:

    - Each mean is shrunk towards the origin, by as many imaginary images as the noise is worth (empirical
      Bayes).
    - `m P m` leaves out each image's product with itself, which would count against small classes.
    - The logits of the training images are leave-one-out. An image that helped to place a mean would
      otherwise confirm the class that it already has.

    Args:
        points: (images, dimensions), whose columns must be orthogonal to each other.
        squares: `points ** 2`, which the rounds of EM share.
        responsibilities: (images, classes), each image's probability of each class.

    Returns:
        The classifier, and the leave-one-out logits (images, classes).
    """
    n = len(points)
    sizes = responsibilities.sum(0) + 1e-6
    sums = points.T @ responsibilities  # (dimensions, classes): each mean, times its class's size
    diagonal, low_rank = _shrunk_precision(squares.sum(0) / n, sums / np.sqrt(sizes * n))
    directions = diagonal[:, None] * sums + low_rank @ (low_rank.T @ sums)  # P @ sums

    # Products under P: of each image with itself, with the rest of each class, and among each class's pairs.
    squared_norms = squares @ diagonal + np.square(points @ low_rank).sum(1)
    with_self = responsibilities * squared_norms[:, None]
    own_products = float(np.vdot(responsibilities, with_self))
    with_others = np.subtract(points @ directions, with_self, out=with_self)
    among_pairs = np.einsum("ij,ij->j", responsibilities, with_others)

    # The signal is half the mean squared distance between the means of two images' different classes.
    chance_of_different_classes = max(1 - float(np.sum((sizes / n) ** 2)), 1e-3)
    signal = max(float((among_pairs / sizes).sum()) / n / chance_of_different_classes, 1e-2)
    noise = own_products / n + 1e-2
    sizes += noise / signal

    scale = MARGIN / signal * n / (n + HALF_WEIGHT_CLASS_SIZE * len(sizes))
    model = LinearModel(0.0, scale * directions / sizes, -scale * among_pairs / sizes**2 / 2)
    logits = with_others  # overwritten in chunks, since there may be thousands of classes
    for rows in chunks(n):
        sizes_without_self = sizes - responsibilities[rows]
        half_pairs_without_self = among_pairs / 2 - responsibilities[rows] * with_others[rows]
        logits[rows] = (
            scale * (with_others[rows] - half_pairs_without_self / sizes_without_self) / sizes_without_self
        )
    return model, logits


def _shrunk_precision(total: np.ndarray, between: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Shrink and invert the within-class covariance, `diag(total) - between @ between.T`.

    The Woodbury identity needs to invert only a matrix of (classes, classes).

    Args:
        total: (dimensions,), the second moments of the points.
        between: (dimensions, classes), each mean times the square root of its class's share.

    Returns:
        `diagonal` and `low_rank`, such that the precision is `diag(diagonal) + low_rank @ low_rank.T`.
    """
    mean_variance = max(float(total.sum() - np.vdot(between, between)), MIN_TOTAL_VARIANCE) / len(total)
    diagonal = 1 / ((1 - SHRINKAGE) * total + SHRINKAGE * mean_variance)
    if between.shape[1] > len(between):  # more classes than dimensions, so a narrower factor serves
        between = np.transpose(np.linalg.qr(between.T, mode="r"))
    between = between * (1 - SHRINKAGE) ** 0.5
    scaled = diagonal[:, None] * between
    capacitance = np.eye(between.shape[1]) - between.T @ scaled
    root = linalg.cholesky(capacitance, lower=True).astype(np.float32)
    return diagonal, linalg.solve_triangular(root, scaled.T, lower=True).T
