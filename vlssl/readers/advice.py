"""What the user should know about their data before waiting for a model."""

from collections import defaultdict

import numpy as np

from vlssl.data.collection import Data, ImageSet, counted, some
from vlssl.readers.groups import review_groups
from vlssl.readers.names import names_can_guide, near_twins

_PLACEHOLDERS = (
    "-1",
    "na",
    "n/a",
    "#n/a",
    "nan",
    "none",
    "null",
    "?",
    "-",
    "unsorted",
    "unclassified",
    "todo",
)


def review(data: Data) -> list[str]:
    notes = []
    if data.classes and not names_can_guide([data.descriptions.get(name, name) for name in data.classes]):
        notes.append(
            f"Class names such as {some([repr(name) for name in data.classes[:3]])} cannot guide the model. "
            "Names or descriptions in words (--classes) would help it."
        )
    if odd := [repr(name) for name in data.classes if name.lower() in _PLACEHOLDERS]:
        notes.append(
            f"Read {some(odd)} as the name of a class. For an unlabelled image, leave the label empty."
        )
    if twins := [f"{first!r} and {second!r}" for first, second in near_twins(data.classes)]:
        notes.append(
            f"These classes are spelt nearly alike: {some(twins)}. If they are one, spell them alike."
        )
    empty = [repr(name) for name, count in data.class_counts(data.train).items() if not count]
    if 0 < len(empty) < len(data.classes):
        notes.append(f"No image is labelled {some(empty, 20)}, so only the name can teach such a class.")
    for role, images in (("validation", data.val), ("test", data.test)):
        if pairs := [f"{copy} = {first}" for copy, first in shared(data.train, images)]:
            notes.append(
                f"{counted(len(pairs), f'{role} image')} also in the training images, which flatters "
                f"the accuracy: {some(pairs, 3)}."
            )
    if pairs := [f"{copy} = {first}" for copy, first in shared(data.val, data.test)]:
        notes.append(f"{counted(len(pairs), 'test image')} also in the validation images: {some(pairs, 3)}.")
    notes += review_groups(data)
    if data.train.tags is not None and len(given := data.train.tags[data.train.labels >= 0]):
        if given.sum(1).max() < 2:
            notes.append(
                "No labelled image has two classes. If every image has exactly one, leave out --multi-label."
            )
        if always := [repr(name) for name, column in zip(data.classes, given.T, strict=True) if column.all()]:
            notes.append(
                f"Every labelled image has {some(always)}. Label some without, to show the difference."
            )
    return notes + two_labels(ImageSet.join([data.train, data.val, data.test]), data.classes)


def shared(train: ImageSet, held_out: ImageSet) -> list[tuple[str, str]]:
    """Each held-out image that has a copy in `train`, with the first such copy."""
    if not len(held_out):
        return []
    twins = np.flatnonzero(np.isin(train.digests, held_out.digests))
    first = {train.digest(index): int(index) for index in twins[::-1]}
    repeats = np.flatnonzero(np.isin(held_out.digests, train.digests[twins]))
    return [(held_out.name(index), train.name(first[held_out.digest(index)])) for index in repeats.tolist()]


def two_labels(images: ImageSet, classes: list[str]) -> list[str]:
    images = images.subset(images.labels >= 0)
    _, groups, sizes = np.unique(images.digests, return_inverse=True, return_counts=True)
    copies: dict[int, dict[int, int]] = defaultdict(dict)
    for index in np.flatnonzero(sizes[groups] > 1).tolist():
        copies[groups[index]].setdefault(images.labels[index], index)
    clashes = [
        " = ".join(f"{images.name(index)} ({classes[label]!r})" for label, index in labelled.items())
        for labelled in copies.values()
        if len(labelled) > 1
    ]
    if not clashes:
        return []
    return [f"The same picture has two labels in {counted(len(clashes), 'case')}: {some(clashes, 3)}."]
