"""Which encoders a probe uses: those that the user names, and one of details if the images look alike."""

from collections.abc import Sequence
from functools import cached_property, partial

import numpy as np

from vlssl.data.collection import ImageSet
from vlssl.features.extractor import Extraction, FeatureExtractor
from vlssl.features.spec import ImageFeatures
from vlssl.models.encoders import load_encoder
from vlssl.models.fast import fast_arithmetic, fast_image_size
from vlssl.models.frozen import EncoderSource, FrozenEncoder
from vlssl.runtime import processes
from vlssl.runtime.console import say, warn
from vlssl.runtime.defaults import DEVICE, PROBE_DETAILS, PROBE_ENCODERS

SAMPLE_SIZE = 400  # images whose distances are compared
MIN_IMAGES = 8  # with fewer, nothing is concluded
QUANTILE = 0.4  # of the distances; under the median, so that outliers in the pool do not move it
ALIKE_DISTANCE = 0.31  # everyday photos lie at 0.39 to 0.48, and scans and micrographs at 0.04 to 0.28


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


def load_frozen(name: str, device: str = DEVICE, fast: bool = False) -> FrozenEncoder:
    """A pretrained encoder. If the cache knows it, its weights are read only when an image needs them."""
    size = fast_image_size(name) if fast else None
    source = EncoderSource(name, {"image_size": size}, partial(load_encoder, name, image_size=size))
    encoder = FrozenEncoder(source).to(processes.start(device))
    if fast and not fast_arithmetic(encoder):
        warn(f"--fast has no cheaper arithmetic for {name} on this processor. A GPU has.")
    return encoder


class EncoderChoice:
    """The extractors for a probe, with and without the encoder of details, and the choice between them.

    Args:
        names: The encoders that are always used.
        details: Whether to add `PROBE_DETAILS`. None decides by the images, for the default encoders only.
        fast: Whether to use cheaper arithmetic and smaller images.
        device: Where the encoders run.
    """

    def __init__(
        self, names: Sequence[str], details: bool | None = None, fast: bool = False, device: str = DEVICE
    ) -> None:
        self._names = list(names)
        self._fast = fast
        self._device = device
        if PROBE_DETAILS in self._names or (details is None and self._names != list(PROBE_ENCODERS)):
            details = False
        self.details = details

    @cached_property
    def _plain(self) -> FeatureExtractor:
        encoders = [load_frozen(name, self._device, self._fast) for name in self._names]
        return FeatureExtractor.of(encoders, fast=self._fast)

    @cached_property
    def _detailed(self) -> FeatureExtractor:
        encoders = [*self._plain.encoders, load_frozen(PROBE_DETAILS, self._device, self._fast)]
        return FeatureExtractor.of(encoders, fast=self._fast)

    def extractor(self, with_details: bool | None = None) -> FeatureExtractor:
        """By default, the one to start with, before any image has been seen."""
        if with_details is None:
            with_details = bool(self.details)
        return self._detailed if with_details else self._plain

    def wants_details(self, features: ImageFeatures, images: ImageSet) -> bool:
        """The decision, given the training images and their features from either extractor."""
        if self.details is not None:
            return self.details
        return look_alike(features.arrays[: len(self._names)], images.digests)

    def extract(self, images: ImageSet, n_train: int) -> tuple[FeatureExtractor, Extraction]:
        """Embed `images` with the extractor that suits the first `n_train` of them, and return both."""
        extractor = self.extractor()
        extraction = extractor.extract(images)
        if self.details is None:
            train = np.flatnonzero(extraction.readable[:n_train])
            if self.wants_details(extraction.features.subset(train), images.subset(train)):
                say("These images look alike to the encoders, so the model also looks at their details.")
                extractor = self.extractor(with_details=True)
                extraction = extractor.extract(images)
        return extractor, extraction
