"""Writing CSV files that the table reader reads back exactly, and that no spreadsheet runs as formulas."""

import codecs
import csv
import os
import re
import shutil
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, TextIO

from vlssl.storage.atomic import replacing

FORMULA_START = re.compile(r"'*(\s*[=+\-@]|[\t\r])")  # text that a spreadsheet would run, or its escape


def write_rows(
    file: TextIO,
    header: Sequence[str],
    rows: Iterable[Sequence[Any]],
    ending: str = "\r\n",
    delimiter: str = ",",
) -> None:
    """Write CSV to an open file, with a quote before any text that would run as a formula."""
    writer = csv.writer(file, delimiter=delimiter, lineterminator=ending)
    writer.writerow(map(_escaped, header))
    writer.writerows(map(_escaped, row) for row in rows)


def write_csv(
    path: str | os.PathLike, header: Sequence[str], rows: Iterable[Sequence[Any]], delimiter: str = ","
) -> None:
    """Stream rows to a UTF-8 file that appears only once it is complete.

    A table with any text beyond ASCII begins with a byte-order mark. Excel then reads it as UTF-8, and so
    does vlssl, whatever --encoding is given for the user's files. A table that is all ASCII has no mark,
    because some programs do not expect one. The table reader knows it by its headings.
    """
    with replacing(Path(path)) as draft:
        with draft.open("w", encoding="utf-8", errors="surrogateescape", newline="") as file:
            write_rows(file, header, rows, delimiter=delimiter)
        with draft.open("rb") as written:
            is_ascii = all(line.isascii() for line in written)
        if not is_ascii:
            unmarked = draft.rename(draft.with_name(f"{draft.name[:1]}-unmarked"))
            with unmarked.open("rb") as content, draft.open("wb") as marked:
                marked.write(codecs.BOM_UTF8)
                shutil.copyfileobj(content, marked)


def _escaped(cell: Any) -> Any:
    if not isinstance(cell, str | Path):
        return cell
    text = os.fspath(cell)
    return "'" + text if FORMULA_START.match(text) else text
