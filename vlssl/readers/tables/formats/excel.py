"""Excel workbooks: the one worksheet that names images, or a worksheet for each split."""

import warnings
import zipfile
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from typing import Any

from vlssl.data.collection import some
from vlssl.data.images import has_image_suffix
from vlssl.readers.common.archives import check_size
from vlssl.readers.common.delimited_text import Line, unescape_formula
from vlssl.readers.common.split_names import mentioned_role
from vlssl.readers.common.text import cell_text
from vlssl.readers.notes import Topic
from vlssl.readers.tables.header import rows_under_headings
from vlssl.readers.tables.sheet import Sheet, TableFile
from vlssl.runtime.errors import VlsslError

_SAMPLE_ROWS = 100  # a worksheet names images if any of these first rows does


def read(file: TableFile) -> Sheet:
    path = file.path
    try:
        worksheets = _filled_worksheets(path)
    except VlsslError:
        raise
    except Exception as error:  # the library's errors share no base class
        raise VlsslError(
            f"{path} is not a readable workbook ({error}). Open it and save it as CSV."
        ) from error

    chosen = _holding(worksheets, has_image_suffix) or _holding(worksheets, file.is_image_id)
    chosen = chosen or list(worksheets)[:1]
    if len(chosen) > 1 and not all(map(mentioned_role, chosen)):
        raise VlsslError(
            f"{path} names images on several sheets: {some(chosen)}. "
            "Call them train, val and test, or save the one that you mean as CSV."
        )
    sheet = Sheet([], "an Excel workbook")
    for title in chosen:
        for row in rows_under_headings(worksheets[title], file):
            if len(chosen) > 1:
                row.cells["split"] = title
            sheet.rows.append(row)
    if unused := [repr(title) for title in worksheets if title not in chosen]:
        sheet.notes.add(Topic.FILES, f"Did not use the sheets of {path} that name no images: {some(unused)}.")
    return sheet


def _holding(worksheets: dict[str, list[Line]], is_wanted: Callable[[str], bool]) -> list[str]:
    """The titles of the worksheets that have such a cell."""
    titles = []
    for title, lines in worksheets.items():
        if any(is_wanted(cell) for line in lines[:_SAMPLE_ROWS] for cell in line.cells):
            titles.append(title)
    return titles


def _filled_worksheets(path: Path) -> dict[str, list[Line]]:
    import openpyxl

    with zipfile.ZipFile(path) as zipped:
        check_size(path, sum(member.file_size for member in zipped.infolist()), len(zipped.infolist()))
    with warnings.catch_warnings(action="ignore"):  # about styles and drop-down lists, which are not read
        book = openpyxl.load_workbook(path, data_only=True)
    worksheets = {worksheet.title: _lines(worksheet) for worksheet in book.worksheets}
    return {title: lines for title, lines in worksheets.items() if lines}


def _lines(worksheet: Any) -> list[Line]:
    """The rows that are not empty. A cell that is merged over several rows holds for each of them."""
    texts: dict[int, dict[int, str]] = defaultdict(dict)
    # `iter_rows` would create every cell up to the farthest one that has a style, which can be billions.
    for (row, column), cell in worksheet._cells.items():
        if text := unescape_formula(cell_text(cell.value)):
            texts[row][column] = text
    for merged in worksheet.merged_cells.ranges:
        text = texts.get(merged.min_row, {}).get(merged.min_col, "")
        for row in range(merged.min_row + 1, merged.max_row + 1):
            if text and row in texts:
                texts[row][merged.min_col] = text
    lines = []
    for row, cells in sorted(texts.items()):
        lines.append(Line(row, [cells.get(column, "") for column in range(1, max(cells) + 1)]))
    return lines
