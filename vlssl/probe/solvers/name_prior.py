"""The similarity of the class names as a prior: classes with similar names are expected to look similar.

It is a Gaussian process over the classes. With kernel K, class sizes N and noise σ, the posterior means are
`sums @ inv(N + σ inv(K))`. The solver's own estimates are those for K = I, so one matrix converts them.
"""

from dataclasses import replace

import numpy as np

from vlssl.probe.solvers.space import LinearModel

NAME_WEIGHT = 0.8  # the share of the kernel that the names give; the rest is each class's own
NOISE = 2.0  # the variance of an image about its class's mean, over the variance of the means


def name_kernel(cosines: np.ndarray, weight: float = NAME_WEIGHT) -> np.ndarray:
    """The prior's covariance (classes, classes), from the cosines of the centred text bank."""
    return (weight * cosines + (1 - weight) * np.eye(len(cosines))).astype(np.float32)


def mixing_matrix(kernel: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """(classes, classes). It maps columns of class means under independent priors to those under `kernel`."""
    posterior = np.linalg.solve(kernel * sizes + NOISE * np.eye(len(sizes)), kernel)
    return ((sizes + NOISE)[:, None] * posterior).astype(np.float32)


def smoothed_anchor(anchor: LinearModel, labels: np.ndarray, kernel: np.ndarray) -> LinearModel:
    """The anchor, with each class's weights treated as a mean of its `labels` (labelled,)."""
    sizes = np.bincount(labels, minlength=len(kernel))
    return replace(anchor, weight=anchor.weight @ mixing_matrix(kernel, sizes))


def smoothed_gaussians(
    gaussians: LinearModel, logits: np.ndarray, responsibilities: np.ndarray, kernel: np.ndarray
) -> tuple[LinearModel, np.ndarray]:
    """The results of `fit_gaussians`, with the means that `kernel` gives."""
    sizes = responsibilities.sum(0)
    mixing = mixing_matrix(kernel, sizes)
    scores = logits - gaussians.bias  # x P m, without an image's product with itself
    products = responsibilities.T @ scores / (sizes + NOISE)[:, None]  # m P m', for each pair of means
    growth = (mixing * (products @ mixing)).sum(0) - products.diagonal()
    bias = gaussians.bias - growth / 2
    return replace(gaussians, weight=gaussians.weight @ mixing, bias=bias), scores @ mixing + bias
