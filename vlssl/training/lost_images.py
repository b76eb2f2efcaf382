"""Handles image files that vanish, break or are overwritten during a run.

The run goes on without a few of them, and records which. It stops if it loses more than half of a split or of
a class's labels, or if a validation or test image is replaced by another picture.
"""

import os
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import TypeVar

import numpy as np

from vlssl.data.collection import Data, ImageSet, counted, some
from vlssl.data.images import ImageInput, UnreadableImage
from vlssl.data.pinning import StoreOver, pinned
from vlssl.features.changed_files import ImagesLost
from vlssl.readers import checks
from vlssl.runtime import processes
from vlssl.runtime.console import warn
from vlssl.runtime.errors import VlsslError
from vlssl.storage.files import write_json
from vlssl.storage.stored import Stored

FORMAT = 1
LOST_IMAGES = "lost_images.json"
OVERWRITTEN = "overwritten with another picture"
RESTORE = "Restore them, and run the same command to resume."
SPLIT_NAMES = {"train": "training", "val": "validation", "test": "test", "outside": "outside"}

T = TypeVar("T")
Stamp = tuple[int, int, int]  # a file's size, and the times of its last write and change


class DataLost(VlsslError):
    """The run cannot go on with the data as it now is. Every process of a launch raises it together."""


def raise_on_all_processes(failure: str | None) -> None:
    """Raise `DataLost` if any process has a `failure`, which says why it could not load its batches."""
    for message in filter(None, processes.collect(failure)):
        raise DataLost(message)


class LostImage(Stored):
    """One entry of lost_images.json."""

    part: str  # the split: train, val or test
    path: str
    digest: str
    reason: str


class _LostImages(Stored):
    format: int
    images: list[LostImage]


def recorded_losses(folder: Path) -> list[LostImage]:
    """The images that the run has gone on without."""
    path = folder / LOST_IMAGES
    return _LostImages.read(path, FORMAT).images if path.exists() else []


def _is_more_than_half(lost: int, total: int) -> bool:
    """A run cannot go on without more than half of a class's labels, or of a split."""
    return 2 * lost > total


def _paths_with_reasons(lost: list[LostImage]) -> str:
    return some([f"{image.path} ({image.reason})" for image in lost])


def _class_lost(name: str, total: int, files: list[str]) -> DataLost:
    return DataLost(
        f"The class {name!r} has lost {len(files):,} of its {counted(total, 'labelled image')}: "
        f"{some(files)}. {RESTORE}"
    )


class _CheckedPool(StoreOver):
    """Reads the pool's images, and raises `DataLost` once most of a class's labelled ones are lost."""

    def __init__(self, data: Data) -> None:
        super().__init__(pinned(data.train, data.train.digests))
        self._classes = data.classes
        self._tolerated_rows: set[int] = set()

    def source(self, row: int) -> ImageInput:
        try:
            return self._images.source(row)
        except UnreadableImage:
            if self._images.labels[row] >= 0 and row not in self._tolerated_rows:
                self._check_class(self._images.labels[row])
                self._tolerated_rows.add(row)
            raise

    def _is_readable(self, row: int) -> bool:
        try:
            self._images.source(row)
        except UnreadableImage:
            return False
        return True

    def _check_class(self, label: int) -> None:
        labels = self._images.labels
        members = np.flatnonzero(labels == label).tolist()
        labelled = np.flatnonzero(labels >= 0).tolist()
        lost = [self.name(row) for row in members if not self._is_readable(row)]
        # If no class has an image left, the data as a whole has gone, and the loader says that.
        if _is_more_than_half(len(lost), len(members)) and any(map(self._is_readable, labelled)):
            raise _class_lost(self._classes[label], len(members), lost)


def checked_pool(data: Data) -> ImageSet:
    """The training images for the loader. Opening one fails if its content has changed since it was read."""
    return replace(ImageSet.of(_CheckedPool(data), data.train.labels), digests=data.train.digests)


def _faults(images: ImageSet) -> list[str | None]:
    """For each image, why it is no longer what its digest says, or None."""
    readable, skipped = checks.check(images)
    reasons = dict(skipped)
    digests = iter(readable.digests)
    faults = [reasons.get(images.name(row)) for row in range(len(images))]
    for row, fault in enumerate(faults):
        if not fault and next(digests).decode() != images.digest(row):
            faults[row] = OVERWRITTEN
    return faults


def readable_mask(images: ImageSet) -> np.ndarray:
    """A mask of the images that are as they were when checked. Every process of a launch must ask."""
    faults = processes.collect(_faults(images) if processes.is_main() else [])[0]
    return np.array([fault is None for fault in faults], bool)


def _stamp(path: str) -> Stamp | None:
    try:
        status = os.stat(path)
    except OSError:
        return None
    return status.st_size, status.st_mtime_ns, status.st_ctime_ns


