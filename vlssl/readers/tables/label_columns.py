"""Finding the column of labels, or the one-hot columns, and reading one label for each row."""

import os
import re
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

from vlssl.data.collection import some
from vlssl.readers.classes.names import label_text
from vlssl.readers.common.group_names import group_headings
from vlssl.readers.common.text import checked_text, simplified
from vlssl.readers.context import Context
from vlssl.readers.notes import Notes, Topic
from vlssl.readers.records import Labels
from vlssl.readers.tables.cell_values import class_names_in, values_in
from vlssl.readers.tables.formats import label_studio
from vlssl.readers.tables.sheet import (
    LABEL_HEADINGS,
    MULTI_LABEL_CURE,
    MULTI_LABEL_HEADINGS,
    PATH_HEADINGS,
    Sheet,
    UnclearColumn,
    find_column,
    is_unnamed,
    named_column,
    parse_flag,
)
from vlssl.runtime.errors import VlsslError

Columns = Mapping[str, list[str]]  # the text of each cell, by heading

_ROW_NUMBER_HEADINGS = ("id", "index", "unnamed0", "column1")
_WORD = re.compile(r"[^\W\d]{2}|[^\W\d_\x00-\xff]")  # two letters, or one character of a script like Chinese
_STARTS_WITH_LETTER = re.compile(r"^[^\W\d]")


class TableLabels(NamedTuple):
    """The labels of a table.

    Attributes:
        by_row: Each row's labels, or None.
        column: The column that they came from, if it was a single one.
        classes: The classes that the headings of one-hot columns name.
        is_certain: False if the column was taken only because no other was left.
    """

    by_row: list[Labels | None]
    column: str | None = None
    classes: Sequence[str] = ()
    is_certain: bool = True


def _is_roboflow(where: str) -> bool:
    """In Roboflow's table, every heading after the file's name is a class."""
    return os.path.basename(where) == "_classes.csv"


def label_column_by_heading(sheet: Sheet, context: Context, where: str) -> str | None:
    """The column that the user named, or that has a usual heading."""
    options = context.options
    if column := named_column(sheet.columns, options.label_column, "label", where, required=context.is_main):
        return column
    if len(sheet.questions) > 1 and not options.multi_label:
        raise UnclearColumn.among(sheet.questions, "label", f"{where} answers several questions")
    if sheet.questions:
        return sheet.questions[0] if len(sheet.questions) == 1 else None
    if _is_roboflow(where):
        return None
    headings = [label_studio.CHOICE] if label_studio.is_export(sheet) else []
    headings += LABEL_HEADINGS
    if options.multi_label:
        headings += MULTI_LABEL_HEADINGS
    return find_column(sheet.columns, headings)


def read_single_labels(
    sheet: Sheet, column: str | None, taken: Collection[str | None], where: str, notes: Notes
) -> TableLabels:
    """Read one label a row from `column`, or without one from the columns that are not `taken`."""
    is_certain = True
    if column is None:
        spare = spare_columns(sheet, taken)
        if one_hot := _one_hot_columns(sheet, spare, fewest=1 if _is_roboflow(where) else 2):
            values = []
            for row in range(len(sheet.rows)):
                values.append([name for name in one_hot if parse_flag(spare[name][row])])
            classes = [checked_text(name, where) for name in map(label_text, one_hot) if name]
            return TableLabels(_one_label_each(sheet, values, where), classes=classes)
        column = remaining_column(sheet, spare, where, notes)
        is_certain = not sheet.has_header or label_studio.is_export(sheet)
    values = [values_in(cell) for cell in sheet.values(column)]
    return TableLabels(_one_label_each(sheet, values, where), column, is_certain=is_certain)


def spare_columns(sheet: Sheet, taken: Collection[str | None]) -> Columns:
    """The columns that could still hold labels."""
    spare = {}
    for column in sheet.columns:
        is_bookkeeping = label_studio.is_export(sheet) and (
            column in label_studio.BOOKKEEPING or find_column([column], PATH_HEADINGS)
        )
        if column in taken or is_bookkeeping:
            continue
        cells = sheet.texts(column)
        if any(cells) or not is_unnamed(column):
            spare[column] = cells
    return spare


def flag_columns(spare: Columns) -> list[str]:
    """The columns whose cells are all flags, such as 0 and 1."""
    return [
        column
        for column, cells in spare.items()
        if None not in map(parse_flag, set(cells)) and not _is_row_number(column) and not is_unnamed(column)
    ]


def numbered_columns(columns: Collection[str]) -> list[str]:
    """`label_1`, `label_2` and so on."""
    return [
        column for column in columns if re.fullmatch(r"(label|tag|class|category)\d*", simplified(column))
    ]


def _is_row_number(column: str) -> bool:
    return simplified(column) in _ROW_NUMBER_HEADINGS


