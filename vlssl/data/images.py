"""The one way to read an image, from a file, from bytes or from pixels in memory.

`decode` gives the pixels as the file holds them, and `raw_image.to_rgb` converts those to what a model sees.
`open_image` does both.
"""

import hashlib
import io
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import IO, NamedTuple

import tifffile
from PIL import Image, UnidentifiedImageError
from PIL.JpegImagePlugin import JpegImageFile
from pillow_heif import HeifImageFile

from vlssl.data import png, tiff
from vlssl.data.conversion import WITHOUT_SCALE, Conversion, depends_on_conversion
from vlssl.data.deep_pixels import DeepPixels
from vlssl.data.raw_image import (
    MAX_PIXELS,
    SHRINK_RATIO,
    TOO_LARGE_REASON,
    LazyImage,
    RawImage,
    UnsupportedImage,
    from_pillow,
    to_rgb,
)
from vlssl.runtime.errors import VlsslError

PixelsInMemory = Image.Image | DeepPixels
ImageInput = str | os.PathLike | bytes | PixelsInMemory

SUFFIXES = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".webp", ".tif", ".tiff", ".bmp", ".gif"),
    *(".avif", ".heic", ".heif", ".jp2", ".ppm", ".pgm", ".pbm", ".dcm", ".dicom"),
)
RAW_SUFFIXES = (
    *(".dng", ".nef", ".nrw", ".cr2", ".cr3", ".crw", ".arw", ".sr2", ".orf", ".rw2", ".raf", ".pef"),
    *(".srw", ".3fr", ".iiq", ".erf", ".kdc", ".x3f", ".rwl", ".mrw", ".srf", ".dcr", ".mef"),
    *(".mos", ".fff", ".gpr", ".raw"),
)
_VIDEO_SUFFIXES = (
    *(".mp4", ".m4v", ".mov", ".avi", ".mkv", ".webm", ".wmv", ".flv", ".mpg", ".mpeg", ".mts", ".m2ts"),
    *(".3gp", ".3g2", ".ogv", ".mxf"),
)
_OTHER_PICTURE_SUFFIXES = (
    *(".psd", ".xcf", ".svg", ".eps", ".pdf", ".jxl", ".jxr", ".exr", ".hdr", ".tga", ".pcx", ".dds"),
    *(".fits", ".nii", ".nii.gz", ".nrrd", ".czi", ".nd2", ".lif"),
)
LFS_START = b"version https://git-lfs"
LFS_REASON = "a Git LFS pointer; fetch the files with `git lfs pull`"

_DICOM_MARK = b"DICM"
_DICOM_PREAMBLE_BYTES = 128  # free for any use, so it can look like a TIFF's header
_START_BYTES = _DICOM_PREAMBLE_BYTES + len(_DICOM_MARK)  # enough to tell every format
_JPEG_SIGNATURE = b"\xff\xd8\xff"
_HEIF_BRANDS = (b"heic", b"heix", b"heim", b"heis", b"hevc", b"mif1", b"msf1")
# Not all of Pillow's other formats: it hands EPS, for one, to an outside program.
_OTHER_FORMATS = ("WEBP", "BMP", "GIF", "AVIF", "JPEG2000", "PPM")
# A JPEG can be shrunk as it is decoded, so it may be this large, like a phone's photo of 200 megapixels.
_MAX_PIXELS_BEFORE_SHRINKING = 2 * MAX_PIXELS
_DIGEST_LENGTH = 32  # in hexadecimal digits. Projects store digests, so this never changes.


class UnreadableImage(VlsslError):
    """An image that cannot be decoded. `reason` says why, without the image's name."""

    def __init__(self, name: str, reason: str = "") -> None:
        # A DataLoader raises a worker's error again from its message alone, which then arrives as `name`.
        super().__init__(f"Could not read {name}: {reason}." if reason else name)
        self.reason = reason or name


class Converted(NamedTuple):
    image: Image.Image
    depends_on_conversion: bool  # false if every conversion gives these pixels, so that caches can share them


def has_image_suffix(name: str) -> bool:
    """Whether a file's name says that it is an image in a format that vlssl reads."""
    return name.lower().endswith(SUFFIXES)


