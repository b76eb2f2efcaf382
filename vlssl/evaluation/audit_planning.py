"""How large an audit must be for its intervals to have a wanted width."""

from bisect import bisect_left
from collections.abc import Callable

import numpy as np

from vlssl.evaluation.audit_estimates import Tally


def size_for_width(
    tally: Tally, guesses: np.ndarray, width_of: Callable[[Tally], float], width: float
) -> int | None:
    """The size of sample at which an interval is expected to be no wider than `width`.

    Args:
        tally: The answers so far. Its unknown images are those that were skipped.
        guesses: (images,), of the whole batch in its sampling order.
        width_of: Gives the width of the interval in question.
        width: The wanted one.

    Returns:
        None if even the whole batch would not do, because too many images are skipped.
    """
    done = int((tally.answered + tally.unknown).sum())

    def is_enough(size: int) -> bool:
        sampled = np.bincount(guesses[:size], minlength=len(tally.sizes))
        return width_of(_expected(tally, sampled)) <= width

    size = bisect_left(range(len(guesses) + 1), True, lo=done, key=is_enough)
    return size if size <= len(guesses) else None


def _expected(tally: Tally, sampled: np.ndarray) -> Tally:
    """The tally once each stratum has `sampled` images, if the further answers are like those so far."""
    n_classes, n_answered = len(tally.sizes), tally.answered.sum()
    # A stratum without answers is taken to be like the others, and a flawless sample to hide half an error.
    error_rate = (n_answered - tally.correct.sum() + 0.5) / (n_answered + 1)
    typical = np.where(np.eye(n_classes, dtype=bool), 1 - error_rate, error_rate / (n_classes - 1))
    rates = (tally.confusion + typical) / (tally.answered + 1)[:, None]
    further = np.maximum(sampled - tally.answered - tally.unknown, 0)
    skipped = further * tally.unknown.sum() / (n_answered + tally.unknown.sum())
    return Tally(tally.sizes, tally.confusion + (further - skipped)[:, None] * rates, tally.unknown + skipped)
