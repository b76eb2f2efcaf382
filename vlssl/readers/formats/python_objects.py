"""Images that Python holds: a list, (image, label) pairs, `(images, labels)`, a dict, or a DataFrame."""

import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from PIL import Image

from vlssl.data.collection import some
from vlssl.data.images import ImageInput
from vlssl.data.stores import Files, Memory
from vlssl.readers.classes.names import label_text
from vlssl.readers.common.arrays import is_one_image, is_pixels, to_image
from vlssl.readers.common.sources import image_column, is_images_and_labels, is_path
from vlssl.readers.common.walking import images_under
from vlssl.readers.context import Context
from vlssl.readers.layout import Layout
from vlssl.readers.notes import Topic
from vlssl.readers.records import Contents, Labels, Records, as_labels
from vlssl.readers.tables.multi_label import labels_in_cells, means_no_class
from vlssl.readers.tables.sheet import LABEL_HEADINGS, find_column, named_column
from vlssl.runtime.errors import VlsslError

_Pairs = list[tuple[Any, Any]]  # of an image or a folder, and its label as the user gave it


def read(layout: Layout, context: Context) -> Contents:
    source = layout.source
    contents = Contents(layout.name, {})
    declared: list[str] = []
    if is_images_and_labels(source):
        pairs = _paired(source[0], source[1], context)
    elif image_column(source) is not None:
        pairs = _from_frame(source, context, contents)
    elif isinstance(source, Mapping):
        declared = list(filter(None, map(label_text, source)))
        pairs = [(image, label) for label, images in source.items() for image in _as_many(images)]
    else:
        pairs = [_as_pair(item) for item in _as_many(source)]

    given = [label for _, label in pairs]
    if context.options.multi_label:
        known = context.known_classes
        cells = [[label] for label in given] if declared else [_as_cell(label) for label in given]
        labels = labels_in_cells(cells, known, contents.name, contents.notes)
        declared = [name for name in declared if not means_no_class(name, known)]
    else:
        labels = [as_labels(label_text(label)) for label in given]

    images: list[ImageInput] = []
    image_labels: list[Labels | None] = []
    for (item, _), item_labels in zip(pairs, labels, strict=True):
        is_folder = is_path(item) and os.path.isdir(item)
        members = list(images_under(item, contents.skipped)) if is_folder else [as_image(item)]
        if not context.options.scale_each_array:
            context.array_ranges.check(item)
        images += members
        image_labels += [item_labels] * len(members)
    paths = [image for image in images if is_path(image)]
    store = Files(paths) if len(paths) == len(images) else Memory(images, context.prefix)
    contents.splits["train"] = Records.of(store, image_labels, declared)
    return contents


def as_image(item: object) -> ImageInput:
    if is_pixels(item):
        return to_image(item)
    if not isinstance(item, str | os.PathLike | bytes | Image.Image):
        raise VlsslError(
            f"Expected a path, a file's bytes, a PIL image or an array, but got {type(item).__name__}."
        )
    return item


def _as_many(images: Any) -> Iterable[Any]:
    is_one = not isinstance(images, Iterable) or isinstance(images, str | bytes) or is_one_image(images)
    return [images] if is_one else images


def _as_pair(item: Any) -> tuple[Any, Any]:
    return (item[0], item[1]) if isinstance(item, tuple | list) and len(item) == 2 else (item, None)


def _as_cell(label: Any) -> Any:
    return list(label) if isinstance(label, tuple | set | frozenset | np.ndarray) else label


def _from_frame(frame: Any, context: Context, contents: Contents) -> _Pairs:
    images = image_column(frame)
    others = {str(column): column for column in frame.columns if column != images}
    contents.columns = [str(column) for column in frame.columns]
    asked = context.options.label_column
    label_column = named_column(list(others), asked, "label", "the DataFrame", required=context.is_main)
    label_column = label_column or find_column(list(others), LABEL_HEADINGS)
    labels = frame[others.pop(label_column)] if label_column else [None] * len(frame)
    if find_column(list(others), ["split"]) or context.group_column in others:
        raise VlsslError(
            "A DataFrame that holds its images cannot also hold their splits or groups. "
            "Give the test rows as `test`, or save the images and give their paths."
        )
    if others:
        unused = some([repr(column) for column in others])
        contents.notes.add(Topic.FILES, f"Did not use these columns of the DataFrame: {unused}.")
    return _paired(frame[images], labels, context)


def _paired(images: Sequence[Any], labels: Any, context: Context) -> _Pairs:
    if len(images) != len(labels):
        raise VlsslError(f"There are {len(images):,} images and {len(labels):,} labels. Give one for each.")
    plain_labels = [_plain(label) for label in labels]
    if not context.options.multi_label and any(isinstance(label, list) for label in plain_labels):
        raise VlsslError(
            "A label is a list or an array. Give one name or number an image, or multi_label=True."
        )
    if context.options.multi_label and is_pixels(labels) and len(labels.shape) == 2:
        plain_labels = _from_matrix(plain_labels, context.listed_names)
    return list(zip(images, plain_labels, strict=True))


def _plain(label: Any) -> Any:
    """A label without the types of NumPy, torch and pandas. pandas' missing value becomes None."""
    if hasattr(label, "tolist"):
        return label.tolist()
    return None if type(label).__name__ == "NAType" else label


def _from_matrix(rows: list[list[float]], classes: Sequence[str]) -> list[list[str] | None]:
    """Read a matrix of shape (n_images, n_classes). A row with a negative number or NaN is unlabelled."""
    if len(rows[0]) != len(classes):
        raise VlsslError(f"The labels have {len(rows[0])} columns. Name that many classes, in `classes`.")
    labels = []
    for row in rows:
        present = [name for name, flag in zip(classes, row, strict=True) if flag]
        labels.append(present if np.min(row) >= 0 else None)
    return labels
