"""Multinomial logistic regression, for the probe's anchor and for a trainer's starting head."""

import numpy as np


def regress(
    points: np.ndarray, targets: np.ndarray, offset: np.ndarray | float, variance: float, **options: float
) -> np.ndarray:
    """The weights with which softmax(`offset` + `points` @ weights) best fits rows of class probabilities.

    Each weight has a Gaussian prior of this `variance`. `options` are those of SciPy's L-BFGS-B.
    """
    from scipy.optimize import minimize  # which takes too long to import for every prediction

    shape = points.shape[1], targets.shape[1]

    def objective(flat: np.ndarray) -> tuple[float, np.ndarray]:
        logits = offset + points @ flat.reshape(shape).astype(points.dtype)
        logits -= logits.max(1, keepdims=True)
        odds = np.exp(np.maximum(logits, -30))
        total = odds.sum(1)
        loss = (np.log(total) - np.einsum("ic,ic->i", logits, targets)).sum(dtype=np.float64)
        gradient = points.T @ (odds / total[:, None] - targets)
        return loss + flat @ flat / (2 * variance), gradient.ravel() + flat / variance

    result = minimize(objective, np.zeros(np.prod(shape)), jac=True, method="L-BFGS-B", options=options)
    return result.x.reshape(shape).astype(points.dtype)
