"""The column of a table that holds the labels, or its one-hot columns, and the one label of each row."""

import os
import re
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from typing import Any, NamedTuple

from vlssl.data.collection import some
from vlssl.readers import label_studio
from vlssl.readers.cells import heading, whole_text
from vlssl.readers.headings import (
    LABEL_HEADINGS,
    PATH_HEADINGS,
    TAG_HEADINGS,
    Sheet,
    named_column,
    pick_column,
    truth,
    unknown_column,
)
from vlssl.readers.parts import MULTI_LABEL, Options, label_text
from vlssl.runtime.errors import VlsslError

_ROW_NUMBERS = ("id", "index", "unnamed0", "column1")


class Labels(NamedTuple):
    names: list[str | None]  # one a row
    classes: list[str]  # those that the headings name
    is_sure: bool  # False if the column was taken only for being the one that was left
    column: str | None = None


def _is_roboflow(where: str) -> bool:
    return os.path.basename(where) == "_classes.csv"


def headed_column(sheet: Sheet, options: Options, where: str) -> str | None:
    """The column that the user named, or that has a usual heading."""
    if column := named_column(sheet.columns, options.label, "label", where, options.required):
        return column
    if _is_roboflow(where):  # Roboflow's headings are all classes
        return None
    exported = [label_studio.CHOICE] if label_studio.MARK in sheet.columns else []
    return pick_column(
        sheet.columns, [*exported, *LABEL_HEADINGS, *(TAG_HEADINGS if options.multi_label else ())]
    )


def read_labels(
    sheet: Sheet, column: str | None, taken: Collection[str | None], where: str, notes: list[str]
) -> Labels:
    """From `column`, or without one from the columns that are not `taken`."""
    is_sure = True
    if column is None:
        spare = spare_columns(sheet, taken)
        if hot := _one_hot(sheet, spare, 1 if _is_roboflow(where) else 2):
            rows = zip(*(spare[name] for name in hot), strict=True)
            choices = [[name for name, cell in zip(hot, row, strict=True) if truth(cell)] for row in rows]
            classes = [whole_text(name, where) for name in map(label_text, hot) if name]
            return Labels(_one_each(sheet, choices, where), classes, True)
        column = last_column(sheet, spare, where, notes)
        is_sure = not sheet.has_header or label_studio.MARK in sheet.columns
    choices = [label_studio.choices_in(record.get(column or "")) for _, record in sheet.records]
    return Labels(_one_each(sheet, choices, where), [], is_sure, column)


def spare_columns(sheet: Sheet, taken: Collection[str | None]) -> dict[str, list[str]]:
    others = [name for name in sheet.columns if name not in taken]
    if label_studio.MARK in sheet.columns:
        others = [
            n for n in others if n not in label_studio.BOOKKEEPING and not pick_column([n], PATH_HEADINGS)
        ]
    spare = {name: sheet.cells(name) for name in others}
    return {name: cells for name, cells in spare.items() if any(cells) or not name.startswith("column ")}


def flag_columns(spare: dict[str, list[str]]) -> list[str]:
    flags = [name for name, cells in spare.items() if None not in map(truth, set(cells))]
    return [name for name in flags if heading(name) not in _ROW_NUMBERS and not name.startswith("column ")]


def _one_hot(sheet: Sheet, spare: dict[str, list[str]], fewest: int) -> list[str]:
    flags = flag_columns(spare)
    only = all(name in flags or heading(name) in _ROW_NUMBERS for name in spare)
    return flags if sheet.has_header and only and sum(any(spare[name]) for name in flags) >= fewest else []


