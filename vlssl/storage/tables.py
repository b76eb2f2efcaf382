"""Writing a table in the format that its name asks for. The table reader reads each of them back.

Every writer streams its rows, and writes a user's text as text, which no spreadsheet runs as a formula.
"""

import json
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import Any

from vlssl.runtime.errors import VlsslError
from vlssl.storage.csv_files import FORMULA_START, write_csv

Record = dict[str, Any]  # one row as JSON values by column, with None for an empty cell
Columns = Mapping[str, type]  # each heading, in order, with the type of its cells: str, float or bool

FORMATS = ".csv, .tsv, .xlsx, .json, .jsonl or .parquet"
SHEET_SUFFIXES = (".csv", ".tsv", ".xlsx", ".jsonl", ".parquet")  # of a table for a person to fill in
WORKSHEET_ROWS = 1_048_576  # the most that Excel opens, with the headings

_PARQUET_GROUP_CELLS = 1_000_000  # how many are held in memory at once
_TEXT_FORMAT = "@"  # Excel then keeps whatever is typed into the cell, such as `007` or `1-2`
_NOT_IN_XML = re.compile("[\x00-\x08\x0b-\x1f\ud800-\udfff\ufffe\uffff]")
_INSIDE_EXCEL_ESCAPE = re.compile("(?<=_)(?=x[0-9A-Fa-f]{4}_)")  # Excel reads `_x0041_` as `A`


def check_table_name(path: Path) -> None:
    """Refuse a name whose suffix promises a format that vlssl does not write."""
    if path.suffix.lower() not in _WRITERS:
        raise VlsslError(f"Cannot write a {path.suffix} file. End the name {path.name} with {FORMATS}.")


def in_every_format(table: Path) -> list[Path]:
    """The files that have this table's name, in any format. A spreadsheet may save a CSV file as .xlsx."""
    return [file for file in map(table.with_suffix, SHEET_SUFFIXES) if file.exists()]


def write_table(draft: Path, columns: Columns, records: Iterable[Record], suffix: str) -> None:
    """Stream records to a draft from `replacing`. Their keys beyond `columns` are left out.

    `suffix` is that of the name that the user gave, which a draft lacks if that name is a link.
    """
    _WRITERS[suffix.lower()](draft, columns, iter(records))


def csv_cells(record: Record, columns: Iterable[str]) -> list[Any]:
    """A record as a row of a CSV file or a worksheet, in which a boolean is "yes" or "no"."""

    def cell(value: Any) -> Any:
        if isinstance(value, bool):
            return "yes" if value else "no"
        return "" if value is None else value

    return [cell(record[column]) for column in columns]


def _write_delimited(path: Path, columns: Columns, records: Iterator[Record], delimiter: str = ",") -> None:
    write_csv(path, list(columns), (csv_cells(record, columns) for record in records), delimiter)


def _json_lines(columns: Columns, records: Iterator[Record]) -> Iterator[str]:
    """They are ASCII, which suits whatever --encoding is given for the user's own files."""
    return (json.dumps({column: record[column] for column in columns}) for record in records)


def _write_json_lines(path: Path, columns: Columns, records: Iterator[Record]) -> None:
    with path.open("w", encoding="ascii") as file:
        file.writelines(f"{line}\n" for line in _json_lines(columns, records))


def _write_json(path: Path, columns: Columns, records: Iterator[Record]) -> None:
    with path.open("w", encoding="ascii") as file:
        file.write("[")
        for position, line in enumerate(_json_lines(columns, records)):
            file.write(f"{',' if position else ''}\n{line}")
        file.write("\n]\n")


def _write_parquet(path: Path, columns: Columns, records: Iterator[Record]) -> None:
    import pyarrow
    import pyarrow.parquet

    def storable(value: Any) -> Any:  # a file's name need not be valid UTF-8
        return value.encode(errors="backslashreplace").decode() if isinstance(value, str) else value

    types = {str: pyarrow.string(), float: pyarrow.float64(), bool: pyarrow.bool_()}
    schema = pyarrow.schema([(column, types[kind]) for column, kind in columns.items()])
    with path.open("wb") as file, pyarrow.parquet.ParquetWriter(file, schema) as writer:
        while group := list(islice(records, _PARQUET_GROUP_CELLS // len(columns))):
            cells = {column: [storable(record[column]) for record in group] for column in columns}
            writer.write_table(pyarrow.table(cells, schema))


def _write_workbook(path: Path, columns: Columns, records: Iterator[Record]) -> None:
    import openpyxl

    book = openpyxl.Workbook(write_only=True)
    rows: Iterable[Sequence[Any]] = chain([list(columns)], (csv_cells(record, columns) for record in records))
    with closing(book.create_sheet("images")) as sheet:
        sheet.freeze_panes = "A2"
        for number, row in enumerate(rows, 1):
            if number > WORKSHEET_ROWS:
                raise VlsslError(
                    f"A worksheet holds {WORKSHEET_ROWS:,} rows, and {path.name} needs more. "
                    "End its name with .csv or .parquet."
                )
            sheet.append([_text_cell(sheet, cell) if isinstance(cell, str) else cell for cell in row])
    book.save(path)


def _text_cell(sheet: Any, text: str) -> Any:
    from openpyxl.cell import WriteOnlyCell
    from openpyxl.cell.rich_text import CellRichText

    if text.startswith("'") and FORMULA_START.match(text):  # the reader takes one such quote away
        text = "'" + text
    text = _NOT_IN_XML.sub(lambda match: ascii(match[0])[1:-1], text)
    # In two runs of text, `tile_x0041_y2.png` holds no escape. Escaping it would mislead pandas instead.
    runs = _INSIDE_EXCEL_ESCAPE.split(text)
    cell = WriteOnlyCell(sheet, CellRichText(runs) if len(runs) > 1 else text or None)
    if text:
        cell.data_type = "s"  # or `=1+1` would be a formula, and `#N/A` an error
    cell.number_format = _TEXT_FORMAT
    return cell


_WRITERS: dict[str, Callable[[Path, Columns, Iterator[Record]], None]] = {
    "": _write_delimited,
    ".csv": _write_delimited,
    ".txt": _write_delimited,
    ".tsv": partial(_write_delimited, delimiter="\t"),
    ".xlsx": _write_workbook,
    ".json": _write_json,
    ".jsonl": _write_json_lines,
    ".ndjson": _write_json_lines,
    ".parquet": _write_parquet,
}
