"""An audit's sample as a table to fill in. It holds no guess, since a guess would sway the answer."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from vlssl.data.collection import NONE_OF_THESE, ImageSet, some
from vlssl.data.stores import Files
from vlssl.inference.table import with_types
from vlssl.options.data import NO_GROUPS, DataOptions
from vlssl.readers.classes.matching import ClassList
from vlssl.readers.classes.names import is_missing_value, may_mean_not_labelled, means_not_labelled
from vlssl.readers.context import Context
from vlssl.readers.resolve.paths import PathMatcher, ambiguous_row
from vlssl.readers.tables.guesses import AUDIT_COLUMNS
from vlssl.readers.tables.table import Row, read_table
from vlssl.runtime.errors import VlsslError
from vlssl.storage.atomic import replacing
from vlssl.storage.overwriting import guard
from vlssl.storage.permissions import restrict_to_sources
from vlssl.storage.tables import SHEET_SUFFIXES, write_table
from vlssl.storage.written import is_unedited, mark_as_written

_CLASSES_SHOWN = 30


def check_sheet_name(file: Path) -> None:
    if file.suffix.lower() not in SHEET_SUFFIXES:
        raise VlsslError(f"A sheet is a table, so end {file.name} with one of {', '.join(SHEET_SUFFIXES)}.")
    guard(file, is_unedited, "an unused sheet, so it may hold your labels", "Give -o a new name.")


def write_sheet(file: Path, audit_name: str, paths: dict[int, str]) -> None:
    """Write a row for each of `paths`, which are by their position in the sample."""
    check_sheet_name(file)
    rows = ([path, None, f"{audit_name} #{position + 1}"] for position, path in paths.items())
    records = (dict(zip(AUDIT_COLUMNS, row, strict=True)) for row in rows)
    with replacing(file) as draft:
        write_table(draft, with_types(AUDIT_COLUMNS), records, file.suffix)
        restrict_to_sources(draft, paths.values())
        mark_as_written(draft)


def read_answers(
    source: Any, paths: Sequence[str], classes: list[str], encoding: str | None
) -> dict[int, str | None]:
    """The answers in a table, by the position of their image in the sample `paths`. None is a skip."""
    options = DataOptions(encoding=encoding, group_column=NO_GROUPS)
    context = Context(options, prefix="labels", listed_names=classes, is_main=False)
    matcher = PathMatcher(source, known=ImageSet.of(Files(paths)), search_folder=False)
    table = read_table(source, context, matcher)
    if not table.labels_are_certain or (table.label_column is None and not table.classes):
        raise VlsslError(f"{table.name} has no column of labels. Head it with the word label.")
    matches = matcher.match([row.reference for row in table.rows])
    positions = {os.path.realpath(path): position for position, path in enumerate(paths)}
    positions |= {path: position for position, path in enumerate(paths)}
    known = ClassList(dict.fromkeys([*classes, NONE_OF_THESE]))

    answers: dict[int, str | None] = {}
    for index, (row, file) in enumerate(zip(table.rows, matches.files, strict=True)):
        if not row.labels or (row.labels[0] not in known and is_missing_value(row.labels[0])):
            continue
        names = [name for name in (row.reference, file, os.path.realpath(file)) if name in positions]
        if not names and index in matches.ambiguous:
            raise ambiguous_row(table.name, row, matches.ambiguous[index])
        if not names:
            raise VlsslError(
                f"{table.name}, row {row.number}, labels {row.reference}, which is not in this audit's "
                "sample. Remove that row, or choose the right audit with --name."
            )
        answers[positions[names[0]]] = _answer(row, known, table.name)
    return answers


def _answer(row: Row, known: ClassList, where: str) -> str | None:
    assert row.labels
    text = row.labels[0]
    if text in known:
        return known.spelling(text)
    if means_not_labelled(text) or may_mean_not_labelled(text):
        return None
    raise VlsslError(
        f"{where}, row {row.number}, has the label {known.describe([text])}, which the model lacks. "
        f"Write {NONE_OF_THESE!r}, 'skip' or one of its classes: {some(known.names[:-1], _CLASSES_SHOWN)}."
    )
