"""Confidence bounds for a share of future images, from a sample with unequal weights and with groups.

The weights of the successes and of the failures are each summed within a group, and each of the two totals
is given a gamma distribution with its own mean and variance, as in Fay's interval for a ratio of weighted
rates. The failures gain one more group, as heavy as the heaviest. With equal weights and no groups, this is
exactly the Clopper-Pearson bound. With groups of copies, it is that bound for one image of each group.
"""

from typing import NamedTuple, Self

import numpy as np
from scipy.special import betainc, betaincinv


class Mass(NamedTuple):
    """The total weight of some images, and the sum of the squares of their groups' weights."""

    total: np.ndarray
    squares: np.ndarray

    @classmethod
    def running(cls, weights: np.ndarray, groups: np.ndarray) -> Self:
        """(images,), of each image together with all those before it."""
        so_far = running_group_weights(weights, groups)
        return cls(np.cumsum(weights), np.cumsum(so_far**2 - (so_far - weights) ** 2))

    def plus(self, weight: np.ndarray, count: int = 1) -> "Mass":
        """With `count` more groups of this weight."""
        return Mass(self.total + count * weight, self.squares + count * weight**2)

    def repeated(self, times: float) -> "Mass":
        """What a sample would show that is `times` as large."""
        return Mass(self.total * times, self.squares * times)

    @property
    def has_weight(self) -> np.ndarray:
        return (self.total > 0) & (self.squares > 0)

    def gamma(self) -> tuple[np.ndarray, np.ndarray]:
        """The shape and the scale. Both are 1 where there is no weight."""
        total, squares = (np.where(self.has_weight, value, 1) for value in self)
        return total**2 / squares, squares / total


def running_group_weights(weights: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """(images,), the weight of each image's group among the images up to it."""
    order = np.argsort(groups, kind="stable")
    totals = np.cumsum(weights[order])
    is_first = np.diff(groups[order], prepend=groups.min(initial=0) - 1) != 0
    before_group = np.maximum.accumulate(np.where(is_first, totals - weights[order], 0))
    running = np.empty(len(weights))
    running[order] = totals - before_group
    return running


def p_value(successes: Mass, failures: Mass, heaviest: np.ndarray, share: float) -> np.ndarray:
    """Of the hypothesis that the successes' true share is at most `share`."""
    shape, scale = successes.gamma()
    failure_shape, failure_scale = failures.plus(heaviest).gamma()
    point = share * failure_scale / (share * failure_scale + (1 - share) * scale)
    return np.where(successes.has_weight, betainc(shape, failure_shape, point), 1)


def lower_bound(successes: Mass, failures: Mass, heaviest: np.ndarray, risk: float) -> np.ndarray:
    """The share whose `p_value` is `risk`."""
    shape, scale = successes.gamma()
    failure_shape, failure_scale = failures.plus(heaviest).gamma()
    point = betaincinv(shape, failure_shape, risk)
    bound = point * scale / (point * scale + (1 - point) * failure_scale)
    return np.where(successes.has_weight, bound, 0)


def share_interval(
    is_success: np.ndarray, is_unknown: np.ndarray, weights: np.ndarray, groups: np.ndarray
) -> tuple[float, float]:
    """The 95% interval of the successes' share. An unknown image counts against each bound."""
    heaviest = running_group_weights(weights, groups).max()

    def bound(counts: np.ndarray) -> float:
        successes, failures = (Mass.running(weights * mask, groups) for mask in (counts, ~counts))
        return float(lower_bound(successes, failures, heaviest, risk=0.025)[-1])

    return bound(is_success & ~is_unknown), 1 - bound(~is_success & ~is_unknown)
