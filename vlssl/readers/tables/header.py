"""Finding the headings among the lines of a CSV file or a worksheet. There may be titles, or no headings."""

import re

from vlssl.data.images import has_image_suffix
from vlssl.readers.common.delimited_text import Line
from vlssl.readers.common.text import simplified
from vlssl.readers.tables.sheet import PATH_HEADINGS, SheetRow, TableFile, unnamed_column
from vlssl.runtime.errors import VlsslError

TOP_ROWS = 30  # the headings and the first id are sought among these
_TYPE_OR_UNIT = re.compile(r"\[[^\[\]]*\]|\([^()]*\)|")  # such as EcoTaxa's `[t]`, or `(mm)`


def is_path_heading(cell: str, file: TableFile) -> bool:
    return simplified(cell) in (*PATH_HEADINGS, simplified(file.path_column or "path"))


def rows_under_headings(lines: list[Line], file: TableFile) -> list[SheetRow]:
    """The lines below the header, by heading. Columns without a heading are numbered."""
    lines = [line for line in lines if not _is_comment(line, file)]
    lines = [line for position, line in enumerate(lines) if not (position < TOP_ROWS and _gives_types(line))]
    if not lines:
        return []
    first_image = _first_image(lines, file)
    header = _header(lines, first_image, file)
    if header is None:
        body = lines[first_image:]
        width = max(_width(line) for line in body)
        columns = [unnamed_column(number) for number in range(1, width + 1)]
    else:
        body = [line for line in lines[lines.index(header) + 1 :] if line.cells != header.cells]
        columns = []
        for number, cell in enumerate(header.cells, 1):
            columns.append(cell if cell and cell not in columns else unnamed_column(number))

    rows = []
    for line in body:
        _check_quotes(line, len(columns), file)
        padded = line.cells + [""] * len(columns)
        rows.append(SheetRow(line.number, dict(zip(columns, padded, strict=False))))
    return rows


def _is_comment(line: Line, file: TableFile) -> bool:
    return line.cells[0].startswith("#") and not _has_path(line) and not _has_path_heading(line, file)


def _gives_types(line: Line) -> bool:
    """Whether this is a second row of headings, with each column's type or unit."""
    return all(_TYPE_OR_UNIT.fullmatch(cell) for cell in line.cells)


def _first_image(lines: list[Line], file: TableFile) -> int | None:
    """The position of the first line that names an image, by its path or else by its id."""
    for position, line in enumerate(lines):
        if _has_path(line):
            return position
    if any(_has_path_heading(line, file) for line in lines[:TOP_ROWS]):
        return None
    for position, line in enumerate(lines[:TOP_ROWS]):
        if any(map(file.is_image_id, line.cells)):
            # If the first line is as full as this one, it is the header, and earlier images are missing.
            return 1 if position and _filled(lines[0]) >= _filled(line) else position
    return None


def _header(lines: list[Line], first_image: int | None, file: TableFile) -> Line | None:
    above = lines[: TOP_ROWS if first_image is None else first_image]
    if with_usual_heading := [line for line in above if _has_path_heading(line, file)]:
        return max(with_usual_heading, key=_filled)
    if first_image is None:
        return above[0]
    # The line above the first image has unusual headings, unless it is a title of a single cell.
    if above and _filled(above[-1]) >= min(2, _filled(lines[first_image])):
        return above[-1]
    return None


def _check_quotes(line: Line, n_columns: int, file: TableFile) -> None:
    if _width(line) > n_columns:
        raise VlsslError(
            f"{file.path}, row {line.number}, has {_width(line)} cells under {n_columns} headings. "
            "Put quotes around a cell that holds the delimiter."
        )
    for cell in line.cells:
        for later_line in cell.splitlines()[1:]:
            if any(has_image_suffix(part.strip(' "')) for part in re.split("[,;\t]", later_line)):
                raise VlsslError(
                    f"{file.path}, row {line.number}, runs on into the next rows. Close its quote."
                )


def _has_path(line: Line) -> bool:
    return any(map(has_image_suffix, line.cells))


def _has_path_heading(line: Line, file: TableFile) -> bool:
    return any(is_path_heading(cell, file) for cell in line.cells)


def _filled(line: Line) -> int:
    return sum(map(bool, line.cells))


def _width(line: Line) -> int:
    """The number of cells up to the last one that is filled."""
    return max((number for number, cell in enumerate(line.cells, 1) if cell), default=0)
