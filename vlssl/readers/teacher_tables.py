"""What a teacher is made from: a table of pseudo-labels, or a matrix of transitions between classes."""

import math
import re
from collections import defaultdict
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from vlssl.data.collection import ImageSet, counted, some
from vlssl.data.images import digest
from vlssl.options.data import DataOptions
from vlssl.readers.classes.matching import ClassList
from vlssl.readers.classes.names import label_text
from vlssl.readers.common.delimited_text import Line, split_cells
from vlssl.readers.common.text import cell_text, parse_number, read_text
from vlssl.readers.context import Context
from vlssl.readers.resolve.paths import PathMatcher, ambiguous_row
from vlssl.readers.tables.sheet import LABEL_HEADINGS, Sheet, find_column
from vlssl.readers.tables.table import TABLE_SUFFIXES, Table, interpret, is_table, read_sheet
from vlssl.runtime.console import warn
from vlssl.runtime.errors import VlsslError

_PSEUDO_LABEL_HEADINGS = ("pseudolabel", "prediction", *LABEL_HEADINGS)
_CONFIDENCE_HEADINGS = ("confidence", "probability", "prob", "score", "conf")
_PROBABILITY_PREFIX = re.compile(r"^(p|prob|probability)[_ :]", re.IGNORECASE)  # as in the heading `p_cat`
_ROUNDING = 1.0001  # a rounded probability may exceed 1 by this factor
_ABOVE_CHANCE = 1.001  # a label gets at least this multiple of even odds, so that it stays the likeliest
_LARGEST_COUNT = 1e100


class _PoolRow(NamedTuple):
    """A row of a table of pseudo-labels, with the images of the pool that it is about."""

    number: int
    reference: str  # the image, as the table spells it
    cells: dict[str, Any]
    indices: list[int]  # of every copy of the image in the pool


def read_pseudo_labels(
    path: Path, pool: ImageSet, classes: list[str], encoding: str | None, *, utf8_first: bool = False
) -> np.ndarray:
    """Read a teacher's probabilities for the images of `pool`, as an array (n_images, n_classes).

    An image without a row gets a one-hot row if it is labelled, and a uniform one if it is not.
    """
    if not is_table(path):
        raise VlsslError(f"teacher.path must be a table ({' '.join(TABLE_SUFFIXES)}), and {path} is not one.")
    context = Context(DataOptions(encoding=encoding, utf8_first=utf8_first))
    matcher = PathMatcher(path, known=pool, search_folder=False)
    sheet = read_sheet(path, context, matcher)
    table = interpret(sheet, str(path), context, matcher, with_labels=False)
    columns = _ProbabilityColumns(sheet, classes, path)
    rows = _match_rows(table, sheet, matcher, pool)

    probabilities = np.full((len(pool), len(classes)), 1 / len(classes), np.float32)
    is_labelled = pool.labels >= 0
    probabilities[is_labelled] = np.eye(len(classes), dtype=np.float32)[pool.labels[is_labelled]]
    row_numbers = np.zeros(len(pool), int)  # the row that gave each image its probabilities, or 0
    for row in rows:
        where = f"{path}, row {row.number},"
        stated = columns.read(row.cells, where) if row.indices else None
        if stated is None:
            continue
        earlier_row = row_numbers[row.indices[0]]
        disagrees = earlier_row and stated.argmax() != probabilities[row.indices[0]].argmax()
        is_history = "step" in row.cells  # in a run's history of pseudo-labels, the last one wins
        if disagrees and not is_history:
            raise VlsslError(f"{where} and row {earlier_row} give one picture two labels. Keep one.")
        probabilities[row.indices] = stated
        row_numbers[row.indices] = row.number

    if not row_numbers.any():
        raise VlsslError(f"{path} labels no image of the pool, such as {pool.name(0)}. Check its cells.")
    _warn_of_gaps(table, rows, n_without_row=int(((row_numbers == 0) & ~is_labelled).sum()))
    return probabilities


def _match_rows(table: Table, sheet: Sheet, matcher: PathMatcher, pool: ImageSet) -> list[_PoolRow]:
    """Find each row's image in the pool, by its `digest` cell or else by the file that it names."""
    matches = matcher.match([row.reference for row in table.rows])
    cells_by_number = dict(sheet.rows)
    copies = defaultdict(list)
    for index in range(len(pool)):
        copies[pool.digest(index)].append(index)

    def digest_of_file(position: int) -> str:
        if position in matches.ambiguous:
            raise ambiguous_row(table.name, table.rows[position], matches.ambiguous[position])
        file = matches.files[position]
        if file in matcher.known_indices:
            return pool.digest(matcher.known_indices[file])
        return digest(file) if matches.is_found(position) else ""

    rows = []
    for position, row in enumerate(table.rows):
        cells = cells_by_number[row.number]
        image_digest = cell_text(cells.get("digest")) or digest_of_file(position)
        rows.append(_PoolRow(row.number, row.reference, cells, copies.get(image_digest, [])))
    return rows


def _warn_of_gaps(table: Table, rows: list[_PoolRow], n_without_row: int) -> None:
    for text in table.notes.texts():
        warn(text)
    not_in_pool = [row.reference for row in rows if not row.indices]
    if not_in_pool:
        warn(
            f"Passed over {counted(len(not_in_pool), 'row')} of {table.name}, not in the pool: "
            f"{some(not_in_pool, 3)}."
        )
    if n_without_row:
        images = counted(n_without_row, "unlabelled image")
        warn(f"{table.name} says nothing of {images}, so all classes get even odds.")


