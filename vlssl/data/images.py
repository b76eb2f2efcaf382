"""One way to turn a file, bytes or a PIL image into upright RGB pixels."""

import hashlib
import io
import os
import warnings
from contextlib import suppress
from functools import cache
from typing import IO

import numpy as np
from PIL import ExifTags, Image, ImageOps, PngImagePlugin, UnidentifiedImageError

from vlssl.data import tiff
from vlssl.data.deep_pixels import Unsupported, deep_colour, read_dicom, stretch
from vlssl.runtime.errors import VlsslError

ImageInput = str | os.PathLike | bytes | Image.Image

MAX_PIXELS = 150_000_000
SUFFIXES = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".webp", ".tif", ".tiff", ".bmp", ".gif"),
    *(".avif", ".heic", ".heif", ".jp2", ".ppm", ".pgm", ".pbm", ".dcm", ".dicom"),
)
RAW_SUFFIXES = (
    *(".dng", ".nef", ".nrw", ".cr2", ".cr3", ".crw", ".arw", ".sr2", ".orf", ".rw2", ".raf", ".pef"),
    *(".srw", ".3fr", ".iiq", ".erf", ".kdc", ".x3f"),
)
RAW_REASON = tiff.RAW_REASON
LFS_START = b"version https://git-lfs"
LFS_REASON = "a Git LFS pointer; fetch the files with `git lfs pull`"
# Not all of Pillow's formats: it hands EPS, for one, to an outside program.
_FORMATS = ("JPEG", "PNG", "WEBP", "TIFF", "BMP", "GIF", "AVIF", "JPEG2000", "PPM")
_HEIC_BRANDS = (b"heic", b"heix", b"heim", b"heis", b"hevc", b"mif1", b"msf1")
_TOO_LARGE = f"more than {MAX_PIXELS // 10**6} megapixels; shrink it"

# Pillow's own limits would warn of a photo that ours admits, and refuse a scanner's colour profile.
Image.MAX_IMAGE_PIXELS = Image.MAX_IMAGE_PIXELS and max(Image.MAX_IMAGE_PIXELS, MAX_PIXELS)
PngImagePlugin.MAX_TEXT_CHUNK = max(PngImagePlugin.MAX_TEXT_CHUNK, 64 * 2**20)
# Set once, because `catch_warnings` is not safe in threads.
warnings.filterwarnings("ignore", message="(possibly )?corrupt EXIF", module=r"PIL\.")


class UnreadableImage(VlsslError):
    """An image that cannot be decoded. `reason` says why, without the name."""

    def __init__(self, name: str, reason: str = "") -> None:
        # A loader's worker raises it again from its message alone.
        super().__init__(f"Could not read {name}: {reason}." if reason else name)
        self.reason = reason or name


def has_image_suffix(name: str) -> bool:
    return name.lower().endswith(SUFFIXES)


def is_dicom(start: bytes) -> bool:
    return start[128:132] == b"DICM"


def open_image(source: ImageInput, min_side: int | None = None) -> Image.Image:
    """Decode to upright RGB.

    An image whose short side is at least four times `min_side` comes back smaller, never below `min_side`.
    Any other keeps its exact pixels, so that its features match the model's own processor.
    """
    try:
        if isinstance(source, Image.Image):
            return _pixels(source, min_side)
        if not isinstance(source, bytes) and os.fspath(source).lower().endswith(RAW_SUFFIXES):
            raise Unsupported(RAW_REASON)
        with io.BytesIO(source) if isinstance(source, bytes) else open(source, "rb") as file:
            image = _identify(file)
            if min_side and min(image.size) >= 4 * min_side:
                image.draft(None, (min_side, min_side))
            return _pixels(image, min_side)
    except MemoryError:
        raise
    except Exception as error:  # decoders raise almost any type on damaged input
        raise _unreadable(source, error) from error


def pixel_count(content: bytes) -> int:
    """From the header, for most formats. 0 for a file that `open_image` will refuse anyway."""
    with suppress(Exception):
        image = _identify(io.BytesIO(content))
        return image.width * image.height
    return 0


def digest(source: ImageInput) -> str:
    """32 hex digits that identify the content: a file's bytes, or a PIL image's upright pixels."""
    if isinstance(source, Image.Image):
        image = open_image(source)
        source = repr(image.size).encode() + image.tobytes()
    if isinstance(source, bytes):
        return hashlib.sha256(source).hexdigest()[:32]
    try:
        with open(source, "rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()[:32]
    except OSError as error:
        raise _unreadable(source, error) from error


def _unreadable(source: ImageInput, error: Exception) -> UnreadableImage:
    name = "the image" if isinstance(source, bytes | Image.Image) else os.fspath(source)
    if isinstance(error, UnreadableImage):
        reason = error.reason
    elif isinstance(error, Unsupported):
        reason = str(error)
    elif isinstance(error, Image.DecompressionBombError):
        reason = _TOO_LARGE
    elif isinstance(error, UnidentifiedImageError):
        reason = "not an image in a known format"
    elif isinstance(error, FileNotFoundError):
        reason = "a dead link" if os.path.islink(name) else "no such file"
    elif isinstance(error, OSError) and error.strerror:
        reason = error.strerror.lower()
    else:
        reason = f"damaged ({error})"
    return UnreadableImage(name, reason)


@cache
def _heic_works() -> bool:
    try:
        import pillow_heif
    except ImportError:
        return False
    pillow_heif.register_heif_opener()
    return True


def _identify(file: IO[bytes]) -> Image.Image:
    """Read the header. The content decides the format, never the suffix."""
    start = file.read(132)
    if not start:
        raise UnreadableImage("an empty file")
    if start[4:8] == b"ftyp" and start[8:12] in _HEIC_BRANDS:
        if not _heic_works():
            raise UnreadableImage("HEIC needs an extra: pip install 'vlssl[heic]'")
        return Image.open(file, formats=("HEIF", "AVIF"))
    if start.startswith(LFS_START):
        raise Unsupported(LFS_REASON)
    if is_dicom(start) and not start.startswith(tiff.STARTS):
        file.seek(0)
        return read_dicom(file, MAX_PIXELS)
    if start.startswith(tiff.STARTS):
        return tiff.open_tiff(file, MAX_PIXELS)
    image = Image.open(file, formats=_FORMATS)
    is_deep = image.format == "PNG" and start[24] == 16 and image.mode in ("RGB", "RGBA")
    return deep_colour(image, file) if is_deep and image.width * image.height <= MAX_PIXELS else image


def _pixels(image: Image.Image, min_side: int | None) -> Image.Image:
    if image.width * image.height > MAX_PIXELS:
        raise UnreadableImage(_TOO_LARGE)
    if not image.width * image.height:
        raise UnreadableImage("no pixels")
    image.load()
    image = _to_rgb(original := image)
    if min_side and min(image.size) >= 4 * min_side:
        image = image.reduce(min(image.size) // (2 * min_side))
    image.info = {}  # only the orientation is passed on, so that no other tag can stop the turn
    with suppress(Exception):  # absent or damaged EXIF says nothing about the pixels
        image.getexif()[ExifTags.Base.Orientation] = original.getexif()[ExifTags.Base.Orientation]
        ImageOps.exif_transpose(image, in_place=True)
    return image


def _to_rgb(image: Image.Image) -> Image.Image:
    """Always a new image, so that the caller's own is left alone."""
    if image.mode in ("I", "F") or image.mode.startswith("I;16"):
        image = stretch(np.asarray(image), tiff.no_data(image))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert("RGB")
