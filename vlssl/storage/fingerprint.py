"""Fingerprints, which decide whether a stored result was made from the same inputs as a new one would be.

A fingerprint maps the name of each input, as a message would call it, to a short hash of its content.
`training/fingerprint.py` makes a run's.
"""

import hashlib
import json
from collections.abc import Iterable, Mapping
from functools import lru_cache
from pathlib import Path
from typing import Any

Fingerprint = dict[str, str]
HASH_LENGTH = 12  # hexadecimal digits
_WEIGHT_SUFFIXES = (".safetensors", ".bin", ".pt", ".pth")


def hash_bytes(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:HASH_LENGTH]


def hash_json(value: Any) -> str:
    return hash_bytes(json.dumps(value, sort_keys=True).encode())


@lru_cache(maxsize=256)
def _hash_file(path: Path, stamp: tuple[int, ...]) -> str:
    """`stamp` is only a key of the cache, which spares a study reading the same weights for every run."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def hash_files(paths: Iterable[Path]) -> str:
    """A hash of the files' contents, in this order. It does not depend on their names."""
    hashes = []
    for path in paths:
        status = path.stat()
        stamp = (status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)
        hashes.append(_hash_file(path.absolute(), stamp))
    return hash_json(hashes)


def hash_weights(folder: Path) -> str:
    """A hash of the weight files in a model's folder and below it."""
    return hash_files(sorted(path for path in folder.rglob("*") if path.suffix in _WEIGHT_SUFFIXES))


def changed_parts(recorded: Mapping[str, str], current: Mapping[str, str]) -> list[str]:
    """The names of the inputs that differ.

    A part that only one side has cannot be compared, and counts as the same: an earlier release did not
    record it, or it is a file that has been deleted since.
    """
    return [part for part, value in recorded.items() if current.get(part, value) != value]
