"""Which encoders a probe uses: those that the user names, and two more if the images look alike."""

import math
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from vlssl.data.collection import ImageSet
from vlssl.data.conversion import WITHOUT_SCALE, Conversion
from vlssl.data.images import UnreadableImage
from vlssl.data.views import Augment
from vlssl.features.extractor import Extraction, FeatureExtractor
from vlssl.features.spec import ImageFeatures
from vlssl.models.encoders import Encoder, load_encoder
from vlssl.models.fast import fast_image_size, warn_if_no_faster
from vlssl.models.frozen import EncoderSource, FrozenEncoder, Origin
from vlssl.runtime import processes
from vlssl.runtime.console import say
from vlssl.runtime.defaults import (
    DEVICE,
    FAST_LARGE_FRAME_RESOLUTION,
    LARGE_FRAME_RESOLUTION,
    PATCH_RESOLUTION,
    PATCHES_ENCODER,
    PROBE_DETAILS,
    PROBE_ENCODERS,
    SMALL_FRAME_RESOLUTION,
)

SAMPLE_SIZE = 400  # images whose distances are compared
MIN_IMAGES = 8  # with fewer, nothing is concluded
QUANTILE = 0.4  # of the distances; under the median, so that outliers in the pool do not move it
ALIKE_DISTANCE = 0.31  # everyday photos lie at 0.39 to 0.48, and scans and micrographs at 0.04 to 0.28
SIZED_IMAGES = 5  # whose sizes set the default resolution of the patches

# Sizes of frames, each as the side in pixels of a square with the same area.
LARGE_FRAME = 2 * LARGE_FRAME_RESOLUTION  # from here on, patches get a higher resolution
SMALL_FRAME = 120  # below this, they get a lower one
WHOLLY_SEEN = 224  # the largest frame that the whole-image encoders need not shrink
MIN_SCENE = 112  # a smaller frame has no room for a small thing in a scene


def look_alike(features: Sequence[np.ndarray], digests: np.ndarray) -> bool:
    """Whether the encoders see one kind of picture in all of the images, and so hardly tell them apart.

    The distance between two images is the geometric mean of each encoder's cosine distance. The sample is
    chosen by content, so new labels or another order of the files leave the answer as it is.
    """
    rows = np.unique(digests, return_index=True)[1][:SAMPLE_SIZE]
    if len(rows) < MIN_IMAGES:
        return False
    pairs = np.triu_indices(len(rows), 1)
    log_distances = []
    for array in features:
        sample = array[rows]
        sample = sample / np.maximum(np.linalg.norm(sample, axis=1, keepdims=True), 1e-12)
        log_distances.append(np.log(np.maximum(1 - sample @ sample.T, 1e-6)[pairs]))
    return float(np.quantile(np.exp(np.mean(log_distances, 0)), QUANTILE)) < ALIKE_DISTANCE


def load_uncropped(name: str, image_size: int | None = None) -> Encoder:
    """A pretrained encoder that is given the whole frame, squashed, even if its processor would crop."""
    encoder = load_encoder(name, image_size=image_size)
    encoder.preprocess = Augment("uncropped").plain(encoder.preprocess)
    return encoder


def load_frozen(
    name: str, device: str = DEVICE, fast: bool = False, uncropped: bool = False
) -> FrozenEncoder:
    """A pretrained encoder. If the cache knows it, its weights are read only when an image needs them."""
    size = fast_image_size(name) if fast else None
    if uncropped:
        settings = {"image_size": size, "framing": "uncropped"}
        build = partial(load_uncropped, name, size)
    else:
        settings = {"image_size": size}
        build = partial(load_encoder, name, image_size=size)
    source = EncoderSource(name, settings, build, Origin.PRETRAINED)
    encoder = FrozenEncoder(source).to(processes.start(device))
    if fast:
        warn_if_no_faster(encoder)
    return encoder


def typical_side(images: ImageSet, conversion: Conversion) -> float:
    """That of a square with the median area of a few images, which their content chooses."""
    sides = []
    for row in np.unique(images.digests, return_index=True)[1][:SIZED_IMAGES].tolist():
        with suppress(UnreadableImage):  # which embedding reports
            sides.append(math.sqrt(math.prod(images.open(row, LARGE_FRAME, conversion).size)))
    return float(np.median(sides)) if sides else 0.0


def suitable_resolution(side: float, fast: bool = False) -> int:
    """The patch model's default resolution, for frames of this `typical_side`."""
    if side < SMALL_FRAME:
        return min(SMALL_FRAME_RESOLUTION, PATCH_RESOLUTION)
    if side < LARGE_FRAME:
        return PATCH_RESOLUTION
    return FAST_LARGE_FRAME_RESOLUTION if fast else LARGE_FRAME_RESOLUTION