class _ProbabilityColumns:
    """Reads a row's probabilities from a column for each class, or from a label and any confidence."""

    def __init__(self, sheet: Sheet, classes: list[str], path: Path) -> None:
        self._classes, headings = ClassList(classes), sheet.columns
        by_class = {
            self._classes.index(_PROBABILITY_PREFIX.sub("", heading)): heading for heading in headings
        }
        by_class |= {self._classes.index(heading): heading for heading in headings}
        self._class_columns = [by_class[index] for index in range(len(classes)) if index in by_class]
        self._label = find_column(headings, _PSEUDO_LABEL_HEADINGS)
        self._confidence = find_column(headings, _CONFIDENCE_HEADINGS)
        if not sheet.has_header:
            self._label = headings[1]
            self._confidence = headings[2] if len(headings) == 3 else None
        self._is_soft = len(self._class_columns) == len(classes)
        if not self._is_soft and (not self._label or len(self._class_columns) > 1):
            absent = [repr(name) for index, name in enumerate(classes) if index not in by_class]
            raise VlsslError(
                f"{path} needs a column called label, or else one for each class. It has {some(headings)}, "
                f"and none for {some(absent)}."
            )

    def read(self, cells: dict[str, Any], where: str) -> np.ndarray | None:
        """An array (n_classes,), or None for a row without a label."""
        if self._is_soft:
            return _normalised(
                [_number(cells.get(column), where, 1) for column in self._class_columns], where
            )
        name = label_text(cell_text(cells.get(self._label or "")))
        if name is None:
            return None
        n_classes = len(self._classes.names)
        stated = cell_text(cells.get(self._confidence or ""))
        was_corrected = cell_text(cells.get("guess", name)).casefold() != name.casefold()  # by a person
        confidence = _number(stated, where, 1) if stated and not was_corrected else 1
        confidence = min(1, max(confidence, _ABOVE_CHANCE / n_classes))
        probabilities = np.full(n_classes, (1 - confidence) / (n_classes - 1))
        probabilities[_class_index(name, self._classes, where)] = confidence
        return probabilities


def read_transitions(
    path: Path, classes: list[str], encoding: str | None, *, utf8_first: bool = False
) -> np.ndarray:
    """Read a matrix (n_classes, n_classes) whose row i says how the images of class i are labelled.

    The file's rows and columns may have the classes' names, in any order. Each row is scaled to sum to 1.
    """
    n_classes, known = len(classes), ClassList(classes)
    lines = _matrix_lines(read_text(path, encoding, utf8_first=utf8_first), path, n_classes)
    sizes = [len(lines), *(len(line.cells) for line in lines)]
    if any(size not in (n_classes, n_classes + 1) for size in sizes):
        raise VlsslError(
            f"{path} must have {n_classes} rows of {n_classes} numbers, one for each class, and may have "
            "their names above and to the left. Check teacher.path."
        )
    order = list(range(n_classes))
    if len(lines) > n_classes:
        number, headings = lines.pop(0)
        order = [_class_index(name, known, f"{path}, row {number},") for name in headings[-n_classes:]]
    matrix = np.zeros((n_classes, n_classes))
    for row, (number, cells) in zip(order, lines, strict=True):
        where = f"{path}, row {number},"
        if len(cells) > n_classes:
            row = _class_index(cells[0], known, where)
        matrix[row, order] = _normalised([_number(cell, where) for cell in cells[-n_classes:]], where)
    if len(set(order)) < n_classes or not matrix.any(axis=1).all():
        raise VlsslError(f"{path} names a class twice. Give each one row and one column.")
    return matrix


def _matrix_lines(text: str, path: Path, n_classes: int) -> list[Line]:
    """The lines without titles, comments, an empty corner or empty cells at the end."""
    lines = []
    for number, cells in split_cells(text, path, lambda _: True):
        if len(cells) == 1 and re.fullmatch(r"[\d\s.e+-]+", cells[0]):  # as numpy.savetxt writes it
            cells = cells[0].split()
        while not cells[-1]:
            cells.pop()
        if sum(map(bool, cells)) > 1 and not cells[0].startswith("# "):
            has_empty_corner = len(cells) > n_classes and not cells[0]
            lines.append(Line(number, cells[1:] if has_empty_corner else cells))
    return lines


def _number(cell: Any, where: str, most: float = math.inf) -> float:
    """A number from 0 to `most`, which may have a decimal comma or a percent sign."""
    text = cell_text(cell)
    if most > 1 and re.fullmatch(r"[1-9]\d{0,2},\d{3}", text):
        raise VlsslError(f"{where} has {text}, which could be a count or a fraction. Write it with no comma.")
    value = parse_number(text)
    if not (0 <= value <= most * _ROUNDING and value < _LARGEST_COUNT):
        wanted = "from 0 to 1, or with a % sign" if most == 1 else "of 0 or more"
        raise VlsslError(f"{where} has {text[:40]!r}. Give a number {wanted}.")
    return value


def _normalised(values: list[float], where: str) -> np.ndarray:
    if not sum(values):
        raise VlsslError(f"{where} is all zeros. Make at least one number positive.")
    return np.array(values) / sum(values)


def _class_index(name: str, classes: ClassList, where: str) -> int:
    index = classes.index(name)
    if index is None:
        raise VlsslError(
            f"{where} has a class that the data lacks: {classes.describe([name[:80]])}. Correct it."
        )
    return index
