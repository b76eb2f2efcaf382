"""A `torch` Dataset, whose items are read as they are needed."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

from PIL import Image

from vlssl.data.collection import UNLABELLED, ImageSet
from vlssl.data.images import ImageInput, digest
from vlssl.options.data import DataOptions
from vlssl.readers.classes.matching import ClassList
from vlssl.readers.classes.names import label_text
from vlssl.readers.common.arrays import is_pixels, to_image
from vlssl.readers.common.text import tidy
from vlssl.readers.context import Context
from vlssl.readers.layout import Layout
from vlssl.readers.notes import Notes
from vlssl.readers.records import Contents, Records, as_labels
from vlssl.readers.tables.multi_label import labels_in_cells
from vlssl.readers.tables.sheet import (
    LABEL_HEADINGS,
    MULTI_LABEL_CURE,
    PATH_HEADINGS,
    find_column,
    named_column,
)
from vlssl.runtime.console import track
from vlssl.runtime.errors import VlsslError

_ITEMS_READ_TWICE = 16  # to find a random transform


class _Items:
    """A store of images. An item is an image, a tuple that starts with an image and its label, or a dict."""

    def __init__(self, dataset: Any, context: Context) -> None:
        # Only plain values are kept, because a store is sent to every worker of a loader.
        self._dataset, self._prefix, self._is_main = dataset, context.prefix, context.is_main
        self._image_key, self._label_key = context.options.path_column, context.options.label_column

    def __len__(self) -> int:
        return len(self._dataset)

    def name(self, row: int) -> str:
        return f"{self._prefix}/{row}"

    def source(self, row: int) -> ImageInput:
        image, _ = self.image_and_label(row)
        if is_pixels(image):
            return to_image(image)
        if not isinstance(image, str | os.PathLike | bytes | Image.Image):
            raise VlsslError(
                f"Item {row} of the Dataset holds {type(image).__name__} in place of an image. "
                "Return (image, label), with a PIL image, a tensor, an array or a path."
            )
        return os.path.abspath(image) if isinstance(image, str | os.PathLike) else image

    def image_and_label(self, row: int) -> tuple[Any, Any]:
        item = self._dataset[row]
        if isinstance(item, Mapping):
            image = item.get(self._key(item, self._image_key, "path", PATH_HEADINGS), item)
            label = item.get(self._key(item, self._label_key, "label", LABEL_HEADINGS))
        elif isinstance(item, tuple | list):
            image, label = [*item, None, None][:2]
        else:
            image, label = item, None
        return image, label.tolist() if label is not None and hasattr(label, "tolist") else label

    def _key(self, item: Mapping, asked: str | None, kind: str, usual: Sequence[str]) -> str | None:
        keys = list(item)
        return named_column(keys, asked, kind, "the Dataset", required=self._is_main) or find_column(
            keys, usual
        )


def read(layout: Layout, context: Context) -> Contents:
    notes = Notes()
    return Contents(layout.name, {"train": _read_records(layout.source, context, notes)}, notes)


def images_and_classes(dataset: Any) -> tuple[ImageSet, list[str]]:
    """A Dataset by itself. Stored runs hash this, so the order of the classes must not change."""
    records = _read_records(dataset, Context(DataOptions(scale_each_array=True), is_main=False), Notes())
    if records.ordered:
        return records.images, list(records.declared)
    classes = sorted(records.class_names())
    return records.to_images(classes.index, len(classes)), classes


def _read_records(dataset: Any, context: Context, notes: Notes) -> Records:
    import torch.utils.data

    if isinstance(dataset, torch.utils.data.DataLoader):
        raise VlsslError("vlssl makes its own batches. Give the loader's `dataset`.")
    is_stream = isinstance(dataset, torch.utils.data.IterableDataset)
    items = _Items(list(dataset) if is_stream else dataset, context)
    for row in range(min(len(items), _ITEMS_READ_TWICE)):
        if digest(items.source(row)) != digest(items.source(row)):
            raise VlsslError(
                "The Dataset gives another picture each time an item is read. Remove its random transform, "
                "and give that as data.weak or data.strong."
            )
    labels = []
    for row in track(range(len(items)), "Reading labels"):
        image, label = items.image_and_label(row)
        if not context.options.scale_each_array:
            context.array_ranges.check(image)
        labels.append(label)

    if context.options.multi_label:
        known = context.known_classes if context.listed_names else ClassList(_class_names(dataset))
        cells = [list(label) if isinstance(label, tuple) else label for label in labels]
        return Records.of(items, labels_in_cells(cells, known, f"the {context.prefix} Dataset", notes))
    if any(isinstance(label, list | tuple | dict) for label in labels):
        raise VlsslError(
            "A label of the Dataset is a list or an array. Give one name or number an image. "
            + MULTI_LABEL_CURE
        )
    numbers = [UNLABELLED if label is None else label for label in labels]
    classes = _class_names(dataset) if all(type(number) is int for number in numbers) else []
    if not classes:
        return Records.of(items, [as_labels(label_text(label)) for label in labels])
    for number in numbers:
        if not UNLABELLED <= number < len(classes):
            raise VlsslError(f"The Dataset has the label {number}, but {len(classes)} `classes`. Correct it.")
    return Records.numbered(ImageSet.of(items, numbers), classes)


def _class_names(dataset: Any) -> list[str]:
    """The classes as torchvision's data sets list them, also through a Subset or a ConcatDataset."""
    if getattr(dataset, "target_transform", None):
        return []
    if hasattr(dataset, "classes"):
        return [tidy(str(name)) for name in dataset.classes]
    parts = [dataset.dataset] if hasattr(dataset, "dataset") else getattr(dataset, "datasets", [])
    lists = {tuple(_class_names(part)) for part in parts} - {()}
    if len(lists) > 1:
        raise VlsslError("The parts of the Dataset list different classes. Give their labels as names.")
    return list(lists.pop()) if lists else []