def has_unsupported_suffix(name: str) -> bool:
    """Whether a file's name says that it is a picture or a video in a format that vlssl does not read."""
    return name.lower().endswith((*RAW_SUFFIXES, *_VIDEO_SUFFIXES, *_OTHER_PICTURE_SUFFIXES))


def is_dicom(start: bytes) -> bool:
    """Whether a file that begins with these 132 or more bytes is a DICOM file."""
    return start.startswith(_DICOM_MARK, _DICOM_PREAMBLE_BYTES)


def open_image(
    source: ImageInput, min_side: int | None = None, conversion: Conversion = WITHOUT_SCALE
) -> Image.Image:
    """Read an image as upright, 8-bit RGB.

    Args:
        source: A path, the bytes of a file, or pixels in memory, which are left unchanged.
        min_side: The shortest side that the caller needs. An image whose short side is at least four times
            this comes back smaller, but never below `min_side`. Any other keeps its exact pixels, so that
            its features match those from the model's own processor.
        conversion: That of the model or the data set. Only deep and transparent images depend on it.

    Raises:
        UnreadableImage: If the image is missing, damaged, too large or not a single picture.
    """
    raw = decode(source, min_side)
    with _explaining_failure(source):
        return to_rgb(raw, min_side, conversion)


def open_for_cache(source: ImageInput, min_side: int | None, conversion: Conversion) -> Converted:
    """`open_image`, for a caller that stores what it computes from the image."""
    raw = decode(source, min_side)
    with _explaining_failure(source):
        return Converted(to_rgb(raw, min_side, conversion), depends_on_conversion(raw.pixels))


def decode(source: ImageInput, min_side: int | None = None) -> RawImage:
    """Read an image's pixels at their full depth, with their transparency. See `open_image`."""
    with _opened(source, min_side) as image:
        return _decode_within_limit(image)


def encode(source: PixelsInMemory) -> bytes:
    """The bytes of a file for an image in memory: a TIFF that keeps deep samples, or else an RGB PNG."""
    file = io.BytesIO()
    pixels = decode(source).pixels
    if isinstance(pixels, DeepPixels):
        tifffile.imwrite(
            file, pixels.samples, photometric="rgb" if pixels.samples.ndim == 3 else "minisblack"
        )
    else:
        open_image(source).save(file, "PNG")
    return file.getvalue()


def may_be_deep(source: ImageInput) -> bool:
    """False if the header shows that `decode` will give no `DeepPixels`."""
    with _opened(source) as image:
        return image.may_be_deep


def pixel_count(content: bytes) -> int:
    """The number of pixels that a file's header declares, or 0 if `open_image` will refuse the header."""
    with suppress(Exception):
        image = _read_header(io.BytesIO(content))
        return image.width * image.height
    return 0


def suffix_for(content: bytes) -> str:
    """A suffix, such as `.png`, under which to save the bytes of an image that `open_image` reads."""
    known = _identify(content[:_START_BYTES])
    return f".{known or str(Image.open(io.BytesIO(content), formats=_OTHER_FORMATS).format).lower()}"


def digest(source: ImageInput) -> str:
    """32 hexadecimal digits that identify the content: a file's bytes, or the pixels of one in memory."""
    if isinstance(source, PixelsInMemory):
        raw = decode(source)
        with _explaining_failure(source):
            source = _identifying_bytes(raw)
    if isinstance(source, bytes):
        return hashlib.sha256(source).hexdigest()[:_DIGEST_LENGTH]
    with _explaining_failure(source), open(source, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:_DIGEST_LENGTH]


def _identifying_bytes(raw: RawImage) -> bytes:
    """The upright RGB pixels. Deep samples count whole, since images that differ in level convert alike."""
    if isinstance(raw.pixels, DeepPixels):
        samples = raw.pixels.samples
        return repr((samples.shape, samples.dtype.str, raw.orientation)).encode() + samples.tobytes()
    image = to_rgb(raw)
    return repr(image.size).encode() + image.tobytes()


