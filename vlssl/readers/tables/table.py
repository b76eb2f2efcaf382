"""From a sheet of cells to one row an image, with its path, labels, split and group."""

import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple, Protocol

from PIL import Image

from vlssl.data.collection import counted, some
from vlssl.data.images import has_image_suffix
from vlssl.data.label_sets import format_label_set
from vlssl.options.data import DataOptions
from vlssl.readers.classes.names import label_text
from vlssl.readers.common.group_names import (
    group_folder_depth,
    group_headings,
    group_text,
    recognise_group_column,
)
from vlssl.readers.common.sources import is_frame
from vlssl.readers.common.split_names import mentioned_role
from vlssl.readers.common.text import cell_text, checked_text, nested_too_deeply, without_decimal_zero
from vlssl.readers.common.walking import refuse_lfs_pointer
from vlssl.readers.context import Context
from vlssl.readers.notes import Notes, Topic
from vlssl.readers.records import Labels
from vlssl.readers.tables import guesses
from vlssl.readers.tables.formats import READERS, frames, label_studio
from vlssl.readers.tables.label_columns import (
    TableLabels,
    label_column_by_heading,
    read_single_labels,
    refuse_joined_labels,
)
from vlssl.readers.tables.multi_label import read_multi_labels
from vlssl.readers.tables.sheet import (
    MULTI_LABEL_CURE,
    PATH_HEADINGS,
    Sheet,
    TableFile,
    UnclearColumn,
    find_column,
    named_column,
)
from vlssl.readers.tables.split_columns import read_splits
from vlssl.runtime.errors import VlsslError

TABLE_SUFFIXES = tuple(READERS)

_ID_HEADINGS = ("imageid", "imgid", "idcode", "uuid", "id", "name")
_FOLDER_HEADINGS = ("relativepath", "folder", "subfolder", "directory", "subdirectory", "dir", "foldername")
_IMPOSSIBLE_IN_A_PATH = re.compile("[\0\ud800-\udc7f\udd00-\udfff]")
_SAMPLE_ROWS = 100  # the column of paths is chosen on these first rows


class ImageIndex(Protocol):
    """What the table reader asks about the images around a table, in order to find its column of paths."""

    folder: str  # where the table's relative paths start

    def is_image_id(self, cell: str) -> bool: ...

    def exists(self, reference: str) -> bool: ...


class Row(NamedTuple):
    number: int
    reference: str  # the image, as the table spells it
    labels: Labels | None = None
    split: str | None = None  # None where the table does not say
    group: str | None = None


@dataclass(eq=False)
class Table:
    """A table as it was understood.

    Attributes:
        name: The table's path, or "the DataFrame".
        summary: A few words for its format.
        rows: One row an image.
        columns: All its headings.
        label_column: The heading of the labels, if one column holds them.
        group_column: The heading of the groups, if any are used.
        classes: The classes that it names apart from its rows.
        labels_are_certain: False if the column of labels was taken only because no other was left.
        notes: What to tell the user about the table.
    """

    name: str
    summary: str
    rows: list[Row]
    columns: list[str]
    label_column: str | None = None
    group_column: str | None = None
    classes: list[str] = field(default_factory=list)
    labels_are_certain: bool = True
    notes: Notes = field(default_factory=Notes)

    @property
    def split_in_name(self) -> str | None:
        """The split that the file's name mentions, as `test_list.txt` does."""
        return mentioned_role(Path(self.name).stem)

    @property
    def has_labels(self) -> bool:
        return any(row.labels is not None for row in self.rows)

    @property
    def has_splits(self) -> bool:
        return any(row.split for row in self.rows)


def is_table(source: object) -> bool:
    if isinstance(source, str | os.PathLike):
        return os.fspath(source).lower().endswith(TABLE_SUFFIXES) and os.path.isfile(source)
    return is_frame(source)


def table_name(source: Any) -> str:
    return "the DataFrame" if is_frame(source) else os.fspath(source)


def read_sheet(source: Any, context: Context, images: ImageIndex | None = None) -> Sheet:
    """The cells of a file or a DataFrame, in any table format. `images` helps to find a missing header."""
    try:
        if is_frame(source):
            return frames.read_frame(source)
        path = Path(source)
        if path.suffix.lower() not in READERS:
            raise VlsslError(f"{path} is not a table. Give one of these kinds: {' '.join(TABLE_SUFFIXES)}.")
        refuse_lfs_pointer(path)
        is_image_id = images.is_image_id if images else lambda _: False
        options = context.options
        file = TableFile(path, options.encoding, options.utf8_first, options.path_column, is_image_id)
        return READERS[path.suffix.lower()](file)
    except RecursionError as error:
        raise nested_too_deeply(table_name(source)) from error


def read_column(source: Any, heading: str, options: DataOptions | None = None) -> list[str]:
    """The text of each cell under one heading, in a table of any format. It is empty without that column."""
    sheet = read_sheet(source, Context(options or DataOptions()))
    return sheet.texts(find_column(sheet.columns, [heading]))


