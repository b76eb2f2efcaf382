"""What a teacher is made from: a table of pseudo-labels, or a matrix of transitions between classes."""

import math
import os
import re
from collections import defaultdict
from pathlib import Path
from typing import Any

import numpy as np

from vlssl.data.collection import ImageSet, counted, some
from vlssl.data.images import digest
from vlssl.readers import formats
from vlssl.readers.added_labels import Pool
from vlssl.readers.cells import read_cells, read_text
from vlssl.readers.classes import ClassList
from vlssl.readers.headings import LABEL_HEADINGS, Sheet, cell_text, pick_column
from vlssl.readers.locating import Finder
from vlssl.readers.parts import Options, label_text
from vlssl.readers.tables import interpret, is_table, read_sheet
from vlssl.runtime.console import warn
from vlssl.runtime.errors import VlsslError

_LABELS = ("pseudolabel", "prediction", *LABEL_HEADINGS)
_CONFIDENCES = ("confidence", "probability", "prob", "score", "conf")


def _number(cell: Any, where: str, most: float = math.inf) -> float:
    text = cell_text(cell)
    if most > 1 and re.fullmatch(r"[1-9]\d{0,2},\d{3}", text):
        raise VlsslError(f"{where} has {text}, which could be a count or a fraction. Write it with no comma.")
    try:
        value = float(text.removesuffix("%").replace(",", ".")) / (100 if text.endswith("%") else 1)
    except ValueError:
        value = math.nan
    if not (0 <= value <= most * 1.0001 and value < 1e100):
        wanted = "from 0 to 1, or with a % sign" if most == 1 else "of 0 or more"
        raise VlsslError(f"{where} has {text[:40]!r}. Give a number {wanted}.")
    return value


def _shares(values: list[float], where: str) -> np.ndarray:
    if not sum(values):
        raise VlsslError(f"{where} is all zeros. Give some class a share.")
    return np.array(values) / sum(values)


def _class(name: str, classes: ClassList, where: str) -> int:
    if (number := classes.index(name)) is None:
        raise VlsslError(
            f"{where} has a class that the data lacks: {classes.describe([name[:80]])}. Correct it."
        )
    return number


class _Rows:
    """A record's probabilities: from a column for each class, or from a label and any confidence."""

    def __init__(self, sheet: Sheet, classes: list[str], path: Path) -> None:
        self.classes, names = ClassList(classes), sheet.columns
        own = {self.classes.index(re.sub(r"^(p|prob|probability)[_ :]", "", name)): name for name in names}
        own |= {self.classes.index(name): name for name in names}
        self.columns = [own[number] for number in range(len(classes)) if number in own]
        self.label, self.confidence = pick_column(names, _LABELS), pick_column(names, _CONFIDENCES)
        if not sheet.has_header:
            self.label, self.confidence = names[1], names[2] if len(names) == 3 else None
        self.is_soft = len(self.columns) == len(classes)
        if not self.is_soft and (not self.label or len(self.columns) > 1):
            absent = [repr(name) for number, name in enumerate(classes) if number not in own]
            raise VlsslError(
                f"{path} needs a column called label, or else one for each class. It has {some(names)}, "
                f"and none for {some(absent)}."
            )

    def __call__(self, record: dict[str, Any], where: str) -> np.ndarray | None:
        if self.is_soft:
            return _shares([_number(record.get(name), where, 1) for name in self.columns], where)
        if (name := label_text(cell_text(record.get(self.label or "")))) is None:
            return None
        count, stated = len(self.classes.names), cell_text(record.get(self.confidence or ""))
        corrected = cell_text(record.get("guess", name)).casefold() != name.casefold()  # by a person
        confidence = _number(stated, where, 1) if stated and not corrected else 1
        confidence = min(1, max(confidence, 1.001 / count))  # the label stays the likeliest
        row = np.full(count, (1 - confidence) / (count - 1))
        row[_class(name, self.classes, where)] = confidence
        return row


