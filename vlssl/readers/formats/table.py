"""A table as a source: its rows are the images."""

import os
from collections.abc import Iterator

from vlssl.readers.common.split_names import HELD_OUT, split_families, split_role
from vlssl.readers.context import Context
from vlssl.readers.layout import Layout, LocatedTable
from vlssl.readers.notes import Notes, Topic
from vlssl.readers.records import Contents, ImageRecord, by_split
from vlssl.readers.resolve.paths import shared_folder, steps
from vlssl.readers.resolve.precedence import merge_tables


def read(layout: Layout, context: Context) -> Contents:
    (located,) = layout.tables
    table = located.table
    notes = Notes(table.notes)
    splits_by_folder = {} if table.has_splits else _splits_in_paths(located)
    if splits_by_folder:
        notes.add(Topic.SPLITS, f"Took the splits from the folders in the paths of {table.name}.")

    def records() -> Iterator[ImageRecord]:
        for row, file in zip(table.rows, located.files, strict=True):
            split = row.split or splits_by_folder.get(os.path.dirname(file), "train")
            yield ImageRecord(file, row.labels, split, row.group, table.name)

    splits = by_split(merge_tables((), records(), split_role, notes), table.classes)
    return Contents(table.name, splits, notes)


def _splits_in_paths(located: LocatedTable) -> dict[str, str]:
    """The held-out split of each folder whose path tells one, as `test/cat` does beside `train/cat`."""
    folders = set(map(os.path.dirname, located.files))
    start = len(shared_folder(located.files))
    trails = {folder: steps(folder[start:]) for folder in folders}
    labels = {name.casefold() for row in located.table.rows for name in row.labels or ()}
    names = {name for trail in trails.values() for name in trail if name.casefold() not in labels}

    roles = {name: split_role(name) for name in names}
    for family in split_families(names).values():  # such as `seg_train` and `seg_test`
        roles.update(family)
    has_train_folder = any(split_role(name) == "train" for trail in trails.values() for name in trail)
    has_train_folder = has_train_folder or "train" in roles.values()

    splits = {}
    for folder, trail in trails.items():
        # Without a folder for training, only `test/` at the top counts: `passport/valid/` is no split.
        for name in trail if has_train_folder else trail[:1]:
            role = roles.get(name)
            if role in HELD_OUT and (has_train_folder or role == "test"):
                splits[folder] = role
                break
    return splits if len(splits) < len(folders) else {}
