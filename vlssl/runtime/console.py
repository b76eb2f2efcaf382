"""Messages and progress bars. Only the first process of a launch speaks."""

import errno
import os
from collections.abc import Iterable, Iterator
from functools import lru_cache
from typing import IO, Any, TypeVar, cast

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

T = TypeVar("T")


class _MayClose:
    """A stream whose reader may go away, as a closed terminal does. That must not end the work."""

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
            with open(os.devnull, "w") as nowhere:  # for what is still buffered, and for other writers
                os.dup2(nowhere.fileno(), self._stream.fileno())
        return len(text)


def _console(*, stderr: bool) -> Console:
    quiet = os.environ.get("RANK", "0") != "0"
    console = Console(stderr=stderr, quiet=quiet, markup=False, highlight=False, emoji=False, soft_wrap=True)
    console.file = cast(IO[str], _MayClose(console.file))
    return console


def say(message: object) -> None:
    """Print text or a rich table. Users' text is never read as markup."""
    _console(stderr=False).print(message)


def warn(message: str) -> None:
    _console(stderr=True).print(f"Warning: {message}", style="yellow")


@lru_cache(maxsize=1024)
def warn_once(message: str) -> None:
    warn(message)


def progress_bar() -> Progress:
    """A bar with the time left, drawn on a terminal only. A task's `status` field follows the bar."""
    console = _console(stderr=True)
    return Progress(
        TextColumn("{task.description}", markup=False),
        BarColumn(bar_width=12),
        MofNCompleteColumn(),
        TimeRemainingColumn(),
        TextColumn("{task.fields[status]}", markup=False),
        console=console,
        disable=console.quiet or not console.is_terminal,
    )


def track(items: Iterable[T], description: str) -> Iterator[T]:
    """`items`, under a bar unless there are none."""
    if items:
        with progress_bar() as bar:
            yield from bar.track(items, task_id=bar.add_task(description, total=None, status=""))
