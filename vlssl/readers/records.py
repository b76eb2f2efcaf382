"""What every format yields: images with their labels, split and group, in the source's spelling."""

import os
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain, compress
from typing import NamedTuple, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from vlssl.data.collection import NO_GROUP, UNLABELLED, ImageSet, Skipped
from vlssl.data.stores import Files, Store
from vlssl.readers.common.split_names import split_role
from vlssl.readers.notes import Notes

# The class names of one image. Without --multi-label there is exactly one; with it there may be none.
# An unlabelled image has None in place of a tuple.
Labels = tuple[str, ...]

_Value = TypeVar("_Value", bound=Hashable)


class ImageRecord(NamedTuple):
    """What a folder's name or a table's row says about one file. `origin` names that folder or table."""

    path: str
    labels: Labels | None = None
    split: str = "train"
    group: str | None = None
    origin: str = ""


def as_labels(name: str | None) -> Labels | None:
    return (name,) if name else None


@dataclass(frozen=True, eq=False)
class Records:
    """The records of one split, kept as columns because there may be millions.

    Attributes:
        images: The images. Their `labels` index `label_sets`, and their `groups` index `group_names`.
        label_sets: The distinct tuples of labels.
        declared: Classes that the source names, even if no image has them.
        ordered: Whether `declared` is the source's official order of classes.
        group_names: The names of the groups.
        multi_label: Whether an image may have any number of labels.
    """

    images: ImageSet
    label_sets: Sequence[Labels] = ()
    declared: Sequence[str] = ()
    ordered: bool = False
    group_names: Sequence[str] = ()
    multi_label: bool = False

    @classmethod
    def of(cls, store: Store, labels: Iterable[Labels | None], declared: Iterable[str] = ()) -> "Records":
        """From the labels of each image in `store`."""
        numbers, label_sets = _numbered(labels)
        return cls(ImageSet.of(store, numbers), label_sets, list(declared))

    @classmethod
    def numbered(cls, images: ImageSet, classes: Sequence[str]) -> "Records":
        """From a data set whose labels index its official list of classes."""
        return cls(images, [(name,) for name in classes], classes, ordered=True)

    @classmethod
    def bare(cls, images: ImageSet) -> "Records":
        """The images without the labels and groups that they had elsewhere."""
        return cls(
            replace(images, labels=np.full(len(images), UNLABELLED), groups=np.full(len(images), NO_GROUP))
        )

    @classmethod
    def from_images(cls, images: ImageSet, classes: Sequence[str]) -> "Records":
        """The inverse of `to_images`."""
        if images.class_mask is None:
            return cls(images, [(name,) for name in classes], classes)
        rows, numbers = np.unique(images.present(len(classes)), axis=0, return_inverse=True)
        label_sets = [tuple(sorted(compress(classes, row))) for row in rows]
        labels = np.where(images.labels < 0, UNLABELLED, numbers.ravel())
        return cls(replace(images, labels=labels, class_mask=None), label_sets, classes, multi_label=True)

    @classmethod
    def join(cls, batches: Sequence["Records"]) -> "Records":
        """All the records in order. Group names that differ only in case become one group."""
        filled = [batch for batch in batches if len(batch) or batch.class_names()]
        if len(filled) == 1 and not filled[0].group_names:  # which saves copying the columns
            return filled[0]
        label_numbers: dict[Labels, int] = {}
        group_numbers: dict[str, int] = {}
        group_names: dict[str, str] = {}
        sets = []
        for batch in batches:
            labels = [label_numbers.setdefault(labels, len(label_numbers)) for labels in batch.label_sets]
            groups = []
            for name in batch.group_names:
                group_names.setdefault(name.casefold(), name)
                groups.append(group_numbers.setdefault(name.casefold(), len(group_numbers)))
            images = batch.images
            sets.append(
                replace(
                    images, labels=_look_up(labels, images.labels), groups=_look_up(groups, images.groups)
                )
            )
        return cls(
            ImageSet.join(sets),
            list(label_numbers),
            list(dict.fromkeys(name for batch in batches for name in batch.declared)),
            any(batch.ordered for batch in batches),
            list(group_names.values()),
            any(batch.multi_label for batch in batches),
        )

    def __len__(self) -> int:
        return len(self.images)

    @property
    def is_labelled(self) -> np.ndarray:
        return self.images.labels >= 0

    def labels(self, index: int) -> Labels | None:
        number = self.images.labels[index]
        return None if number == UNLABELLED else self.label_sets[number]

    def group(self, index: int) -> str | None:
        number = self.images.groups[index]
        return None if number == NO_GROUP else self.group_names[number]

    def class_names(self) -> list[str]:
        """Every class that is declared or named in a label."""
        return list(dict.fromkeys(chain(self.declared, *self.label_sets)))

    def class_sizes(self) -> Counter[str]:
        """The number of images of each class that has any."""
        counts = self.images.class_sizes(len(self.label_sets)).tolist()
        sizes: Counter[str] = Counter()
        for labels, count in zip(self.label_sets, counts, strict=True):
            for name in labels if count else ():
                sizes[name] += count
        return sizes

    def subset(self, indices: ArrayLike) -> "Records":
        return replace(self, images=self.images.subset(indices))

    def renamed(self, rename: Callable[[str], str | None]) -> "Records":
        """With a new name for each class, or None to drop it. An image that loses all is unlabelled."""
        new_names = {name: rename(name) for name in self.class_names()}

        def new_labels(labels: Labels) -> Labels | None:
            kept = tuple(sorted({new_names[name] or "" for name in labels} - {""}))
            return None if labels and not kept else kept

        numbers, label_sets = _numbered(map(new_labels, self.label_sets))
        declared = dict.fromkeys(filter(None, (new_names[name] for name in self.declared)))
        images = self.images.with_labels(_look_up(numbers, self.images.labels))
        return replace(self, images=images, label_sets=label_sets, declared=list(declared))

    def without_labels(self) -> "Records":
        images = self.images.with_labels(np.full(len(self), UNLABELLED))
        return replace(self, images=images, label_sets=(), declared=(), ordered=False)

    def with_labels(self, changes: Mapping[int, Labels | None]) -> "Records":
        """With new labels for the images at these indices."""
        numbers, label_sets = _numbered(changes.values(), self.label_sets)
        labels = self.images.labels.copy()
        labels[list(changes)] = numbers
        return replace(self, images=self.images.with_labels(labels), label_sets=label_sets)

    def with_groups(self, changes: Mapping[int, str]) -> "Records":
        """With new groups for the images at these indices."""
        numbers, group_names = _numbered(changes.values(), self.group_names)
        groups = self.images.groups.copy()
        groups[list(changes)] = numbers
        return replace(self, images=replace(self.images, groups=groups), group_names=group_names)

    def to_images(self, position: Callable[[str], int | None], n_classes: int) -> ImageSet:
        """The images as training takes them. `position` gives each class's index, or None to drop it."""
        positions = []
        for labels in self.label_sets:
            positions.append([index for index in map(position, labels) if index is not None])
        if not self.multi_label:
            numbers = [indices[0] if indices else UNLABELLED for indices in positions]
            return self.images.with_labels(_look_up(numbers, self.images.labels))
        present = np.zeros((len(positions) + 1, n_classes), bool)  # the last row is for unlabelled images
        for row, indices in enumerate(positions):
            present[row, indices] = True
        return replace(
            self.images, labels=np.minimum(self.images.labels, 0), class_mask=present[self.images.labels]
        )


