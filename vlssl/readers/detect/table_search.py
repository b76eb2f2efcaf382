"""Finding the tables, in a folder or just above it, that name its images."""

import os
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from vlssl.readers.common.group_names import group_headings
from vlssl.readers.common.split_names import mentioned_role, split_role
from vlssl.readers.common.text import WrongEncoding
from vlssl.readers.common.walking import Listing, is_clutter
from vlssl.readers.context import Context
from vlssl.readers.layout import FolderMeaning, FolderPlan
from vlssl.readers.notes import Notes, Topic
from vlssl.readers.resolve.paths import Matches, PathMatcher, stem
from vlssl.readers.tables import guesses
from vlssl.readers.tables.sheet import Sheet, UnclearColumn
from vlssl.readers.tables.table import TABLE_SUFFIXES, Row, Table, interpret, read_sheet, read_table
from vlssl.runtime.errors import VlsslError

# By the conventions of Hugging Face and Roboflow, these label the images around them, wherever they lie.
_CONVENTIONAL_NAMES = ("metadata.csv", "metadata.jsonl", "metadata.parquet", "_classes.csv")
_NEVER_LABELS = re.compile(r"readme|licen[cs]e|submission|predict", re.IGNORECASE)
_PROBABLY_LABELS = re.compile(r"label|annot|metadata|train|val|test", re.IGNORECASE)
_MOST_TABLES = 20  # a folder with more has a file for each image
_DEEPEST_FOLDER = 3
_MOST_FAILURES_NOTED = 3  # any others are counted among the ignored files


def is_conventional(file: str) -> bool:
    return os.path.basename(file) in _CONVENTIONAL_NAMES


@dataclass(eq=False)
class FoundTable:
    """A table that names some of a folder's images."""

    table: Table
    matcher: PathMatcher
    matches: Matches
    sheet: Sheet


