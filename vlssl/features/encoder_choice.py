"""Which encoders a probe uses: those that the user names, and one of details if the images look alike."""

from collections.abc import Sequence
from functools import cached_property, partial

import numpy as np

from vlssl.data.collection import ImageSet
from vlssl.data.conversion import WITHOUT_SCALE, Conversion
from vlssl.data.views import Augment
from vlssl.features.extractor import Extraction, FeatureExtractor
from vlssl.features.spec import ImageFeatures
from vlssl.models.encoders import Encoder, load_encoder
from vlssl.models.fast import fast_image_size, warn_if_no_faster
from vlssl.models.frozen import EncoderSource, FrozenEncoder, Origin
from vlssl.runtime import processes
from vlssl.runtime.console import say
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


class EncoderChoice:
    """The extractors for a probe, with and without the encoder of details, and the choice between them.

    Args:
        names: The encoders that are always used.
        details: Whether to add `PROBE_DETAILS`. None decides by the images, for the default encoders only.
        fast: Whether to use cheaper arithmetic and smaller images.
        device: Where the encoders run.
        conversion: That of the data set.
        whole_frame: Whether the ends of a frame must be seen. If every named encoder would crop them away,
            all get the whole frame instead. One that sees it is enough, as among the default encoders.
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
    ) -> None:
        self._names = list(names)
        self._fast = fast
        self._device = device
        self._conversion = conversion
        self._whole_frame = whole_frame
        if PROBE_DETAILS in self._names or (details is None and self._names != list(PROBE_ENCODERS)):
            details = False
        self.details = details

    @cached_property
    def _plain(self) -> FeatureExtractor:
        encoders = [load_frozen(name, self._device, self._fast) for name in self._names]
        if self._whole_frame and all(encoder.preprocess.resize for encoder in encoders):
            encoders.clear()  # which frees any weights before they are loaded again
            encoders += [load_frozen(name, self._device, self._fast, uncropped=True) for name in self._names]
        return FeatureExtractor.of(encoders, self._conversion, fast=self._fast)

    @cached_property
    def _detailed(self) -> FeatureExtractor:
        encoders = [*self._plain.encoders, load_frozen(PROBE_DETAILS, self._device, self._fast)]
        return FeatureExtractor.of(encoders, self._conversion, fast=self._fast)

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
