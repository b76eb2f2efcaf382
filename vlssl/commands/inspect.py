"""`vlssl.inspect`: what `fit` would read, with no model."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import compress
from pathlib import Path
from typing import Any, NamedTuple, overload

import numpy as np
from PIL import Image, PngImagePlugin

from vlssl.data.collection import UNLABELLED, Data, ImageSet, OverlapKind, counted
from vlssl.data.contact_sheet import THUMBNAIL_SIDE, contact_sheet
from vlssl.data.conversion import Conversion
from vlssl.data.label_sets import format_label_set
from vlssl.data.overlap import OverlapCounts
from vlssl.options.base import documented_with
from vlssl.options.data import DataOptions
from vlssl.options.fit import FitOptions
from vlssl.project.record import source_paths
from vlssl.project.update import ProjectUpdate
from vlssl.readers.classes.none_of_these import set_apart
from vlssl.readers.common.sources import Source
from vlssl.readers.scale import find_conversion
from vlssl.storage.atomic import replacing
from vlssl.storage.files import check_suffix
from vlssl.storage.overwriting import guard
from vlssl.storage.permissions import restrict_to_sources

SHEET_ROWS = 60  # the most that a contact sheet has
SHEET_COLUMNS = 8
_SHEET_MARK = "vlssl inspect"


@dataclass(frozen=True)
class FoundImage:
    """One image, as the reader found it.

    Attributes:
        path: Its file, or a name such as `train/123` if it has none.
        split: `train`, `val` or `test`.
        label: The name of its class, or None. With several labels an image, it joins them.
        group: The name of its group, or None.
        labels: All of its classes, or None if it is unlabelled.
    """

    path: str
    split: str
    label: str | None
    _images: ImageSet = field(repr=False, compare=False)
    _index: int = field(repr=False, compare=False)
    _conversion: Conversion = field(repr=False, compare=False)
    group: str | None = None
    labels: tuple[str, ...] | None = None

    def open(self) -> Image.Image:
        """The RGB picture that training would see."""
        return self._images.open(self._index, conversion=self._conversion)


class Duplicate(NamedTuple):
    """A held-out image, and a copy of it in an earlier split."""

    path: str
    split: str
    copy: str
    copy_split: str


def _splits(data: Data) -> dict[str, ImageSet]:
    return {"train": data.train, "val": data.val, "test": data.test}


class _Images(Sequence[FoundImage]):
    """Makes each record on demand, since there may be millions."""

    def __init__(self, data: Data, conversion: Conversion) -> None:
        self._conversion = conversion
        self._classes, self._groups, self._splits = data.classes, data.group_names, _splits(data)

    def __len__(self) -> int:
        return sum(map(len, self._splits.values()))

    @overload
    def __getitem__(self, index: int) -> FoundImage: ...
    @overload
    def __getitem__(self, index: slice) -> list[FoundImage]: ...
    def __getitem__(self, index: int | slice) -> FoundImage | list[FoundImage]:
        position = range(len(self))[index]
        if isinstance(position, range):
            return [self[each] for each in position]
        for split, images in self._splits.items():
            if position < len(images):
                return self._found_image(split, images, position)
            position -= len(images)
        raise IndexError(index)

    def _found_image(self, split: str, images: ImageSet, index: int) -> FoundImage:
        label, labels = None, None
        if images.labels[index] != UNLABELLED:
            labels = tuple(compress(self._classes, images.subset([index]).present(len(self._classes))[0]))
            label = labels[0] if images.class_mask is None else format_label_set(labels)
        group_number = images.groups[index]
        group = self._groups[group_number] if group_number >= 0 else None
        return FoundImage(images.name(index), split, label, images, index, self._conversion, group, labels)


@dataclass(frozen=True, repr=False)
class Inspection:
    """What was found, and what was left out."""

    data: Data
    _source_paths: Sequence[str] = ()  # which may hold images that have no file of their own

    def __repr__(self) -> str:
        return f"{self.describe_layout()}\n{self.as_for_fit().summary()}"

    def as_for_fit(self) -> Data:
        """The data as `fit` counts it, in which "none of these" is no class."""
        return self.data if self.data.multi_label else set_apart(self.data)

    def describe_layout(self) -> str:
        """The kind of source, and a line for each thing that gives its labels, splits or groups."""
        return "\n".join([f"Layout: {self.layout}.", *(f"  {line}" for line in self.data.layout_details)])

    @property
    def layout(self) -> str:
        return self.data.layout

    @property
    def classes(self) -> list[str]:
        return self.data.classes

    @property
    def notes(self) -> list[str]:
        return self.data.notes

    @cached_property
    def skipped(self) -> dict[str, str]:
        """The reason for each path."""
        return dict(self.data.skipped)

    @property
    def images(self) -> Sequence[FoundImage]:
        return _Images(self.data, self._conversion)

    @cached_property
    def _conversion(self) -> Conversion:
        return find_conversion(self.data.train)

    @cached_property
    def counts(self) -> dict[str, dict[str, int]]:
        """The labelled images by split, and then by class."""
        return {split: self.data.class_counts(images) for split, images in _splits(self.data).items()}

    @cached_property
    def groups(self) -> dict[str, dict[str, int]]:
        """The images by split, and then by group."""
        return {split: self.data.group_counts(images) for split, images in _splits(self.data).items()}

    @property
    def unlabelled(self) -> int:
        return int(np.count_nonzero(self.data.train.labels == UNLABELLED))

    @cached_property
    def duplicates(self) -> list[Duplicate]:
        """Exact and near copies across splits. Each `copy` is left out, and so is among `skipped`."""
        matches = self.data.overlap.matches if self.data.overlap else []
        return [
            Duplicate(match.held_out_path, match.held_out_split, match.path, match.split)
            for match in matches
            if match.kind is not OverlapKind.GROUP
        ]

    def as_json(self) -> dict[str, Any]:
        overlap = OverlapCounts.of(self.data)
        return {
            "format": 1,
            "layout": self.layout,
            "layout_details": self.data.layout_details,
            "classes": self.classes,
            "counts": self.counts,
            "unlabelled": self.unlabelled,
            **({"groups": self.groups} if self.data.group_names else {}),
            "duplicates": [duplicate._asdict() for duplicate in self.duplicates],
            **({"overlap": overlap.as_json()} if overlap else {}),
            "skipped": self.skipped,
            "notes": self.notes,
        }

    def contact_sheet(self) -> Image.Image:
        """Evenly spaced pictures of each class and split, decoded as for training."""
        all_rows = list(self._sheet_rows())
        rows = []
        for caption, images in all_rows[:SHEET_ROWS]:
            pictures = [images.open(index, THUMBNAIL_SIDE, self._conversion) for index in range(len(images))]
            rows.append((caption, pictures))
        if len(all_rows) > SHEET_ROWS:
            rows.append((f"and {counted(len(all_rows) - SHEET_ROWS, 'more row')}, not shown", []))
        return contact_sheet(rows, SHEET_COLUMNS)

    def _sheet_rows(self) -> Iterator[tuple[str, ImageSet]]:
        """Each row's caption, and the images that it shows."""

        def row(title: str, images: ImageSet, is_member: np.ndarray) -> tuple[str, ImageSet]:
            members = np.flatnonzero(is_member)
            evenly_spaced = np.linspace(0, len(members) - 1, min(len(members), SHEET_COLUMNS)).astype(int)
            return f"{title}: {counted(len(members), 'image')}", images.subset(members[evenly_spaced])

        if self.unlabelled:
            yield row("No label", self.data.train, self.data.train.labels == UNLABELLED)
        for label, name in enumerate(self.classes):
            for split, images in _splits(self.data).items():
                if self.counts[split][name] or split == "train":
                    has_class = (
                        images.labels == label if images.class_mask is None else images.class_mask[:, label]
                    )
                    yield row(f"{name} ({split})", images, has_class)

    def save_sheet(self, path: str | os.PathLike) -> None:
        """Write the contact sheet as a PNG file, which is no more open to other users than its images are.

        Only an earlier sheet is ever replaced.
        """
        check_sheet(path)
        mark = PngImagePlugin.PngInfo()
        mark.add_text("Software", _SHEET_MARK)
        shown = [images.name(index) for _, images in self._sheet_rows() for index in range(len(images))]
        with replacing(Path(path).expanduser()) as draft:
            self.contact_sheet().save(draft, "PNG", pnginfo=mark)
            restrict_to_sources(draft, [*self._source_paths, *self.data.containers, *shown])


def check_sheet(path: str | os.PathLike) -> None:
    """Refuse a path at which no contact sheet can be written."""
    check_suffix(Path(path), "The contact sheet", ".png")
    guard(Path(path).expanduser(), _is_sheet, "a contact sheet of vlssl's", "Give --sheet another name.")


def _is_sheet(path: Path) -> bool:
    with Image.open(path, formats=("PNG",)) as old:
        return old.info.get("Software") == _SHEET_MARK


@documented_with(DataOptions)
def inspect(source: Source, *, allow_no_classes: bool = False, **keywords: Any) -> Inspection:
    """Read the data as `fit` would, and refuse what it would refuse. No model is loaded, and nothing changes.

    The options take the same values as those of `vlssl.fit`.

    Args:
        source: A folder, a table, an archive, a data set, images that Python holds, or a project.
        allow_no_classes: Whether to accept images that nobody has sorted into classes yet.

    Returns:
        The classes, the images with their labels, the files that were skipped, and notes on the reading.
    """
    project = ProjectUpdate(source, FitOptions.of(**DataOptions.of(**keywords).given()))
    data = project.read(allow_no_classes=allow_no_classes)
    return Inspection(data, source_paths(project.source, project.options))
