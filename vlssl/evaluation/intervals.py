"""95% confidence intervals."""

import numpy as np

from vlssl.evaluation.multi_label_scores import average_precision

Z_95 = 1.959964  # standard deviations on either side of a normal's mean that hold 95% of it
BOOTSTRAP_SAMPLES = 300


def wilson(proportion: float, count: float) -> tuple[float, float]:
    """The score interval for a binomial proportion (Wilson, 1927). `count` need not be whole."""
    centre = proportion + Z_95**2 / count / 2
    half_width = Z_95 * (proportion * (1 - proportion) / count + (Z_95 / count / 2) ** 2) ** 0.5
    scale = 1 + Z_95**2 / count
    low = np.clip((centre - half_width) / scale, 0, 1)
    high = np.clip((centre + half_width) / scale, 0, 1)
    return float(low), float(high)


def mean_average_precision_interval(
    scores: np.ndarray, present: np.ndarray, groups: np.ndarray, seed: int
) -> tuple[float, float]:
    """A cluster bootstrap's interval for the mean average precision on as many new images.

    That figure varies as much as the measured one, so the standard error is multiplied by √2.

    Args:
        scores: (images, classes).
        present: (images, classes), true where an image has the class.
        groups: (images,). Whole groups are resampled.
        seed: For the resampling.
    """
    rng = np.random.default_rng(seed)
    group_of = np.unique(groups, return_inverse=True)[1]
    n_groups = group_of.max() + 1
    means: list[float] = []
    while len(means) < BOOTSTRAP_SAMPLES:
        times_drawn = np.bincount(rng.integers(n_groups, size=n_groups), minlength=n_groups)
        rows = np.repeat(np.arange(len(scores)), times_drawn[group_of])
        if present[rows].any():
            means.append(np.nanmean(average_precision(scores[rows], present[rows])))
    measured = np.nanmean(average_precision(scores, present))
    half_width = 1.96 * 2**0.5 * np.std(means)
    return float(max(0, measured - half_width)), float(min(1, measured + half_width))
