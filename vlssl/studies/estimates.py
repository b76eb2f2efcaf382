"""Statistics over seeds. Runs with one seed share their labels and batches, so they are paired by it."""

from collections.abc import Mapping, Sequence
from statistics import mean, stdev

from scipy.special import stdtrit

from vlssl.storage.stored import Stored

_UPPER_QUANTILE = 0.975  # of a two-sided 95% interval


def t_interval(values: Sequence[float]) -> tuple[float, float] | None:
    """Student's 95% interval for the mean, or None with fewer than two values."""
    if len(values) < 2:
        return None
    standard_error = stdev(values) / len(values) ** 0.5
    half_width = float(stdtrit(len(values) - 1, _UPPER_QUANTILE)) * standard_error
    return mean(values) - half_width, mean(values) + half_width


def paired_sums(rows: Sequence[tuple[float, Mapping[int, float]]]) -> dict[int, float]:
    """The weighted sum of some rows' figures, for each seed that all of them have.

    Args:
        rows: Each row's weight, and its figure by seed.
    """
    seeds = [seed for seed in rows[0][1] if all(seed in figures for _, figures in rows)]
    return {seed: sum(weight * figures[seed] for weight, figures in rows) for seed in seeds}


class Estimate(Stored):
    """A contrast in one metric. `values` has one for each of `seeds`, and one seed gives no spread."""

    seeds: list[int]
    values: list[float]
    mean: float
    std: float | None
    interval: tuple[float, float] | None

    @classmethod
    def of(cls, by_seed: Mapping[int, float], scale: float = 1) -> "Estimate":
        values = [scale * value for value in by_seed.values()]
        std = stdev(values) if len(values) > 1 else None
        return cls(
            seeds=list(by_seed), values=values, mean=mean(values), std=std, interval=t_interval(values)
        )
