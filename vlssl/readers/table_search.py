"""Finding the tables, in a folder or just above it, that name its images."""

import os
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from vlssl.readers import formats, guesses
from vlssl.readers.folders import Listing, is_clutter
from vlssl.readers.headings import UnclearColumn
from vlssl.readers.locating import Finder, stem
from vlssl.readers.parts import Found, Options
from vlssl.readers.splits import mention, role
from vlssl.readers.tables import Row, Table, interpret, read_sheet
from vlssl.runtime.errors import VlsslError

# By Hugging Face's and Roboflow's rules, these label the images around them, wherever they lie.
_BY_RULE = ("metadata.csv", "metadata.jsonl", "metadata.parquet", "_classes.csv")
_NEVER = re.compile(r"readme|licen[cs]e|submission|predict", re.IGNORECASE)
_TELLING = re.compile(r"label|annot|metadata|train|val|test", re.IGNORECASE)
_MAX_TABLES = 20  # a folder with more has one for each image
_MAX_DEPTH = 3


class Place(NamedTuple):
    split: str
    label: str | None


def is_by_rule(file: str) -> bool:
    return os.path.basename(file) in _BY_RULE


def _likely(files: list[str], options: Options) -> list[str]:
    tables = [
        f for f in files if f.lower().endswith(formats.SUFFIXES) and not _NEVER.search(os.path.basename(f))
    ]
    tables = tables if len(tables) <= _MAX_TABLES else [f for f in tables if f.endswith((".csv", ".xlsx"))]
    return [
        f for f in tables[:_MAX_TABLES] if os.path.isfile(f) and os.path.realpath(f) not in options.leave_out
    ]


def _inside(listing: Listing, options: Options) -> Iterator[str]:
    for trail, files in listing.others.items():
        yield from (file for file in files if is_by_rule(file) and os.path.isfile(file))
        if options.seek_tables and len(trail) <= _MAX_DEPTH and (likely := _likely(files, options)):
            stems = set(map(stem, listing.images[trail]))
            yield from (f for f in likely if not is_by_rule(f) and os.path.splitext(f)[0] not in stems)


class TableSearch:
    """`doubts` says why tables that seem to be about the images could not be read."""

    def __init__(self, found: Found, listing: Listing, options: Options, has_classes: bool) -> None:
        self.found, self.listing, self.options, self._has_classes = found, listing, options, has_classes
        self.doubts: list[str] = []
        self._finders: dict[Path, Finder] = {}

    @cached_property
    def places(self) -> dict[str, Place]:
        """What the folders alone say of each image."""
        places: dict[str, Place] = {}
        for split, part in self.found.splits.items():
            kinds = [Place(split, name) for name in [*part.names, None]]
            places |= {
                part.images.name(i): kinds[label] for i, label in enumerate(part.images.labels.tolist())
            }
        return places

    def rows(self, table: Table) -> list[tuple[Row, str]]:
        return [(row, file) for row, file in zip(table.rows, table.files, strict=True) if file in self.places]

    def _read(self, files: Iterable[str], *, inside: bool = True) -> Iterator[Table]:
        """The tables that name any of the folder's images. If labels are needed, their faults are errors."""
        needed = inside and not self._has_classes
        for file in files:
            path, is_relevant, bare = Path(file), inside and is_by_rule(file), None
            finder = self._finders.setdefault(path.parent, Finder(path.parent, self.listing))
            try:
                sheet = read_sheet(path, self.options, finder)
                if guesses.is_ours(sheet) and not is_relevant:
                    continue
                bare = interpret(sheet, file, self.options, finder, with_labels=False)
                if is_relevant := is_relevant or any(finder.is_id(row.reference) for row in bare.rows):
                    table = interpret(sheet, file, self.options, finder, with_labels=True)
                    if self.rows(table) or (needed and is_by_rule(file)):
                        yield table
                elif needed and bare.rows:
                    raise bare.missing(bare.rows)
            except (VlsslError, RecursionError) as error:
                is_unclear = isinstance(error, UnclearColumn)
                if needed and is_relevant and (is_by_rule(file) or not is_unclear):
                    raise
                if is_unclear and bare and not needed and bare.groups:  # a table of groups and other facts
                    yield bare
                elif is_relevant or (
                    needed and path.suffix != ".txt" and (not is_unclear or _TELLING.search(path.stem))
                ):
                    self.doubts.append(f"Did not use {path.name}. {error}")

    def read_inside(self) -> list[Table]:
        return list(self._read(_inside(self.listing, self.options)))

    def read_above(self) -> list[Table]:
        """Bare names up there may mean namesakes in another folder, so they count only if all are here."""
        root, files = self.listing.root, []
        if role(root.name) == "unlabelled" or root.parent == root:
            return []
        with suppress(OSError):
            files = sorted(
                str(root.parent / name) for name in os.listdir(root.parent) if not is_clutter(name)
            )
        own = mention(root.name)
        files = [
            f for f in _likely(files, self.options) if not own or mention(Path(f).stem) in (None, own, "val")
        ]
        tables = []
        for table in self._read(files, inside=False):
            rows = self.rows(table)
            if len(rows) == len(table.rows) or all(table.finder.direct(r.reference) == f for r, f in rows):
                table.rows, table.files = [row for row, _ in rows], [file for _, file in rows]
                tables.append(table)
            else:
                self.found.notes.append(
                    f"{table.where} names some of these images. To use it, give --labels."
                )
        return tables
