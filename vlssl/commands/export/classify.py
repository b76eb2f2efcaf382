"""Classify images with the exported model in this folder: python classify.py IMAGE_OR_FOLDER...

It needs only `pip install onnxruntime numpy pillow`. It converts pixels with a copy of vlssl's code, and
refuses a file that Pillow would decode differently from vlssl.

The outsider flag is not part of the export, so an image of none of the classes gets a class too.
"""

import argparse
import json
import os
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any, TextIO

import numpy as np
import onnxruntime
from PIL import ExifTags, Image, UnidentifiedImageError

from vlssl.data.conversion import Conversion
from vlssl.data.patch_views import PatchLayout
from vlssl.data.raw_image import SHRINK_RATIO, UnsupportedImage, from_pillow, has_deep_mode, to_rgb
from vlssl.models.decision import decide, decide_label_sets

FORMATS = ("JPEG", "PNG", "TIFF", "WEBP", "BMP", "GIF", "AVIF", "JPEG2000", "PPM")
CURE = "save it as an 8-bit image or as a 16-bit grey PNG, or use `vlssl predict`"

_PNG_BIT_DEPTH = 24  # its place in the file
_DICOM_MARK = slice(128, 132)
_TIFF_UNSIGNED, _TIFF_SIGNED, _TIFF_FLOAT = 1, 2, 3
_TIFF_BLACK_IS_ZERO = 1
_TIFF_PLAIN_ALPHA = 2
# The bits and the format of the deep grey samples that Pillow reads rightly from a little-endian TIFF.
_DEEP_TIFF_SAMPLES = ((16, _TIFF_UNSIGNED), (16, _TIFF_SIGNED), (32, _TIFF_SIGNED), (32, _TIFF_FLOAT))
_GEOTIFF_TAGS = (33550, 33922, 34264, 34735)  # in a map, a fourth band may be infrared and not transparency


def _check_tiff(image: Any) -> None:
    tags = image.tag_v2
    if image.n_frames > 1 or ExifTags.Base.SubIFDs in tags or ExifTags.Base.DNGVersion in tags:
        raise UnsupportedImage(f"a TIFF of several pages, or a camera RAW file; {CURE}")
    bits = max(tags.get(ExifTags.Base.BitsPerSample, (1,)))
    sample_format = max(tags.get(ExifTags.Base.SampleFormat, (_TIFF_UNSIGNED,)))
    if has_deep_mode(image):
        is_plain = (
            (bits, sample_format) in _DEEP_TIFF_SAMPLES
            and tags.get(ExifTags.Base.PhotometricInterpretation) == _TIFF_BLACK_IS_ZERO
            and (tags.prefix == b"II" or sample_format == _TIFF_UNSIGNED)
        )
    else:
        is_plain = bits <= 8 and sample_format == _TIFF_UNSIGNED
    if image.has_transparency_data:
        is_map = any(tag in tags for tag in _GEOTIFF_TAGS)
        is_plain = is_plain and not is_map and tags.get(ExifTags.Base.ExtraSamples) == (_TIFF_PLAIN_ALPHA,)
    if not is_plain:
        raise UnsupportedImage(f"a kind of TIFF that Pillow decodes differently from vlssl; {CURE}")


def read(path: str, side: int, conversion: Conversion) -> Image.Image:
    """Upright RGB, as the model saw its training images. A photo far larger than `side` is shrunk early.

    Raises:
        UnsupportedImage: If the file is not one that Pillow decodes as vlssl does, or is in other units
            than the training images.
    """
    with open(path, "rb") as file:
        start = file.read(_DICOM_MARK.stop)
        if start[_DICOM_MARK] == b"DICM":
            raise UnsupportedImage(f"a DICOM file; {CURE}")
        try:
            image = Image.open(file, formats=FORMATS)
        except UnidentifiedImageError:
            raise UnsupportedImage(f"not an image that Pillow reads; {CURE}") from None
        if image.format == "PNG" and start[_PNG_BIT_DEPTH] == 16 and not has_deep_mode(image):
            raise UnsupportedImage(f"a 16-bit PNG with colour or transparency; {CURE}")
        if image.format == "TIFF":
            _check_tiff(image)
        if min(image.size) >= SHRINK_RATIO * side:
            image.draft(None, (side, side))
        raw = from_pillow(image).decode()
        if misfit := conversion.misfit(raw.pixels):
            raise UnsupportedImage(misfit)
        return to_rgb(raw, side, conversion)


