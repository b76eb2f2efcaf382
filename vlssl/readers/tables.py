"""Tables of paths and labels: reading the user's, and writing ours."""

import csv
import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple, TextIO

from PIL import Image

from vlssl.data.collection import counted, some
from vlssl.data.images import has_image_suffix
from vlssl.data.stores import Files
from vlssl.data.tags import spell, unspell
from vlssl.readers import formats, guesses, label_studio
from vlssl.readers.cells import protect, too_deep, whole_text
from vlssl.readers.companions import refuse_pointer
from vlssl.readers.formats import frames
from vlssl.readers.groups import group_column, group_text, looks_like_groups, unused_groups
from vlssl.readers.headings import PATH_HEADINGS, Sheet, cell_text, named_column, pick_column, unknown_column
from vlssl.readers.label_columns import check_single, headed_column, read_labels
from vlssl.readers.locating import Finder, steps
from vlssl.readers.parts import MULTI_LABEL, Found, Options, Part, label_text
from vlssl.readers.split_columns import read_splits
from vlssl.readers.splits import HELD_OUT, mention, role
from vlssl.readers.tag_cells import read_tags
from vlssl.runtime.errors import VlsslError
from vlssl.storage.atomic import replacing

_ID_HEADINGS = ("imageid", "imgid", "idcode", "uuid", "id", "name")
_NO_FILE_HAS = re.compile("[\0\ud800-\udc7f\udd00-\udfff]")


class Row(NamedTuple):
    number: int
    reference: str  # the path as the table spells it
    label: str | None = None
    split: str | None = None  # where the table says
    is_guess: bool = False
    group: str | None = None


@dataclass(eq=False)
class Table:
    """One row an image, with repeats settled."""

    where: str
    finder: Finder
    rows: list[Row]
    layout: str
    notes: list[str]
    classes: list[str] = field(default_factory=list)  # which may have no row
    is_sure: bool = True  # of which column holds the labels
    shows_edits: bool = True
    columns: list[str] = field(default_factory=list)

    @property
    def named_split(self) -> str | None:
        """The split that the file's name mentions."""
        return mention(Path(self.where).stem)

    @cached_property
    def files(self) -> list[str]:
        """Each row's file, or where it should have been."""
        own = self.named_split or "train"
        references = [row.reference for row in self.rows]
        return self.finder.locate(references, [row.split or own for row in self.rows], self.where)

    @property
    def groups(self) -> dict[str, str]:
        return {file: row.group for row, file in zip(self.rows, self.files, strict=True) if row.group}

    def require_files(self) -> None:
        if lost := [
            row for row, file in zip(self.rows, self.files, strict=True) if not os.path.lexists(file)
        ]:
            raise self.missing(lost)

    def missing(self, rows: Sequence[Row]) -> VlsslError:
        listed = [f"row {row.number} ({self.finder.direct(row.reference):.300})" for row in rows[:5]]
        return VlsslError(
            f"{self.where} names {counted(len(rows), 'image')} that cannot be found: "
            f"{some(listed + [''] * (len(rows) - 5))}. "
            "Correct or remove those rows. Paths start at the table's folder."
        )


def write_rows(
    file: TextIO, header: Sequence[str], rows: Iterable[Sequence[Any]], ending: str = "\r\n"
) -> None:
    """No text cell can run as a formula."""

    def safe(cell: Any) -> Any:
        return protect(os.fspath(cell)) if isinstance(cell, str | Path) else cell

    writer = csv.writer(file, lineterminator=ending)
    writer.writerow(map(safe, header))
    writer.writerows(map(safe, row) for row in rows)


