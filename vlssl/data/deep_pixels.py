"""Samples that do not fit in 8 unsigned bits, from sensors and scanners, and their scaling to 8 bits."""

from dataclasses import dataclass

import numpy as np
from PIL import Image

# Float maps often mark missing values without declaring the mark. These are the usual marks.
_UNDECLARED_NO_DATA = -9999
_LARGEST_MEASUREMENT = 1e30

# A 16-bit photo that stays below this level came from a sensor of 14 bits or fewer.
_BRIGHT_PHOTO_LEVEL = 2**14
_LARGEST_16_BIT_LEVEL = 2**16 - 1


@dataclass(frozen=True)
class DeepPixels:
    """An image's samples at their full depth, with all that its file says about how to show them.

    Attributes:
        samples: (height, width) for grey or (height, width, 3) for RGB, of any numeric type.
        missing: Booleans of the same shape, true where a sample holds no data. Those are shown black.
        alpha: The opacity, as (height, width) uint8, if the image has any transparency.
        levels: The values that become 0 and 255, if the file fixes them, as a DICOM window does.
        inverted: Whether the lowest value is white.
        is_photo: Whether these are 16-bit samples of a kind that cameras and image editors write.
    """

    samples: np.ndarray
    missing: np.ndarray
    alpha: np.ndarray | None = None
    levels: tuple[float, float] | None = None
    inverted: bool = False
    is_photo: bool = False

    def value_range(self) -> tuple[float, float]:
        """The lowest and the highest finite sample that holds data, or (0, 0) if there is none."""
        values = self.samples[~self.missing & np.isfinite(self.samples)]
        if values.size == 0:
            return 0.0, 0.0
        return float(values.min()), float(values.max())


def find_missing(samples: np.ndarray, no_data: float | None = None) -> np.ndarray:
    """Mark the samples that hold no data. `no_data` is the value that the file declares for them."""
    if samples.dtype.kind != "f":
        return np.zeros(samples.shape, bool) if no_data is None else samples == no_data
    marks = [_UNDECLARED_NO_DATA] if no_data is None else [_UNDECLARED_NO_DATA, no_data]
    with np.errstate(over="ignore", invalid="ignore"):  # a mark may be too large for the samples' type
        is_marked = np.isin(samples, np.array(marks, samples.dtype))
        is_huge = np.isfinite(samples) & (np.abs(samples) > _LARGEST_MEASUREMENT)
    return is_marked | is_huge | np.isnan(samples)


def to_8_bits(pixels: DeepPixels) -> Image.Image:
    """Scale deep samples to an image of mode L, LA, RGB or RGBA.

    The scale is `pixels.levels` if there are any. Otherwise a photo that uses its 16 bits keeps the top 8,
    and any other image is stretched between its extremes, because deep samples seldom fill their type.
    """
    if pixels.levels is not None:
        scaled = _scale(pixels, *pixels.levels)
    else:
        low, high = pixels.value_range()
        if pixels.is_photo and high >= _BRIGHT_PHOTO_LEVEL:
            scaled = (pixels.samples >> 8).astype(np.uint8)
        elif low == high:  # a flat image has no range to stretch, so it keeps its brightness
            scaled = _scale(pixels, 0.0, 1.0 if high <= 1 else _LARGEST_16_BIT_LEVEL)
        else:
            scaled = _scale(pixels, low, high)
    image = Image.fromarray(scaled)
    if pixels.alpha is not None:
        image.putalpha(Image.fromarray(pixels.alpha))
    return image


def stretch(samples: np.ndarray) -> Image.Image:
    """Scale an array of (height, width) or (height, width, 3) so that its extremes become 0 and 255."""
    return to_8_bits(DeepPixels(samples, find_missing(samples)))


def _scale(pixels: DeepPixels, low: float, high: float) -> np.ndarray:
    """Map `low` to 0 and `high` to 255, linearly, and clip what lies beyond them."""
    values = pixels.samples.astype(np.float64)
    values[pixels.missing] = low
    values -= low
    values *= 255 / (high - low)
    scaled = values.clip(0, 255, out=values).round(out=values).astype(np.uint8)
    if pixels.inverted:
        scaled = 255 - scaled
        scaled[pixels.missing] = 0
    return scaled
