"""The list of the images that a run began with.

The split is drawn from all the images together, so one that goes missing would change it. With the list, a
resumed run gives such an image its old place back, and a refusal can name the files that differ.
"""

import os
from collections import defaultdict, deque
from dataclasses import replace
from pathlib import Path, PurePath
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet

from vlssl.data.collection import DIGEST, UNLABELLED, Data, ImageSet, counted, some
from vlssl.data.stores import Files
from vlssl.runtime.errors import VlsslError
from vlssl.storage.atomic import replacing
from vlssl.storage.files import check_format
from vlssl.training.lost_images import SPLIT_NAMES, recorded_losses

FORMAT = 1
MANIFEST = "images.parquet"
_SCHEMA = pa.schema(
    {"part": pa.string(), "path": pa.binary(), "digest": pa.string(), "label": pa.string()},
    {"format": str(FORMAT)},
)


class Entry(NamedTuple):
    """One image of the manifest. `label` is the name of its class, if it has one."""

    path: str
    digest: str
    label: str | None


class RunImages(NamedTuple):
    """All that a run reads, before it is split."""

    data: Data
    outside: Data | None

    def splits(self) -> dict[str, ImageSet]:
        """The images by split. Those of `data.outside` count as one more split."""
        splits = {"train": self.data.train, "val": self.data.val, "test": self.data.test}
        if self.outside:  # their labels are never used
            splits["outside"] = self.outside.train.with_labels(np.full(len(self.outside.train), UNLABELLED))
        return splits

    def with_splits(self, splits: dict[str, ImageSet]) -> "RunImages":
        data = replace(self.data, train=splits["train"], val=splits["val"], test=splits["test"])
        return RunImages(data, self.outside and replace(self.outside, train=splits["outside"]))

    def unreadable(self) -> list[str]:
        """The paths of the files that the reader skipped."""
        return [file.path for data in self if data for file in data.skipped]


def _entries(images: ImageSet, classes: list[str]) -> list[Entry]:
    return [
        Entry(images.name(row), images.digest(row), classes[label] if label >= 0 else None)
        for row, label in enumerate(images.labels.tolist())
    ]


def write_manifest(folder: Path, source: RunImages) -> None:
    """Write the list of `source`'s images into the run's folder."""
    rows = [
        {"part": split, "path": os.fsencode(entry.path), "digest": entry.digest, "label": entry.label}
        for split, images in source.splits().items()
        for entry in _entries(images, source.data.classes)
    ]
    with replacing(folder / MANIFEST) as draft, draft.open("wb") as file:
        table = pa.Table.from_pylist(rows, _SCHEMA)
        pyarrow.parquet.write_table(table, file, compression="zstd", write_page_checksum=True)


def _read_manifest(path: Path) -> dict[str, list[Entry]]:
    splits: dict[str, list[Entry]] = defaultdict(list)
    try:
        with path.open("rb") as file:
            table = pyarrow.parquet.ParquetFile(file, page_checksum_verification=True).read()
        check_format(int(table.schema.metadata[b"format"]), FORMAT, path)
        for row in table.to_pylist():
            splits[row["part"]].append(Entry(os.fsdecode(row["path"]), row["digest"], row["label"]))
    except (OSError, pa.ArrowException, ValueError, KeyError, TypeError) as error:
        raise VlsslError(
            f"{path} is damaged. Delete it. The run does not need it if its data is unchanged."
        ) from error
    return splits


def _folder_and_name(path: str) -> tuple[str, ...]:
    """A file's folder and name, which stay when the data is moved."""
    return PurePath(path).parts[-2:]