def read_pseudo_labels(path: Path, pool: ImageSet, classes: list[str], encoding: str | None) -> np.ndarray:
    """Probabilities for each image of `pool`. One without a row gets its own label, or else even odds."""
    if not is_table(path):
        raise VlsslError(f"teacher.path must be a table ({' '.join(formats.SUFFIXES)}), and {path} is none.")
    options, finder = Options(encoding=encoding), Finder(path.parent)
    sheet = read_sheet(path, options, finder)
    table = interpret(sheet, str(path), options, finder, with_labels=False)
    references, probabilities = {row.number: row.reference for row in table.rows}, _Rows(sheet, classes, path)
    digests: dict[str, str] = {}
    places, near = defaultdict(list), Pool(pool)
    for index in range(len(pool)):
        places[digests.setdefault(pool.name(index), pool.digest(index))].append(index)

    def content(reference: str, where: str) -> str | None:
        if known := digests.get(reference) or digests.get(file := finder.direct(reference)):
            return known
        if os.path.isfile(file):
            return digest(file)
        matches = near.candidates(reference, whole=os.path.isdir(os.path.dirname(file)))
        if len(found := {pool.digest(index) for index in matches}) > 1:
            names = some([pool.name(index) for index in matches])
            raise VlsslError(f"{where} could be any of {names}. Give more of its path.")
        return next(iter(found), None)

    rows = np.full((len(pool), len(classes)), 1 / len(classes), np.float32)
    rows[pool.labels >= 0] = np.eye(len(classes), dtype=np.float32)[pool.labels[pool.labels >= 0]]
    given, strays = np.zeros(len(pool), int), []
    for number, record in sheet.records:
        where = f"{path}, row {number},"
        if number not in references:
            continue
        stated = cell_text(record.get("digest"))
        if not (own := places.get(stated or content(references[number], where) or "")):
            strays.append(references[number])
        elif (row := probabilities(record, where)) is not None:
            # In a history, the last turn stands.
            if given[own[0]] and "step" not in record and row.argmax() != rows[own[0]].argmax():
                raise VlsslError(f"{where} and row {given[own[0]]} give one picture two labels. Keep one.")
            rows[own], given[own] = row, number
    if not given.any():
        raise VlsslError(f"{path} labels no image of the pool, such as {pool.name(0)}. Check its cells.")
    notes = table.notes
    if strays:
        notes.append(
            f"Passed over {counted(len(strays), 'row')} of {path}, not in the pool: {some(strays, 3)}."
        )
    if absent := int(((given == 0) & (pool.labels < 0)).sum()):
        notes.append(
            f"{path} says nothing of {counted(absent, 'unlabelled image')}, so all classes get even odds."
        )
    for note in notes:
        warn(note)
    return rows


def read_transitions(path: Path, classes: list[str], encoding: str | None) -> np.ndarray:
    """Row i is how the images of class i are labelled. Rows and columns may have names, in any order."""
    count, known = len(classes), ClassList(classes)
    lines = []
    for number, cells in read_cells(read_text(path, encoding), path, lambda _: True):
        cells = cells[0].split() if len(cells) == 1 and re.fullmatch(r"[\d\s.e+-]+", cells[0]) else cells
        cells = cells[: max(place for place, cell in enumerate(cells, 1) if cell)]
        if sum(map(bool, cells)) > 1 and not cells[0].startswith("# "):  # no title
            lines.append(
                (f"{path}, row {number},", cells[1:] if len(cells) > count and not cells[0] else cells)
            )
    if len(lines) - count not in (0, 1) or any(len(cells) - count not in (0, 1) for _, cells in lines):
        raise VlsslError(
            f"{path} must have {count} rows of {count} numbers, one for each class, and may have their "
            "names above and to the left. Check teacher.path."
        )
    columns = list(range(count))
    if len(lines) > count:
        where, header = lines.pop(0)
        columns = [_class(name, known, where) for name in header[-count:]]
    matrix = np.zeros((count, count))
    for place, (where, cells) in zip(columns, lines, strict=True):
        own = _class(cells[0], known, where) if len(cells) > count else place
        matrix[own, columns] = _shares([_number(cell, where) for cell in cells[-count:]], where)
    if len(set(columns)) < count or not matrix.any(1).all():
        raise VlsslError(f"{path} names a class twice. Give each one row and one column.")
    return matrix