class ImageAudit:
    """Checks a run's image files between steps. A file is read again only if its size or times have changed.

    Every process of a distributed run makes the same calls, and gets the main process's answers.

    Args:
        data: The run's images.
        folder: The run's folder, where the losses are recorded.
    """

    def __init__(self, data: Data, folder: Path) -> None:
        self.data = data
        self.folder = folder
        self._stamps: dict[str, dict[int, Stamp | None]] = {"train": {}, "val": {}, "test": {}}
        self._lost: dict[str, dict[int, LostImage]] = {split: {} for split in self._stamps}
        self._reported_paths: set[str] = set()
        self._scan(whole_pool=True)

    def _scan(self, whole_pool: bool) -> None:
        """Update the lost images. The unlabelled ones are checked only with `whole_pool`."""
        if processes.is_main():
            for split in self._stamps:
                images = self.data.splits()[split]
                self._scan_split(split, images, np.flatnonzero((images.labels >= 0) | whole_pool).tolist())
        self._lost = processes.collect(self._lost)[0]

    def _scan_split(self, split: str, images: ImageSet, rows: list[int]) -> None:
        known_stamps = self._stamps[split]
        lost = self._lost[split]
        names = {row: images.name(row) for row in rows}
        paths = {row: name for row, name in names.items() if os.path.isabs(name)}  # the others are not files
        stamps = {row: _stamp(path) for row, path in paths.items()}
        changed = [
            row for row, stamp in stamps.items() if row not in known_stamps or known_stamps[row] != stamp
        ]
        if not changed:
            return
        for row, fault in zip(changed, _faults(images.subset(changed)), strict=True):
            known_stamps[row] = stamps[row]
            lost.pop(row, None)
            if fault:
                lost[row] = LostImage(part=split, path=paths[row], digest=images.digest(row), reason=fault)

    def present(self, split: str) -> np.ndarray:
        """A mask (images,) of those in the split that were intact at the last check."""
        mask = np.ones(len(self.data.splits()[split]), bool)
        mask[list(self._lost[split])] = False
        return mask

    def readable(self, split: str) -> ImageSet:
        """The split's intact images. Opening one fails if its content has changed since."""
        images = self.data.splits()[split].subset(self.present(split))
        return pinned(images, images.digests)

    def lost_counts(self) -> dict[str, int]:
        """The number of lost images in each split that has any."""
        return {split: len(lost) for split, lost in self._lost.items() if lost}

    def check(self, *, whole_pool: bool = True) -> None:
        """Check the files again, and report and record any losses.

        Raises:
            DataLost: If the run cannot go on without the lost images.
        """
        self._scan(whole_pool)
        self._check_classes()
        for split in self._lost:
            self._check_split(split)
        if self.lost_counts():
            processes.on_main(self._record_losses)

    def _check_split(self, split: str) -> None:
        lost = list(self._lost[split].values())
        total = len(self.data.splits()[split])
        kind = SPLIT_NAMES[split]
        overwritten = [image.path for image in lost if image.reason == OVERWRITTEN]
        if overwritten and split != "train":
            raise DataLost(
                f"Other pictures have replaced {counted(len(overwritten), f'{kind} image')} during the "
                f"run: {some(overwritten)}. {RESTORE}"
            )
        share = f"{len(lost):,} of {total:,} {kind} images"
        if _is_more_than_half(len(lost), total):
            raise DataLost(f"{share} are lost: {_paths_with_reasons(lost)}. {RESTORE}")
        unreported = [image for image in lost if image.path not in self._reported_paths]
        if unreported:
            self._reported_paths |= {image.path for image in unreported}
            warn(f"The run goes on without {share}: {_paths_with_reasons(unreported)}.")

    def retry_without_lost_images(self, scoring: Callable[[], T]) -> T:
        """Run `scoring`, which reads `readable` images, and run it again if one is lost meanwhile."""
        while True:
            known = self.lost_counts()
            try:
                return scoring()
            except (UnreadableImage, ImagesLost):
                self.check()
                if self.lost_counts() == known:
                    raise

    def _check_classes(self) -> None:
        labels = self.data.train.labels
        lost = self._lost["train"]
        for label in sorted({labels[row] for row in lost if labels[row] >= 0}):
            files = [f"{image.path} ({image.reason})" for row, image in lost.items() if labels[row] == label]
            total = int((labels == label).sum())
            if _is_more_than_half(len(files), total):
                raise _class_lost(self.data.classes[label], total, files)

    def _record_losses(self) -> None:
        """Add the lost images to lost_images.json, so that resuming does not take them for changed data."""
        images = recorded_losses(self.folder)
        for lost in self._lost.values():
            images += lost.values()
        distinct = {(image.part, image.path): image for image in images}
        content = _LostImages(format=FORMAT, images=list(distinct.values()))
        write_json(self.folder / LOST_IMAGES, content.as_json())
