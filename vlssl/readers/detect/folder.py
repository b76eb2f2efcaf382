"""The layout of a folder: its sorted copies, its groups, its class folders and its tables, in that order."""

import os
from pathlib import Path

from vlssl.data.collection import counted, some
from vlssl.readers.common.split_names import split_role
from vlssl.readers.common.walking import Listing, list_folder
from vlssl.readers.context import Context
from vlssl.readers.detect.companions import set_companions_aside
from vlssl.readers.detect.folder_tables import gives_classes, with_tables
from vlssl.readers.detect.group_folders import groups_at_level, plan_with_groups, recognised_groups
from vlssl.readers.formats import webdataset
from vlssl.readers.layout import FolderPlan, Kind, Layout
from vlssl.readers.notes import Note, Topic
from vlssl.readers.sorted_copies import is_sorted_class_folder, is_sorted_folder

_SPREADSHEETS = (".csv", ".xlsx", ".xls", ".ods")  # these are named first among the ignored files
_IGNORED_FILES_NAMED = 3


def detect_folder(root: Path, context: Context, *, look_above: bool) -> Layout:
    """`look_above` says whether tables beside `root` may label it."""
    listing = list_folder(root, context.exclude)
    set_companions_aside(listing)
    sorted_folders, sorted_subfolders = _find_sorted_folders(listing)
    layout = _with_groups_and_tables(str(root), listing, context, look_above)
    layout.sorted_folders, layout.sorted_subfolders = sorted_folders, sorted_subfolders

    assert layout.folders is not None
    layout.sorted_folders += _above_copied_class_folders(root, layout.folders)
    if (
        layout.has_only_folders
        and len(layout.folders.class_names()) < 2
        and webdataset.recognise(listing, context)
    ):
        return Layout(Kind.WEBDATASET, str(root), "WebDataset shards", root, listing)
    _note_ignored_files(layout, listing)
    return layout


def _find_sorted_folders(listing: Listing) -> tuple[list[Path], list[Path]]:
    """The sorted folders that are the source, and those beside its images, which leave the listing."""
    root = listing.root
    as_source = [folder for folder in (root.parent, root) if is_sorted_folder(folder)]
    beside_images = []
    for trail in [trail for trail in listing.images if trail and is_sorted_folder(root.joinpath(*trail))]:
        has_other_images = any(
            files for other, files in listing.images.items() if other[: len(trail)] != trail
        )
        if has_other_images and not split_role(trail[-1]):
            beside_images.append(root.joinpath(*trail))
            listing.remove_folder(trail)
            listing.non_empty.add(trail[:-1])  # so that the folder above it is no empty class
        else:
            as_source.append(root.joinpath(*trail))
    return as_source, beside_images


def _above_copied_class_folders(root: Path, plan: FolderPlan) -> list[Path]:
    """The folders into which a sorted folder's class folders were copied or moved, without its manifest."""
    trails = [
        trail for trail, meaning in plan.meanings.items() if not trail or trail[-1] == meaning.class_name
    ]
    folders = [root.joinpath(*trail) for trail in trails]
    parents = dict.fromkeys(folder.parent for folder in folders if is_sorted_class_folder(folder))
    return [parent for parent in parents if not is_sorted_folder(parent)]


def _with_groups_and_tables(name: str, listing: Listing, context: Context, look_above: bool) -> Layout:
    def layout_of(plan: FolderPlan) -> Layout:
        return with_tables(name, listing, plan, context, look_above=look_above)

    if level := context.options.group_level:
        grouped = plan_with_groups(listing, groups_at_level(listing, level, is_pool=context.is_pool), context)
        if (context.is_main and not context.is_held_out) or _has_known_classes(grouped, context):
            return layout_of(grouped)
        # A second source, such as a test set or sorted copies, may have only the folders of the classes.
        plain = plan_with_groups(listing, {}, context)
        return layout_of(plain if _has_known_classes(plain, context) else grouped)

    if context.recognises_groups and (depths := recognised_groups(listing, context)):
        grouped = plan_with_groups(listing, depths, context)
        layout = layout_of(grouped)
        # Folders such as `patient7` are the classes after all, unless something else gives the labels.
        labels_come_from_elsewhere = context.listed_names or context.options.labels or not context.is_main
        if labels_come_from_elsewhere or not layout.has_only_folders or _classes_remain(grouped, context):
            example = some([repr(group) for group in grouped.group_names()[:1]])
            text = f"Took folders such as {example} for groups. If they are classes, list them in --classes."
            layout.notes += [Note(Topic.GROUPS, text)] if example else []
            return layout
    return layout_of(plan_with_groups(listing, {}, context))


def _has_known_classes(plan: FolderPlan, context: Context) -> bool:
    return any(name in context.known_classes for name in plan.class_names())


def _classes_remain(plan: FolderPlan, context: Context) -> bool:
    """Whether there are still classes, and most of the groups' folders for training are in one."""
    grouped = [
        meaning for meaning in plan.meanings.values() if meaning.group and plan.role(meaning.split) == "train"
    ]
    without_class = sum(meaning.class_name is None for meaning in grouped)
    return gives_classes(plan, context) and 2 * without_class <= len(grouped)


def _note_ignored_files(layout: Layout, listing: Listing) -> None:
    used = {located.table.name for located in layout.tables}
    ignored = [file for files in listing.others.values() for file in files if file not in used]
    if not ignored:
        return
    ignored.sort(key=lambda file: not file.lower().endswith(_SPREADSHEETS))
    for position, file in enumerate(ignored[:_IGNORED_FILES_NAMED]):
        ignored[position] = os.path.relpath(file, listing.root)
    text = f"Ignored {counted(len(ignored), 'file')} of other kinds: {some(ignored, _IGNORED_FILES_NAMED)}."
    layout.notes.insert(0, Note(Topic.FILES, text))
