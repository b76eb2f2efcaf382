"""Images that Python holds as NumPy arrays or tensors."""

from collections.abc import Iterable
from enum import Enum
from typing import Any

import numpy as np
from PIL import Image

from vlssl.data.deep_pixels import DeepPixels, find_missing
from vlssl.runtime.errors import VlsslError

_CHANNEL_COUNTS = (1, 3, 4)
_GREY_AXES = 2  # height and width
_COLOUR_AXES = 3  # and the channels
_RGB_CHANNELS = 3
_MAX_8_BIT = 255
_OVERSHOOT = 0.01  # resizing takes floats a little beyond the range from 0 to 1


class _Scale(Enum):
    """What an array's values are taken to run over."""

    UNIT = "from 0 to 1"
    EIGHT_BIT = "from 0 to 255"
    DEEP = "beyond 0 to 255"


def is_pixels(value: Any) -> bool:
    """Whether this is an array or tensor of numbers, and not one of paths or of objects."""
    if hasattr(value, "detach"):
        return hasattr(value, "shape")
    return isinstance(value, np.ndarray) and value.dtype.kind in "buif"


def is_one_image(value: Any) -> bool:
    """Three axes are a batch of grey images only if neither the first nor the last can be the channels."""
    if not is_pixels(value):
        return False
    shape = value.shape
    if len(shape) == _COLOUR_AXES:
        return shape[0] in _CHANNEL_COUNTS or shape[-1] in _CHANNEL_COUNTS
    return len(shape) <= _GREY_AXES


def to_image(array: Any) -> Image.Image | DeepPixels:
    """Convert an array or tensor of shape (H, W), (H, W, C) or (C, H, W).

    Integers run to 255, and floats to 1 or else to 255. Deeper samples keep their depth, as in a file.
    """
    array = _as_numpy(array)
    if array.ndim < _GREY_AXES or not is_one_image(array) or not array.size:
        raise VlsslError(
            f"An array of shape {array.shape} is not an image. "
            "Give height × width, with 1, 3 or 4 bands before or after those, or a batch of such images."
        )
    array = _with_channels_last(array)
    if array.dtype == np.uint8:
        return Image.fromarray(array)
    scale = _scale_of(array)
    if scale is _Scale.UNIT:
        return Image.fromarray((array.clip(0, 1) * float(_MAX_8_BIT)).round().astype(np.uint8))
    if scale is _Scale.EIGHT_BIT:
        return Image.fromarray(array.round().astype(np.uint8))
    low, high = array.min(), array.max()
    if array.ndim == _COLOUR_AXES and not low >= 0:
        raise VlsslError(
            f"A colour image has values from {low:.3g} to {high:.3g}. Give it before any normalising, "
            "from 0 to 255 or from 0 to 1."
        )
    without_alpha = array if array.ndim == _GREY_AXES else array[..., :_RGB_CHANNELS]
    samples = np.array(without_alpha)  # a copy, since the caller may reuse it
    return DeepPixels(samples, find_missing(samples))


def require_one_scale(arrays: Iterable[Any]) -> None:
    """Refuse a data set whose arrays `to_image` would put on different scales, since some would turn black.

    Only an array whose type does not state its scale is looked at. One of zeros is black on any scale.
    """
    first_by_scale: dict[_Scale, np.ndarray] = {}
    for array in map(_as_numpy, arrays):
        if array.dtype not in (np.uint8, np.uint16, bool) and array.any():
            first_by_scale.setdefault(_scale_of(array), array)
    if len(first_by_scale) > 1:
        examples = [
            f"one that reaches {np.nanmax(array):.3g} as {scale.value}"
            for scale, array in first_by_scale.items()
        ]
        raise VlsslError(
            f"The arrays would be read on different scales: {', and '.join(examples)}. "
            "Convert them all to uint8 or to uint16, or scale them all to the range from 0 to 1."
        )


def _as_numpy(array: Any) -> np.ndarray:
    if not hasattr(array, "detach"):
        return array
    tensor = array.float() if array.is_floating_point() else array
    return tensor.detach().cpu().numpy()


def _scale_of(array: np.ndarray) -> _Scale:
    low, high = array.min(), array.max()
    if array.dtype.kind in "bf" and low >= -_OVERSHOOT and high <= 1 + _OVERSHOOT:
        return _Scale.UNIT
    if array.dtype != np.uint16 and low >= 0 and high <= _MAX_8_BIT:
        return _Scale.EIGHT_BIT
    return _Scale.DEEP


def _with_channels_last(array: np.ndarray) -> np.ndarray:
    """An image as (H, W, C), or as (H, W) if it has one channel."""
    if array.ndim == _GREY_AXES:
        return array
    if array.shape[-1] not in _CHANNEL_COUNTS:
        array = np.moveaxis(array, 0, -1)
    return array[..., 0] if array.shape[-1] == 1 else array
