"""Writing CSV files that the table reader reads back exactly, and that no spreadsheet runs."""

import csv
import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, TextIO

from vlssl.readers.common.delimited_text import escape_formula
from vlssl.storage.atomic import replacing


def write_rows(
    file: TextIO, header: Sequence[str], rows: Iterable[Sequence[Any]], ending: str = "\r\n"
) -> None:
    """Write CSV to an open file, with a quote before any text that would run as a formula."""
    writer = csv.writer(file, lineterminator=ending)
    writer.writerow(map(_escaped, header))
    writer.writerows(map(_escaped, row) for row in rows)


def write_csv(path: str | os.PathLike, header: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    """Stream rows to a UTF-8 file that appears only once it is complete."""
    with (
        replacing(Path(path)) as draft,
        draft.open("w", encoding="utf-8", errors="surrogateescape", newline="") as file,
    ):
        write_rows(file, header, rows)


def _escaped(cell: Any) -> Any:
    return escape_formula(os.fspath(cell)) if isinstance(cell, str | Path) else cell
