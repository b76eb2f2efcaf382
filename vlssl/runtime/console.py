"""Messages and progress bars. In a distributed run, only the process of rank 0 prints."""

import errno
import os
import sys
from collections.abc import Iterable, Iterator
from functools import lru_cache
from typing import IO, Any, TypeVar, cast

from rich.console import Console, ConsoleOptions, RenderableType
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn
from rich.segment import Segment
from rich.text import Text

from vlssl.runtime.quoting import visible

T = TypeVar("T")

_REMEMBERED_WARNINGS = 1024
_BAR_WIDTH = 12  # in characters


class _TolerantStream:
    """A stream that discards its output once its terminal or pipe is closed, so that the work goes on."""

    def __init__(self, stream: IO[str]) -> None:
        self._stream = stream

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def write(self, text: str) -> int:
        try:
            self._stream.write(text)
            self._stream.flush()
        except OSError as error:
            if error.errno not in (errno.EIO, errno.EPIPE):
                raise
            # Redirect the descriptor itself, for what is still buffered and for other writers.
            with open(os.devnull, "w") as devnull:
                os.dup2(devnull.fileno(), self._stream.fileno())
        return len(text)


class _PlainConsole(Console):
    """Shows the escape codes in any message, cell or progress bar as text, since file names may hold them."""

    def render_str(self, text: str, **options: Any) -> Text:
        return super().render_str(visible(text), **options)

    def render(self, renderable: RenderableType, options: ConsoleOptions | None = None) -> Iterable[Segment]:
        if isinstance(renderable, Text):
            renderable = renderable.copy()
            renderable.plain = visible(renderable.plain)
        return super().render(renderable, options)


def _console(*, stderr: bool) -> Console:
    quiet = os.environ.get("RANK", "0") != "0"
    console = _PlainConsole(
        stderr=stderr, quiet=quiet, markup=False, highlight=False, emoji=False, soft_wrap=True
    )
    console.file = cast(IO[str], _TolerantStream(console.file))
    return console


def say(message: object) -> None:
    """Print text or a rich table. Users' text is never read as markup or as escape codes."""
    _console(stderr=False).print(message)


def inform(message: str) -> None:
    """Print to standard error, for a command whose standard output may be its result."""
    _console(stderr=True).print(message)


def warn(message: str) -> None:
    """Print a warning to standard error."""
    _console(stderr=True).print(f"Warning: {message}", style="yellow")


@lru_cache(maxsize=_REMEMBERED_WARNINGS)
def warn_once(message: str) -> None:
    """Print a warning, unless this process has printed the same one before."""
    warn(message)


def progress_bar(*, time_left: bool = True) -> Progress:
    """A bar with the time left, drawn on a terminal only. A task's `status` field follows the bar.

    Without `time_left`, the caller estimates that itself and shows it in `status`.
    """
    console = _console(stderr=True)
    return Progress(
        TextColumn("{task.description}", markup=False),
        BarColumn(bar_width=_BAR_WIDTH),
        MofNCompleteColumn(),
        *([TimeRemainingColumn()] if time_left else []),
        TextColumn("{task.fields[status]}", markup=False),
        console=console,
        redirect_stdout=sys.stdout.isatty(),  # or what is meant for a file or a pipe would go to the bar
        disable=console.quiet or not console.is_terminal,
    )


def track(items: Iterable[T], description: str) -> Iterator[T]:
    """Yield `items` while a progress bar counts them. An empty collection shows no bar."""
    if items:
        with progress_bar() as bar:
            yield from bar.track(items, task_id=bar.add_task(visible(description), total=None, status=""))
