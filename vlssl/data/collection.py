"""`ImageSet`, which is images with their labels, and `Data`, which is the three sets that a model needs."""

import hashlib
import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from enum import StrEnum
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from PIL import Image

from vlssl.data.conversion import WITHOUT_SCALE, Conversion
from vlssl.data.images import ImageInput, digest, open_image
from vlssl.data.stores import Store

UNLABELLED = -1  # in `ImageSet.labels`
NO_GROUP = -1  # in `ImageSet.groups`
NONE_OF_THESE = "none of these"  # the reserved label of an image that belongs to no class
DIGEST = np.dtype("S32")  # of an array of the digests of images

_CLASSES_SHOWN = 30
_FINGERPRINT_LENGTH = 12  # hexadecimal digits. Runs store fingerprints, so this never changes.


class Skipped(NamedTuple):
    """A file that is not used. Details that differ from file to file end the reason, in brackets."""

    path: str
    reason: str


@dataclass(frozen=True, eq=False, repr=False)
class ImageSet:
    """A sequence of images that are not decoded yet. It is a few arrays, because there may be millions.

    Attributes:
        stores: The files, data sets or lists that hold the images.
        places: (images, 2), each image's index in `stores` and its row in that store.
        labels: (images,), an index into a list of classes, or `UNLABELLED`. In a multi-label set, every
            labelled image has 0 here.
        digests: (images,), of each image's content. They are empty until the readers have checked the images.
        groups: (images,), an index into `Data.group_names`, or `NO_GROUP`.
        class_mask: Only in a multi-label set: (images, classes), true where an image has the class.
    """

    stores: tuple[Store, ...]
    places: np.ndarray
    labels: np.ndarray
    digests: np.ndarray
    groups: np.ndarray
    class_mask: np.ndarray | None = None

    @classmethod
    def of(cls, store: Store, labels: ArrayLike | None = None) -> "ImageSet":
        """All the images of one store. Without `labels`, they are unlabelled."""
        count = len(store)
        images = cls(
            stores=(store,),
            places=np.stack([np.zeros(count, np.int32), np.arange(count, dtype=np.int32)], axis=1),
            labels=np.full(count, UNLABELLED, np.int64),
            digests=np.zeros(count, DIGEST),
            groups=np.full(count, NO_GROUP, np.int64),
        )
        return images if labels is None else images.with_labels(labels)

    @classmethod
    def join(cls, sets: Sequence["ImageSet"]) -> "ImageSet":
        """The images of any number of sets, in order. The sets must number their classes and groups alike."""
        stores: tuple[Store, ...] = ()
        places = [np.zeros((0, 2), np.int32)]
        for images in sets:
            places.append(images.places + np.array([len(stores), 0], np.int32))
            stores += images.stores
        labels = np.concatenate([np.zeros(0, np.int64), *(images.labels for images in sets)])
        digests = np.concatenate([np.zeros(0, DIGEST), *(images.digests for images in sets)])
        groups = np.concatenate([np.zeros(0, np.int64), *(images.groups for images in sets)])
        class_counts = [images.class_mask.shape[1] for images in sets if images.class_mask is not None]
        class_mask = None
        if class_counts:
            class_mask = np.concatenate([images.present(max(class_counts)) for images in sets])
        return cls(stores, np.concatenate(places), labels, digests, groups, class_mask)

    def __len__(self) -> int:
        return len(self.labels)

    def __repr__(self) -> str:
        return f"ImageSet({len(self)} images, {np.count_nonzero(self.labels >= 0)} labelled)"

    def name(self, index: int) -> str:
        """A file's absolute path, or a name such as `train/123` for an image that is no file."""
        store, row = self.places[index].tolist()
        return self.stores[store].name(row)

    def source(self, index: int) -> ImageInput:
        """The image in a form that `open_image` takes."""
        store, row = self.places[index].tolist()
        return self.stores[store].source(row)

    def path(self, index: int) -> Path | None:
        """The image's file, or None if it has none."""
        source = self.source(index)
        return Path(source) if isinstance(source, str) else None

    def open(
        self, index: int, min_side: int | None = None, conversion: Conversion = WITHOUT_SCALE
    ) -> Image.Image:
        """Decode the image. See `open_image`."""
        return open_image(self.source(index), min_side, conversion)

    def digest(self, index: int) -> str:
        """The digest of the image's content, which is computed if the image has not been checked."""
        return self.digests[index].decode() or digest(self.source(index))

    def all_digests(self) -> np.ndarray:
        """The `digest` of every image."""
        if (self.digests != b"").all():
            return self.digests
        return np.array([self.digest(index) for index in range(len(self))], DIGEST)

    def subset(self, indices: ArrayLike) -> "ImageSet":
        """The images at these indices, or where this mask is true."""
        chosen = np.asarray(indices)
        if chosen.dtype != bool:
            chosen = chosen.astype(np.int64)  # an empty list would be of floats
        return ImageSet(
            stores=self.stores,
            places=self.places[chosen],
            labels=self.labels[chosen],
            digests=self.digests[chosen],
            groups=self.groups[chosen],
            class_mask=None if self.class_mask is None else self.class_mask[chosen],
        )

    def distinct(self) -> "ImageSet":
        """The first image with each digest, in the order of the digests."""
        digests, first = np.unique(self.all_digests(), return_index=True)
        return replace(self.subset(first), digests=digests)

    def present(self, n_classes: int) -> np.ndarray:
        """The labels as a mask (images, classes), which is true where an image has the class."""
        if self.class_mask is None:
            return self.labels[:, None] == np.arange(n_classes)
        return np.pad(self.class_mask, [(0, 0), (0, n_classes - self.class_mask.shape[1])])

    def class_sizes(self, n_classes: int) -> np.ndarray:
        """The number of images (classes,) that are labelled with each class."""
        if self.class_mask is None:
            return np.bincount(self.labels + 1, minlength=n_classes + 1)[1:]
        return self.present(n_classes).sum(0)

    def relabelled(self, positions: Sequence[int | None], n_classes: int) -> "ImageSet":
        """The images with labels that index another list of classes.

        Args:
            positions: For each old class, its index in the new list, or None to drop it. An image that
                loses all its classes becomes unlabelled.
            n_classes: The length of the new list.
        """
        if self.class_mask is None:
            new_labels = [UNLABELLED if position is None else position for position in positions]
            return self.with_labels(np.array([*new_labels, UNLABELLED])[self.labels])
        class_mask = np.zeros((len(self), n_classes), bool)
        for column, position in zip(self.class_mask.T, positions, strict=False):
            if position is not None:
                class_mask[:, position] |= column
        lost_every_class = self.class_mask.any(1) & ~class_mask.any(1)
        return replace(
            self, labels=np.where(lost_every_class, UNLABELLED, self.labels), class_mask=class_mask
        )

    def with_labels(self, labels: ArrayLike) -> "ImageSet":
        """The same images with these labels, one for each."""
        array = np.array(labels, dtype=np.int64)
        if array.shape != self.labels.shape:
            raise ValueError(f"Got labels of shape {array.shape} for {len(self)} images.")
        return replace(self, labels=array)