def _one_hot_columns(sheet: Sheet, spare: Columns, fewest: int) -> list[str]:
    flags = flag_columns(spare)
    others = [column for column in spare if column not in flags and not _is_row_number(column)]
    has_only_flags = len(group_headings(others)) == len(others)
    filled = sum(any(spare[column]) for column in flags)
    return flags if sheet.has_header and has_only_flags and filled >= fewest else []


def remaining_column(sheet: Sheet, spare: Columns, where: str, notes: Notes) -> str | None:
    """The one spare column that can be the labels. None if there is no spare column; an error if unclear."""
    spare = {column: cells for column, cells in spare.items() if any(cells)}
    if not spare:
        return None
    if len(spare) == 1 and (label_studio.is_export(sheet) or not sheet.has_header):
        return next(iter(spare))

    # Labels are words or ids, and not dates or sizes.
    pattern = _WORD if sheet.has_header else _STARTS_WITH_LETTER
    worded = [column for column, cells in spare.items() if pattern.search(_last_filled(cells))]
    # A column such as `patient_id` is no rival to a column of words, unless it could be a word itself.
    identifiers = [
        column for column in group_headings(spare) if re.search(r"\d", _last_filled(spare[column]))
    ]
    if set(worded) - set(identifiers):
        worded = [column for column in worded if column not in identifiers]
    rivals = [column for column in spare if column not in worded + identifiers and not _is_row_number(column)]
    if len(worded) == 1 and not (rivals and sheet.has_header):
        notes.add(Topic.LABELS, f"Took the column {worded[0]!r} of {where} for the labels.")
        return worded[0]

    problem = f"It is not clear which column of {where} holds the labels"
    if sheet.has_header and len(rivals) > 1:
        problem += " (a one-hot table may have only paths, splits, and a column of 0 and 1 for each class)"
    if sheet.has_header and (len(flag_columns(spare)) > 1 or len(numbered_columns(spare)) > 1):
        problem += " (for several classes an image, give --multi-label)"
    raise UnclearColumn.among(sheet.columns, "label", problem)


def _last_filled(cells: list[str]) -> str:
    return next(cell for cell in reversed(cells) if cell)


def _one_label_each(sheet: Sheet, values: list[list[Any]], where: str) -> list[Labels | None]:
    labels: list[Labels | None] = []
    for row, names in zip(sheet.rows, class_names_in(values), strict=True):
        place = f"{where}, row {row.number},"
        if len(names) > 1:
            raise VlsslError(f"{place} has several labels: {some(names)}. Keep one. {MULTI_LABEL_CURE}")
        labels.append((checked_text(names[0], place),) if names else None)
    return labels


def refuse_joined_labels(
    first_rows: Mapping[str, int], listed: Sequence[str], column: str | None, where: str, notes: Notes
) -> None:
    """Refuse a label such as `scab rust` beside `scab` and `rust`, which would become a third class.

    Args:
        first_rows: The number of the first row with each label.
        listed: The names that are known to be single classes.
        column: The heading of the labels.
        where: The table's name.
        notes: Gains a note if the labels may be joined, but need not be.
    """
    listed_names = {name.casefold() for name in listed}
    single_names = listed_names | {label.casefold() for label in first_rows}
    for label in sorted(first_rows, key=first_rows.__getitem__):
        if label.casefold() not in listed_names and (parts := _joined_parts(label.casefold(), single_names)):
            raise VlsslError(
                f"{where}, row {first_rows[label]}, seems to have several labels: {some(parts)}. Each image "
                f"takes one class, so keep one. If {label!r} is one class, list it in --classes. "
                + MULTI_LABEL_CURE
            )
    heading = simplified(column or "")
    if listed or heading not in ("labels", *MULTI_LABEL_HEADINGS):
        return
    example = _label_sharing_a_word(first_rows)
    if example and heading == "tags":
        raise VlsslError(
            f"{where} has tags such as {example!r}, which seem to be several labels. {MULTI_LABEL_CURE} "
            "If each cell is one class, list the classes in --classes."
        )
    if example:  # `red fox` beside `arctic fox` is far more common under these headings
        text = f"A cell of {where} such as {example!r} is read as one class, and not as several."
        notes.add(Topic.LABELS, f"{text} {MULTI_LABEL_CURE}")


def _label_sharing_a_word(labels: Collection[str]) -> str | None:
    words_by_label = {label: set(re.split(r"[ ,;|]+", label.casefold())) for label in labels}
    word_counts = Counter(word for words in words_by_label.values() for word in words)
    for label, words in words_by_label.items():
        if len(words) > 1 and any(word_counts[word] > 1 for word in words):
            return label
    return None


def _joined_parts(label: str, single_names: set[str]) -> list[str]:
    """The labels that `label` seems to be made of, or nothing."""
    words = label.split()
    for parts in (re.split(r" ?[,;|+/] ?", label), words):
        if len(set(parts)) > 1 and single_names.issuperset(parts):
            return parts
    if len(words) > 1 and all(word.isdecimal() for word in words):
        return words
    parts = list(filter(None, re.split(r" ?[;|] ?", label)))
    return parts if len(parts) > 1 and single_names.intersection(parts) else []
