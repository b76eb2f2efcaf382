"""CSV and similar files, and lists with a path, a space and a label on each line."""

import codecs
import re
from collections.abc import Callable

from vlssl.data.images import has_image_suffix
from vlssl.readers.common.delimited_text import Line, split_cells
from vlssl.readers.common.text import read_bytes, read_text
from vlssl.readers.tables.header import TOP_ROWS, is_path_heading, rows_under_headings
from vlssl.readers.tables.sheet import Sheet, TableFile

_LONGEST_PATH = 4096
_START_OF_OUR_TABLES = re.compile(rb"path[,\t]label[,\t](confidence|guess|digest)")
_START_LENGTH = 32  # bytes, which is enough for that pattern


def read(file: TableFile) -> Sheet:
    text = _decode(file)
    lines = split_cells(text, file.path, lambda cell: is_path_heading(cell, file) or has_image_suffix(cell))
    if not _is_separated_by_spaces(lines[:TOP_ROWS], file):
        return Sheet(rows_under_headings(lines, file))
    lines = []
    for number, line in enumerate(text.splitlines(), 1):
        if line.strip():
            lines.append(Line(number, _split_after_path(line.strip(), file.is_image_id)))
    return Sheet(rows_under_headings(lines, file), "a list of paths and labels")


def _decode(file: TableFile) -> str:
    """vlssl writes its tables in UTF-8, so --encoding applies only if a spreadsheet has changed that."""
    start = read_bytes(file.path, _START_LENGTH)
    is_ours = _START_OF_OUR_TABLES.match(start.removeprefix(codecs.BOM_UTF8)) is not None
    if is_ours and start.startswith(codecs.BOM_UTF8):  # it may hold a file's name that is not UTF-8
        return read_text(file.path, errors="surrogateescape")
    utf8_first = file.utf8_first or (is_ours and file.encoding is not None)
    return read_text(file.path, file.encoding, utf8_first=utf8_first)


def _is_separated_by_spaces(lines: list[Line], file: TableFile) -> bool:
    """Whether the delimiter failed to set the paths apart in most lines, and a space does."""
    with_path = sum(any(map(has_image_suffix, line.cells)) for line in lines)
    if 2 * with_path > len(lines):
        return False
    divisible = 0
    for _, cells in lines:
        divisible += len(_split_after_path(cells[0], file.is_image_id if len(cells) == 1 else None)) > 1
    return divisible > 0 and 2 * divisible >= len(lines)


def _split_after_path(line: str, is_image_id: Callable[[str], bool] | None) -> list[str]:
    """A path and what follows it. Both may hold spaces, provided that the path has a suffix."""
    if has_image_suffix(line):
        return [line]
    gaps = re.finditer(r"\s+", line[:_LONGEST_PATH])
    divisions = [[line[: gap.start()].strip('"'), line[gap.end() :]] for gap in gaps]
    for division in divisions:
        if has_image_suffix(division[0]):
            return division
    if divisions and is_image_id and is_image_id(divisions[0][0]):
        return divisions[0]
    return [line]
