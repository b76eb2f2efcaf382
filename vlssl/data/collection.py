"""Sets of images with their labels, and the three sets that a run reads."""

import hashlib
import json
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from PIL import Image

from vlssl.data.images import ImageInput, digest, open_image
from vlssl.data.stores import Store

UNLABELLED = NO_GROUP = -1
NONE_OF_THESE = "none of these"  # the reserved label of an image that belongs to no class
DIGEST = np.dtype("S32")


class Skipped(NamedTuple):
    path: str
    reason: str


@dataclass(frozen=True, eq=False, repr=False)
class ImageSet:
    """Images in order, as a few arrays. `labels` indexes a list of classes, and -1 is no label.

    With several labels an image, `tags` holds each one's classes, and `labels` is 0 for all that have tags.
    """

    stores: tuple[Store, ...]
    places: np.ndarray  # one (store, row) pair an image
    labels: np.ndarray
    digests: np.ndarray  # empty strings until the images have been checked
    groups: np.ndarray  # such as patients: numbers that all sets of one `Data` share, and -1 for none
    tags: np.ndarray | None = None  # images × classes, true where present

    @classmethod
    def of(cls, store: Store, labels: ArrayLike | None = None) -> "ImageSet":
        count = len(store)
        places = np.stack([np.zeros(count, np.int32), np.arange(count, dtype=np.int32)], axis=1)
        none = np.full(count, UNLABELLED, np.int64)
        images = cls((store,), places, none, np.zeros(count, DIGEST), none.copy())
        return images if labels is None else images.with_labels(labels)

    @classmethod
    def join(cls, sets: Sequence["ImageSet"]) -> "ImageSet":
        stores: tuple[Store, ...] = ()
        places = [np.zeros((0, 2), np.int32)]
        for images in sets:
            places.append(images.places + np.array([len(stores), 0], np.int32))
            stores += images.stores
        labels = np.concatenate([np.zeros(0, np.int64), *(images.labels for images in sets)])
        digests = np.concatenate([np.zeros(0, DIGEST), *(images.digests for images in sets)])
        groups = np.concatenate([np.zeros(0, np.int64), *(images.groups for images in sets)])
        widths = [images.tags.shape[1] for images in sets if images.tags is not None]
        tags = np.concatenate([images.present(max(widths)) for images in sets]) if widths else None
        return cls(stores, np.concatenate(places), labels, digests, groups, tags)

    def __len__(self) -> int:
        return len(self.labels)

    def __repr__(self) -> str:
        return f"ImageSet({len(self)} images, {np.count_nonzero(self.labels >= 0)} labelled)"

    def name(self, index: int) -> str:
        """A file's absolute path, or a name such as `train/123`."""
        store, row = self.places[index].tolist()
        return self.stores[store].name(row)

    def source(self, index: int) -> ImageInput:
        store, row = self.places[index].tolist()
        return self.stores[store].source(row)

    def path(self, index: int) -> Path | None:
        source = self.source(index)
        return Path(source) if isinstance(source, str) else None

    def open(self, index: int, min_side: int | None = None) -> Image.Image:
        return open_image(self.source(index), min_side)

    def digest(self, index: int) -> str:
        return self.digests[index].decode() or digest(self.source(index))

    def subset(self, indices: ArrayLike) -> "ImageSet":
        """The images at these indices, or where this mask is true."""
        chosen = np.asarray(indices)
        chosen = chosen if chosen.dtype == bool else chosen.astype(np.int64)
        places, labels, digests = self.places[chosen], self.labels[chosen], self.digests[chosen]
        tags = None if self.tags is None else self.tags[chosen]
        return ImageSet(self.stores, places, labels, digests, self.groups[chosen], tags)

    def present(self, n_classes: int) -> np.ndarray:
        """Images × classes, true where an image is labelled with the class."""
        if self.tags is None:
            return self.labels[:, None] == np.arange(n_classes)
        return np.pad(self.tags, [(0, 0), (0, n_classes - self.tags.shape[1])])

    def class_sizes(self, n_classes: int) -> np.ndarray:
        if self.tags is None:
            return np.bincount(self.labels + 1, minlength=n_classes + 1)[1:]
        return self.present(n_classes).sum(0)

    def relabelled(self, places: Sequence[int | None], n_classes: int) -> "ImageSet":
        """With each class at a new place, or at None. An image that loses all its classes is unlabelled."""
        if self.tags is None:
            table = np.array([UNLABELLED if place is None else place for place in places] + [UNLABELLED])
            return self.with_labels(table[self.labels])
        tags = np.zeros((len(self), n_classes), bool)
        for column, place in zip(self.tags.T, places, strict=False):
            if place is not None:
                tags[:, place] |= column
        lost = self.tags.any(1) & ~tags.any(1)
        return replace(self, labels=np.where(lost, UNLABELLED, self.labels), tags=tags)

    def with_labels(self, labels: ArrayLike) -> "ImageSet":
        array = np.array(labels, dtype=np.int64)
        if array.shape != self.labels.shape:
            raise ValueError(f"Got labels of shape {array.shape} for {len(self)} images.")
        return replace(self, labels=array)


