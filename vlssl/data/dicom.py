"""DICOM files of one frame, decoded by pydicom and shown through their own window."""

from typing import IO, Any

import numpy as np
import pydicom
from PIL import Image
from pydicom.pixels import apply_color_lut, apply_modality_lut, apply_voi_lut, apply_windowing

from vlssl.data.deep_pixels import DeepPixels, find_missing
from vlssl.data.raw_image import LazyImage, RawImage, UnsupportedImage


def open_dicom(file: IO[bytes]) -> LazyImage:
    """Read the attributes of a DICOM file."""
    scan = pydicom.dcmread(file)
    if "Rows" not in scan:
        raise UnsupportedImage("a DICOM file with no picture")
    if int(scan.get("NumberOfFrames") or 1) > 1:
        raise UnsupportedImage("a DICOM file of several frames; save each frame as a file")
    return LazyImage(scan.Columns, scan.Rows, lambda: RawImage(_decode(scan)))


def _decode(scan: Any) -> Image.Image | DeepPixels:
    try:
        stored = scan.pixel_array
    except (RuntimeError, NotImplementedError) as error:
        raise UnsupportedImage(
            "a DICOM file in a compression that pydicom has no plug-in for; "
            "run `pip install python-gdcm`, or convert it to PNG"
        ) from error
    if scan.PhotometricInterpretation == "PALETTE COLOR":
        stored = apply_color_lut(stored, scan)
    if stored.ndim == 3:
        return (
            Image.fromarray(stored) if stored.dtype == np.uint8 else DeepPixels(stored, find_missing(stored))
        )

    samples = apply_voi_lut(apply_modality_lut(stored, scan), scan)
    levels = _display_levels(scan)
    if levels is None and samples.dtype == np.uint8:
        levels = (0, 255)
    return DeepPixels(
        samples,
        missing=find_missing(samples) | _find_padding(stored, scan),
        levels=levels,
        inverted=scan.PhotometricInterpretation == "MONOCHROME1",
        is_scan=True,
    )


def _display_levels(scan: Any) -> tuple[float, float] | None:
    """The output range of the look-up table or window that `apply_voi_lut` uses, if the file has one."""
    tables = scan.get("VOILUTSequence")
    if tables and tables[0].get("LUTDescriptor") is not None and tables[0].get("LUTData") is not None:
        _, _, bits = tables[0].LUTDescriptor
        return 0, 2**bits - 1
    if scan.get("WindowCenter") is None or scan.get("WindowWidth") is None:
        return None
    below_window, above_window = apply_windowing(np.array([-np.inf, np.inf]), scan)
    return below_window, above_window


def _find_padding(stored: np.ndarray, scan: Any) -> np.ndarray:
    """Mark the pixels that only pad the picture to a rectangle, such as the corners of a CT slice."""
    padding = scan.get("PixelPaddingValue")
    if padding is None:
        return np.zeros(stored.shape, bool)
    limit = scan.get("PixelPaddingRangeLimit")
    low, high = sorted([padding, padding if limit is None else limit])
    return (low <= stored) & (stored <= high)
