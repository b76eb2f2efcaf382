"""Rows under headings, which every table format becomes, and finding a column by its heading."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from vlssl.data.collection import some
from vlssl.readers.cells import heading
from vlssl.runtime.errors import VlsslError

Record = tuple[int, dict[str, Any]]

PATH_HEADINGS = (
    *("path", "filepath", "imagepath", "imgpath", "file", "filename", "fname"),
    *("image", "img", "imagefile", "imagename", "photo", "picture"),
)
LABEL_HEADINGS = ("label", "finelabel", "class", "labels", "classname", "labelname", "category", "target")
TAG_HEADINGS = ("tags", "tag", "classes", "categories", "targets", "findinglabels")
_FLAGS = dict.fromkeys(("1", "true", "yes", "y", "t", "x"), True)
_FLAGS |= dict.fromkeys(("", "0", "false", "no", "n", "f"), False)
_BIT = re.compile(r"([01])([.,]0+)?(e[+-]?0+)?")  # as a spreadsheet's format or numpy.savetxt writes it


@dataclass
class Sheet:
    """Numbered records. `classes` are those that the format lists apart from its rows."""

    records: list[Record]
    layout: str = "a table"
    classes: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    @cached_property
    def columns(self) -> list[str]:
        return list({column: None for _, record in self.records for column in record})

    @property
    def has_header(self) -> bool:
        return self.columns[:2] != ["column 1", "column 2"]

    def cells(self, column: str) -> list[str]:
        return [cell_text(record.get(column)) for _, record in self.records]


class UnclearColumn(VlsslError):
    """The table may be sound, but the user must choose a column."""


def cell_text(value: Any) -> str:
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    return "" if value is None or value != value else str(value).strip()


def truth(cell: str) -> bool | None:
    """A cell of a column of flags, or None if it is no flag."""
    if (text := cell.lower()) not in _FLAGS and (number := _BIT.fullmatch(text)):
        text = number[1]
    return _FLAGS.get(text)


def pick_column(columns: Sequence[str], wanted: Sequence[str]) -> str | None:
    """The first wanted name that is a column, exactly or but for case and punctuation."""
    loosely = {heading(column): column for column in reversed(columns)}
    matches = (name if name in columns else loosely.get(heading(name)) for name in wanted)
    return next(filter(None, matches), None)


def named_column(
    columns: Sequence[str], name: str | None, kind: str, where: str, required: bool
) -> str | None:
    """The column that the user named, if any."""
    column = pick_column(columns, [name]) if name else None
    if name and required and column is None:
        raise unknown_column(columns, kind, f"{where} has no column {name!r}")
    return column


def unknown_column(columns: Sequence[str], kind: str, problem: str) -> UnclearColumn:
    return UnclearColumn(
        f"{problem}. Its columns are: {some(columns, 50)}. "
        f"Choose one with --{kind}-column ({kind}_column in Python or a recipe)."
    )
