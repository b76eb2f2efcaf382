"""pool.csv, which holds the model's guesses for the unlabelled images, and which a person may correct."""

import hashlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from vlssl.data.collection import Data, ImageSet
from vlssl.data.perceptual_hash import HASH_VERSION
from vlssl.options.data import DataOptions
from vlssl.readers.checks import perceptual_hashes
from vlssl.readers.tables.guesses import CONFIRMED
from vlssl.readers.tables.table import read_column
from vlssl.storage.csv_files import write_csv
from vlssl.storage.run_folder import read_record

POOL = "pool.csv"
POOL_AS_WRITTEN = ".pool-as-written.csv"  # shows which cells of pool.csv a person has changed
DIGEST_KEY = "pool_digest"  # in run.json
_VERSION_LENGTH = 12  # hexadecimal digits of that digest
# In `POOL_AS_WRITTEN`, each picture's perceptual hash. Unlike a file's digest, it survives edited metadata.
_HASH_COLUMN = f"hash_{HASH_VERSION}"


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def picture_hashes(images: ImageSet) -> dict[str, str]:
    """The perceptual hash of each image as text, by its name."""
    return {images.name(index): row.tobytes().hex() for index, row in enumerate(perceptual_hashes(images))}


def write_pool_as_written(
    folder: Path, columns: Sequence[str], rows: Sequence[Sequence[Any]], data: Data | None
) -> None:
    """Write the hidden copy of pool.csv, which also says which picture of `data` each row was about."""
    hashes = picture_hashes(data.train.subset(data.train.labels < 0)) if data else {}
    path = columns.index("path")
    with_hashes = ([*row, hashes.get(row[path], "")] for row in rows)
    write_csv(folder / POOL_AS_WRITTEN, [*columns, _HASH_COLUMN], with_hashes)


def hashes_as_written(folder: Path, options: DataOptions) -> dict[str, str]:
    """The `picture_hashes` of the pool at the last fit, as far as they are known."""
    if not (folder / POOL_AS_WRITTEN).is_file():
        return {}
    columns = [read_column(folder / POOL_AS_WRITTEN, heading, options) for heading in ("path", _HASH_COLUMN)]
    return {path: picture for path, picture in zip(*columns, strict=False) if picture}


def may_hold_edits(folder: Path) -> bool:
    """Whether pool.csv differs from what the last fit wrote. Release 0.1 did not record that."""
    return (folder / POOL).is_file() and file_digest(folder / POOL) != read_record(folder).get(DIGEST_KEY)


def edited_pool_version(folder: Path) -> str | None:
    """A name for the table that the last fit wrote, if it is certain that somebody has edited it since."""
    written = read_record(folder).get(DIGEST_KEY)
    return written[:_VERSION_LENGTH] if written and may_hold_edits(folder) else None


def unanswered_paths(folder: Path, options: DataOptions) -> set[str]:
    """The images whose `label` and `confirmed` are as the fit wrote them.

    A reader takes a label that differs from its `guess` for a correction. These rows are none, even if
    somebody has edited the guess.
    """
    if not (folder / POOL_AS_WRITTEN).is_file():
        return set()

    def answers(table: Path) -> set[tuple[str, ...]]:
        columns = [read_column(table, heading, options) for heading in ("path", "label", CONFIRMED)]
        return set(zip(*columns, strict=False))

    return {row[0] for row in answers(folder / POOL_AS_WRITTEN) & answers(folder / POOL)}
