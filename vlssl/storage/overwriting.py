"""The guard against overwriting: a command replaces only what it wrote itself."""

import csv
import errno
import os
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from zipfile import BadZipFile

from vlssl.runtime.errors import VlsslError, writing
from vlssl.storage.atomic import COMMIT, PARTIAL, settle_around

# What the macOS Finder or an interrupted write leaves in a folder.
_LEFTOVERS = rf"\.DS_Store|{re.escape(COMMIT)}|\..*{re.escape(PARTIAL)}"
_MAX_NAME_LENGTH = 255  # of one step of a path, on the usual file systems


@dataclass(frozen=True)
class Folder:
    """Recognises a folder that vlssl wrote by the names in it. Pass one to `guard` as `is_ours`.

    Attributes:
        marker: The name of a file that every such folder has.
        contents: A regular expression for the names that are ours if the marker is there.
        harmless: A regular expression for the names that are accepted even without the marker.
    """

    marker: str
    contents: str = ".*"
    harmless: str = ""

    def foreign_entry(self, path: Path) -> str | None:
        """The first name in the folder `path` that vlssl did not write, if there is one."""
        patterns = [_LEFTOVERS, self.harmless]
        if (path / self.marker).is_file():
            patterns.append(self.contents)
        ours = re.compile("|".join(patterns), re.DOTALL)
        return min((entry.name for entry in path.iterdir() if not ours.fullmatch(entry.name)), default=None)

    def __call__(self, path: Path) -> bool:
        return self.foreign_entry(path) is None


def is_free(path: Path, is_ours: Callable[[Path], bool]) -> bool:
    """Whether `path` is absent or was written by vlssl. What `is_ours` fails to read is somebody else's."""
    settle_around(path)
    with suppress(OSError, ValueError, RecursionError, csv.Error, BadZipFile):
        if not path.exists():
            return True
        return (path.is_file() or path.is_dir()) and is_ours(path)
    return False


def numbered(path: Path) -> Iterator[Path]:
    """Yield `a.csv`, `a-2.csv`, `a-3.csv` and so on."""
    yield path
    for number in count(2):
        yield path.with_stem(f"{path.stem}-{number}")


def unused(path: Path) -> Path:
    """The first of `numbered(path)` that does not exist."""
    return next(candidate for candidate in numbered(path) if not os.path.lexists(candidate))


def guard(path: Path, is_ours: Callable[[Path], bool], what: str, way_out: str) -> None:
    """Refuse to write `path` unless it is free. Call this before any long work.

    Args:
        path: The file or folder that a command is about to write.
        is_ours: Tells whether an existing `path` is an earlier result, which may be replaced.
        what: Names such a result in the message, as in "a report".
        way_out: The sentence that tells the user what to do instead.
    """
    with writing(path), suppress(FileNotFoundError):
        # The system would not notice a long name below a folder that is yet to be made.
        if any(len(step) > _MAX_NAME_LENGTH for step in path.parts):
            raise OSError(errno.ENAMETOOLONG, os.strerror(errno.ENAMETOOLONG))
        path.lstat()
    if is_free(path, is_ours):
        return
    problem = f"exists, and is not {what}"
    if isinstance(is_ours, Folder):
        with suppress(OSError):
            if path.is_file():
                problem = "is a file"
            else:
                problem = f"holds other files that are not {what}, such as {is_ours.foreign_entry(path)}"
    raise VlsslError(f"{path} {problem}. {way_out}")
