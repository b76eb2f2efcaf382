"""Images that Python holds as NumPy arrays or tensors, alone, in batches or in a DataFrame."""

import os
from collections.abc import Sequence
from typing import Any

import numpy as np
from PIL import Image

from vlssl.data.collection import some
from vlssl.data.deep_pixels import stretch
from vlssl.readers.formats.frames import is_frame
from vlssl.readers.headings import LABEL_HEADINGS, named_column, pick_column
from vlssl.readers.parts import Options
from vlssl.runtime.errors import VlsslError

_BANDS = (1, 3, 4)
_SHAPES = "Give height × width, with 1, 3 or 4 bands before or after those, or a batch of such images."


def is_pixels(value: Any) -> bool:
    """An array or tensor of numbers, and not one of paths or of objects."""
    if hasattr(value, "detach"):
        return hasattr(value, "shape")
    return isinstance(value, np.ndarray) and value.dtype.kind in "buif"


def is_one_image(value: Any) -> bool:
    """Three axes are a batch of grey images only if neither end can be the bands."""
    if not is_pixels(value):
        return False
    shape = value.shape
    return len(shape) < 3 or (len(shape) == 3 and (shape[0] in _BANDS or shape[2] in _BANDS))


def to_image(array: Any) -> Image.Image:
    """Whole numbers run to 255, and floats to 1 or else to 255. Deeper samples are stretched as in a file."""
    if hasattr(array, "detach"):
        array = (array.float() if array.is_floating_point() else array).detach().cpu().numpy()
    if array.ndim < 2 or not is_one_image(array) or not array.size:
        raise VlsslError(f"An array of shape {array.shape} is not an image. {_SHAPES}")
    if array.ndim == 3:
        array = array if array.shape[2] in _BANDS else np.moveaxis(array, 0, 2)
        array = array[..., 0] if array.shape[2] == 1 else array
    if array.dtype == np.uint8:
        return Image.fromarray(array)
    low, high = array.min(), array.max()
    if array.dtype.kind in "bf" and low >= -0.01 and high <= 1.01:  # resizing overshoots a little
        return Image.fromarray((array.clip(0, 1) * 255.0).round().astype(np.uint8))
    if array.dtype != np.uint16 and low >= 0 and high <= 255:
        return Image.fromarray(array.round().astype(np.uint8))
    if array.ndim == 3 and not low >= 0:
        raise VlsslError(
            f"A colour image has values from {low:.3g} to {high:.3g}. Give it before any normalising, "
            "from 0 to 255 or from 0 to 1."
        )
    return stretch(array if array.ndim == 2 else array[..., :3])


def _is_held(value: Any) -> bool:
    return isinstance(value, bytes | Image.Image) or (is_pixels(value) and len(value.shape) > 1)


def _is_column(value: Any) -> bool:
    return isinstance(value, list) or len(getattr(value, "shape", ())) > 0


def is_x_and_y(source: Any) -> bool:
    """`(images, labels)`, as scikit-learn has them."""
    if not isinstance(source, tuple) or len(source) != 2 or not all(map(_is_column, source)):
        return False
    if any(map(is_frame, source)) or not len(source[1]):
        return False
    first = next(iter(source[1]))  # or these are two pairs, or two images
    is_image = _is_held(first) or isinstance(first, os.PathLike) or is_frame(first)
    return not is_image and not (is_one_image(source[0]) and _is_held(source[1]) and len(source[0].shape) < 4)


def _label(value: Any) -> Any:
    """Without the types of arrays and of pandas, whose mark for a gap is no label."""
    if hasattr(value, "tolist"):
        return value.tolist()
    return None if type(value).__name__ == "NAType" else value


def held_column(source: Any) -> Any:
    """The column of a DataFrame that holds images and not their paths, if one does."""
    if not is_frame(source) or source.empty:
        return None
    return next((name for name, cell in source.iloc[0].items() if _is_held(cell)), None)


def as_pairs(source: Any, options: Options, notes: list[str]) -> Any:
    """(image, label) pairs from `(images, labels)` or a DataFrame of images. Anything else stays as it is."""
    images: Sequence[Any]
    if is_x_and_y(source):
        images, labels = source
        if len(images) != len(labels):
            raise VlsslError(
                f"There are {len(images):,} images and {len(labels):,} labels. Give one for each."
            )
    elif (held := held_column(source)) is not None:
        others = {str(name): name for name in source.columns if name != held}
        column = named_column([*others], options.label, "label", "the DataFrame", options.required)
        column = column or pick_column([*others], LABEL_HEADINGS)
        images, labels = source[held], source[others.pop(column)] if column else [None] * len(source)
        if pick_column([*others], ["split"]) or options.group in others:
            raise VlsslError(
                "A DataFrame that holds its images cannot also hold their splits or groups. "
                "Give the test rows as `test`, or save the images and give their paths."
            )
        if others:
            notes.append(f"Did not use these columns of the DataFrame: {some([*map(repr, others)])}.")
    else:
        return source
    pairs = list(zip(images, map(_label, labels), strict=True))
    if not options.multi_label and any(isinstance(label, list) for _, label in pairs):
        raise VlsslError(
            "A label is a list or an array. Give one name or number an image, or multi_label=True."
        )
    if options.multi_label and is_pixels(labels) and len(labels.shape) == 2:
        return _from_matrix(pairs, options.classes)
    return pairs


def _from_matrix(pairs: list[tuple[Any, Any]], classes: Sequence[str]) -> list[tuple[Any, Any]]:
    if len(pairs[0][1]) != len(classes):
        raise VlsslError(f"The labels have {len(pairs[0][1])} columns. Name that many classes, in `classes`.")
    return [
        (image, [name for name, has in zip(classes, row, strict=True) if has] if np.min(row) >= 0 else None)
        for image, row in pairs
    ]
