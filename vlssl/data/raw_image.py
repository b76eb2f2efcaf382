"""What the decoders of all formats return, and the one conversion from that to 8-bit RGB.

An export's classify.py holds a copy of this module, so of vlssl it imports only the other two that it holds.
"""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
from PIL import ExifTags, Image

from vlssl.data.conversion import WITHOUT_SCALE, Conversion
from vlssl.data.deep_pixels import DeepPixels, find_missing

MAX_PIXELS = 150_000_000  # a larger image is refused from its header, before it is decompressed
TOO_LARGE_REASON = f"more than {MAX_PIXELS // 10**6} megapixels; shrink it"
GDAL_NO_DATA_TAG = 42113  # the TIFF tag in which a map declares the value of its empty pixels
SHRINK_RATIO = 4  # an image is shrunk early only if its short side is this many times the size needed

_UPRIGHT = 1
# What turns an image upright, for each of the other EXIF orientations.
_TRANSPOSITIONS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}


class UnsupportedImage(ValueError):
    """A file that vlssl does not decode, although it may be intact. The message is the reason and cure."""


@dataclass(frozen=True)
class RawImage:
    """Decoded pixels as the file holds them: not scaled, not laid over a background and not turned.

    Attributes:
        pixels: A Pillow image of any mode with up to 8 bits a sample, or deeper samples.
        orientation: The EXIF orientation, from 1 to 8.
    """

    pixels: Image.Image | DeepPixels
    orientation: int = _UPRIGHT


@dataclass(frozen=True)
class LazyImage:
    """An image whose header has been read. `decode` reads the pixels, while the file is still open."""

    width: int
    height: int
    decode: Callable[[], RawImage]
    may_be_deep: bool = True  # false if the header shows that the pixels will not be `DeepPixels`


def to_rgb(raw: RawImage, min_side: int | None = None, conversion: Conversion = WITHOUT_SCALE) -> Image.Image:
    """Convert to a new, upright, 8-bit RGB image without metadata.

    Args:
        raw: The decoded image.
        min_side: If the short side is at least `SHRINK_RATIO` times this, the image is shrunk by a whole
            factor, to no less than twice `min_side`.
        conversion: How deep samples are scaled, and what shows through transparent pixels.
    """
    image = conversion.apply(raw.pixels)
    if min_side and min(image.size) >= SHRINK_RATIO * min_side:
        image = image.reduce(min(image.size) // (2 * min_side))
    image.info = {}  # or the orientation would be applied again by the next reader
    if raw.orientation in _TRANSPOSITIONS:
        image = image.transpose(_TRANSPOSITIONS[raw.orientation])
    return image


def from_pillow(image: Image.Image) -> LazyImage:
    """Wrap an image that Pillow has opened or made."""

    def decode() -> RawImage:
        image.load()
        if not has_deep_mode(image):
            return RawImage(image, exif_orientation(image))
        samples = np.asarray(image)
        no_data = parse_no_data(getattr(image, "tag_v2", {}).get(GDAL_NO_DATA_TAG))
        return RawImage(DeepPixels(samples, find_missing(samples, no_data)), exif_orientation(image))

    return LazyImage(image.width, image.height, decode, has_deep_mode(image))


def has_deep_mode(image: Image.Image) -> bool:
    """Whether Pillow holds more than 8 bits a sample, which it does only for grey."""
    return image.mode in ("I", "F") or image.mode.startswith("I;16")


def exif_orientation(image: Image.Image) -> int:
    """The image's EXIF orientation. Absent or damaged EXIF counts as upright."""
    with suppress(Exception):  # Pillow raises almost any type on damaged EXIF
        return int(image.getexif()[ExifTags.Base.Orientation])
    return _UPRIGHT


def parse_no_data(text: str | None) -> float | None:
    """The number in a `GDAL_NO_DATA_TAG`, or None if the tag is absent or holds none."""
    with suppress(ValueError, TypeError):
        return float(text or "")
    return None
