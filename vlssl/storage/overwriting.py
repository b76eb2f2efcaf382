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

_LEFTOVERS = rf"\.DS_Store|{re.escape(COMMIT)}|\..*{re.escape(PARTIAL)}"
_LONGEST_NAME = 255


@dataclass(frozen=True)
class Folder:
    """Recognises a folder of ours by the names in it. The patterns are regular expressions."""

    marker: str
    contents: str = ".*"  # ours, but only beside the marker
    harmless: str = ""

    def stranger(self, path: Path) -> str | None:
        ours = "|".join([_LEFTOVERS, self.harmless, self.contents if (path / self.marker).is_file() else ""])
        return min(
            (e.name for e in path.iterdir() if not re.fullmatch(ours, e.name, re.DOTALL)), default=None
        )

    def __call__(self, path: Path) -> bool:
        return not self.stranger(path)


def is_free(path: Path, is_ours: Callable[[Path], bool]) -> bool:
    """Whether `path` is absent or ours. Whatever `is_ours` cannot read is somebody else's."""
    settle_around(path)
    with suppress(OSError, ValueError, RecursionError, csv.Error, BadZipFile):
        return not path.exists() or ((path.is_file() or path.is_dir()) and is_ours(path))
    return False


def numbered(path: Path) -> Iterator[Path]:
    """`a.csv`, `a-2.csv`, `a-3.csv` and so on."""
    yield path
    yield from (path.with_stem(f"{path.stem}-{number}") for number in count(2))


def unused(path: Path) -> Path:
    """The first numbered name that nothing has."""
    return next(name for name in numbered(path) if not os.path.lexists(name))


def guard(path: Path, is_ours: Callable[[Path], bool], what: str, way_out: str) -> None:
    """Refuse `path` unless it is free. `what` names the thing that may be replaced."""
    with writing(path), suppress(FileNotFoundError):
        if any(len(step) > _LONGEST_NAME for step in path.parts):  # also below a folder yet to be made
            raise OSError(errno.ENAMETOOLONG, os.strerror(errno.ENAMETOOLONG))
        path.lstat()
    if is_free(path, is_ours):
        return
    fault = f"exists, and is not {what}"
    if isinstance(is_ours, Folder):
        with suppress(OSError):
            fault = (
                "is a file"
                if path.is_file()
                else (f"holds other files that are not {what}, such as {is_ours.stranger(path)}")
            )
    raise VlsslError(f"{path} {fault}. {way_out}")
