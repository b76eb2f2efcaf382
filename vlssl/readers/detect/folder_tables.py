"""Deciding what each table in or above a folder is used for: its labels, its splits, its groups, or none."""

from collections import defaultdict
from enum import Enum, auto

from vlssl.data.collection import some
from vlssl.readers.classes.matching import ClassList
from vlssl.readers.common.split_names import HELD_OUT
from vlssl.readers.common.text import simplified
from vlssl.readers.common.walking import Listing
from vlssl.readers.context import Context
from vlssl.readers.detect.table_search import FoundTable, TableSearch, is_conventional
from vlssl.readers.layout import FolderPlan, Kind, Layout, LocatedTable
from vlssl.readers.notes import Topic
from vlssl.runtime.errors import VlsslError


class _Labels(Enum):
    """What becomes of a table's labels beside class folders."""

    UNUSED = auto()  # they repeat the folders, or are about something else
    CORRECT_FOLDERS = auto()  # they name the same classes, and add or correct labels
    REPLACE_FOLDERS = auto()  # the folders are not classes


def with_tables(
    name: str, listing: Listing, plan: FolderPlan, context: Context, *, look_above: bool
) -> Layout:
    """The layout of a folder, given what its subfolders mean."""
    has_classes = gives_classes(plan, context)
    search = TableSearch(listing, plan, context, needs_labels=not has_classes)
    tables = search.inside()
    only_for_groups = []
    if look_above and context.seek_tables and not has_classes and not any(t.table.has_labels for t in tables):
        tables += search.above()
    elif look_above and has_classes and _may_have_groups_above(context):
        only_for_groups = _tables_above_with_groups(listing, plan, context, search)

    uses = {found: _use_of_labels(search, found, has_classes) for found in tables}
    labelling = [found for found in tables if uses[found] is not _Labels.UNUSED]
    conventional = [
        found for found in labelling if is_conventional(found.table.name) and found.table.has_labels
    ]
    labelling = conventional or labelling
    splitting = [found for found in tables if found.table.has_splits or found.table.split_in_name]
    if not labelling and not _hold_out_images(search, splitting):
        splitting = []

    layout = Layout(Kind.FOLDER, name, plan.summary, listing.root, listing, plan, columns=search.columns)
    layout.folders_give_labels = all(uses[found] is not _Labels.REPLACE_FOLDERS for found in labelling)
    for found in only_for_groups + tables:
        if found in labelling:
            found.matcher.require_files(found.table, found.matches)
            layout.tables.append(LocatedTable(found.table, found.matches.files, True, found in splitting))
            continue
        gives_splits = found in splitting
        if not gives_splits and not found.table.group_column and not found.table.labels_are_certain:
            found = search.without_labels(found)  # its only other column may be the groups
        if gives_splits or found.table.group_column:
            rows = search.rows_here(found)
            found.table.rows = [row for row, _ in rows]
            layout.tables.append(LocatedTable(found.table, [file for _, file in rows], False, gives_splits))
    if labelling or splitting:
        layout.summary = f"a folder and {(labelling or splitting)[0].table.summary}"
    folder_notes = plan.notes if layout.folders_give_labels else plan.notes.without(Topic.FOLDER_CLASSES)
    layout.notes = folder_notes.plus(search.notes)
    return layout


def gives_classes(plan: FolderPlan, context: Context) -> bool:
    """Whether the subfolders that hold images look like classes. A lone `images/` does not."""
    names = {meaning.class_name for meaning in plan.meanings.values() if meaning.class_name}
    return len(names) > 1 or any(name in context.listed_classes for name in names)


def _may_have_groups_above(context: Context) -> bool:
    return bool(context.group_column) or (context.recognises_groups and context.seek_tables)


def _tables_above_with_groups(
    listing: Listing, plan: FolderPlan, context: Context, search: TableSearch
) -> list[FoundTable]:
    """Class folders take only groups from the tables above them, so other tables there are not remarked."""
    quiet = TableSearch(listing, plan, context, needs_labels=False)
    try:
        tables = quiet.above(with_group_heading=context.recognises_groups)
    except VlsslError:
        if context.group_column:
            raise
        return []
    if context.group_column:
        search.columns += quiet.columns
        search.notes += quiet.notes
    return tables


def _use_of_labels(search: TableSearch, found: FoundTable, has_classes: bool) -> _Labels:
    table, context = found.table, search.context
    if not table.has_labels:  # without class folders, an empty `metadata.csv` still lists the images
        is_the_list = not has_classes and is_conventional(table.name)
        return _Labels.CORRECT_FOLDERS if is_the_list else _Labels.UNUSED

    folders = ClassList(search.plan.class_names())
    folders_by_label = defaultdict(set)  # for each of the table's labels, where its images lie
    for row, file in search.rows_here(found):
        for label in row.labels or ():
            folders_by_label[label].add(search.meanings[file].class_name)
    in_folders = {folder for names in folders_by_label.values() for folder in names if folder}
    names_the_folders = any(label in folders for label in folders_by_label)

    if not has_classes or context.options.multi_label:
        return _Labels.CORRECT_FOLDERS if names_the_folders or not in_folders else _Labels.REPLACE_FOLDERS
    if names_the_folders:
        repeats = all(names == {folders.spelling(label)} for label, names in folders_by_label.items())
        return _Labels.UNUSED if repeats else _Labels.CORRECT_FOLDERS
    if not in_folders:  # it labels only loose or held-out images
        is_held_out = all(
            search.plan.role(search.meanings[file].split) in HELD_OUT for _, file in search.rows_here(found)
        )
        return _Labels.CORRECT_FOLDERS if is_held_out or table.labels_are_certain else _Labels.UNUSED

    # The table and the folders use different names.
    each_label_has_one_folder = all(len(names) == 1 for names in folders_by_label.values())
    divide_alike = each_label_has_one_folder and (len(in_folders) > 1 or len(folders_by_label) == 1)
    if divide_alike and all(label.isdecimal() for label in folders_by_label):
        return _Labels.UNUSED
    folders_are_listed = any(name in context.listed_classes for name in folders.names)
    if table.labels_are_certain and not folders_are_listed:
        asked = context.options.label_column
        is_asked_for = asked is not None and simplified(asked) == simplified(table.label_column or "")
        if is_conventional(table.name) or is_asked_for:
            return _Labels.REPLACE_FOLDERS
        if not divide_alike:
            raise VlsslError(
                f"The folders of {search.listing.root} ({some(sorted(in_folders), 3)}) and {table.name} "
                f"({some(sorted(folders_by_label), 3)}) give different classes. Give the table as the "
                "source, or name the folders in --classes."
            )
    search.notes.add(
        Topic.LABELS,
        f"The labels come from the folders, and not from {table.name}, which names other classes. "
        "To use it, give it as the source.",
    )
    return _Labels.UNUSED


def _hold_out_images(search: TableSearch, tables: list[FoundTable]) -> bool:
    """Whether these lists hold out some images, in a folder whose subfolders hold out none."""
    plan = search.plan
    if not tables or any(plan.role(meaning.split) in HELD_OUT for meaning in plan.meanings.values()):
        return False
    held_out, trained = set(), set()
    for found in tables:
        for row, file in search.rows_here(found):
            split = row.split or found.table.split_in_name
            if split in HELD_OUT:
                held_out.add(file)
            else:
                trained.add(file)
    return bool(held_out) and (bool(trained) or len(held_out) < len(search.meanings))
