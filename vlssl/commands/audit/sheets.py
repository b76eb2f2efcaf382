"""An audit's sample as a table to fill in. It holds no guess, since a guess would sway the answer."""

import os
from collections.abc import Sequence
from contextlib import suppress
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

from vlssl.commands.audit.answers import Answer, as_answer
from vlssl.data.collection import NONE_OF_THESE, ImageSet, some
from vlssl.data.label_sets import EMPTY_SET
from vlssl.data.stores import Files
from vlssl.inference.table import with_types
from vlssl.options.data import NO_GROUPS, DataOptions
from vlssl.project.audit_folder import AuditRecord, Label, StoredSheet
from vlssl.project.pool_table import file_digest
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


class Rows(NamedTuple):
    """What a table says, by the images' positions in the sample."""

    answers: dict[int, Label]
    blank: set[int]  # the images that have a row, and no label in it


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


def sheet_digest(file: Path) -> str:
    """It is empty for a file that cannot be read, which the table reader then explains."""
    with suppress(OSError):
        return file_digest(file)
    return ""


def read_answers(source: Any, paths: Sequence[str], record: AuditRecord, encoding: str | None) -> Rows:
    """The rows of a table, by the position of their image in the sample `paths`."""
    options = DataOptions(encoding=encoding, group_column=NO_GROUPS, multi_label=record.multi_label)
    context = Context(options, prefix="labels", listed_names=record.classes, is_main=False)
    matcher = PathMatcher(source, known=ImageSet.of(Files(paths)), search_folder=False)
    table = read_table(source, context, matcher)
    if not table.labels_are_certain or (table.label_column is None and not table.classes):
        raise VlsslError(f"{table.name} has no column of labels. Head it with the word label.")
    matches = matcher.match([row.reference for row in table.rows])
    positions = {os.path.realpath(path): position for position, path in enumerate(paths)}
    positions |= {path: position for position, path in enumerate(paths)}
    known = ClassList(dict.fromkeys(record.names))

    rows = Rows({}, set())
    for index, (row, file) in enumerate(zip(table.rows, matches.files, strict=True)):
        names = [name for name in (row.reference, file, os.path.realpath(file)) if name in positions]
        if _is_blank(row, known):
            rows.blank.update(positions[name] for name in names[:1])
            continue
        if not names and index in matches.ambiguous:
            raise ambiguous_row(table.name, row, matches.ambiguous[index])
        if not names:
            raise VlsslError(
                f"{table.name}, row {row.number}, labels {row.reference}, which is not in this audit's "
                "sample. Remove that row, or choose the right audit with --name."
            )
        rows.answers[positions[names[0]]] = _label(row, known, table.name, multi_label=record.multi_label)
    return rows


def follow_changes(stored: StoredSheet, rows: Rows, record: AuditRecord) -> dict[int, Answer]:
    """What has changed in a table since `stored`, which is brought up to date.

    A deleted row changes nothing. Nor does an emptied one if the image has been answered elsewhere since, or
    if several are emptied and no label is left, as when a blank copy has replaced the sheet.
    """
    changed = rows.answers.items() - stored.answers.items()
    changes = {position: as_answer(label) for position, label in changed}
    emptied = (rows.blank - rows.answers.keys()) & stored.answers.keys()
    is_meant = stored.is_own and (len(emptied) == 1 or bool(rows.answers))
    for position in emptied:
        earlier, answer = stored.answers.pop(position), record.answers.get(position)
        if is_meant and answer and answer.label == earlier:
            changes[position] = None
    stored.answers |= rows.answers
    return changes


def _is_blank(row: Row, known: ClassList) -> bool:
    if row.labels is None:
        return True
    return len(row.labels) == 1 and row.labels[0] not in known and is_missing_value(row.labels[0])


def _label(row: Row, known: ClassList, where: str, *, multi_label: bool) -> Label:
    texts = row.labels or ()
    if multi_label:  # people part classes by commas too
        pieces = ([text] if text in known else text.split(",") for text in texts)
        texts = tuple(piece.strip() for piece in chain.from_iterable(pieces))
    unknown = [text for text in texts if text not in known]
    if not unknown:
        names = {known.spelling(text) for text in texts}
        return tuple(name for name in known.names if name in names) if multi_label else names.pop()
    if len(texts) == 1 and (means_not_labelled(texts[0]) or may_mean_not_labelled(texts[0])):
        return None
    classes = [name for name in known.names if name != NONE_OF_THESE]
    raise VlsslError(
        f"{where}, row {row.number}, has the label {known.describe(unknown)}, which the model lacks. "
        + how_to_answer(classes, multi_label=multi_label)
    )


def how_to_answer(classes: list[str], *, multi_label: bool) -> str:
    names = some(classes, _CLASSES_SHOWN)
    if multi_label:
        return f"Write {EMPTY_SET!r}, 'skip' if you cannot tell, or all its classes with ; between: {names}."
    return f"Write {NONE_OF_THESE!r}, 'skip' if you cannot tell, or a class: {names}."
