"""PNG files. Pillow decodes them, except for 16-bit colour, of which it would keep only the top 8 bits."""

import io
import struct
from typing import IO

import imagecodecs
import numpy as np
from PIL.PngImagePlugin import PngImageFile

from vlssl.data.deep_pixels import DeepPixels, find_missing
from vlssl.data.raw_image import LazyImage, RawImage, exif_orientation, from_pillow

SIGNATURE = b"\x89PNG\r\n\x1a\n"

_BIT_DEPTH_OFFSET = 24  # in the file, whose first chunk is always the header
_CHUNK_START = struct.Struct(">I4s")  # the length of a chunk's data, and its type
_CHECKSUM_BYTES = 4
_COMPRESSIBLE_METADATA = (b"iCCP", b"zTXt", b"iTXt")
_ORIENTATION_KEYWORDS = (b"Raw profile type exif\0", b"XML:com.adobe.xmp\0")  # text that may hold one


def open_png(file: IO[bytes]) -> LazyImage:
    """Read the header of a PNG file."""
    content = _without_unused_metadata(file.read())
    image = PngImageFile(io.BytesIO(content))
    if content[_BIT_DEPTH_OFFSET] != 16 or image.mode not in ("RGB", "RGBA", "LA"):
        return from_pillow(image)

    def decode() -> RawImage:
        bands = imagecodecs.png_decode(content)  # grey and alpha, RGB, or RGB and alpha
        band_count = bands.shape[2]
        samples = bands[..., 0] if band_count == 2 else bands[..., :3]
        alpha = None if band_count == 3 else (bands[..., -1] >> 8).astype(np.uint8)
        pixels = DeepPixels(samples, find_missing(samples), alpha, is_photo=True)
        return RawImage(pixels, exif_orientation(image))

    return LazyImage(image.width, image.height, decode)


def _without_unused_metadata(content: bytes) -> bytes:
    """Drop the colour profile and the text that vlssl never reads.

    Pillow refuses a file if one of those inflates to over 1 MB, as the profiles of slide scanners do.
    Its only setting for that limit is global, and so belongs to the program that uses vlssl.
    """
    kept = [SIGNATURE]
    start = len(SIGNATURE)
    while start + _CHUNK_START.size <= len(content):
        length, chunk_type = _CHUNK_START.unpack_from(content, start)
        data_start = start + _CHUNK_START.size
        end = data_start + length + _CHECKSUM_BYTES
        if chunk_type not in _COMPRESSIBLE_METADATA or content.startswith(_ORIENTATION_KEYWORDS, data_start):
            kept.append(content[start:end])
        if chunk_type == b"IEND":
            break
        start = end
    return b"".join(kept)
