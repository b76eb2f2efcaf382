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

from vlssl.data.collection import DIGEST, Data, ImageSet, counted, some
from vlssl.data.stores import Files
from vlssl.runtime.errors import VlsslError
from vlssl.storage.atomic import replacing
from vlssl.storage.files import check_format
from vlssl.training.lost_images import PART_NAMES, noted_losses

FORMAT = 1
MANIFEST = "images.parquet"
_SCHEMA = pa.schema(
    {"part": pa.string(), "path": pa.binary(), "digest": pa.string(), "label": pa.string()},
    {"format": str(FORMAT)},
)


class Entry(NamedTuple):
    path: str
    digest: str
    label: str | None


class Source(NamedTuple):
    """All that a run reads, before it is split."""

    data: Data
    outside: Data | None

    def parts(self) -> dict[str, ImageSet]:
        parts = {"train": self.data.train, "val": self.data.val, "test": self.data.test}
        if self.outside:  # their labels are never used
            parts["outside"] = self.outside.train.with_labels(np.full(len(self.outside.train), -1))
        return parts

    def with_parts(self, parts: dict[str, ImageSet]) -> "Source":
        data = replace(self.data, train=parts["train"], val=parts["val"], test=parts["test"])
        return Source(data, self.outside and replace(self.outside, train=parts["outside"]))

    def unreadable(self) -> list[str]:
        return [file.path for data in self if data for file in data.skipped]


def _entries(images: ImageSet, classes: list[str]) -> list[Entry]:
    return [
        Entry(images.name(row), images.digest(row), classes[label] if label >= 0 else None)
        for row, label in enumerate(images.labels.tolist())
    ]


def write_manifest(folder: Path, source: Source) -> None:
    rows = [
        {"part": part, "path": os.fsencode(entry.path), "digest": entry.digest, "label": entry.label}
        for part, images in source.parts().items()
        for entry in _entries(images, source.data.classes)
    ]
    with replacing(folder / MANIFEST) as draft, draft.open("wb") as file:
        table = pa.Table.from_pylist(rows, _SCHEMA)
        pyarrow.parquet.write_table(table, file, compression="zstd", write_page_checksum=True)


def _read_manifest(path: Path) -> dict[str, list[Entry]]:
    parts: dict[str, list[Entry]] = defaultdict(list)
    try:
        with path.open("rb") as file:
            table = pyarrow.parquet.ParquetFile(file, page_checksum_verification=True).read()
        check_format(int(table.schema.metadata[b"format"]), FORMAT, path)
        for row in table.to_pylist():
            parts[row["part"]].append(Entry(os.fsdecode(row["path"]), row["digest"], row["label"]))
    except (OSError, pa.ArrowException, ValueError, KeyError, TypeError) as error:
        raise VlsslError(
            f"{path} is damaged. Delete it: a run whose data is unchanged needs none."
        ) from error
    return parts


def _tail(path: str) -> tuple[str, ...]:
    """A file's folder and name, which stay when the data is moved."""
    return PurePath(path).parts[-2:]


class _Matched(NamedTuple):
    """One part of the data, then and now. Images are matched by content and label, wherever they lie."""

    rows: list[int | None]  # for each image then, its row now
    gone: list[Entry]
    new: list[Entry]

    @classmethod
    def of(cls, then: list[Entry], now: list[Entry]) -> "_Matched":
        unmatched: dict[tuple[str, str | None], deque[int]] = defaultdict(deque)
        for row, entry in enumerate(now):
            unmatched[entry.digest, entry.label].append(row)
        rows: list[int | None] = []
        for entry in then:
            candidates = unmatched.get((entry.digest, entry.label))
            rows.append(candidates.popleft() if candidates else None)
        gone = [entry for entry, row in zip(then, rows, strict=True) if row is None]
        return cls(rows, gone, [now[row] for same in unmatched.values() for row in same])

    def describe(self, kind: str) -> list[str]:
        """A sentence for each kind of change, with its files."""
        gone_digests = {entry.digest for entry in self.gone}
        new_digests = {entry.digest for entry in self.new}
        gone_names = {_tail(entry.path) for entry in self.gone}
        new_names = {_tail(entry.path) for entry in self.new}
        files = defaultdict(list)
        for entry in self.gone:
            if entry.digest not in new_digests and _tail(entry.path) not in new_names:
                files["Missing"].append(entry.path)
        for entry in self.new:
            if entry.digest in gone_digests:
                files["Relabelled"].append(entry.path)
            else:
                files["Overwritten" if _tail(entry.path) in gone_names else "Added"].append(entry.path)
        noun = f"{kind} image"
        return [f"{change}, {counted(len(paths), noun)}: {some(paths)}." for change, paths in files.items()]


def _with_gaps_filled(images: ImageSet, matched: _Matched, classes: list[str]) -> ImageSet:
    """`images` in their old order. Each lost one is there by its old path and digest, and cannot be read."""
    labels = [-1 if entry.label is None else classes.index(entry.label) for entry in matched.gone]
    lost = ImageSet.of(Files(entry.path for entry in matched.gone), labels)
    lost = replace(lost, digests=np.array([entry.digest for entry in matched.gone], DIGEST))
    spare_rows = iter(range(len(images), len(images) + len(lost)))
    return ImageSet.join([images, lost]).subset(
        [next(spare_rows) if row is None else row for row in matched.rows]
    )


def restore_lost_images(folder: Path, source: Source) -> tuple[Source, list[str]]:
    """`source` as the run in `folder` began with it, or else unchanged, with sentences on what differs.

    A file that has become unreadable is an accident, and so is one that the run itself found lost.
    Any other difference is a change of the data.
    """
    if not (folder / MANIFEST).exists():
        unreadable = source.unreadable()
        return source, [f"Skipped now: {some(unreadable)}."] if unreadable else []
    recorded = _read_manifest(folder / MANIFEST)
    classes = source.data.classes
    noted = [image.path for image in noted_losses(folder)]
    accidents = {_tail(path) for path in [*source.unreadable(), *noted]}
    parts = source.parts()
    matches = {part: _Matched.of(recorded[part], _entries(images, classes)) for part, images in parts.items()}

    changes = []
    for part, matched in matches.items():
        excused = {_tail(entry.path) for entry in matched.gone if entry.label in (None, *classes)} & accidents
        gone = [entry for entry in matched.gone if _tail(entry.path) not in excused]
        new = [entry for entry in matched.new if _tail(entry.path) not in excused]
        changes += matched._replace(gone=gone, new=new).describe(PART_NAMES[part])
    is_same = all(matched.rows == list(range(len(parts[part]))) for part, matched in matches.items())
    if changes or is_same:
        return source, changes
    restored = {part: _with_gaps_filled(parts[part], matches[part], classes) for part in parts}
    return source.with_parts(restored), []
