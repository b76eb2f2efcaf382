"""The groups of images that a table or a list names by path, and one numbering of all groups."""

import os
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from vlssl.data.collection import NO_GROUP
from vlssl.readers.common.group_names import group_folder_depth, is_numbered_locally
from vlssl.readers.common.split_names import split_role
from vlssl.readers.context import Context
from vlssl.readers.notes import Topic
from vlssl.readers.records import Contents, Records
from vlssl.readers.resolve.paths import shared_folder, steps


def group_at_level(path: str, level: int) -> str | None:
    """The folder `level` steps above a file, not counting the folders of splits."""
    folders = [folder for folder in steps(path)[:-1] if not split_role(folder)]
    return folders[-level] if os.path.isabs(path) and len(folders) >= level else None


def add_groups_from_paths(contents: Contents, context: Context) -> None:
    """For a source that lists its files: the folder at --group-level, or else one named like `patient7`."""
    level = context.options.group_level
    has_groups = any(records.group_names for records in contents.splits.values())
    if has_groups or not (level or context.recognises_groups):
        return
    paths = [
        records.images.name(index) for records in contents.splits.values() for index in range(len(records))
    ]
    if level:
        groups = {path: group_at_level(path, level) for path in paths}
    else:
        groups = _recognised(paths, set(contents.class_names()))
        if any(groups.values()):
            example = next(filter(None, groups.values()))
            text = f"Took folders such as {example!r} in the paths of {contents.name} for groups."
            contents.notes.add(Topic.GROUPS, text)
    contents.splits = {
        split: with_missing_groups(records, groups) for split, records in contents.splits.items()
    }


def _recognised(paths: list[str], classes: set[str]) -> dict[str, str | None]:
    start = len(shared_folder(paths))
    by_folder = {}
    for folder in set(map(os.path.dirname, paths)):
        trail = steps(folder[start:])
        depth = group_folder_depth(trail, classes.__contains__)
        if depth is not None:
            by_folder[folder] = trail[depth]
    if len(set(by_folder.values())) < 2:
        return {}
    return {path: by_folder.get(os.path.dirname(path)) for path in paths}


def with_missing_groups(records: Records, groups: Mapping[str, str | None]) -> Records:
    """Give each image that has no group the one that `groups` has for its name."""
    changes = {}
    for index in np.flatnonzero(records.images.groups == NO_GROUP).tolist() if groups else ():
        if group := groups.get(records.images.name(index)):
            changes[index] = group
    return records.with_groups(changes) if changes else records


def with_local_groups_apart(held_out: Records, train: Records, split: str) -> Records:
    """Give `test/x/batch1` another group than `train/x/batch1`. One folder on both sides stays one group."""
    in_train = {name.casefold() for name in train.group_names}
    names = {name for name in held_out.group_names if is_numbered_locally(name)}
    names = {name.casefold() for name in names} & in_train
    if not names:
        return held_out
    training_folders = set(_group_folders(train, names).values())
    changes = {
        index: f"{split}/{held_out.group(index)}"
        for index, folder in _group_folders(held_out, names).items()
        if folder not in training_folders
    }
    return held_out.with_groups(changes)


def _group_folders(records: Records, names: set[str]) -> dict[int, tuple[str, ...]]:
    """By index, the folder that names each image's group, for the groups with these case-folded `names`."""
    folders = {}
    for index in range(len(records)):
        group = records.group(index)
        if group and group.casefold() in names:
            trail = steps(records.images.name(index))[:-1]
            if group in trail:  # or else a table's column gave the group
                folders[index] = tuple(trail[: trail.index(group) + 1])
    return folders


def without_lone_group(batches: list[Records]) -> list[Records]:
    """Drop recognised groups if the training images, which come first, have one and it parts no split.

    A column with one value, such as the only site of a study, would otherwise leave nothing to hold out.

    Args:
        batches: As `share_groups` numbers them.
    """
    in_train, *held_out = (set(np.unique(records.images.groups).tolist()) - {NO_GROUP} for records in batches)
    in_held_out = set().union(*held_out)
    if len(in_train) != 1 or in_train < in_held_out or not _is_all_grouped(batches[0]):
        return batches
    return [
        replace(
            records, images=replace(records.images, groups=np.full(len(records), NO_GROUP)), group_names=[]
        )
        for records in batches
    ]


def _is_all_grouped(records: Records) -> bool:
    return bool((records.images.groups[records.is_labelled] != NO_GROUP).all())


def share_groups(batches: list[Records]) -> list[Records]:
    """Number the groups that are in use alike in all batches, in the order of their names, ignoring case."""
    spellings: dict[str, str] = {}
    for records in batches:
        for number in np.unique(records.images.groups).tolist():
            if number != NO_GROUP:
                spellings.setdefault(records.group_names[number].casefold(), records.group_names[number])
    names = sorted(spellings.values())
    numbers = {name.casefold(): number for number, name in enumerate(names)}
    renumbered = []
    for records in batches:
        table = np.array(
            [*(numbers.get(name.casefold(), NO_GROUP) for name in records.group_names), NO_GROUP]
        )
        images = replace(records.images, groups=table[records.images.groups])
        renumbered.append(replace(records, images=images, group_names=names))
    return renumbered
