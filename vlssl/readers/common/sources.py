"""Telling apart the kinds of object that a user can give as a source, without importing their libraries.

Whoever holds a DataFrame or a Dataset has imported its library, so `sys.modules` is enough.
"""

import os
import sys
from collections.abc import Mapping
from typing import Any, TypeGuard

from PIL import Image

from vlssl.readers.common.arrays import is_one_image, is_pixels

# A path, the id of a data set, a data set, a DataFrame, a list of images or of (image, label) pairs,
# `(images, labels)`, or a dict from each class to its images.
Source = Any


def is_path(source: object) -> TypeGuard[str | os.PathLike]:
    return isinstance(source, str | os.PathLike)


def is_frame(source: object) -> bool:
    pandas = sys.modules.get("pandas")
    return pandas is not None and isinstance(source, pandas.DataFrame)


def is_hugging_face_dataset(source: object) -> bool:
    datasets = sys.modules.get("datasets")
    return datasets is not None and isinstance(source, datasets.Dataset | datasets.DatasetDict)


def is_torch_dataset(source: object) -> bool:
    data = sys.modules.get("torch.utils.data")
    return data is not None and isinstance(source, data.Dataset | data.DataLoader)


def _is_image_in_memory(value: Any) -> bool:
    return isinstance(value, bytes | Image.Image) or (is_pixels(value) and len(value.shape) > 1)


def image_column(source: Any) -> Any:
    """The column of a DataFrame that holds the images themselves, or None."""
    if not is_frame(source) or source.empty:
        return None
    for column, cell in source.iloc[0].items():
        if _is_image_in_memory(cell):
            return column
    return None


def is_images_and_labels(source: Any) -> bool:
    """Whether this is `(images, labels)`, like scikit-learn's `(X, y)`, and not two images or two pairs."""
    if not isinstance(source, tuple) or len(source) != 2:
        return False
    for column in source:
        is_sequence = isinstance(column, list) or len(getattr(column, "shape", ())) > 0
        if not is_sequence or is_frame(column):
            return False
    images, labels = source
    if not len(labels):
        return False
    first_label = next(iter(labels))
    if _is_image_in_memory(first_label) or isinstance(first_label, os.PathLike) or is_frame(first_label):
        return False
    are_two_images = is_one_image(images) and _is_image_in_memory(labels)
    return not are_two_images


def as_sources(sources: Any) -> list[Source]:
    """One source of labels, or several, as a list."""
    tests = (is_path, is_frame, is_hugging_face_dataset, is_torch_dataset, is_images_and_labels)
    if isinstance(sources, Mapping) or any(test(sources) for test in tests):
        return [sources]
    return list(sources)
