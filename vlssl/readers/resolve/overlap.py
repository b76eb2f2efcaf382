"""Overlap between the training images and the held-out ones. Every reading passes through `check_overlap`."""

from dataclasses import replace

import numpy as np

from vlssl.data.collection import NO_GROUP, Data, ImageSet, counted, some


def check_overlap(data: Data) -> Data:
    """Tell the user about exact copies and about groups that lie on both sides."""
    notes = []
    for kind, held_out in (("validation", data.val), ("test", data.test)):
        if pairs := exact_copies(data.train, held_out):
            notes.append(
                f"{counted(len(pairs), f'{kind} image')} also in the training images, which flatters "
                f"the accuracy: {_describe(pairs)}."
            )
        if groups := shared_groups(data, held_out):
            notes.append(
                f"{counted(len(groups), 'group')} among both the training and the {kind} images, which "
                f"flatters the accuracy: {some([repr(name) for name in groups])}. Keep each on one side."
            )
    if pairs := exact_copies(data.val, data.test):
        notes.append(
            f"{counted(len(pairs), 'test image')} also in the validation images: {_describe(pairs)}."
        )
    return replace(data, notes=[*data.notes, *notes])


def exact_copies(train: ImageSet, held_out: ImageSet) -> list[tuple[str, str]]:
    """The name of each held-out image that has a copy in `train`, with the name of the first such copy."""
    if not len(held_out):
        return []
    first_copies: dict[str, str] = {}
    for index in np.flatnonzero(np.isin(train.digests, held_out.digests)).tolist():
        first_copies.setdefault(train.digest(index), train.name(index))
    repeated = [index for index in range(len(held_out)) if held_out.digest(index) in first_copies]
    return [(held_out.name(index), first_copies[held_out.digest(index)]) for index in repeated]


def shared_groups(data: Data, held_out: ImageSet) -> list[str]:
    """The groups with images both in `held_out` and among the training images, labelled or not."""
    numbers = np.intersect1d(data.train.groups, held_out.groups)
    return [data.group_names[number] for number in numbers if number != NO_GROUP]


def _describe(pairs: list[tuple[str, str]]) -> str:
    return some([f"{held_out} = {copy}" for held_out, copy in pairs], 3)
