"""The progress of `predict`: a bar on a terminal, and a line now and then in a log."""

from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from time import monotonic

from vlssl.data.collection import counted
from vlssl.features.progress import Progress, duration
from vlssl.runtime.console import inform, progress_bar

QUIET_SECONDS = 3.0  # a job that ends sooner logs nothing, and need not count its images
LINE_SECONDS = 30.0  # between two lines of a log
RATE_SECONDS = 120.0  # the rate is that of about so much recent work
WARM_UP_BATCHES = 2  # these also load the weights, and compile the graphs of --fast
SLOWDOWN = 5.0  # a batch that is this many times slower than the recent ones is past the cached images


class RecentRate:
    """Images a second. A job that resumes races through its cached images, which say nothing of the rest."""

    def __init__(self) -> None:
        self._batches: deque[tuple[int, float]] = deque()
        self._images = 0
        self._seconds = 0.0

    def add(self, images: int, seconds: float) -> None:
        has_slowed = seconds * self._images > SLOWDOWN * images * self._seconds
        while self._batches and (has_slowed or self._seconds > RATE_SECONDS):
            old_images, old_seconds = self._batches.popleft()
            self._images -= old_images
            self._seconds -= old_seconds
        self._batches.append((images, seconds))
        self._images += images
        self._seconds += seconds

    def __call__(self) -> float:
        return self._images / max(self._seconds, 1e-6)


@contextmanager
def showing_progress(count_images: Callable[[], int], *, may_draw: bool) -> Iterator[Progress]:
    """Yield a function that is told of each finished batch. Everything goes to standard error.

    Args:
        count_images: Gives the total. It may have to walk a large folder, so the first rows do not wait.
        may_draw: Whether a bar may be drawn, if standard error is a terminal.
    """
    total = cache(count_images)
    rate = RecentRate()
    done = batches = 0
    started = last_batch = monotonic()
    next_line = started + QUIET_SECONDS
    bar = progress_bar(time_left=False)
    bar.disable |= not may_draw
    task = bar.add_task("Classifying", total=None, status="")

    def advance(images: int) -> None:
        nonlocal done, batches, last_batch, next_line
        now = monotonic()
        batches += 1
        is_warm = batches > WARM_UP_BATCHES
        done += images
        bar.update(task, completed=done)
        if is_warm:
            rate.add(images, now - last_batch)
        if now >= started + QUIET_SECONDS:
            left = max(0, total() - done)  # files may have been added since they were counted
            status = ""
            if left and is_warm:
                status = f"{rate():,.1f} a second, about {duration(left / rate())} left"
            bar.update(task, total=done + left, status=status)
            if bar.disable and status and now >= next_line:
                inform(f"Classified {done:,} of {counted(done + left, 'image')}: {status}.")
                next_line = now + LINE_SECONDS
        last_batch = monotonic()

    try:
        with bar:
            yield advance
            bar.update(task, total=done, status="")
    except KeyboardInterrupt:
        inform("Stopped. The work so far is kept, so the same command will continue from here.")
        raise
