"""The cosines between classes, and how far those of a bank agree with those of the images."""

import numpy as np
import torch.nn.functional as F
from torch import Tensor

from vlssl.text.bank import centred

MIN_COMPARED_CLASSES = 4  # three centred vectors leave too little to rank


def cosine_matrix(vectors: Tensor) -> np.ndarray:
    """(classes, classes), for `vectors` (classes, width)."""
    directions = F.normalize(vectors.float(), dim=1)
    return (directions @ directions.T).clamp(-1, 1).numpy()


def pair_cosines(cosines: np.ndarray) -> np.ndarray:
    """The cosine of each pair of different classes, once."""
    return cosines[np.triu_indices(len(cosines), 1)]


def nearest_classes(cosines: np.ndarray, count: int) -> np.ndarray:
    """(classes, at most `count`), the indices of the other classes, the nearest first."""
    without_self = np.where(np.eye(len(cosines), dtype=bool), -np.inf, cosines)
    return np.argsort(-without_self, axis=1, kind="stable")[:, : min(count, len(cosines) - 1)]


def class_mean_cosines(features: Tensor, members: Tensor) -> np.ndarray:
    """The cosines (classes, classes) between the centred means of the classes' unit features.

    Args:
        features: (images, width).
        members: (images, classes), whether each image has each class. Every class needs an image.
    """
    return cosine_matrix(centred(members.T.float() @ F.normalize(features.float(), dim=1)))


def rank_correlation(first: np.ndarray, second: np.ndarray) -> float:
    """Spearman's correlation of two cosine matrices over the pairs of classes. NaN if either is constant."""
    from scipy.stats import rankdata  # slow to import, and a fit from the cache never needs it

    ranks = [rankdata(pair_cosines(cosines)) for cosines in (first, second)]
    if not all(np.ptp(of_matrix) for of_matrix in ranks):
        return float("nan")
    return float(np.corrcoef(*ranks)[0, 1])