def read_table(source: Any, context: Context, images: ImageIndex, *, with_labels: bool = True) -> Table:
    """Read a file or a DataFrame. Without labels, every row that names an image is kept as it stands."""
    sheet = read_sheet(source, context, images)
    return interpret(sheet, table_name(source), context, images, with_labels=with_labels)


def interpret(sheet: Sheet, name: str, context: Context, images: ImageIndex, *, with_labels: bool) -> Table:
    """Find the columns of a sheet, and read its rows."""
    if not sheet.rows:
        raise VlsslError(f"{name} has no rows. Give it one row an image, with a path and a label.")
    is_export = label_studio.is_export(sheet)
    if is_export:
        label_studio.sort_by_time(sheet)
    summary = "a Label Studio export" if is_export else sheet.summary
    table = Table(name, summary, [], sheet.columns, notes=Notes(sheet.notes))
    try:
        path_column = _path_column(sheet, name, context, images)
        references = _references(sheet, path_column, name, images)
        labels: Sequence[Labels | None] = [None] * len(references)
        splits: Sequence[str | None] = [None] * len(references)
        if with_labels:
            labels, splits = _read_labels_and_splits(sheet, table, path_column, references, context)
        taken = (path_column, table.label_column, *table.classes)
        groups = _read_groups(sheet, table, taken, references, labels, context)
    except RecursionError as error:
        raise nested_too_deeply(name) from error

    numbers = [row.number for row in sheet.rows]
    for row in map(Row, numbers, references, labels, splits, groups):
        if row.reference:
            table.rows.append(row)
        elif row.labels is not None:
            raise VlsslError(
                f"{name}, row {row.number}, has a label but no path. Add one, or remove the row."
            )
    if with_labels:
        table.rows = _merge_repeats(table, images.folder, is_export, context.options.multi_label)
    return table


def _path_column(sheet: Sheet, name: str, context: Context, images: ImageIndex) -> str:
    columns = sheet.columns
    if column := named_column(columns, context.options.path_column, "path", name, required=context.is_main):
        return column
    samples = {column: [row.cells.get(column) for row in sheet.rows[:_SAMPLE_ROWS]] for column in columns}
    candidates = [
        column for column in columns if any(has_image_suffix(str(cell)) for cell in samples[column])
    ]
    if column := find_column(candidates or columns, PATH_HEADINGS):
        return column
    if not candidates:  # the table has ids, and the right column is the one that names the most images
        hits = {}
        for column, cells in samples.items():
            hits[column] = sum(map(images.is_image_id, set(map(cell_text, cells))))
        most_hits = max(hits.values(), default=0)
        best = [column for column in columns if hits[column] == most_hits]
        if column := find_column(best, _ID_HEADINGS):
            return column
        candidates = best if most_hits else []
    if len(candidates) != 1:
        raise UnclearColumn.among(columns, "path", f"It is not clear which column of {name} holds the paths")
    return candidates[0]


def _references(sheet: Sheet, path_column: str, name: str, images: ImageIndex) -> list[str]:
    """Each row's path. Some tools write the folder and the file's name in two columns."""
    references = [_reference(row.cells.get(path_column), name, row.number) for row in sheet.rows]
    others = [column for column in sheet.columns if column != path_column]
    folder_column = find_column(others, _FOLDER_HEADINGS)
    if folder_column is None:
        return references
    joined = []
    for row, reference in zip(sheet.rows, references, strict=True):
        folder = _reference(row.cells.get(folder_column), name, row.number)
        joined.append(f"{folder}/{reference}" if folder and reference else reference)
    found_if_joined = sum(map(images.exists, joined[:_SAMPLE_ROWS]))
    found_as_they_are = sum(map(images.exists, references[:_SAMPLE_ROWS]))
    return joined if found_if_joined and found_if_joined >= found_as_they_are else references


def _reference(cell: Any, name: str, row_number: int) -> str:
    if isinstance(cell, dict) and "path" in cell:  # as Hugging Face writes an image
        cell = cell["path"]
    if isinstance(cell, bytes | Image.Image):
        raise VlsslError(f"{name} holds images and not their paths. Give a list of (image, label) pairs.")
    text = cell_text(cell)
    if _IMPOSSIBLE_IN_A_PATH.search(text):
        raise VlsslError(
            f"{name}, row {row_number}, has a path that no file can have: {text[:80]!a}. Correct it."
        )
    return without_decimal_zero(text)


def _read_labels_and_splits(
    sheet: Sheet, table: Table, path_column: str, references: list[str], context: Context
) -> tuple[list[Labels | None], list[str | None]]:
    """Each row's labels and split. What is learnt about the whole table is noted in `table`."""
    name, notes = table.name, table.notes
    label_column = label_column_by_heading(sheet, context, name)
    group_column = _named_group_column(sheet, context)
    splits, split_columns = read_splits(sheet, (path_column, label_column, group_column), name, notes)
    taken = (path_column, group_column, *split_columns)
    if context.options.multi_label:
        repeats = len(set(references)) < len(references)
        labels = read_multi_labels(
            sheet, label_column, taken, context, name, notes, has_repeated_images=repeats
        )
    else:
        labels = read_single_labels(sheet, label_column, taken, name, notes)
        if not label_studio.is_export(sheet) and not guesses.is_written_by_vlssl(sheet):
            _check_single_labels(sheet, labels, table, context)

    table.label_column, table.labels_are_certain = labels.column, labels.is_certain
    declared = map(label_text, [*sheet.classes, *labels.classes])
    table.classes = [checked_text(class_name, name) for class_name in declared if class_name]
    if labels.classes:
        table.summary = "a one-hot table"
    if context.options.accept_guesses:
        return labels.by_row, splits
    return _without_guesses(sheet, labels, table), splits


