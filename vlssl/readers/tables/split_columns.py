"""The columns of a table that set validation and test rows apart."""

import re
from collections import Counter
from collections.abc import Collection
from difflib import get_close_matches

from vlssl.data.collection import some
from vlssl.readers.classes.names import SIMILAR
from vlssl.readers.common.split_names import HELD_OUT, mentioned_role, split_role
from vlssl.readers.common.text import simplified
from vlssl.readers.notes import Notes, Topic
from vlssl.readers.tables.sheet import Sheet, parse_flag
from vlssl.runtime.errors import VlsslError

_SPLIT_HEADINGS = ("split", "splits", "subset", "set", "partition", "datasplit", "fold", "kfold")
_FLAG_HEADING = re.compile(r"(?i:is)[\W_A-Z]|is(val|test|train)")  # as in `is_valid` or `isTrain`
_UNASSIGNED = ("", "unassigned")
_MOST_SPLIT_NAMES = 10  # a column with more distinct values and another heading holds no splits
_MOST_REPORTED = 100


def read_splits(
    sheet: Sheet, taken: Collection[str | None], where: str, notes: Notes
) -> tuple[list[str | None], list[str]]:
    """Each row's split, or None where the table does not say, and the columns that gave them."""
    splits: list[str | None] = [None] * len(sheet.rows)
    used_columns = []
    for column in sheet.columns:
        if column in taken:
            continue
        cells = sheet.texts(column)
        stated = _from_names(sheet, column, cells, where) or _from_flags(column, cells, where, notes)
        if stated:
            used_columns.append(column)
            # A row that any column holds out stays held out.
            splits = [old if old in HELD_OUT else new or old for old, new in zip(splits, stated, strict=True)]
        elif (simplified(column) in _SPLIT_HEADINGS or split_role(column)) and len(set(cells)) > 1:
            notes.add(
                Topic.SPLITS,
                f"Did not use the column {column!r} of {where} ({some(sorted(set(cells)))}). "
                "To set rows apart, write train, val or test in a column called split.",
            )
    return splits, used_columns


def _from_names(sheet: Sheet, column: str, cells: list[str], where: str) -> list[str | None] | None:
    """Read a column that holds the names of splits. None if it is another kind of column."""
    counts = Counter(cell for cell in cells if cell.lower() not in _UNASSIGNED)
    if not _holds_split_names(sheet, column, counts):
        return None
    roles = {cell: mentioned_role(cell) for cell in counts}
    odd = [cell for cell, role in roles.items() if role is None][:_MOST_REPORTED]
    if odd:
        places = [f"{cell!r} in row {sheet.rows[cells.index(cell)].number}" for cell in odd]
        raise VlsslError(
            f"The column {column!r} of {where} names splits, but also has {some(places)}. "
            "Write train, val, test or unlabelled there."
        )
    return [roles.get(cell) for cell in cells]


def _holds_split_names(sheet: Sheet, column: str, counts: Counter[str]) -> bool:
    if simplified(column) in _SPLIT_HEADINGS:
        return any(map(mentioned_role, counts))
    if not 0 < len(counts) <= _MOST_SPLIT_NAMES:
        return False
    roles = {split_role(cell) for cell in counts}
    if not sheet.has_header and None not in roles:
        return True
    has_held_out = any(
        mentioned_role(cell) in HELD_OUT or get_close_matches(cell.lower(), ["test"], 1, SIMILAR)
        for cell in counts
    )
    with_role = sum(count for cell, count in counts.items() if split_role(cell))
    return "train" in roles and has_held_out and 2 * with_role > counts.total()


def _from_flags(column: str, cells: list[str], where: str, notes: Notes) -> list[str | None] | None:
    """Read a column such as `is_valid` or `is_train`. None if it is another kind of column."""
    if_true = mentioned_role(column.lstrip()[len("is") :]) if _FLAG_HEADING.match(column) else None
    if if_true is None or if_true == "unlabelled":
        return None
    if_false = "test" if if_true == "train" else "train"
    if odd := sorted(repr(cell) for cell in set(cells) if parse_flag(cell) is None):
        raise VlsslError(f"The column {column!r} of {where} has {some(odd)}. Write true or false there.")
    notes.add(
        Topic.SPLITS,
        f"Read the column {column!r} of {where} as the split: true is {if_true}, and false is {if_false}.",
    )
    splits = {cell: if_true if parse_flag(cell) else if_false for cell in set(cells) if cell}
    return [splits.get(cell) for cell in cells]