def counted(count: int, noun: str) -> str:
    """'1 image', '1,200 images', '2 classes'."""
    return f"{count:,} {noun}" + ("" if count == 1 else "es" if noun.endswith("s") else "s")


def some(items: Sequence[str], limit: int = 5) -> str:
    """The first few items, for a message."""
    return ", ".join(items[:limit]) + (f" and {len(items) - limit:,} more" if len(items) > limit else "")


@dataclass(frozen=True)
class Data:
    """What was found. `train` holds the labelled and the unlabelled images together."""

    classes: list[str]
    descriptions: dict[str, str]
    train: ImageSet
    val: ImageSet
    test: ImageSet
    skipped: list[Skipped] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    layout: str = "images in memory"
    group_names: list[str] = field(default_factory=list)  # which the images' `groups` index
    none_of_these: np.ndarray = field(default_factory=lambda: np.zeros(0, DIGEST))  # digests; see `others`
    layout_details: list[str] = field(default_factory=list)  # what gives the labels, splits and groups
    groups_are_recognised: bool = False  # by their usual names, and not stated by the user

    def others(self, images: ImageSet) -> np.ndarray:
        """A mask of the images that have no class because a person said that none fits."""
        return (images.labels < 0) & np.isin(images.digests, self.none_of_these)

    @property
    def multi_label(self) -> bool:
        return self.train.tags is not None

    def class_counts(self, images: ImageSet) -> dict[str, int]:
        return dict(zip(self.classes, images.class_sizes(len(self.classes)).tolist(), strict=False))

    def summary(self) -> str:
        """Counts, classes, skipped files and notes, to print before long work."""
        classes = [f"{name} ({count:,})" for name, count in self.class_counts(self.train).items()]
        listed = [f"Classes, with their labelled images: {some(classes, 30)}."] if classes else []
        return "\n".join([self.totals(), *listed, *self.group_totals(), *self.remarks()])

    def group_counts(self, images: ImageSet) -> dict[str, int]:
        numbers, counts = np.unique(images.groups[images.groups != NO_GROUP], return_counts=True)
        return {self.group_names[n]: count for n, count in zip(numbers, counts.tolist(), strict=True)}

    def group_totals(self) -> list[str]:
        """A line for each split, if there are groups."""
        lines = []
        for kind, images in (("training", self.train), ("validation", self.val), ("test", self.test)):
            if self.group_names and len(images):
                counts = self.group_counts(images)
                sizes = [f"{name} ({counts[name]:,})" for name in sorted(counts, key=lambda n: -counts[n])]
                alone = len(images) - sum(counts.values())
                lines.append(
                    f"The {kind} images are in {counted(len(counts), 'group')}"
                    + (f": {some(sizes)}" if sizes else "")
                    + (f". No group is known for {alone:,}." if alone and sizes else ".")
                )
        return lines

    def totals(self) -> str:
        labelled = np.count_nonzero(self.train.labels >= 0)
        validation = f"{len(self.val):,} validation, " if len(self.val) else ""
        return (
            f"Found {counted(len(self.classes), 'class')}: {labelled:,} labelled, "
            f"{len(self.train) - labelled:,} unlabelled, {validation}{len(self.test):,} test and "
            f"{len(self.skipped):,} skipped images.{self._tag_totals()}"
        )

    def _tag_totals(self) -> str:
        if self.train.tags is None or not len(sizes := self.train.tags[self.train.labels >= 0].sum(1)):
            return ""
        bare = f", and none in {counted(int((sizes == 0).sum()), 'case')}" if not sizes.all() else ""
        return f" A labelled image has {sizes.mean():.1f} classes on average{bare}."

    def remarks(self) -> list[str]:
        """A line for each reason to skip files, and for each note."""
        by_reason: dict[str, list[str]] = {}
        for path, reason in self.skipped:
            by_reason.setdefault(reason.partition(" (")[0], []).append(path)
        lines = [f"Skipped {len(paths):,} ({reason}): {some(paths)}" for reason, paths in by_reason.items()]
        return lines + [f"Note: {note}" for note in self.notes]

    def fingerprint(self) -> dict[str, str]:
        """Short hashes that change with the content and its order, but not with where it lies."""

        def content(images: ImageSet) -> bytes:
            if (images.digests != b"").all():
                return images.digests.tobytes()
            return "".join(images.digest(index) for index in range(len(images))).encode()

        parts = {
            "classes": json.dumps([self.classes, self.descriptions], sort_keys=True).encode(),
            "train images": content(self.train),
            "train labels": self.train.labels.astype("<i8").tobytes(),
            "val": content(self.val) + self.val.labels.astype("<i8").tobytes(),
            "test": content(self.test) + self.test.labels.astype("<i8").tobytes(),
        }
        return {name: hashlib.sha256(part).hexdigest()[:12] for name, part in parts.items()}
