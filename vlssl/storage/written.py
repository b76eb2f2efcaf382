"""Recognise a file that vlssl wrote and that nobody has edited since, whatever the edit.

The cache holds an empty marker, named by the hash of the content, for each such file. A file without a marker
may be a person's work and is never discarded, so losing the cache cannot lose an edit.
"""

import hashlib
from contextlib import suppress
from pathlib import Path

from vlssl.storage.files import cache_folder

FORMAT = 1


def _marker(path: Path) -> Path:
    with path.open("rb") as file:
        return cache_folder() / f"written-{FORMAT}" / hashlib.file_digest(file, "sha256").hexdigest()


def mark_as_written(path: Path) -> None:
    """Call this on a finished draft, before it takes its final name."""
    with suppress(OSError):  # without the marker, the next run only keeps this file
        marker = _marker(path)
        marker.parent.mkdir(parents=True, exist_ok=True)
        marker.touch()


def is_unedited(path: Path) -> bool:
    """Whether replacing the file would lose nothing: it is empty, or byte for byte what vlssl wrote."""
    return path.is_file() and (not path.stat().st_size or _marker(path).exists())
