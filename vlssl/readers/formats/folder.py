"""A folder of images, labelled by its subfolders, by tables in it or above it, or by both."""

import os
from collections.abc import Iterator
from dataclasses import replace

from vlssl.data.collection import counted, some
from vlssl.data.stores import Files
from vlssl.readers.common.walking import Listing
from vlssl.readers.context import Context
from vlssl.readers.layout import FolderPlan, Layout
from vlssl.readers.notes import Notes, Topic
from vlssl.readers.records import Contents, ImageRecord, Labels, Records, by_split
from vlssl.readers.resolve.precedence import merge_tables
from vlssl.readers.sorted_copies import class_name, full_class_name
from vlssl.readers.tables.multi_label import means_no_class


def read(layout: Layout, context: Context) -> Contents:
    listing, plan = layout.listing, layout.folders
    assert listing is not None and plan is not None
    contents = Contents(layout.name, {}, skipped=list(listing.skipped), roles=plan.roles)
    labels_by_folder = {}
    if layout.folders_give_labels:
        full_names = _full_class_names(listing)
        labels_by_folder = {
            name: _labels_of(name, full_names.get(name), layout, context) for name in plan.class_names()
        }
    groups_by_file = {}
    for located in layout.tables:
        rows = zip(located.table.rows, located.files, strict=True)
        groups_by_file.update({file: row.group for row, file in rows if row.group})

    def from_folders() -> Iterator[ImageRecord]:
        for trail, meaning in plan.meanings.items():
            labels = labels_by_folder.get(meaning.class_name or "")
            for file in listing.images[trail]:
                group = groups_by_file.get(file, meaning.group) if groups_by_file else meaning.group
                yield ImageRecord(file, labels, meaning.split, group, layout.name)

    records = from_folders()
    from_tables = list(_table_records(layout))
    if from_tables:
        _note_tables(layout, plan, from_tables, contents.notes)
        records = merge_tables(records, from_tables, plan.role, contents.notes)
    table_classes = [
        name for located in layout.tables if located.gives_labels for name in located.table.classes
    ]
    contents.splits = by_split(records, table_classes)

    for split, folders in plan.classes.items() if labels_by_folder else ():  # an empty folder is a class too
        names = [name for folder in folders for name in labels_by_folder[folder]]
        batch = contents.splits.get(split, Records.of(Files([]), []))
        contents.splits[split] = replace(batch, declared=[*batch.declared, *names])
        contents.folder_classes.update(names)
    labelled_files = {record.path for record in from_tables if record.labels is not None}
    contents.skipped = [entry for entry in contents.skipped if entry.path not in labelled_files]
    return contents


def _full_class_names(listing: Listing) -> dict[str, str | None]:
    """By folder, the classes whose names vlssl had to cut."""
    trails = [trail for trail in listing.images if trail and "~" in trail[-1]]
    return {trail[-1]: full_class_name(listing.root.joinpath(*trail)) for trail in trails}


def _labels_of(folder: str, full_name: str | None, layout: Layout, context: Context) -> Labels:
    """With --multi-label, a folder may be called `cat; dog` or `none`."""
    known = context.known_classes
    if full_name:
        return (full_name,)
    if layout.sorted_folders or not context.is_main:  # vlssl escapes what a folder's name cannot hold
        folder = folder if folder in known else class_name(folder)
    if not context.options.multi_label or folder in known:
        return (folder,)
    names = {name.strip() for name in folder.split(";")}
    return tuple(sorted(name for name in names if name and not means_no_class(name, known)))


def _table_records(layout: Layout) -> Iterator[ImageRecord]:
    for located in layout.tables:
        table = located.table
        if located.gives_labels or located.gives_splits:
            default_split = table.split_in_name or ""
            for row, file in zip(table.rows, located.files, strict=True):
                labels = row.labels if located.gives_labels else None
                yield ImageRecord(file, labels, row.split or default_split, row.group, table.name)


def _note_tables(layout: Layout, plan: FolderPlan, from_tables: list[ImageRecord], notes: Notes) -> None:
    listing = layout.listing
    assert listing is not None
    used = [located.table for located in layout.tables if located.gives_labels or located.gives_splits]
    names = some([os.path.relpath(table.name, listing.root) for table in used])
    notes.add(Topic.LABELS, f"Took the {'splits' if layout.has_only_folders else 'labels'} from {names}.")
    notes += [note for table in used for note in table.notes]

    listed = {record.path for record in from_tables}
    unlisted = 0
    for trail, meaning in plan.meanings.items():
        has_label = layout.folders_give_labels and meaning.class_name
        if plan.role(meaning.split) == "train" and not has_label:
            unlisted += sum(file not in listed for file in listing.images[trail])
    if unlisted and not layout.has_only_folders:
        notes.add(Topic.LABELS, f"Took {counted(unlisted, 'image')} in no table as unlabelled.")