class Extras(NamedTuple):
    """The encoders that join the named ones."""

    details: bool = False
    patches: str | None = None  # the name of the encoder of patches


class EncoderChoice:
    """The extractors for a probe, with and without the `Extras`, and the choice among them.

    Args:
        names: The encoders that are always used.
        details: Whether to add `PROBE_DETAILS`. None decides by the images, for the default encoders only.
        fast: Whether to use cheaper arithmetic and smaller images.
        device: Where the encoders run.
        conversion: That of the data set.
        whole_frame: Whether the ends of a frame must be seen. If every named encoder would crop them away,
            all get the whole frame instead. One that sees it is enough, as among the default encoders.
        patches: Whether to embed patches, as for `details`, but only in frames that the encoders shrink.
            It may also be the name of their encoder.
        patch_resolution: In pixels. By default it depends on the size of the images.

    Attributes:
        first: The extras to start with, before any image has been seen.
    """

    def __init__(
        self,
        names: Sequence[str],
        details: bool | None = None,
        fast: bool = False,
        device: str = DEVICE,
        *,
        conversion: Conversion = WITHOUT_SCALE,
        whole_frame: bool = True,
        patches: bool | str | None = False,
        patch_resolution: int | None = None,
    ) -> None:
        self._names = list(names)
        self._fast = fast
        self._device = device
        self._conversion = conversion
        self._whole_frame = whole_frame
        is_default = self._names == list(PROBE_ENCODERS)
        if PROBE_DETAILS in self._names or (details is None and not is_default):
            details = False
        self._details = details
        self._patches = False if patches is None and not is_default else patches
        self._patch_resolution = patch_resolution
        self.first = Extras(bool(details))
        self._extractors: dict[Extras, FeatureExtractor] = {}

    @property
    def depends_on_images(self) -> bool:
        """Whether `wanted` may differ from `first`."""
        return self._details is None or self._patches is not False

    @cached_property
    def _named(self) -> list[FrozenEncoder]:
        encoders = [load_frozen(name, self._device, self._fast) for name in self._names]
        if self._whole_frame and all(encoder.preprocess.resize for encoder in encoders):
            encoders.clear()  # which frees any weights before they are loaded again
            encoders += [load_frozen(name, self._device, self._fast, uncropped=True) for name in self._names]
        return encoders

    def extractor(self, extras: Extras | None = None) -> FeatureExtractor:
        """By default, the one to start with."""
        extras = extras or self.first
        if extras not in self._extractors:
            names = filter(None, [PROBE_DETAILS if extras.details else None, extras.patches])
            encoders = [*self._named, *(load_frozen(name, self._device, self._fast) for name in names)]
            self._extractors[extras] = FeatureExtractor.of(encoders, self._conversion, fast=self._fast)
        return self._extractors[extras]

    def wanted(self, features: ImageFeatures, images: ImageSet) -> Extras:
        """The decision, given the training images and their features from any of the extractors."""
        is_open = self._details is None or self._patches is None
        are_alike = is_open and look_alike(features.arrays[: len(self._names)], images.digests)
        details = are_alike if self._details is None else self._details
        patches = self._patches
        if patches is None:  # any others are left to a trial
            patches = are_alike and typical_side(images, self._conversion) > WHOLLY_SEEN
        if patches is True:
            patches = self._patch_encoder(typical_side(images, self._conversion))
        return Extras(details, patches or None)

    def add_patches(self) -> None:
        """From now on they are `wanted`, whatever the images look like, unless the user has decided."""
        if self._patches is None:
            self._patches = True

    def _patch_encoder(self, side: float) -> str:
        return f"patches:{self._patch_resolution or suitable_resolution(side, self._fast)}:{PATCHES_ENCODER}"

    def for_patch_trial(self, images: ImageSet) -> FeatureExtractor | None:
        """That of the patches alone. None if their use is not open, or the frames are too small."""
        if self._patches is not None or (side := typical_side(images, self._conversion)) < MIN_SCENE:
            return None
        both = self.extractor(Extras(patches=self._patch_encoder(side)))
        return FeatureExtractor(both.specs[-1:], self._conversion)

    def extract(self, images: ImageSet, n_train: int) -> tuple[FeatureExtractor, Extraction]:
        """Embed `images` with the extractor that suits the first `n_train` of them, and return both."""
        extraction = self.extractor().extract(images)
        train = np.flatnonzero(extraction.readable[:n_train])
        extras = self.wanted(extraction.features.subset(train), images.subset(train))
        if extras == self.first:
            return self.extractor(), extraction
        additions = []
        if extras.details != self.first.details:
            additions.append("details")
        if self._patches is None and extras.patches:
            additions.append("patches")
        if additions:
            seen = " and ".join(additions)
            say(f"These images look alike to the encoders, so the model also looks at their {seen}.")
        del extraction
        return self.extractor(extras), self.extractor(extras).extract(images)
