"""Images that Python holds as NumPy arrays or tensors."""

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
_NEARLY_BLACK = 8  # fractions that stay below this level are no picture on a scale up to 255


class _Scale(Enum):
    """How the values of an array are read, if its type does not say."""

    UNIT = "from 0 to 1"
    BYTE = "from 0 to 255"
    DEEP = "as measurements beyond 8 bits"


def _scale_of(array: np.ndarray) -> _Scale:
    low, high = array.min(), array.max()
    if array.dtype.kind in "bf" and low >= -_OVERSHOOT and high <= 1 + _OVERSHOOT:
        return _Scale.UNIT
    return _Scale.BYTE if array.dtype != np.uint16 and low >= 0 and high <= _MAX_8_BIT else _Scale.DEEP


def _as_numpy(array: Any) -> np.ndarray:
    if not hasattr(array, "detach"):
        return array
    tensor = array.float() if array.is_floating_point() else array
    return tensor.detach().cpu().numpy()


class ArrayRanges:
    """Refuses arrays that `to_image`, which sees them one at a time, would read on different scales."""

    _CURE = (
        "Convert them all to uint8, or to floats from 0 to 1. If they are measurements, convert them to "
        "uint16 or save them as TIFF files, which share one scale."
    )

    def __init__(self) -> None:
        self._first: dict[bool, tuple[_Scale, str]] = {}  # for floats and for integers

    def check(self, image: Any) -> None:
        """Compare an image with those before it. Anything but an array passes."""
        if not is_one_image(image):
            return
        array = _as_numpy(image)
        if array.dtype in (np.bool_, np.uint8, np.uint16) or not array.any():
            return
        scale, values = _scale_of(array), f"values from {array.min():.4g} to {array.max():.4g}"
        first_scale, first_values = self._first.setdefault(array.dtype.kind == "f", (scale, values))
        if scale is not first_scale:
            raise VlsslError(
                f"The arrays would be read on different scales: one with {first_values} {first_scale.value}, "
                f"and one with {values} {scale.value}. {self._CURE}"
            )
        if scale is _Scale.BYTE and array.max() < _NEARLY_BLACK and (array != array.round()).any():
            raise VlsslError(f"An array with {values} would be read {scale.value}, as black. {self._CURE}")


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
    scale, low, high = _scale_of(array), array.min(), array.max()
    if scale is _Scale.UNIT:
        return Image.fromarray((array.clip(0, 1) * float(_MAX_8_BIT)).round().astype(np.uint8))
    if scale is _Scale.BYTE:
        return Image.fromarray(array.round().astype(np.uint8))
    if array.ndim == _COLOUR_AXES and not low >= 0:
        raise VlsslError(
            f"A colour image has values from {low:.3g} to {high:.3g}. Give it before any normalising, "
            "from 0 to 255 or from 0 to 1."
        )
    without_alpha = array if array.ndim == _GREY_AXES else array[..., :_RGB_CHANNELS]
    samples = np.array(without_alpha)  # a copy, since the caller may reuse it
    return DeepPixels(samples, find_missing(samples))


def _with_channels_last(array: np.ndarray) -> np.ndarray:
    """An image as (H, W, C), or as (H, W) if it has one channel."""
    if array.ndim == _GREY_AXES:
        return array
    if array.shape[-1] not in _CHANNEL_COUNTS:
        array = np.moveaxis(array, 0, -1)
    return array[..., 0] if array.shape[-1] == 1 else array
