"""A `torch` Dataset, whose items are read as they are needed."""

import os
import sys
from collections.abc import Mapping
from typing import Any

import numpy as np
from PIL import Image

from vlssl.data.collection import ImageSet
from vlssl.data.images import ImageInput, digest
from vlssl.readers import arrays
from vlssl.readers.cells import tidy
from vlssl.readers.classes import ClassList, known_classes
from vlssl.readers.headings import LABEL_HEADINGS, PATH_HEADINGS, named_column, pick_column
from vlssl.readers.parts import MULTI_LABEL, Found, Options, Part, label_text
from vlssl.readers.tag_cells import spelt_cells
from vlssl.runtime.console import track
from vlssl.runtime.errors import VlsslError

_READ_TWICE = 16  # items, to find a random transform


def is_dataset(source: object) -> bool:
    data = sys.modules.get("torch.utils.data")  # whoever holds one has imported the library
    return data is not None and isinstance(source, data.Dataset | data.DataLoader)


class _Items:
    """An item is an image, a tuple that starts with an image and its label, or a dict of those."""

    def __init__(self, dataset: Any, options: Options, prefix: str) -> None:
        self._dataset, self._options, self._prefix = dataset, options, prefix

    def __len__(self) -> int:
        return len(self._dataset)

    def name(self, row: int) -> str:
        return f"{self._prefix}/{row}"

    def source(self, row: int) -> ImageInput:
        image = self.item(row)[0]
        if arrays.is_pixels(image):
            return arrays.to_image(image)
        if not isinstance(image, str | os.PathLike | bytes | Image.Image):
            raise VlsslError(
                f"Item {row} of the Dataset holds {type(image).__name__} in place of an image. "
                "Return (image, label), with a PIL image, a tensor, an array or a path."
            )
        return os.path.abspath(image) if isinstance(image, str | os.PathLike) else image

    def item(self, row: int) -> tuple[Any, Any]:
        item, options = self._dataset[row], self._options
        if isinstance(item, Mapping):
            image, label = (
                named_column([*item], asked, kind, "the Dataset", options.required)
                or pick_column([*item], usual)
                for kind, asked, usual in (
                    ("path", options.path, PATH_HEADINGS),
                    ("label", options.label, LABEL_HEADINGS),
                )
            )
            item = item.get(image, item), item.get(label)
        image, label = [*item, None, None][:2] if isinstance(item, tuple | list) else (item, None)
        return image, label.tolist() if label is not None and hasattr(label, "tolist") else label


def _class_names(dataset: Any) -> list[str]:
    """As torchvision's sets list them, also through a Subset or a ConcatDataset."""
    if getattr(dataset, "target_transform", None):
        return []
    if hasattr(dataset, "classes"):
        return [tidy(str(name)) for name in dataset.classes]
    inner = [dataset.dataset] if hasattr(dataset, "dataset") else getattr(dataset, "datasets", [])
    lists = {tuple(names) for part in inner if (names := _class_names(part))}
    if len(lists) > 1:
        raise VlsslError("The parts of the Dataset list different classes. Give their labels as names.")
    return list(*lists)


def read_dataset(dataset: Any, options: Options, prefix: str) -> Found:
    import torch.utils.data

    if isinstance(dataset, torch.utils.data.DataLoader):
        raise VlsslError("vlssl makes its own batches. Give the loader's `dataset`.")
    streams = isinstance(dataset, torch.utils.data.IterableDataset)
    items = _Items(list(dataset) if streams else dataset, options, prefix)
    if any(digest(items.source(row)) != digest(items.source(row)) for row in range(len(items))[:_READ_TWICE]):
        raise VlsslError(
            "The Dataset gives another picture each time an item is read. Remove its random transform, "
            "and give that as data.weak or data.strong."
        )
    labels = [items.item(row)[1] for row in track(range(len(items)), "Reading labels")]
    found = Found(f"the {prefix} Dataset", {}, layout="a torch Dataset")
    if options.multi_label:
        known = ClassList(_class_names(dataset)) if not options.classes else known_classes(options)
        cells = [list(label) if isinstance(label, tuple) else label for label in labels]
        found.splits["train"] = Part.named(items, spelt_cells(cells, known, found.where, found.notes))
        return found
    if any(isinstance(label, list | tuple | dict) for label in labels):
        raise VlsslError(
            f"A label of the Dataset is a list or an array. Give one name or number an image. {MULTI_LABEL}"
        )
    numbers = [-1 if label is None else label for label in labels]
    if all(type(number) is int for number in numbers) and (names := _class_names(dataset)):
        if beyond := [number for number in numbers if not -1 <= number < len(names)]:
            raise VlsslError(
                f"The Dataset has the label {beyond[0]}, but {len(names)} `classes`. Correct it."
            )
        part = Part(ImageSet.of(items, np.array(numbers)), names, ordered=True)
    else:
        part = Part.named(items, [label_text(label) for label in labels])
    found.splits["train"] = part
    return found
