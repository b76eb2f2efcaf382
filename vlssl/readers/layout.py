"""The result of detection: what kind of source this is, and what gives its labels, splits and groups."""

import os
from dataclasses import dataclass, field
from enum import Enum, auto
from pathlib import Path
from typing import Any, NamedTuple

from vlssl.data.collection import some
from vlssl.readers.common.split_names import split_role
from vlssl.readers.common.walking import Listing, Trail
from vlssl.readers.notes import Notes
from vlssl.readers.tables.table import Table


class Kind(Enum):
    """Each kind of source has one reader in `formats/`."""

    FOLDER = auto()
    TABLE = auto()
    WEBDATASET = auto()
    PUBLISHED = auto()
    HUGGING_FACE = auto()
    TORCH_DATASET = auto()
    PYTHON_OBJECTS = auto()


class FolderMeaning(NamedTuple):
    """What the path of a folder says about the images directly in it."""

    split: str
    class_name: str | None = None
    group: str | None = None


@dataclass
class FolderPlan:
    """How to read a tree of folders.

    Attributes:
        summary: A few words for the arrangement, such as "class folders".
        meanings: The meaning of each folder that is read, in the order of reading.
        classes: The names of the class folders in each split, including the empty ones.
        roles: The role of each split whose name does not tell it, such as `seg_train`.
        notes: What to tell the user about these choices.
    """

    summary: str
    meanings: dict[Trail, FolderMeaning] = field(default_factory=dict)
    classes: dict[str, list[str]] = field(default_factory=dict)
    roles: dict[str, str] = field(default_factory=dict)
    notes: Notes = field(default_factory=Notes)

    def role(self, split: str) -> str | None:
        return self.roles.get(split) or split_role(split)

    def class_names(self) -> list[str]:
        return sorted({name for names in self.classes.values() for name in names})

    def group_names(self) -> list[str]:
        return sorted({meaning.group for meaning in self.meanings.values() if meaning.group})


@dataclass(eq=False)
class LocatedTable:
    """A table, the file of each of its rows, and what is taken from it besides any groups."""

    table: Table
    files: list[str]
    gives_labels: bool = False
    gives_splits: bool = False

    def describe(self) -> str:
        table = self.table
        uses = []
        if self.gives_labels:
            uses.append("labels" + (f" (column {table.label_column!r})" if table.label_column else ""))
        if self.gives_splits:
            uses.append("splits")
        if table.group_column:
            uses.append(f"groups (column {table.group_column!r})")
        return f"{table.name} gives the {', '.join(uses or ['paths'])}."


@dataclass
class Layout:
    """What detection found out about one source. `vlssl inspect` prints `summary` and `details`.

    Attributes:
        kind: Chooses the reader.
        name: The source, as messages call it.
        summary: A few words for the layout, such as "split folders of class folders".
        source: What the reader opens: a path, the id of a data set, or the user's Python object.
        listing: For a folder, all its files.
        folders: For a folder, what the names of its subfolders mean.
        folders_give_labels: False if tables replace the names of the folders as labels.
        tables: The tables that are used.
        columns: The headings of every table that names the images, used or not.
        sorted_folders: Folders into which vlssl sorted copies of images by its guesses, and which are read
            as part of this source.
        sorted_subfolders: Such folders that lie beside the source's images, and are read as added labels.
        notes: What to tell the user about the detection.
    """

    kind: Kind
    name: str
    summary: str
    source: Any = None
    listing: Listing | None = None
    folders: FolderPlan | None = None
    folders_give_labels: bool = True
    tables: list[LocatedTable] = field(default_factory=list)
    columns: list[str] = field(default_factory=list)
    sorted_folders: list[Path] = field(default_factory=list)
    sorted_subfolders: list[Path] = field(default_factory=list)
    notes: Notes = field(default_factory=Notes)

    @property
    def is_curated(self) -> bool:
        """Whether this is a data set whose labels must stay exactly as its makers published them."""
        return self.kind in (Kind.PUBLISHED, Kind.HUGGING_FACE, Kind.TORCH_DATASET)

    @property
    def has_only_folders(self) -> bool:
        """Whether this is a folder that no table labels."""
        return self.kind is Kind.FOLDER and not any(table.gives_labels for table in self.tables)

    def details(self) -> list[str]:
        """One sentence for each thing that gives labels, splits or groups."""
        lines = []
        if self.folders:
            splits = dict.fromkeys(meaning.split for meaning in self.folders.meanings.values())
            if any(self.folders.role(split) != "train" for split in splits):
                lines.append(f"Folders give the splits: {some(list(splits))}.")
            if self.folders_give_labels and self.folders.classes:
                lines.append(f"Folders give the labels: {some(self.folders.class_names())}.")
            if groups := self.folders.group_names():
                lines.append(f"Folders give the groups: {some(groups)}.")
        lines += [table.describe() for table in self.tables]
        for folder in [*self.sorted_folders, *self.sorted_subfolders]:
            lines.append(f"{os.fspath(folder)} holds copies that vlssl sorted.")
        return lines
