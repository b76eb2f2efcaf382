"""How much each block of features should count, by the evidence of the labels."""

import numpy as np
import torch
from scipy.special import softmax

CANDIDATES = 48  # sets of weights, each block's drawn around its usual one by a factor of about e
NOISE = 0.2  # of a label, beside points of length 1
CAUTION = 3.0  # tempers the evidence, since the labels of one class are not as independent as it assumes
MOST_LABELS = 192  # that are heard, which bounds the cost


def weigh_blocks(points: np.ndarray, labels: np.ndarray, grams: np.ndarray) -> np.ndarray | None:
    """A matrix that reweights the blocks within points, or None if the labels cannot say.

    Each candidate's evidence is the marginal likelihood of the one-hot labels under a Gaussian process with
    its linear kernel, and the result is the posterior mean.
    """
    turn = np.zeros(len(labels), int)  # the first labels of every class come first, four at a time
    for c in np.unique(labels):
        turn[labels == c] = np.arange((labels == c).sum()) // 4
    heard = np.lexsort((labels, turn))[:MOST_LABELS]
    targets = (labels[heard, None] == np.unique(labels[heard])).astype(np.float64)
    if len(grams) < 2 or not 1 < targets.shape[1] < len(targets):
        return None
    targets -= targets.mean(0)
    draws = np.random.default_rng(0).normal(size=(CANDIDATES // 2, len(grams)))
    factors = np.exp(np.vstack([draws, -draws]))
    kernels = (points[heard] @ grams @ points[heard].T).astype(np.float64)
    lengths = np.einsum("bii->b", kernels) + 1e-9
    factors *= lengths.sum() / (factors @ lengths)[:, None]  # so that the points keep their length
    roots = torch.linalg.cholesky(
        torch.from_numpy(np.tensordot(factors, kernels, 1) + NOISE * np.eye(len(targets)))
    )
    misfit = torch.linalg.solve_triangular(roots, torch.from_numpy(targets), upper=False).square().sum((1, 2))
    cost = len(targets) * misfit.log() + 2 * roots.diagonal(dim1=1, dim2=2).log().sum(1)
    chosen = softmax(-(targets.shape[1] - 1) / 2 * cost.numpy() / CAUTION) @ factors
    return np.linalg.cholesky(np.tensordot(chosen, grams, 1)).astype(np.float32)