def _check_single_labels(sheet: Sheet, labels: TableLabels, table: Table, context: Context) -> None:
    first_rows: dict[str, int] = {}
    for row, row_labels in zip(sheet.rows, labels.by_row, strict=True):
        if row_labels:
            first_rows.setdefault(row_labels[0], row.number)
    listed = [*context.listed_names, *sheet.classes, *labels.classes]
    refuse_joined_labels(first_rows, listed, labels.column, table.name, table.notes)


def _without_guesses(sheet: Sheet, labels: TableLabels, table: Table) -> list[Labels | None]:
    """Only what a person changed or confirmed in one of vlssl's tables is a label."""
    kept = list(labels.by_row)
    count = 0
    for position, is_guess in enumerate(guesses.unconfirmed_guesses(sheet, labels.column)):
        if is_guess and kept[position] is not None:
            kept[position] = None
            count += 1
    if not count:
        return kept
    cure = (
        f"To use them, write yes in a column called {guesses.CONFIRMED} for those that you checked, "
        "or give --accept-guesses."
    )
    if not guesses.shows_edits(sheet):
        raise VlsslError(
            f"{table.name} holds a model's guesses, and does not show which of them you changed. {cure}"
        )
    table.notes.add(Topic.GUESSES, f"Left out {counted(count, 'unchanged guess')} in {table.name}. {cure}")
    return kept


def _named_group_column(sheet: Sheet, context: Context) -> str | None:
    return find_column(sheet.columns, [context.group_column]) if context.group_column else None


def _read_groups(
    sheet: Sheet,
    table: Table,
    taken: Collection[str | None],
    references: Sequence[str],
    labels: Sequence[Labels | None],
    context: Context,
) -> list[str | None]:
    """Each row's group, from the column that the user named or else from one with a usual heading."""

    def groups_in(column: str | None) -> list[str | None]:
        return [group_text(cell, table.name) for cell in sheet.values(column)]

    table.group_column = _named_group_column(sheet, context)
    if context.recognises_groups:
        candidates = group_headings(column for column in sheet.columns if column not in taken)
        trails = [re.split(r"[/\\]", reference)[:-1] for reference in references[:_SAMPLE_ROWS]]
        depths = [group_folder_depth(trail, context.known_classes.__contains__) for trail in trails]
        table.group_column = recognise_group_column(
            {column: groups_in(column) for column in candidates},
            labels,
            in_use=context.main_group_columns,
            has_group_folders=any(depth is not None for depth in depths),
        )
    return groups_in(table.group_column) if table.group_column else [None] * len(sheet.rows)


def _merge_repeats(table: Table, folder: str, is_export: bool, multi_label: bool) -> list[Row]:
    """Leave one row for each path and split.

    Two labels for one path are an error. In a Label Studio export the latest answer wins instead, and with
    --multi-label the rows add up.
    """
    repeats: dict[tuple[str, str], list[Row]] = defaultdict(list)
    for row in table.rows:
        spelling = unicodedata.normalize("NFC", row.reference.replace("\\", "/"))
        repeats[os.path.normpath(os.path.join(folder, spelling)), row.split or "train"].append(row)

    merged, conflicts = [], []
    for (path, _), rows in repeats.items():
        if len(rows) == 1:
            merged.append(rows[0])
            continue
        labelled = [row for row in rows if row.labels is not None]
        if multi_label and labelled and not is_export:
            union = {name for row in labelled for name in row.labels or ()}
            labelled = [labelled[0]._replace(labels=tuple(sorted(union)))]
        texts = {row: format_label_set(row.labels or ()) for row in labelled}
        if len({text.casefold() for text in texts.values()}) > 1:
            claims = [f"{text!r} in row {row.number}" for row, text in texts.items()]
            conflicts.append(f"{path} is {' and '.join(claims)}")
        groups = list({row.group.casefold(): row.group for row in rows if row.group}.values())
        if len(groups) > 1:
            raise VlsslError(f"{table.name} puts {path} in two groups: {some(groups)}. Keep one.")
        merged.append((labelled or rows)[-1]._replace(group=groups[0] if groups else None))

    if conflicts and not is_export:
        raise VlsslError(
            f"{table.name} gives one image two labels: {some(conflicts)}. Keep one. {MULTI_LABEL_CURE}"
        )
    if conflicts:
        text = f"Annotations in {table.name} disagree, and the latest stands: {some(conflicts)}."
        table.notes.add(Topic.LABELS, text)
    return sorted(merged, key=lambda row: row.number)