class _Comparison(NamedTuple):
    """One split as it was recorded and as it is. Images are matched by content and label, not by path."""

    rows: list[int | None]  # for each recorded image its present row, or None if it is missing
    missing: list[Entry]
    added: list[Entry]

    @classmethod
    def of(cls, recorded: list[Entry], present: list[Entry]) -> "_Comparison":
        unmatched: dict[tuple[str, str | None], deque[int]] = defaultdict(deque)
        for row, entry in enumerate(present):
            unmatched[entry.digest, entry.label].append(row)
        rows: list[int | None] = []
        for entry in recorded:
            candidates = unmatched.get((entry.digest, entry.label))
            rows.append(candidates.popleft() if candidates else None)
        missing = [entry for entry, row in zip(recorded, rows, strict=True) if row is None]
        added = [present[row] for copies in unmatched.values() for row in copies]
        return cls(rows, missing, added)

    def without_accidents(self, accidents: set[tuple[str, ...]], classes: list[str]) -> "_Comparison":
        """The differences without the files in `accidents`, except those whose class no longer exists."""
        restorable = [entry for entry in self.missing if entry.label is None or entry.label in classes]
        ignored = {_folder_and_name(entry.path) for entry in restorable} & accidents
        return self._replace(
            missing=[entry for entry in self.missing if _folder_and_name(entry.path) not in ignored],
            added=[entry for entry in self.added if _folder_and_name(entry.path) not in ignored],
        )

    def describe(self, kind: str) -> list[str]:
        """A sentence for each kind of change, with its files."""
        missing_digests = {entry.digest for entry in self.missing}
        added_digests = {entry.digest for entry in self.added}
        missing_names = {_folder_and_name(entry.path) for entry in self.missing}
        added_names = {_folder_and_name(entry.path) for entry in self.added}
        files = defaultdict(list)
        for entry in self.missing:
            if entry.digest not in added_digests and _folder_and_name(entry.path) not in added_names:
                files["Missing"].append(entry.path)
        for entry in self.added:
            if entry.digest in missing_digests:
                files["Relabelled"].append(entry.path)
            else:
                files["Overwritten" if _folder_and_name(entry.path) in missing_names else "Added"].append(
                    entry.path
                )
        noun = f"{kind} image"
        return [f"{change}, {counted(len(paths), noun)}: {some(paths)}." for change, paths in files.items()]


def _with_gaps_filled(images: ImageSet, comparison: _Comparison, classes: list[str]) -> ImageSet:
    """`images` in their old order. Each lost one is there by its old path and digest, and cannot be read."""
    labels = [
        UNLABELLED if entry.label is None else classes.index(entry.label) for entry in comparison.missing
    ]
    lost = ImageSet.of(Files(entry.path for entry in comparison.missing), labels)
    lost = replace(lost, digests=np.array([entry.digest for entry in comparison.missing], DIGEST))
    rows_of_lost = iter(range(len(images), len(images) + len(lost)))
    return ImageSet.join([images, lost]).subset(
        [next(rows_of_lost) if row is None else row for row in comparison.rows]
    )


def restore_lost_images(folder: Path, source: RunImages) -> tuple[RunImages, list[str]]:
    """Put back, as unreadable placeholders, the images that the run in `folder` has lost by accident.

    An accident is a file that has become unreadable, or that the run itself recorded as lost. Any other
    difference from the manifest is a change of the data.

    Returns:
        The images as the run began with them, and no sentences. Or, if the data has changed, `source` as it
        is, and sentences that name the files that differ.
    """
    if not (folder / MANIFEST).exists():
        unreadable = source.unreadable()
        return source, [f"Skipped now: {some(unreadable)}."] if unreadable else []
    recorded = _read_manifest(folder / MANIFEST)
    classes = source.data.classes
    lost_during_run = [image.path for image in recorded_losses(folder)]
    accidents = {_folder_and_name(path) for path in [*source.unreadable(), *lost_during_run]}

    changes = []
    is_identical = True
    comparisons = {}
    splits = source.splits()
    for split, images in splits.items():
        comparison = _Comparison.of(recorded[split], _entries(images, classes))
        comparisons[split] = comparison
        changes += comparison.without_accidents(accidents, classes).describe(SPLIT_NAMES[split])
        is_identical &= comparison.rows == list(range(len(images)))
    if changes or is_identical:
        return source, changes
    restored = {split: _with_gaps_filled(splits[split], comparisons[split], classes) for split in splits}
    return source.with_splits(restored), []
