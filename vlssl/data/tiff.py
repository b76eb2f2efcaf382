"""TIFF files, which also hold camera RAW, stacks of slices, maps and bands beyond the visible.

tifffile reads the structure of every file, and decodes grey, RGB and CMYK of 8 bits or more.
Pillow decodes what needs its colour conversions: palettes, YCbCr, Lab, JPEG and scans of under 8 bits.
"""

from itertools import islice
from typing import IO, Any

import numpy as np
from PIL import ExifTags, Image
from tifffile import COMPRESSION, EXTRASAMPLE, PHOTOMETRIC, SAMPLEFORMAT, TiffFile

from vlssl.data.deep_pixels import DeepPixels, find_missing
from vlssl.data.raw_image import (
    GDAL_NO_DATA_TAG,
    MAX_PIXELS,
    TOO_LARGE_REASON,
    LazyImage,
    RawImage,
    UnsupportedImage,
    from_pillow,
    parse_no_data,
)

SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")  # TIFF and BigTIFF, in both byte orders
RAW_REASON = "a camera RAW file; export it as JPEG or TIFF"

_CANON_RAW_MARK = b"CR\2"  # follows the 8 bytes of the TIFF header
_GEO_TAGS = (33550, 33922, 34264, 34735)  # GeoTIFF's pixel scale, tie points, transformation and keys
_PAGES_CHECKED = 32  # enough to see past the thumbnails and the levels of a pyramid
_MAX_BANDS = 6  # for colour. Grey may have only a band of transparency beside it.
_COLOUR_BANDS = {
    PHOTOMETRIC.MINISWHITE: 1,
    PHOTOMETRIC.MINISBLACK: 1,
    PHOTOMETRIC.RGB: 3,
    PHOTOMETRIC.SEPARATED: 4,  # CMYK
}
# These inflate to the size that the page declares. An embedded image format declares its own size, which
# tifffile would decode without a limit.
_BOUNDED_COMPRESSIONS = (
    COMPRESSION.NONE,
    COMPRESSION.LZW,
    COMPRESSION.ADOBE_DEFLATE,
    COMPRESSION.DEFLATE,
    COMPRESSION.PACKBITS,
    COMPRESSION.LZMA,
    COMPRESSION.ZSTD,
)


def open_tiff(file: IO[bytes]) -> LazyImage:
    """Read the header of a TIFF file, and refuse one that is not a single picture."""
    is_canon_raw = file.read(8 + len(_CANON_RAW_MARK)).endswith(_CANON_RAW_MARK)
    file.seek(0)
    tiff = TiffFile(file)  # it owns nothing to close, since the file is the caller's
    if not tiff.pages:
        raise ValueError("the TIFF has no pages")
    page = tiff.pages.first
    if is_canon_raw or page.is_dng or (page.is_reduced and page.subifds):
        raise UnsupportedImage(RAW_REASON)
    if _is_stack(tiff):
        raise UnsupportedImage("a TIFF of several pages; save each page, or their projection, as a file")
    _check_bands(page)
    if page.tilewidth * page.tilelength * page.tiledepth > MAX_PIXELS:
        raise UnsupportedImage(TOO_LARGE_REASON)

    bits = np.max(page.bitspersample)  # the bands can differ
    if bits >= 8 and page.photometric in _COLOUR_BANDS and page.compression in _BOUNDED_COMPRESSIONS:
        return LazyImage(page.imagewidth, page.imagelength, lambda: _decode(page), page.dtype != np.uint8)
    is_big_endian_bigtiff = tiff.is_bigtiff and tiff.byteorder == ">"  # which Pillow cannot open
    if bits > 8 or page.sampleformat != SAMPLEFORMAT.UINT or is_big_endian_bigtiff:
        raise UnsupportedImage(
            "a TIFF with an unusual combination of depth, colour model and compression; "
            "save it as grey or RGB of 8 or 16 bits, with LZW or Deflate"
        )
    return from_pillow(Image.open(file, formats=("TIFF",)))


def _is_stack(tiff: TiffFile) -> bool:
    """Whether the file has a second picture. Thumbnails, masks and a pyramid's levels repeat the first."""
    first = tiff.pages.first
    if first.imagedepth > 1 or (tiff.imagej_metadata or {}).get("images", 1) > 1:
        return True
    for frame in islice(tiff.pages, 1, _PAGES_CHECKED):
        page = frame.aspage()
        is_large = 2 * page.imagewidth * page.imagelength > first.imagewidth * first.imagelength
        if is_large and not page.is_reduced and not page.is_mask:
            return True
    return False