def counted(count: int, noun: str) -> str:
    """A number with its noun, for a message: '1 image', '1,200 images' or '2 classes'."""
    if count == 1:
        return f"1 {noun}"
    return f"{count:,} {noun}{'es' if noun.endswith('s') else 's'}"


def some(items: Sequence[str], limit: int = 5) -> str:
    """The first few items and the number of the others, for a message."""
    shown = ", ".join(items[:limit])
    return f"{shown} and {len(items) - limit:,} more" if len(items) > limit else shown


class OverlapKind(StrEnum):
    """How a training image overlaps a held-out one."""

    EXACT = "exact"  # the same bytes
    NEAR = "near"  # the same picture, saved again
    GROUP = "group"  # the same patient, plot or the like


class OverlapMatch(NamedTuple):
    """An image of the split `train` or `val`, and the held-out image that it overlaps."""

    path: str
    split: str
    is_labelled: bool
    kind: OverlapKind
    held_out_path: str
    held_out_split: str


class Overlap(NamedTuple):
    """What the check of overlap between the splits found.

    Attributes:
        matches: One for each image that overlaps.
        train: The training images among those, with their labels as they were read.
        sought_near_copies: Whether near copies were sought, beside exact ones and groups.
        is_kept: Whether the images are still in their splits.
    """

    matches: list[OverlapMatch]
    train: ImageSet
    sought_near_copies: bool
    is_kept: bool


