"""`vlssl.inspect`: what `fit` would read, with no model."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from inspect import Parameter, signature
from itertools import compress
from pathlib import Path
from typing import Any, NamedTuple, overload

import numpy as np
from PIL import Image, PngImagePlugin

from vlssl.data.collection import UNLABELLED, Data, ImageSet, counted
from vlssl.data.contact_sheet import SIDE, contact_sheet
from vlssl.data.tags import spell
from vlssl.project.fitting import Fitting
from vlssl.project.options import is_project
from vlssl.readers.common.sources import Source
from vlssl.readers.options import DataOptions
from vlssl.readers.reading import read_data
from vlssl.readers.resolve.overlap import exact_copies
from vlssl.runtime.errors import VlsslError
from vlssl.storage.atomic import replacing
from vlssl.storage.overwriting import guard

SHEET_ROWS, SHEET_COLUMNS = 60, 8
_SHEET_MARK = "vlssl inspect"


@dataclass(frozen=True)
class FoundImage:
    """`split` is `train`, `val` or `test`. `label` is a class's name, and `group` a group's, or None.

    `labels` lists all of an image's classes, and is None if it is unlabelled. `label` then joins them.
    """

    path: str
    split: str
    label: str | None
    _images: ImageSet = field(repr=False, compare=False)
    _index: int = field(repr=False, compare=False)
    group: str | None = None
    labels: tuple[str, ...] | None = None

    def open(self) -> Image.Image:
        """The RGB picture that training would see."""
        return self._images.open(self._index)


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

    def __init__(self, data: Data) -> None:
        self._classes, self._groups, self._splits = data.classes, data.group_names, _splits(data)

    def __len__(self) -> int:
        return sum(map(len, self._splits.values()))

    @overload
    def __getitem__(self, index: int) -> FoundImage: ...
    @overload
    def __getitem__(self, index: slice) -> list[FoundImage]: ...
    def __getitem__(self, index: int | slice) -> FoundImage | list[FoundImage]:
        place = range(len(self))[index]
        if isinstance(place, range):
            return [self[position] for position in place]
        for split, images in self._splits.items():
            if place < len(images):
                label, group = images.labels[place], images.groups[place]
                labels = tuple(compress(self._classes, images.subset([place]).present(len(self._classes))[0]))
                name = None if label < 0 else labels[0] if images.tags is None else spell(labels)
                return FoundImage(
                    images.name(place),
                    split,
                    name,
                    images,
                    place,
                    self._groups[group] if group >= 0 else None,
                    None if label < 0 else labels,
                )
            place -= len(images)
        raise IndexError(index)


@dataclass(frozen=True, repr=False)
class Inspection:
    """What was found, and what was left out."""

    data: Data

    def __repr__(self) -> str:
        return f"{self.describe_layout()}\n{self.data.summary()}"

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
        return _Images(self.data)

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
        """Files with the same bytes in two splits."""
        sets = _splits(self.data)
        return [
            Duplicate(path, later, copy, earlier)
            for earlier, later in (("train", "val"), ("train", "test"), ("val", "test"))
            for path, copy in exact_copies(sets[earlier], sets[later])
        ]

    def as_json(self) -> dict[str, Any]:
        return {
            "format": 1,
            "layout": self.layout,
            "layout_details": self.data.layout_details,
            "classes": self.classes,
            "counts": self.counts,
            "unlabelled": self.unlabelled,
            **({"groups": self.groups} if self.data.group_names else {}),
            "duplicates": [duplicate._asdict() for duplicate in self.duplicates],
            "skipped": self.skipped,
            "notes": self.notes,
        }

    def contact_sheet(self) -> Image.Image:
        """Evenly spaced pictures of each class and split, decoded as for training."""
        groups = list(self._groups())
        rows = []
        for caption, images, label in groups[:SHEET_ROWS]:
            members = np.flatnonzero(
                images.labels == label if label < 0 or images.tags is None else images.tags[:, label]
            )
            chosen = members[np.linspace(0, len(members) - 1, min(len(members), SHEET_COLUMNS)).astype(int)]
            rows.append(
                (f"{caption}: {counted(len(members), 'image')}", [images.open(i, SIDE) for i in chosen])
            )
        if len(groups) > SHEET_ROWS:
            rows.append((f"and {counted(len(groups) - SHEET_ROWS, 'more row')}, not shown", []))
        return contact_sheet(rows, SHEET_COLUMNS)

    def _groups(self) -> Iterator[tuple[str, ImageSet, int]]:
        if self.unlabelled:
            yield "No label", self.data.train, UNLABELLED
        for label, name in enumerate(self.classes):
            for split, images in _splits(self.data).items():
                if self.counts[split][name] or split == "train":
                    yield f"{name} ({split})", images, label

    def save_sheet(self, path: str | os.PathLike) -> None:
        """Write the contact sheet as a PNG file. Only an earlier sheet is ever replaced."""
        check_sheet(path)
        mark = PngImagePlugin.PngInfo()
        mark.add_text("Software", _SHEET_MARK)
        with replacing(Path(path).expanduser()) as draft:
            self.contact_sheet().save(draft, "PNG", pnginfo=mark)


def check_sheet(path: str | os.PathLike) -> None:
    if not os.fspath(path).lower().endswith(".png"):
        raise VlsslError(f"The contact sheet is a PNG file, so {path} must end in .png.")
    guard(Path(path).expanduser(), _is_sheet, "a contact sheet of vlssl's", "Give --sheet another name.")


def _is_sheet(path: Path) -> bool:
    with Image.open(path, formats=("PNG",)) as old:
        return old.info.get("Software") == _SHEET_MARK


def inspect(source: Source, *, allow_no_classes: bool = False, **options: Any) -> Inspection:
    """Read the data as `fit` and `train` would, and refuse what they would refuse.

    Args:
        source: A folder, a table, an archive, a data set, images that Python holds, or a project.
        allow_no_classes: Whether to accept images that nobody has sorted into classes yet.
        **options: The data options of `fit`: classes, unlabelled, val, test, labels, path_column,
            label_column, group_column, group_level, multi_label, train_split, test_split, encoding and
            accept_guesses.
    """
    checked = DataOptions.of(**options)
    if not is_project(source):
        return Inspection(read_data(source, checked, allow_no_classes=allow_no_classes))
    given = {key: value for key, value in checked.given().items() if value is not None and value is not False}
    fitting = Fitting({"source": source, **given})
    return Inspection(fitting.read(fitting.arguments, allow_no_classes=allow_no_classes))


# `help` and editors then show each option by name, although `DataOptions` alone declares them.
_named = [
    entry for entry in signature(inspect).parameters.values() if entry.kind is not Parameter.VAR_KEYWORD
]
inspect.__signature__ = signature(inspect).replace(  # type: ignore[attr-defined]
    parameters=[*_named, *signature(DataOptions).parameters.values()]
)