def _check_bands(page: Any) -> None:
    """Refuse a multispectral image, since the file does not say which of its bands to show."""
    is_grey = _COLOUR_BANDS.get(page.photometric) == 1
    allowed = 1 + _has_alpha(page) if is_grey else _MAX_BANDS
    if page.samplesperpixel > allowed:
        raise UnsupportedImage(
            f"a TIFF of {page.samplesperpixel} bands of {page.bitspersample} bits; "
            "save one band, or three as RGB"
        )


def _has_alpha(page: Any) -> bool:
    """Whether the band after the colours is declared to be transparency."""
    if page.extrasamples:
        return page.extrasamples[0] != EXTRASAMPLE.UNSPECIFIED
    return page.photometric == PHOTOMETRIC.RGB and page.samplesperpixel == 4  # old writers omit the tag


def _decode(page: Any) -> RawImage:
    # Of the axes (planes, depth, height, width, interleaved bands), the first or the last has the bands.
    stored = page.asarray(squeeze=False, maxworkers=1)[:, 0]
    bands = np.moveaxis(stored, 0, -1).reshape(page.imagelength, page.imagewidth, page.samplesperpixel)
    if bands.dtype.kind not in "uif":
        raise UnsupportedImage("a TIFF of complex numbers; save their magnitude")
    orientation = int(page.tags.valueof(ExifTags.Base.Orientation, 1))
    if page.photometric == PHOTOMETRIC.SEPARATED:
        inks = _fraction_to_byte(bands[..., :4])
        return RawImage(
            Image.frombytes("CMYK", (page.imagewidth, page.imagelength), inks.tobytes()), orientation
        )

    is_rgb = page.photometric == PHOTOMETRIC.RGB
    samples = bands[..., :3] if is_rgb else bands[..., 0]
    alpha = None
    if _has_alpha(page):
        alpha = _fraction_to_byte(bands[..., _COLOUR_BANDS[page.photometric]])
        if _is_measurement(alpha, page):
            alpha = None
        elif EXTRASAMPLE.ASSOCALPHA in page.extrasamples:
            samples = _unpremultiply(samples, alpha)

    # tifffile also reports WhiteIsZero where the tag is absent.
    inverted = page.tags.valueof(ExifTags.Base.PhotometricInterpretation) == PHOTOMETRIC.MINISWHITE
    if samples.dtype == np.uint8:
        image = Image.fromarray(255 - samples if inverted else samples)
        if alpha is not None:
            image.putalpha(Image.fromarray(alpha))
        return RawImage(image, orientation)
    missing = find_missing(samples, parse_no_data(page.tags.valueof(GDAL_NO_DATA_TAG)))
    is_photo = is_rgb and samples.dtype == np.uint16
    return RawImage(DeepPixels(samples, missing, alpha, inverted=inverted, is_photo=is_photo), orientation)


def _full_scale(dtype: np.dtype) -> float:
    """The value that stands for fully opaque, or for full ink."""
    return 1.0 if dtype.kind == "f" else float(np.iinfo(dtype).max)


def _fraction_to_byte(values: np.ndarray) -> np.ndarray:
    """Opacity or ink as uint8. For unsigned integers, that is their top 8 bits."""
    if values.dtype == np.uint8:
        return values
    fractions = np.nan_to_num(values / _full_scale(values.dtype)).clip(0, 1)
    return np.minimum(fractions * 256, 255).astype(np.uint8)


def _unpremultiply(samples: np.ndarray, alpha: np.ndarray) -> np.ndarray:
    """Recover colours that were stored multiplied by their opacity."""
    opacity = np.maximum(alpha if samples.ndim == 2 else alpha[..., None], 1)
    colours = samples.astype(np.float64) * 255 / opacity
    if samples.dtype.kind != "f":
        colours = np.minimum(colours, _full_scale(samples.dtype))
    return colours.astype(samples.dtype)


def _is_measurement(alpha: np.ndarray, page: Any) -> bool:
    """Whether a band that is declared as transparency holds a measurement, such as near infrared.

    Real transparency is mostly all or nothing. Aerial GeoTIFFs often declare their infrared band wrongly.

    Raises:
        UnsupportedImage: If the band could be either.
    """
    is_map = any(tag in page.tags for tag in _GEO_TAGS)
    transparent = np.count_nonzero(alpha == 0)
    opaque = np.count_nonzero(alpha == 255)
    is_all_or_nothing = 2 * (transparent + opaque) >= alpha.size
    # A faint measurement in a deep band has nothing in its top 8 bits.
    is_faint_band = is_map and page.dtype != np.uint8 and transparent == alpha.size
    if is_all_or_nothing and not is_faint_band:
        return False
    if is_map and EXTRASAMPLE.ASSOCALPHA not in page.extrasamples:
        return True
    if is_map or (opaque == 0 and alpha.min() != alpha.max()):
        raise UnsupportedImage("a TIFF whose last band may be transparency or a measurement; save it as RGB")
    return False
