"""Multinomial logistic regression, for the probe's anchor and for the trainer's starting head."""

import numpy as np

LOWEST_LOGIT = -30  # relative to a row's largest; lower ones would make slow subnormal numbers


def logistic_regression(
    points: np.ndarray, targets: np.ndarray, offset: np.ndarray | float, variance: float, **options: float
) -> np.ndarray:
    """The most probable weights for `softmax(offset + points @ weights)`, under a Gaussian prior.

    Args:
        points: (images, width).
        targets: (images, classes), a probability distribution in each row.
        offset: Fixed logits that broadcast to (images, classes).
        variance: Of each weight's prior, whose mean is zero.
        options: For SciPy's L-BFGS-B.

    Returns:
        The weights, (width, classes).
    """
    from scipy.optimize import minimize  # which takes too long to import for every prediction

    shape = points.shape[1], targets.shape[1]

    def loss_and_gradient(flat: np.ndarray) -> tuple[float, np.ndarray]:
        logits = offset + points @ flat.reshape(shape).astype(points.dtype)
        logits -= logits.max(1, keepdims=True)
        odds = np.exp(np.maximum(logits, LOWEST_LOGIT))
        total = odds.sum(1)
        cross_entropy = (np.log(total) - np.einsum("ic,ic->i", logits, targets)).sum(dtype=np.float64)
        gradient = points.T @ (odds / total[:, None] - targets)
        return cross_entropy + flat @ flat / (2 * variance), gradient.ravel() + flat / variance

    start = np.zeros(np.prod(shape))
    result = minimize(loss_and_gradient, start, jac=True, method="L-BFGS-B", options=options)
    return result.x.reshape(shape).astype(points.dtype)
