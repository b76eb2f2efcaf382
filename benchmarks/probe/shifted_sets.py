"""Data sets with a later batch from another source, as features.

A real batch is the folder `shifted/CLASS/` of a set, or `shifted_NAME/CLASS/` where a set has several. An
altered batch is made of test images, which are given the look of another camera or process. Everything is
embedded with --fast, through vlssl's cache.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np
from PIL import Image, ImageFilter, ImageOps

from benchmarks.probe.tasks import embed_names
from vlssl.data.collection import ImageSet
from vlssl.data.images import ImageInput
from vlssl.data.stores import Memory
from vlssl.features.encoder_choice import EncoderChoice
from vlssl.features.extractor import FeatureExtractor
from vlssl.features.progress import no_progress
from vlssl.features.spec import ImageFeatures
from vlssl.runtime.defaults import PROBE_ENCODERS

NEW_CLASS = -1  # the truth of an image whose class the training images lack


def at_night(image: Image.Image) -> Image.Image:
    """Dark, green and noisy."""
    pixels = np.asarray(image, float) * [0.25, 0.4, 0.3]
    noise = np.random.default_rng(0).normal(0, 14, pixels.shape)
    return Image.fromarray((pixels + noise).clip(0, 255).astype(np.uint8))


def under_a_lamp(image: Image.Image) -> Image.Image:
    """Yellow, out of focus, and dark in the corners."""
    tinted = ImageOps.colorize(image.convert("L"), "#201000", "#ffe9a0").filter(ImageFilter.GaussianBlur(1.5))
    corners = Image.radial_gradient("L").resize(image.size)
    return Image.composite(Image.new("RGB", image.size), tinted, corners)


def in_false_colour(image: Image.Image) -> Image.Image:
    """With green shown as red, as in an infrared composite."""
    red, green, blue = image.split()
    return ImageOps.autocontrast(Image.merge("RGB", (green, blue, red)), preserve_tone=True)


@dataclass(frozen=True)
class Alteration:
    """How to alter a set's test images, and how many images of each class to take."""

    alter: Callable[[Image.Image], Image.Image]
    train: int | None
    test: int
    shifted: int


ALTERED = {
    "food21": Alteration(at_night, train=30, test=10, shifted=5),
    "steel": Alteration(under_a_lamp, train=25, test=6, shifted=12),
    "eurosat": Alteration(in_false_colour, train=20, test=4, shifted=8),
}


@dataclass(frozen=True)
class Images:
    """Features with each image's class, which may be `NEW_CLASS`, and the name of that class's folder."""

    features: ImageFeatures
    truth: np.ndarray
    folders: np.ndarray

    def subset(self, rows: np.ndarray) -> "Images":
        return Images(self.features.subset(rows), self.truth[rows], self.folders[rows])


@dataclass(frozen=True)
class ShiftedSet:
    classes: list[str]
    names: np.ndarray  # (classes, width), the first encoder's embeddings
    train: Images
    test: Images  # from the source of `train`
    shifted: Images


@cache
def _extractor() -> FeatureExtractor:
    return EncoderChoice(PROBE_ENCODERS, details=False, fast=True).extractor()


def _files(folder: Path, of_each_class: slice = slice(None)) -> list[Path]:
    return [
        file for of_class in sorted(folder.iterdir()) for file in sorted(of_class.iterdir())[of_each_class]
    ]


def _embedded(files: list[Path], classes: list[str], alteration: Alteration | None = None) -> Images:
    images: list[ImageInput] = list(files)
    if alteration:
        images = [alteration.alter(Image.open(file).convert("RGB")) for file in files]
    extraction = _extractor().extract(ImageSet.of(Memory(images, "image")), progress=no_progress)
    folders = [file.parent.name for file in files]
    truth = [classes.index(name) if name in classes else NEW_CLASS for name in folders]
    return Images(extraction.complete(), np.array(truth), np.array(folders))


@cache
def load_shifted(folder: Path, batch: str) -> ShiftedSet:
    """The set in `folder` with one batch, which is "altered" or the name of a folder."""
    classes = sorted(path.name for path in (folder / "train").iterdir())
    if batch == "altered":
        how = ALTERED[folder.name]
        train, test = _files(folder / "train", slice(how.train)), _files(folder / "test", slice(how.test))
        shifted = _embedded(_files(folder / "test", slice(-how.shifted, None)), classes, how)
    else:
        train, test = _files(folder / "train"), _files(folder / "test")
        shifted = _embedded(_files(folder / batch), classes)
    return ShiftedSet(
        classes, embed_names(classes), _embedded(train, classes), _embedded(test, classes), shifted
    )


@cache
def load_plain(folder: Path) -> ShiftedSet:
    """The set in `folder` with no batch."""
    classes = sorted(path.name for path in (folder / "train").iterdir())
    train, test = (_embedded(_files(folder / side), classes) for side in ("train", "test"))
    return ShiftedSet(classes, embed_names(classes), train, test, test.subset(test.truth < 0))