def _numbered(
    values: Iterable[_Value | None], known: Sequence[_Value] = ()
) -> tuple[list[int], list[_Value]]:
    """A number for each value, with -1 for None, and the list that those index. It starts with `known`."""
    distinct = list(known)
    numbers_by_value = {value: number for number, value in enumerate(distinct)}
    numbers = []
    for value in values:
        if value is not None and value not in numbers_by_value:
            numbers_by_value[value] = len(distinct)
            distinct.append(value)
        numbers.append(-1 if value is None else numbers_by_value[value])
    return numbers, distinct


def _look_up(table: Sequence[int], numbers: np.ndarray) -> np.ndarray:
    """`table[number]` for each number, where -1 stays -1."""
    return np.array([*table, -1], np.int64)[numbers]


def by_split(records: Iterable[ImageRecord], declared: Sequence[str] = ()) -> dict[str, Records]:
    """Gather a stream of records into columns, in order, with the classes `declared` in every split."""
    paths: dict[str, list[str | os.PathLike]] = defaultdict(list)
    labels: dict[str, list[Labels | None]] = defaultdict(list)
    groups: dict[str, dict[int, str]] = defaultdict(dict)
    for record in records:
        if record.group:
            groups[record.split][len(paths[record.split])] = record.group
        paths[record.split].append(record.path)
        labels[record.split].append(record.labels)
    return {
        split: Records.of(Files(paths[split]), labels[split], declared).with_groups(groups[split])
        for split in paths
    }


@dataclass
class Contents:
    """Everything that a format read from one source.

    Attributes:
        name: The source, as messages call it.
        splits: The records, by the source's name for each split.
        notes: What to tell the user about the reading.
        skipped: The files that were set aside, with the reasons.
        roles: The role of each split whose name does not tell it, such as `seg_train`.
        folder_classes: The classes that only a folder's name gives.
        ignored_classes: Names such as `unsorted`, which were read as no label.
        columns: The headings of the source's tables.
        containers: The files and folders that hold images which have no file of their own.
    """

    name: str
    splits: dict[str, Records]
    notes: Notes = field(default_factory=Notes)
    skipped: list[Skipped] = field(default_factory=list)
    roles: dict[str, str] = field(default_factory=dict)
    folder_classes: set[str] = field(default_factory=set)
    ignored_classes: set[str] = field(default_factory=set)
    columns: list[str] = field(default_factory=list)
    containers: list[str] = field(default_factory=list)

    def role(self, split: str) -> str | None:
        """`train`, `val`, `test` or `unlabelled`, or None for any other split."""
        return self.roles.get(split) or split_role(split)

    def splits_with_role(self, role: str) -> list[str]:
        return [split for split in self.splits if self.role(split) == role]

    def class_names(self) -> list[str]:
        return list(dict.fromkeys(name for records in self.splits.values() for name in records.class_names()))