@dataclass(frozen=True)
class Data:
    """Everything that was read.

    Attributes:
        classes: The names, which the labels index.
        descriptions: The text for each class that the user described.
        train: The labelled and the unlabelled images together.
        val: The validation images, which are all labelled.
        test: The test images, which are all labelled.
        skipped: The files that are not used.
        notes: Sentences on how the data was read.
        layout: A few words for the kind of source.
        group_names: The names, which the images' `groups` index.
        none_of_these: The digests of the images that a person said belong to no class. See `others`.
        layout_details: Sentences on what gives the labels, splits and groups.
        groups_are_recognised: Whether the groups were found by their usual names, and not stated by the user.
        keeps_splits: Whether the trainer must use the splits as they are, as it does a published data set's.
        read_by_earlier_rules: Whether it was read as releases 0.1 and 0.2 did. See `training/migration.py`.
        containers: The files and folders that hold images which have no file of their own.
        overlap: None if there are no held-out images, or the overlap has not been checked yet.
    """

    classes: list[str]
    descriptions: dict[str, str]
    train: ImageSet
    val: ImageSet
    test: ImageSet
    skipped: list[Skipped] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    layout: str = "images in memory"
    group_names: list[str] = field(default_factory=list)
    none_of_these: np.ndarray = field(default_factory=lambda: np.zeros(0, DIGEST))
    layout_details: list[str] = field(default_factory=list)
    groups_are_recognised: bool = False
    keeps_splits: bool = False
    read_by_earlier_rules: bool = False
    containers: list[str] = field(default_factory=list)
    overlap: Overlap | None = None

    @property
    def multi_label(self) -> bool:
        """Whether an image may have any number of classes."""
        return self.train.class_mask is not None

    def splits(self) -> dict[str, ImageSet]:
        return {"train": self.train, "val": self.val, "test": self.test}

    def places(self) -> Iterator[str]:
        """Where the images lie. A file that shows or lists them must be no more open than these are."""
        yield from self.containers
        for images in self.splits().values():
            yield from map(images.name, range(len(images)))

    def others(self, images: ImageSet) -> np.ndarray:
        """A mask of the images that have no class because a person said that none fits."""
        return (images.labels < 0) & np.isin(images.digests, self.none_of_these)

    def class_counts(self, images: ImageSet) -> dict[str, int]:
        """The number of `images` that are labelled with each class, by its name."""
        return dict(zip(self.classes, images.class_sizes(len(self.classes)).tolist(), strict=False))

    def group_counts(self, images: ImageSet) -> dict[str, int]:
        """The number of `images` in each group that has any, by its name."""
        groups, counts = np.unique(images.groups[images.groups != NO_GROUP], return_counts=True)
        return {self.group_names[group]: count for group, count in zip(groups, counts.tolist(), strict=True)}

    def summary(self) -> str:
        """The counts, classes, groups, skipped files and notes, to print before any long work."""
        lines = [self.totals()]
        if self.classes:
            classes = [f"{name} ({count:,})" for name, count in self.class_counts(self.train).items()]
            lines.append(f"Classes, with their labelled images: {some(classes, _CLASSES_SHOWN)}.")
        return "\n".join([*lines, *self.group_totals(), *self.remarks()])

    def totals(self) -> str:
        """The number of classes, and of each kind of image."""
        labelled = np.count_nonzero(self.train.labels >= 0)
        others = np.count_nonzero(self.others(self.train))
        of_no_class = f"{others:,} of none of the classes, " if others else ""
        validation = f"{len(self.val):,} validation, " if len(self.val) else ""
        return (
            f"Found {counted(len(self.classes), 'class')}: {labelled:,} labelled, {of_no_class}"
            f"{len(self.train) - labelled - others:,} unlabelled, {validation}{len(self.test):,} test and "
            f"{len(self.skipped):,} skipped images.{self._classes_per_image()}"
        )

    def _classes_per_image(self) -> str:
        is_labelled = self.train.labels >= 0
        if self.train.class_mask is None or not is_labelled.any():
            return ""
        counts = self.train.class_mask[is_labelled].sum(1)
        without_class = int((counts == 0).sum())
        exceptions = f", and none in {counted(without_class, 'case')}" if without_class else ""
        return f" A labelled image has {counts.mean():.1f} classes on average{exceptions}."

    def group_totals(self) -> list[str]:
        """A line on the groups of each split, with the largest first, or nothing if there are no groups."""
        lines = []
        for kind, images in (("training", self.train), ("validation", self.val), ("test", self.test)):
            if not self.group_names or not len(images):
                continue
            counts = self.group_counts(images)
            line = f"The {kind} images are in {counted(len(counts), 'group')}"
            if counts:
                largest_first = sorted(counts, key=lambda name: -counts[name])
                line += ": " + some([f"{name} ({counts[name]:,})" for name in largest_first])
            without_group = len(images) - sum(counts.values())
            if counts and without_group:
                line += f". No group is known for {without_group:,}"
            lines.append(f"{line}.")
        return lines

    def remarks(self) -> list[str]:
        """A line for each reason why files were skipped, and one for each note."""
        by_reason: dict[str, list[str]] = {}
        for path, reason in self.skipped:
            without_details = reason.partition(" (")[0]
            by_reason.setdefault(without_details, []).append(path)
        lines = [f"Skipped {len(paths):,} ({reason}): {some(paths)}" for reason, paths in by_reason.items()]
        return lines + [f"Note: {note}" for note in self.notes]

    def fingerprint(self) -> dict[str, str]:
        """A short hash of each part of the data. It follows the content and its order, but not the paths."""

        def label_bytes(images: ImageSet) -> bytes:
            return images.labels.astype("<i8").tobytes()

        parts = {
            "classes": json.dumps([self.classes, self.descriptions], sort_keys=True).encode(),
            "train images": self.train.all_digests().tobytes(),
            "train labels": label_bytes(self.train),
            "val": self.val.all_digests().tobytes() + label_bytes(self.val),
            "test": self.test.all_digests().tobytes() + label_bytes(self.test),
        }
        return {name: hashlib.sha256(part).hexdigest()[:_FINGERPRINT_LENGTH] for name, part in parts.items()}