def write_csv(path: str | os.PathLike, header: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    """Stream rows to a UTF-8 file that appears only once whole."""
    with (
        replacing(Path(path)) as draft,
        draft.open("w", encoding="utf-8", errors="surrogateescape", newline="") as file,
    ):
        write_rows(file, header, rows)


def is_table(source: object) -> bool:
    if isinstance(source, str | os.PathLike):
        return os.fspath(source).lower().endswith(formats.SUFFIXES) and os.path.isfile(source)
    return frames.is_frame(source)


def read_table(source: Any, options: Options, *, with_labels: bool = True) -> Table:
    """A file or a DataFrame. Without labels, every row is kept as it stands."""
    if frames.is_frame(source):
        where, finder = "the DataFrame", Finder(Path.cwd())
    else:
        where, finder = str(source), Finder(Path(source).parent)
    try:
        sheet = (
            frames.read_frame(source)
            if frames.is_frame(source)
            else read_sheet(Path(source), options, finder)
        )
        return interpret(sheet, where, options, finder, with_labels=with_labels)
    except RecursionError as error:
        raise too_deep(where) from error


def read_sheet(path: Path, options: Options, finder: Finder) -> Sheet:
    refuse_pointer(path)
    return formats.READERS[path.suffix.lower()](path, options, finder.is_id)


def interpret(sheet: Sheet, where: str, options: Options, finder: Finder, *, with_labels: bool) -> Table:
    if not sheet.records:
        raise VlsslError(f"{where} has no rows. Give it one row an image, with a path and a label.")
    if exported := label_studio.MARK in sheet.columns:
        sheet.records.sort(key=lambda record: str(record[1].get("updated_at") or ""))
    path_column = _path_column(sheet, where, options, finder)
    rows = [Row(n, _reference(record.get(path_column), where, n)) for n, record in sheet.records]
    table = Table(where, finder, rows, "a Label Studio export" if exported else sheet.layout, [*sheet.notes])
    table.columns = sheet.columns
    if grouping := group_column(sheet.columns, options, where):
        groups = (group_text(cell, where) for cell in sheet.cells(grouping))
        rows = [row._replace(group=group) for row, group in zip(rows, groups, strict=True)]
    if with_labels:
        headed = headed_column(sheet, options, where)
        splits, split_columns = read_splits(sheet, (path_column, headed, grouping), where, table.notes)
        taken = (path_column, grouping, *split_columns)
        if options.multi_label:
            repeats = len({row.reference for row in rows}) < len(rows)
            labels = read_tags(sheet, headed, taken, options, where, table.notes, repeats=repeats)
        else:
            labels = read_labels(sheet, headed, taken, where, table.notes)
        spare = [name for name in sheet.columns if name not in (path_column, labels.column, *labels.classes)]
        table.notes += unused_groups(
            {n: sheet.cells(n) for n in spare if looks_like_groups(n)}, options, where
        )
        cells = zip(rows, labels.names, splits, guesses.guessed(sheet), strict=True)
        rows = [Row(r.number, r.reference, label, split, guess, r.group) for r, label, split, guess in cells]
        if stray := next((row for row in rows if row.label and not row.reference), None):
            raise VlsslError(
                f"{where}, row {stray.number}, has a label but no path. Add one, or remove the row."
            )
        if not exported and not guesses.is_ours(sheet) and not options.multi_label:
            numbers = {row.label: row.number for row in reversed(rows) if row.label}
            listed = [*options.classes, *sheet.classes, *labels.classes]
            check_single(numbers, listed, headed or pick_column(sheet.columns, ["tags"]), where, table.notes)
        rows = _settle([row for row in rows if row.reference], table, exported, options.multi_label)
        table.classes = [whole_text(n, where) for n in map(label_text, sheet.classes + labels.classes) if n]
        table.classes = [spell([name]) for name in table.classes] if options.multi_label else table.classes
        table.is_sure, table.shows_edits = labels.is_sure, guesses.shows_edits(sheet)
        table.layout = "a one-hot table" if labels.classes else table.layout
    table.rows = [row for row in rows if row.reference]
    return table


def table_images(table: Table) -> Found:
    """A table as a source of its own, every file of which must exist."""
    table.require_files()
    entries = [
        (file, row.split or "train", row.label) for row, file in zip(table.rows, table.files, strict=True)
    ]
    found = Found(table.where, as_parts(entries, table.classes), table.notes, layout=table.layout)
    found.groups, found.columns = table.groups or None, table.columns
    if count := sum(bool(row.is_guess and row.label) for row in table.rows):
        found.notes.append(f"{table.where} has {counted(count, 'label')} that only a model has given.")
    if not any(row.split for row in table.rows):
        folders = {os.path.relpath(f, table.finder.root) for f in set(map(os.path.dirname, table.files))}
        roles = {step: role(step) for folder in folders for step in steps(folder)}
        if "train" in roles.values() and (held := sorted(s for s in roles if roles[s] in HELD_OUT)):
            found.notes.append(
                f"{table.where} has no split column, so its images in {some(held)} are not set apart. "
                "Add a column called split, or give the folder as the source."
            )
    return found


def as_parts(entries: Iterable[tuple[str, str, str | None]], classes: Sequence[str]) -> dict[str, Part]:
    """Splits from (file, split, label), in order."""
    groups = defaultdict(list)
    for file, split, label in entries:
        groups[split].append((file, label))
    return {
        split: Part.named(Files(file for file, _ in group), [label for _, label in group], classes)
        for split, group in groups.items()
    }


def _reference(cell: Any, where: str, number: int) -> str:
    if isinstance(cell, dict) and "path" in cell:  # as Hugging Face writes an image
        cell = cell["path"]
    if isinstance(cell, bytes | Image.Image):
        raise VlsslError(f"{where} holds images and not their paths. Give a list of (image, label) pairs.")
    if _NO_FILE_HAS.search(text := cell_text(cell)):
        raise VlsslError(
            f"{where}, row {number}, has a path that no file can have: {text[:80]!a}. Correct it."
        )
    return re.sub(r"^(\d+)\.0$", r"\1", text)  # an id that has been through a column of floats


def _path_column(sheet: Sheet, where: str, options: Options, finder: Finder) -> str:
    names, top = sheet.columns, [record for _, record in sheet.records[:100]]
    if column := named_column(names, options.path, "path", where, options.required):
        return column
    paths = [name for name in names if any(has_image_suffix(str(record.get(name))) for record in top)]
    if column := pick_column(paths or names, PATH_HEADINGS):
        return column
    if not paths:  # ids, of which the true column names the most images
        hits = {
            name: sum(map(finder.is_id, {cell_text(record.get(name)) for record in top})) for name in names
        }
        most = max(hits.values(), default=0)
        paths = [name for name in names if hits[name] == most]
        if column := pick_column(paths, _ID_HEADINGS):
            return column
        paths = paths if most else []
    if len(paths) == 1:
        return paths[0]
    raise unknown_column(names, "path", f"It is not clear which column of {where} holds the paths")


def _settle(rows: list[Row], table: Table, exported: bool, multi_label: bool) -> list[Row]:
    """One row a path. Two labels are an error, except in Label Studio, where the latest answer stands."""
    groups: dict[tuple[str, str], list[Row]] = defaultdict(list)
    for row in rows:
        spelling = unicodedata.normalize("NFC", row.reference.replace("\\", "/"))
        groups[os.path.normpath(os.path.join(table.finder.folder, spelling)), row.split or "train"].append(
            row
        )
    settled, clashes = [], []
    for (file, _), group in groups.items():
        labelled = [row for row in group if row.label]
        if multi_label and len(labelled) > 1 and not exported:  # a row for each class
            united = spell(sorted({name for row in labelled for name in unspell(str(row.label))}))
            labelled = [labelled[0]._replace(label=united)]
        if len({str(row.label).casefold() for row in labelled}) > 1:
            clashes.append(f"{file} is " + " and ".join(f"{r.label!r} in row {r.number}" for r in labelled))
        if len(named := {row.group.casefold(): row.group for row in group if row.group}) > 1:
            raise VlsslError(f"{table.where} puts {file} in two groups: {some([*named.values()])}. Keep one.")
        settled.append((labelled or group)[-1]._replace(group=next(iter(named.values()), None)))
    if clashes and not exported:
        raise VlsslError(
            f"{table.where} gives one image two labels: {some(clashes)}. Keep one. {MULTI_LABEL}"
        )
    if clashes:
        table.notes.append(f"Annotations in {table.where} disagree, and the latest stands: {some(clashes)}.")
    return sorted(settled, key=lambda row: row.number)
