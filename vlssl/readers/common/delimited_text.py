"""Splitting delimited text into cells, without the quotes that keep spreadsheets from running formulas."""

import csv
import io
from collections import Counter
from collections.abc import Callable
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from vlssl.runtime.errors import VlsslError
from vlssl.storage.csv_files import FORMULA_START

_SAMPLE_ROWS = 100  # the delimiter is chosen on these first rows


class Line(NamedTuple):
    number: int  # as a spreadsheet shows it
    cells: list[str]


def unescape_formula(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and FORMULA_START.match(cell) else cell


def split_cells(text: str, path: Path, is_expected: Callable[[str], bool]) -> list[Line]:
    """The rows that are not empty.

    The delimiter is the one that yields the most rows with a cell that `is_expected`, such as a file name,
    and then the most rows of equal length. `csv.Sniffer` is not used, because a title row misleads it.
    """

    def evidence(delimiter: str) -> tuple[int, int]:
        rows = [line.cells for line in _parse(text, delimiter, _SAMPLE_ROWS) if len(line.cells) > 1]
        with_expected_cell = sum(any(map(is_expected, row)) for row in rows)
        of_equal_length = max(Counter(map(len, rows)).values(), default=0)
        return with_expected_cell, of_equal_length

    delimiters = "\t,;|" if path.suffix.lower() == ".tsv" else ",;\t|"
    try:
        lines = _parse(text, max(delimiters, key=evidence))
    except csv.Error as error:
        raise VlsslError(f"{path} is not a readable table: {error}. Look for an unclosed quote.") from error
    return [Line(number, [unescape_formula(cell) for cell in cells]) for number, cells in lines]


def _parse(text: str, delimiter: str, limit: int | None = None) -> list[Line]:
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True)
    lines = []
    for number, row in enumerate(islice(reader, limit), 1):
        cells = [cell.strip() for cell in row]
        if any(cells):
            lines.append(Line(number, cells))
    return lines
