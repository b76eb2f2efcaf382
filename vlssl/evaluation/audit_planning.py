"""How large an audit must be for its intervals to have a wanted width."""

from bisect import bisect_left
from collections.abc import Callable

import numpy as np

from vlssl.evaluation.audit_label_sets import AnyTally


def size_for_width(
    tally: AnyTally, strata: np.ndarray, done: int, width_of: Callable[[AnyTally], float], width: float
) -> int | None:
    """The size of sample at which an interval is expected to be no wider than `width`.

    Args:
        tally: The answers so far. Its unknown images are those that were skipped.
        strata: Those of the whole batch in its sampling order, as the tally was made from them.
        done: How many images have been answered or skipped.
        width_of: Gives the width of the interval in question.
        width: The wanted one.

    Returns:
        None if even the whole batch would not do, because too many images are skipped.
    """

    def is_enough(size: int) -> bool:
        return width_of(tally.expected(strata[:size])) <= width

    size = bisect_left(range(len(strata) + 1), True, lo=done, key=is_enough)
    return size if size <= len(strata) else None
