"""Cells under headings, which every table format becomes, and finding a column by its heading."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from vlssl.data.collection import some
from vlssl.readers.common.text import cell_text, simplified
from vlssl.readers.notes import Notes
from vlssl.runtime.errors import VlsslError

PATH_HEADINGS = (
    *("path", "filepath", "imagepath", "imgpath", "file", "filename", "fname"),
    *("image", "img", "imagefile", "imagename", "photo", "picture"),
)
LABEL_HEADINGS = ("label", "finelabel", "class", "labels", "classname", "labelname", "category", "target")
MULTI_LABEL_HEADINGS = ("tags", "tag", "classes", "categories", "targets", "findinglabels")

MULTI_LABEL_CURE = "If an image can have several classes, give --multi-label to `fit` or `inspect`."

_FLAGS = {
    **dict.fromkeys(("1", "true", "yes", "y", "t", "x"), True),
    **dict.fromkeys(("", "0", "false", "no", "n", "f"), False),
}
_FORMATTED_BIT = re.compile(r"([01])([.,]0+)?(e[+-]?0+)?")  # as a spreadsheet or numpy.savetxt writes it


class TableFile(NamedTuple):
    """What the reader of a table format is given."""

    path: Path
    encoding: str | None
    utf8_first: bool  # see `DataOptions`
    path_column: str | None  # the heading that the user named
    is_image_id: Callable[[str], bool]  # whether a cell without a suffix names an image


class SheetRow(NamedTuple):
    number: int  # as the user would count it
    cells: dict[str, Any]  # by heading


@dataclass
class Sheet:
    """The rows of a table, before anything is known about its columns.

    Attributes:
        rows: The rows. A cell may have any type, such as a list of labels.
        summary: A few words for the format, such as "COCO JSON".
        classes: The classes that the format lists apart from its rows.
        questions: For a labelling tool's export, the columns that each hold the answers to one question.
        notes: What to tell the user about the file.
    """

    rows: list[SheetRow]
    summary: str = "a table"
    classes: list[str] = field(default_factory=list)
    questions: list[str] = field(default_factory=list)
    notes: Notes = field(default_factory=Notes)

    @cached_property
    def columns(self) -> list[str]:
        return list(dict.fromkeys(column for row in self.rows for column in row.cells))

    @property
    def has_header(self) -> bool:
        return self.columns[:2] != [unnamed_column(1), unnamed_column(2)]

    def values(self, column: str | None) -> list[Any]:
        """A column's cells as they are. All are None if there is no such column."""
        return [None if column is None else row.cells.get(column) for row in self.rows]

    def texts(self, column: str | None) -> list[str]:
        return [cell_text(value) for value in self.values(column)]


class UnclearColumn(VlsslError):
    """The table may be sound, but the user must choose a column."""

    @classmethod
    def among(cls, columns: Sequence[str], kind: str, problem: str) -> "UnclearColumn":
        """`kind` is `path` or `label`."""
        return cls(
            f"{problem}. Its columns are: {some(columns, 50)}. "
            f"Choose one with --{kind}-column ({kind}_column in Python or a recipe)."
        )


def unnamed_column(number: int) -> str:
    """The heading that a column without one gets. They count from 1."""
    return f"column {number}"


def is_unnamed(column: str) -> bool:
    return column.startswith("column ")


def parse_flag(cell: str) -> bool | None:
    """A cell such as `1`, `x` or `false` as a truth value, or None if it is not a flag."""
    text = cell.lower()
    if text not in _FLAGS and (bit := _FORMATTED_BIT.fullmatch(text)):
        text = bit[1]
    return _FLAGS.get(text)


def find_column(columns: Sequence[str], headings: Sequence[str]) -> str | None:
    """The column with the first of these headings, exactly or apart from case and punctuation."""
    by_simple_heading = {simplified(column): column for column in reversed(columns)}
    for heading in headings:
        if heading in columns:
            return heading
        if column := by_simple_heading.get(simplified(heading)):
            return column
    return None


def named_column(
    columns: Sequence[str], name: str | None, kind: str, where: str, *, required: bool
) -> str | None:
    """The column that the user named with --path-column or --label-column, if any."""
    if not name:
        return None
    column = find_column(columns, [name])
    if column is None and required:
        raise UnclearColumn.among(columns, kind, f"{where} has no column {name!r}")
    return column
