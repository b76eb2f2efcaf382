"""Samples that do not fit in 8 unsigned bits, from sensors and scanners, and their scaling to 8 bits.

An export's classify.py holds a copy of this module, so it imports only NumPy and Pillow.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from PIL import Image

Range = tuple[float, float]  # a low and a high value of samples

_WHITE = 255

# Float maps often mark missing values without declaring the mark. These are the usual marks.
_UNDECLARED_NO_DATA = -9999
_LARGEST_MEASUREMENT = 1e30
# These may mark missing values or be measurements. They count as marks if they lie far from all others.
_POSSIBLE_MARKS = (0, -999, -9999, -32768, -32767, 32767, 65535, -(2**31), 2**31 - 1, 2**32 - 1)
_MARK_DISTANCE = 4  # far means that they would make the image's range this many times wider
_MARK_MARGIN = 1 / 8  # of the range, on each side, so that the data stays apart from marks in black or white

# A 16-bit photo that stays below this level came from a sensor of 14 bits or fewer.
_BRIGHT_PHOTO_LEVEL = 2**14
_LARGEST_16_BIT_LEVEL = 2**16 - 1

# On a data set's scale, an image that spans fewer grey levels than the first of these gets more contrast,
# so that even the faintest spans the second.
_ENOUGH_CONTRAST = 128
_LEAST_CONTRAST = 80  # with less, shapes are harder to learn, and with more, levels


@dataclass(frozen=True, eq=False)
class DeepPixels:
    """An image's samples at their full depth, with all that its file says about how to show them.

    Attributes:
        samples: (height, width) for grey or (height, width, 3) for RGB, of any numeric type.
        missing: Booleans of the same shape, true where a sample holds no data. Those are shown black.
        alpha: The opacity, as (height, width) uint8, if the image has any transparency.
        levels: The values that become 0 and 255, if the file fixes them, as a DICOM window does.
        inverted: Whether the lowest value is white.
        is_photo: Whether these are 16-bit samples of a kind that cameras and image editors write.
        is_scan: Whether they come from a grey DICOM file.
    """

    samples: np.ndarray
    missing: np.ndarray
    alpha: np.ndarray | None = None
    levels: Range | None = None
    inverted: bool = False
    is_photo: bool = False
    is_scan: bool = False

    @property
    def is_float(self) -> bool:
        return self.samples.dtype.kind == "f"

    @property
    def is_bright_photo(self) -> bool:
        """Whether this is a photo that uses its 16 bits, and so looks right on the scale of its type."""
        return self.is_photo and self.value_range()[1] >= _BRIGHT_PHOTO_LEVEL

    def value_range(self) -> Range:
        """The lowest and the highest finite sample that holds data, or (0, 0) if there is none."""
        values = self.samples[~self.missing & np.isfinite(self.samples)]
        if values.size == 0:
            return 0.0, 0.0
        return float(values.min()), float(values.max())

    def typical_value(self) -> float | None:
        """The median of the samples that certainly hold data, or None if there are none."""
        is_mark = np.isin(self.samples, np.array(_POSSIBLE_MARKS, np.int64))
        values = self.samples[~self.missing & ~is_mark & np.isfinite(self.samples)]
        return float(np.median(values)) if values.size else None

    def content_range(self) -> Range | None:
        """The range of the picture, without hot or dead pixels or marks for no data. None if it is empty."""
        if self.is_bright_photo:
            return 0.0, float(_LARGEST_16_BIT_LEVEL)
        is_data = ~self.missing & np.isfinite(self.samples)
        with_marks = _range_of_patches(self.samples, is_data)
        if with_marks is None or not any(end in _POSSIBLE_MARKS for end in with_marks):
            return with_marks
        marks = np.array(_POSSIBLE_MARKS, np.int64)
        low, high = _range_of_patches(self.samples, is_data & ~np.isin(self.samples, marks)) or with_marks
        if not 0 < _MARK_DISTANCE * (high - low) < with_marks[1] - with_marks[0]:
            return with_marks
        margin = _MARK_MARGIN * (high - low)
        return low - margin, high + margin

    def range_for_scale(self) -> Range | None:
        """What a data set's scale must cover: the `content_range`, or the whole range of a photo's sensor.

        Raising a photo's black level would change its colours. So one that spans half of the range of
        its bits, such as 0 to 4,095 for 12 bits, counts as spanning all of it.
        """
        content = self.content_range()
        if content is None or not self.is_photo:
            return content
        low, high = content
        sensor_white = 2 ** int(high).bit_length() - 1
        return (0.0, float(sensor_white)) if 2 * (high - low) >= sensor_white else content


def find_missing(samples: np.ndarray, no_data: float | None = None) -> np.ndarray:
    """Mark the samples that hold no data. `no_data` is the value that the file declares for them."""
    if samples.dtype.kind != "f":
        return np.zeros(samples.shape, bool) if no_data is None else samples == no_data
    marks = [_UNDECLARED_NO_DATA] if no_data is None else [_UNDECLARED_NO_DATA, no_data]
    with np.errstate(over="ignore", invalid="ignore"):  # a mark may be too large for the samples' type
        is_marked = np.isin(samples, np.array(marks, samples.dtype))
        is_huge = np.isfinite(samples) & (np.abs(samples) > _LARGEST_MEASUREMENT)
    return is_marked | is_huge | np.isnan(samples)


def to_8_bits(pixels: DeepPixels, scale: Range | None = None) -> Image.Image:
    """Scale deep samples to an image of mode L, LA, RGB or RGBA.

    The file's `levels` come first, and then the data set's `scale`. With neither, a photo that uses its 16
    bits keeps the top 8, and any other image is stretched between its extremes.
    """
    if pixels.levels is not None:
        scaled = _map_to_grey(pixels, *pixels.levels)
    elif scale is not None:
        scaled = _map_to_grey(pixels, *_with_visible_contrast(scale, pixels.content_range()))
    elif pixels.is_bright_photo:
        scaled = (pixels.samples >> 8).astype(np.uint8)
    else:
        low, high = pixels.value_range()
        if low == high:  # a flat image has no range to stretch, so it keeps its brightness
            low, high = 0.0, 1.0 if high <= 1 else _LARGEST_16_BIT_LEVEL
        scaled = _map_to_grey(pixels, low, high)
    image = Image.fromarray(scaled)
    if pixels.alpha is not None:
        image.putalpha(Image.fromarray(pixels.alpha))
    return image


def _over_patches(combine: Callable[[np.ndarray, np.ndarray], np.ndarray], array: np.ndarray) -> np.ndarray:
    """Reduce every patch of 2 × 2 neighbours to one value."""
    pairs = combine(array[1:], array[:-1])
    return combine(pairs[:, 1:], pairs[:, :-1])


def _range_of_patches(samples: np.ndarray, is_used: np.ndarray) -> Range | None:
    """The lowest and the highest value that a whole patch of 2 × 2 used samples reaches.

    A faulty pixel or line does not count then, while a small object does, which a percentile would miss.
    """
    is_whole = _over_patches(np.logical_and, is_used)
    if is_whole.any():
        low = _over_patches(np.maximum, samples)[is_whole].min()
        high = _over_patches(np.minimum, samples)[is_whole].max()
        if low < high:
            return float(low), float(high)
    values = samples[is_used]  # all that the image shows is finer than a patch
    return (float(values.min()), float(values.max())) if values.size else None


def _with_visible_contrast(scale: Range, content: Range | None) -> Range:
    """The values that become black and white in one image. They are `scale`, unless it would look flat.

    An image can cover little of its data set's scale, as a dim scan or a map of a plain does. It then keeps
    its place between dark and bright, so that its level shows, and spreads around it, so that its shapes do.
    """
    if content is None or content[0] == content[1]:
        return scale
    darkest, brightest = np.interp(content, scale, (0, _WHITE)).tolist()
    contrast = brightest - darkest
    if contrast >= _ENOUGH_CONTRAST:
        return scale
    place = darkest / (_WHITE - contrast)  # from 0 at the dark end of the scale to 1 at the bright end
    new_contrast = _LEAST_CONTRAST + contrast * (1 - _LEAST_CONTRAST / _ENOUGH_CONTRAST)
    new_darkest = place * (_WHITE - new_contrast)
    value_per_grey = (content[1] - content[0]) / new_contrast
    black = content[0] - new_darkest * value_per_grey
    return black, black + _WHITE * value_per_grey


def _map_to_grey(pixels: DeepPixels, low: float, high: float) -> np.ndarray:
    """Map `low` to 0 and `high` to 255, linearly, and clip what lies beyond them."""
    values = pixels.samples.astype(np.float64)
    values[pixels.missing] = low
    values -= low
    values *= _WHITE / (high - low)
    scaled = values.clip(0, _WHITE, out=values).round(out=values).astype(np.uint8)
    if pixels.inverted:
        scaled = _WHITE - scaled
        scaled[pixels.missing] = 0
    return scaled