def last_column(sheet: Sheet, spare: dict[str, list[str]], where: str, notes: list[str]) -> str | None:
    if not (spare := {name: cells for name, cells in spare.items() if any(cells)}):
        return None
    if len(spare) == 1 and (label_studio.MARK in sheet.columns or not sheet.has_header):
        return next(iter(spare))
    # Words or ids, and not dates or sizes.
    pattern = r"[^\W\d]{2}|[^\W\d_\x00-\xff]" if sheet.has_header else r"^[^\W\d]"
    worded = [name for name, cells in spare.items() if re.search(pattern, next(filter(None, cells[::-1])))]
    rest = [name for name in spare if name not in worded and heading(name) not in _ROW_NUMBERS]
    if len(worded) == 1 and not (rest and sheet.has_header):
        notes.append(f"Took the column {worded[0]!r} of {where} for the labels.")
        return worded[0]
    problem = f"It is not clear which column of {where} holds the labels"
    if sheet.has_header and len(rest) > 1:
        problem += " (a one-hot table may have only paths, splits, and a column of 0 and 1 for each class)"
    if sheet.has_header and (len(flag_columns(spare)) > 1 or len(numbered_columns(spare)) > 1):
        problem += " (for several classes an image, give --multi-label)"
    raise unknown_column(sheet.columns, "label", problem)


def numbered_columns(columns: Collection[str]) -> list[str]:
    """`label_1`, `label_2` and so on."""
    return [name for name in columns if re.fullmatch(r"(label|tag|class|category)\d*", heading(name))]


def label_lists(choices: list[list[Any]]) -> Iterator[list[str]]:
    """A taxonomy's leaf is the label, unless another branch has a leaf of that name."""
    branches = {choice for row in choices for choice in row if isinstance(choice, tuple) and choice}
    leaves = Counter(branch[-1] for branch in branches)
    names = {b: b[-1] if leaves[b[-1]] == 1 else " ".join(map(str, b)) for b in branches}
    for row in choices:
        texts = (label_text(names.get(choice) if isinstance(choice, tuple) else choice) for choice in row)
        yield list(dict.fromkeys(filter(None, texts)))


def _one_each(sheet: Sheet, choices: list[list[Any]], where: str) -> list[str | None]:
    found = []
    for (number, _), labels in zip(sheet.records, label_lists(choices), strict=True):
        if len(labels) > 1:
            raise VlsslError(
                f"{where}, row {number}, has several labels: {some(labels)}. Keep one. {MULTI_LABEL}"
            )
        found.append(whole_text(labels[0], f"{where}, row {number},") if labels else None)
    return found


def check_single(
    rows: dict[str, int], classes: Sequence[str], column: str | None, where: str, notes: list[str]
) -> None:
    """Refuse `scab rust` beside `scab` and `rust`. `rows` gives a row's number for each label."""
    listed = {name.casefold() for name in classes}
    alone = listed | {label.casefold() for label in rows}
    for label in sorted((label for label in rows if label.casefold() not in listed), key=rows.__getitem__):
        if several := _several(label.casefold(), alone):
            raise VlsslError(
                f"{where}, row {rows[label]}, seems to have several labels: {some(several)}. Each image "
                f"takes one class, so keep one. If {label!r} is one class, list it in --classes. "
                + MULTI_LABEL
            )
    words = {label: set(re.split(r"[ ,;|]+", label.casefold())) for label in rows}
    uses = Counter(word for own in words.values() for word in own)
    sharing = [label for label, own in words.items() if len(own) > 1 and any(uses[w] > 1 for w in own)]
    if sharing and not listed and heading(column or "") in ("labels", "tags", "classes", "categories"):
        notes.append(
            f"A cell of {where} such as {sharing[0]!r} is read as one class, and not as several. "
            + MULTI_LABEL
        )


def _several(label: str, alone: set[str]) -> list[str]:
    words, barred = label.split(), re.split(r" ?[;|] ?", label)
    for pieces in (re.split(r" ?[,;|+/] ?", label), words):
        if len(set(pieces)) > 1 and alone.issuperset(pieces):
            return pieces
    if len(words) > 1 and all(map(str.isdecimal, words)):
        return words
    return barred if len(barred) > 1 and alone.intersection(barred) else []
