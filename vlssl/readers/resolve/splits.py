"""Choosing which of a source's splits are trained on, and which are held out."""

import os
from typing import NamedTuple

from vlssl.data.collection import counted, some
from vlssl.options.data import DataOptions
from vlssl.readers.common.split_names import HELD_OUT, split_role
from vlssl.readers.notes import Topic
from vlssl.readers.records import Contents, Records
from vlssl.runtime.errors import VlsslError, did_you_mean


class RecordsByRole(NamedTuple):
    """The records by their role. `pool` holds the images that were set apart as unlabelled."""

    train: Records
    pool: Records
    val: Records
    test: Records


def joined(contents: Contents, splits: list[str]) -> Records:
    return Records.join([contents.splits[split] for split in splits])


def assign_roles(contents: Contents, options: DataOptions) -> RecordsByRole:
    """Divide the main source. A note in `contents` names any split that is left over."""
    train = choose_splits(contents, "train", options.train_split)
    if not train and len(contents.splits) == 1 and not contents.splits_with_role("unlabelled"):
        train = list(contents.splits)
    test = choose_splits(contents, "test", options.test_split)
    both = [split for split in test if split in train]
    if both and options.test_split is not None and len(contents.splits) > 1:
        raise VlsslError(f"The split {both[0]!r} cannot be both trained and tested on. Choose another.")
    test = [split for split in test if split not in train]
    val = [split for split in contents.splits_with_role("val") if split not in train + test]
    pool = [split for split in contents.splits_with_role("unlabelled") if split not in train]

    unused = [split for split in contents.splits if split not in train + pool + val + test]
    sizes = some([f"{split!r} ({counted(len(contents.splits[split]), 'image')})" for split in unused])
    if unused and not train and not pool:
        raise VlsslError(f"{contents.name} has no training split, only {sizes}. Name one as train_split.")
    if unused:
        contents.notes.add(Topic.SPLITS, f"Did not use these parts of {contents.name}: {sizes}.")
    return RecordsByRole(*(joined(contents, splits) for splits in (train, pool, val, test)))


def choose_splits(contents: Contents, role: str, asked: str | None) -> list[str]:
    """The splits that the user asked for, as in `train+validation`, or else those that have this role."""
    if asked is None:
        return contents.splits_with_role(role)
    chosen = []
    for name in map(str.strip, asked.split("+")):
        with_same_role = contents.splits_with_role(split_role(name) or "")
        if name in contents.splits:
            chosen.append(name)
        elif with_same_role:
            chosen += with_same_role
        elif split_role(name) not in HELD_OUT:
            raise VlsslError(f"{contents.name} has no split {name!r}. {did_you_mean(name, contents.splits)}")
        elif role == "test":  # a local copy of a Hub set may call its held-out split differently
            chosen += contents.splits_with_role("test")
    return chosen


def preferred_splits(contents: Contents, *roles: str) -> list[str]:
    """The splits of the first of these roles that the source has, or else all its splits."""
    for role in roles:
        if splits := contents.splits_with_role(role):
            return splits
    return list(contents.splits)


def with_pool(splits: RecordsByRole, contents: Contents) -> RecordsByRole:
    """Add the images of --unlabelled, without their labels and without the files that have a role already."""
    chosen = contents.splits_with_role("train") + contents.splits_with_role("unlabelled")
    pool = joined(contents, chosen or list(contents.splits)).without_labels()
    names = (records.images.name(index) for records in splits for index in range(len(records)))
    taken = set(filter(os.path.isabs, names))
    new = [index for index in range(len(pool)) if pool.images.name(index) not in taken]
    return splits._replace(pool=Records.join([splits.pool, pool.subset(new)]))
