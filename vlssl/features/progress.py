"""The progress of embedding on a terminal: a bar, and one estimate of the wait."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from vlssl.data.collection import counted
from vlssl.runtime.console import progress_bar, say

TIMING_SECONDS = 4.0  # of work, from which the whole wait is estimated
LONG_WAIT_SECONDS = 60.0  # a longer wait is worth advice on how to shorten it

Progress = Callable[[int], None]  # is told the size of each finished batch, and may raise to stop the work


def no_progress(count: int) -> None:
    """For a caller that shows its progress in another way."""


def duration(seconds: float) -> str:
    """A time in round seconds, minutes or hours, for a message."""
    if seconds < 90:
        return counted(max(1, round(seconds)), "second")
    if seconds < 90 * 60:
        return f"{seconds / 60:.0f} minutes"
    return f"{seconds / 3600:.1f} hours"


class WaitEstimate:
    """Times the first few batches on this machine, and then says once how long the rest will take."""

    def __init__(self, total: int, reused: int, on_cpu: bool, fast: bool) -> None:
        self._left = total
        self._advice = "" if fast else "--fast, "
        self._advice += f"--max-pool N, a smaller --encoder or {'a GPU' if on_cpu else 'more GPUs'}"
        self._timed_images = 0
        self._started = time.monotonic()
        self._is_warm = on_cpu and not fast  # otherwise the first batch also prepares the kernels
        self._has_spoken = False
        in_cache = f"; the other {reused:,} are in the cache" if reused else ""
        say(f"Embedding {counted(total, 'image')}{in_cache}.")

    def advance(self, images: int) -> None:
        self._left -= images
        if not self._is_warm:
            self._is_warm = True
            self._started = time.monotonic()
            return
        self._timed_images += images
        elapsed = time.monotonic() - self._started
        if self._has_spoken or elapsed < TIMING_SECONDS or not self._left:
            return
        self._has_spoken = True
        rate = self._timed_images / elapsed
        say(f"At {rate:.1f} images a second, that takes about {duration(self._left / rate)}.")
        if self._left / rate > LONG_WAIT_SECONDS:
            say(
                f"To shorten it, use {self._advice}. "
                "Ctrl-C keeps what is done, and no image is embedded twice."
            )


@contextmanager
def terminal_progress(total: int, reused: int, on_cpu: bool, fast: bool) -> Iterator[Progress]:
    with progress_bar() as bar:
        task = bar.add_task("Embedding", total=total, status="")
        estimate = WaitEstimate(total, reused, on_cpu, fast)

        def advance(count: int) -> None:
            bar.advance(task, count)
            estimate.advance(count)

        yield advance