@contextmanager
def _opened(source: ImageInput, min_side: int | None = None) -> Iterator[LazyImage]:
    """The image with its header read. Any failure within the block is an `UnreadableImage`."""
    with _explaining_failure(source):
        if isinstance(source, Image.Image):
            yield from_pillow(source)
        elif isinstance(source, DeepPixels):
            height, width = source.samples.shape[:2]
            yield LazyImage(width, height, lambda: RawImage(source))
        elif isinstance(source, bytes):
            yield _read_header(io.BytesIO(source), min_side)
        elif os.fspath(source).lower().endswith(RAW_SUFFIXES):
            raise UnsupportedImage(tiff.RAW_REASON)
        else:
            with open(source, "rb") as file:
                yield _read_header(file, min_side)


def _identify(start: bytes) -> str | None:
    """The format of a file with these first bytes, or None if it is left to Pillow to tell."""
    if start.startswith(_JPEG_SIGNATURE):
        return "jpeg"
    if start.startswith(png.SIGNATURE):
        return "png"
    if is_dicom(start):
        return "dicom"
    if start.startswith(tiff.SIGNATURES):
        return "tiff"
    first_box = start[: int.from_bytes(start[:4])]  # AVIF shares the container, and lists its brand there
    if first_box[4:8] == b"ftyp" and first_box[8:12] in _HEIF_BRANDS and b"avif" not in first_box:
        return "heif"
    return None


def _read_header(file: IO[bytes], min_side: int | None = None) -> LazyImage:
    """Open a file with the decoder of its format. The content decides the format, never the suffix.

    The common formats are opened by their classes, because `Image.open` would apply Pillow's global limit
    on pixels in place of ours, and knows HEIF only after a global registration.
    """
    start = file.read(_START_BYTES)
    file.seek(0)
    if not start:
        raise UnsupportedImage("an empty file")
    if start.startswith(LFS_START):
        raise UnsupportedImage(LFS_REASON)
    image: Image.Image
    match _identify(start):
        case "png":
            return png.open_png(file)
        case "tiff":
            return tiff.open_tiff(file)
        case "dicom":
            from vlssl.data.dicom import open_dicom  # pydicom is slow to import, and seldom needed

            return open_dicom(file)
        case "jpeg":
            image = JpegImageFile(file)
        case "heif":
            image = HeifImageFile(file)
        case _:
            image = Image.open(file, formats=_OTHER_FORMATS)
    if image.width * image.height > _MAX_PIXELS_BEFORE_SHRINKING:
        raise UnsupportedImage(TOO_LARGE_REASON)
    if min_side and min(image.size) >= SHRINK_RATIO * min_side:
        image.draft(None, (min_side, min_side))
    return from_pillow(image)


def _decode_within_limit(image: LazyImage) -> RawImage:
    if image.width * image.height > MAX_PIXELS:
        raise UnsupportedImage(TOO_LARGE_REASON)
    if image.width * image.height == 0:
        raise UnsupportedImage("no pixels")
    return image.decode()


@contextmanager
def _explaining_failure(source: ImageInput) -> Iterator[None]:
    """Turn any failure to read `source` into an `UnreadableImage` that names it."""
    try:
        yield
    except MemoryError:
        raise
    except Exception as error:  # decoders raise almost any type on damaged input
        name = os.fspath(source) if isinstance(source, str | os.PathLike) else "the image"
        raise UnreadableImage(name, _reason(name, error)) from error


def _reason(name: str, error: Exception) -> str:
    if isinstance(error, UnsupportedImage):
        return str(error)
    if isinstance(error, Image.DecompressionBombError):
        return TOO_LARGE_REASON
    if isinstance(error, UnidentifiedImageError):
        if name.lower().endswith(_VIDEO_SUFFIXES):
            return "a video; save the frames that you need as images"
        if name.lower().endswith(_OTHER_PICTURE_SUFFIXES):
            return "a format that vlssl does not read; export it as PNG or TIFF"
        return "not an image in a known format"
    if isinstance(error, FileNotFoundError):
        return "a dead link" if os.path.islink(name) else "no such file"
    if isinstance(error, OSError) and error.strerror:
        return error.strerror.lower()
    return f"damaged ({error})"