def frame(image: Image.Image, wanted: dict) -> np.ndarray:
    """Squash to a square, or resize the short side and crop the centre, or cut into a strip of patches."""
    if "patch" in wanted:
        return PatchLayout(wanted["size"], wanted["patch"]).pack(image)
    size, short = wanted["size"], wanted["resize"]
    width, height = [short * side // min(image.size) for side in image.size] if short else (size, size)
    resized = image.resize((width, height), Image.Resampling[wanted["interpolation"].upper()])
    left, top = (width - size) // 2, (height - size) // 2
    return np.asarray(resized.crop((left, top, left + size, top + size)))


class Classifier:
    """The exported model in `folder`."""

    def __init__(self, folder: str | Path = Path(__file__).parent) -> None:
        self.description = json.loads((Path(folder) / "classifier.json").read_text(encoding="utf-8"))
        self.classes = self.description["classes"]
        self.conversion = Conversion.from_json(self.description["conversion"])
        self.session = onnxruntime.InferenceSession(str(Path(folder) / "model.onnx"))

    def probabilities(self, paths: list[str]) -> np.ndarray:
        """One row an image, and one column for each of `classes`."""
        decoded, pixels = {}, {}
        for wanted in self.description["inputs"]:
            side = wanted.get("decode_side", self.description["decode_side"])
            if side not in decoded:
                decoded[side] = [read(path, side, self.conversion) for path in paths]
            pixels[wanted["name"]] = np.stack([frame(image, wanted) for image in decoded[side]])
        return self.session.run(None, pixels)[0]

    def chosen(self, row: np.ndarray) -> list[int]:
        """The image's class, or for a multi-label model every class that reaches its threshold.

        There is none if the model's `class_thresholds` leave the image for review.
        """
        answer, review = self._decide(row)
        if review:
            return []
        return np.flatnonzero(answer).tolist() if "thresholds" in self.description else [int(answer)]

    def needs_review(self, row: np.ndarray) -> bool:
        """Whether the model's `class_thresholds` leave the image for a person to decide."""
        return bool(self._decide(row)[1])

    def _decide(self, row: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        rules = self.description.get("class_thresholds", [])
        if "thresholds" in self.description:
            answers, review = decide_label_sets(
                row[None], self.classes, rules, self.description["thresholds"]
            )
        else:
            answers, review = decide(row[None], self.classes, rules)
        return answers[0], review[0]


def _files(paths: list[str]) -> Iterator[str]:
    """The paths, with each folder replaced by the files under it that are not hidden."""
    for path in paths:
        if os.path.isdir(path):
            yield from _files(
                [os.path.join(path, name) for name in sorted(os.listdir(path)) if name[0] != "."]
            )
        else:
            yield path


def _print(file: TextIO, *cells: str) -> None:
    """Print a line. A terminal gets any escape codes in a name as text."""
    if file.isatty():
        cells = tuple(cell if cell.isprintable() else repr(cell)[1:-1] for cell in cells)
    print(*cells, sep="\t", file=file)


def main() -> int:
    """Print a line for each image. The exit status is 1 if some file could not be classified."""
    parser = argparse.ArgumentParser(description="Print each image's path, class and probability.")
    parser.add_argument("paths", nargs="+", metavar="IMAGE_OR_FOLDER")
    paths = parser.parse_args().paths
    classifier = Classifier()
    status = 0
    for path in _files(paths):
        try:
            (row,) = classifier.probabilities([path])
        except Exception as error:  # decoders raise almost any type on damaged input
            _print(sys.stderr, f"Could not read {path}: {error}.")
            status = 1
            continue
        answers = [cell for c in classifier.chosen(row) for cell in (classifier.classes[c], f"{row[c]:.4f}")]
        if classifier.needs_review(row):
            answers = ["", "", "review"]
        _print(sys.stdout, path, *answers)
    return status


if __name__ == "__main__":
    sys.exit(main())
