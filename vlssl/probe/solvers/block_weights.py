"""How much each block of features should count: multiple kernel learning, by the marginal likelihood."""

import numpy as np
import torch
from scipy.special import softmax

CANDIDATES = 48  # sets of weights, drawn log-normally around the default ones
LABEL_NOISE = 0.2  # the variance of a label, beside points of length 1
EVIDENCE_TEMPERATURE = 3.0  # the labels of one class are less independent than the likelihood assumes
MAX_LABELS = 192  # that are used, which bounds the cost
LABELS_PER_TURN = 4  # the classes take turns to fill that allowance, with this many labels each


def block_metric(points: np.ndarray, labels: np.ndarray, block_grams: np.ndarray) -> np.ndarray | None:
    """A matrix M such that `points @ M` has its blocks reweighted, or None if the labels cannot say.

    A candidate's evidence is the marginal likelihood of the one-hot labels under a Gaussian process with its
    linear kernel (Rasmussen and Williams, 2006, chapter 5). The result is the posterior mean of the weights.

    Args:
        points: (labelled, dimensions).
        labels: (labelled,).
        block_grams: (blocks, dimensions, dimensions), from `Space`.
    """
    turn = np.zeros(len(labels), int)
    for c in np.unique(labels):
        turn[labels == c] = np.arange((labels == c).sum()) // LABELS_PER_TURN
    used = np.lexsort((labels, turn))[:MAX_LABELS]
    targets = (labels[used, None] == np.unique(labels[used])).astype(np.float64)
    n_labels, n_classes = targets.shape
    if len(block_grams) < 2 or not 1 < n_classes < n_labels:
        return None
    targets -= targets.mean(0)

    draws = np.random.default_rng(0).normal(size=(CANDIDATES // 2, len(block_grams)))
    candidates = np.exp(np.vstack([draws, -draws]))  # (candidates, blocks)
    block_kernels = (points[used] @ block_grams @ points[used].T).astype(np.float64)
    traces = np.einsum("bii->b", block_kernels) + 1e-9
    candidates *= traces.sum() / (candidates @ traces)[:, None]  # so that the points keep their length

    kernels = np.tensordot(candidates, block_kernels, 1) + LABEL_NOISE * np.eye(n_labels)
    roots = torch.linalg.cholesky(torch.from_numpy(kernels))
    whitened_targets = torch.linalg.solve_triangular(roots, torch.from_numpy(targets), upper=False)
    data_fit = whitened_targets.square().sum((1, 2))
    log_determinant = 2 * roots.diagonal(dim1=1, dim2=2).log().sum(1)
    deviance = n_labels * data_fit.log() + log_determinant  # with the kernel's overall scale optimised out
    weights = softmax(-(n_classes - 1) / 2 * deviance.numpy() / EVIDENCE_TEMPERATURE) @ candidates
    return np.linalg.cholesky(np.tensordot(weights, block_grams, 1)).astype(np.float32)
