"""Choosing the images that are most worth labelling."""

from collections.abc import Sequence

import numpy as np


def suggest(
    features: Sequence[np.ndarray],
    labels: np.ndarray,
    probabilities: np.ndarray | None,
    n: int,
    *,
    seed: int = 0,
) -> np.ndarray:
    """Up to `n` unlabelled images, best first."""
    pool = np.random.default_rng(seed).permutation(np.flatnonzero(labels < 0))
    if probabilities is not None:
        pool = pool[np.argsort(probabilities[pool].max(1), kind="stable")]
    return pool[:n]
