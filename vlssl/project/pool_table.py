"""pool.csv, which holds the model's guesses for the unlabelled images, and which a person may correct."""

import hashlib
from pathlib import Path

from vlssl.options.data import DataOptions
from vlssl.readers.tables.guesses import CONFIRMED
from vlssl.readers.tables.table import read_column
from vlssl.storage.run_folder import read_record

POOL = "pool.csv"
POOL_AS_WRITTEN = ".pool-as-written.csv"  # shows which cells of pool.csv a person has changed
DIGEST_KEY = "pool_digest"  # in run.json
_VERSION_LENGTH = 12  # hexadecimal digits of that digest


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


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