class TableSearch:
    """Searches one folder. `notes` says why tables that seem to be about its images were not used.

    If the folder `needs_labels`, because its subfolders give none, a fault in such a table is an error.
    """

    def __init__(self, listing: Listing, plan: FolderPlan, context: Context, *, needs_labels: bool) -> None:
        self.listing, self.plan, self.needs_labels = listing, plan, needs_labels
        self.context = replace(context, is_main=False)  # not every table need have the named columns
        self.notes = Notes()
        self.columns: list[str] = []
        self._matchers: dict[Path, PathMatcher] = {}

    @cached_property
    def meanings(self) -> dict[str, FolderMeaning]:
        """What the folders say of each image."""
        images = self.listing.images
        return {file: meaning for trail, meaning in self.plan.meanings.items() for file in images[trail]}

    def rows_here(self, found: FoundTable) -> list[tuple[Row, str]]:
        """The rows that name an image of this folder, each with its file."""
        rows = zip(found.table.rows, found.matches.files, strict=True)
        return [(row, file) for row, file in rows if file in self.meanings]

    def inside(self) -> list[FoundTable]:
        return list(self._read_all(self._files_inside(), is_inside=True))

    def above(self, *, with_group_heading: bool = False) -> list[FoundTable]:
        """A bare name up there may mean a namesake in another folder, so such names must all be here."""
        tables = []
        files = self._files_above()
        if with_group_heading:  # this test is cheap, whereas matching paths may index every image
            files = [file for file in files if self._has_group_heading(file)]
        for found in self._read_all(files, is_inside=False):
            rows = self.rows_here(found)
            are_exact = all(found.matcher.direct(row.reference) == file for row, file in rows)
            if are_exact or len(rows) == len(found.table.rows):
                found.table.rows = [row for row, _ in rows]
                found.matches = Matches([file for _, file in rows])
                tables.append(found)
            else:
                text = f"{found.table.name} names some of these images. To use it, give --labels."
                self.notes.add(Topic.FILES, text)
        return tables

    def without_labels(self, found: FoundTable) -> FoundTable:
        """The table read again for its groups alone."""
        table = interpret(found.sheet, found.table.name, self.context, found.matcher, with_labels=False)
        return FoundTable(table, found.matcher, found.matcher.locate(table), found.sheet)

    def _has_group_heading(self, file: str) -> bool:
        with suppress(VlsslError):
            return bool(group_headings(read_sheet(file, self.context).columns))
        return False

    def _files_inside(self) -> Iterator[str]:
        for trail, files in self.listing.others.items():
            yield from (file for file in files if is_conventional(file) and os.path.isfile(file))
            if not self.context.seek_tables or len(trail) > _DEEPEST_FOLDER:
                continue
            candidates = [file for file in self._possible_tables(files) if not is_conventional(file)]
            image_stems = set(map(stem, self.listing.images[trail])) if candidates else set()
            yield from (file for file in candidates if os.path.splitext(file)[0] not in image_stems)

    def _files_above(self) -> list[str]:
        root = self.listing.root
        if split_role(root.name) == "unlabelled" or root.parent == root:
            return []
        files = []
        with suppress(OSError):
            files = sorted(
                str(root.parent / name) for name in os.listdir(root.parent) if not is_clutter(name)
            )
        tables = self._possible_tables(files)
        if role := mentioned_role(root.name):  # `test.csv` is not about `train/`, but `val.csv` may be
            tables = [file for file in tables if mentioned_role(Path(file).stem) in (None, role, "val")]
        return tables

    def _possible_tables(self, files: list[str]) -> list[str]:
        tables = [file for file in files if file.lower().endswith(TABLE_SUFFIXES)]
        tables = [file for file in tables if not _NEVER_LABELS.search(os.path.basename(file))]
        if len(tables) > _MOST_TABLES:
            tables = [file for file in tables if file.endswith((".csv", ".xlsx"))][:_MOST_TABLES]
        return [
            file
            for file in tables
            if os.path.isfile(file) and os.path.realpath(file) not in self.context.exclude
        ]

    def _read_all(self, files: Iterable[str], *, is_inside: bool) -> Iterator[FoundTable]:
        for file in files:
            path = Path(file)
            if path.parent not in self._matchers:
                self._matchers[path.parent] = PathMatcher(path, listing=self.listing)
            if found := self._read(path, self._matchers[path.parent], is_inside):
                yield found

    def _read(self, path: Path, matcher: PathMatcher, is_inside: bool) -> FoundTable | None:
        """The table, if it is about this folder's images."""
        name = str(path)
        is_needed = self.needs_labels and is_inside
        by_convention = is_inside and is_conventional(name)
        try:
            sheet = read_sheet(path, self.context, matcher)
            if guesses.is_written_by_vlssl(sheet) and not by_convention:
                return None
            paths_only = interpret(sheet, name, self.context, matcher, with_labels=False)
        except VlsslError as error:
            if isinstance(error, WrongEncoding) and (by_convention or self._names_images(path, matcher)):
                raise
            if is_needed and by_convention:
                raise
            is_plausible = not isinstance(error, UnclearColumn) or _PROBABLY_LABELS.search(path.stem)
            if by_convention or (is_needed and path.suffix != ".txt" and is_plausible):
                self._note_failure(path, error)
            return None
        if not by_convention and not any(matcher.is_image_id(row.reference) for row in paths_only.rows):
            if is_needed and paths_only.rows and path.suffix != ".txt":
                self._note_failure(path, matcher.missing_rows(name, paths_only.rows))
            return None

        self.columns += sheet.columns
        try:
            table = self._interpret(sheet, paths_only, matcher, is_needed)
            found = FoundTable(table, matcher, matcher.locate(table), sheet)
        except VlsslError as error:
            if is_needed and (by_convention or not isinstance(error, UnclearColumn)):
                raise
            self._note_failure(path, error)
            return None
        return found if self.rows_here(found) or (is_needed and by_convention) else None

    def _interpret(self, sheet: Sheet, paths_only: Table, matcher: PathMatcher, is_needed: bool) -> Table:
        try:
            return interpret(sheet, paths_only.name, self.context, matcher, with_labels=True)
        except UnclearColumn:
            if paths_only.group_column and not is_needed:  # a table of groups and other facts
                return paths_only
            raise

    def _names_images(self, path: Path, matcher: PathMatcher) -> bool:
        """Whether a file in an unknown encoding is about these images, so that it must not be passed over."""
        options = self.context.options.model_copy(update={"encoding": "latin-1"})  # which decodes any bytes
        try:
            table = read_table(path, replace(self.context, options=options), matcher, with_labels=False)
        except VlsslError:
            return False
        return any(matcher.is_image_id(row.reference) for row in table.rows)

    def _note_failure(self, path: Path, error: VlsslError) -> None:
        if len(self.notes) < _MOST_FAILURES_NOTED:
            self.notes.add(Topic.FILES, f"Did not use {path.name}. {error}")
