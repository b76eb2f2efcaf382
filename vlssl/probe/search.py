"""Searching a pool by a text or by images. The labelling page and `vlssl.open_pool` both go through here."""

from functools import cached_property
from typing import Self

import numpy as np

from vlssl.data.collection import ImageSet, Skipped, some
from vlssl.data.images import UnreadableImage
from vlssl.features.extractor import CacheUse, FeatureExtractor
from vlssl.features.progress import Progress, no_progress
from vlssl.features.spec import ImageFeatures
from vlssl.probe.pipeline import ProbeOptions
from vlssl.probe.solvers.arrays import chunks
from vlssl.probe.solvers.search import SPACE_IMAGES, SearchIndex
from vlssl.readers.common.text import checked_text
from vlssl.runtime.defaults import PROBE_ENCODERS
from vlssl.runtime.errors import VlsslError
from vlssl.text.models import TextModel, embed_with, has_text_tower, load_text_model

LONGEST_TEXT = 1000  # characters
CACHED_AT_ONCE = 16384  # images whose features are read together, which bounds the memory
EMBEDDED_AT_ONCE = 128  # images that become searchable together
WANTED_AT_ONCE = 32  # likewise, of those that somebody waits for


class TextQueries:
    """Embeds what a user searches for, in the project's prompt. The text model stays loaded."""

    def __init__(self, options: ProbeOptions) -> None:
        self._encoders = list(options.encoders)
        self._prompt = options.prompt
        self._model: TextModel | None = None

    @cached_property
    def tower(self) -> int | None:
        """The position of the first image-text encoder, if there is one."""
        return next((place for place, name in enumerate(self._encoders) if has_text_tower(name)), None)

    @property
    def refusal(self) -> str | None:
        """Why there can be no search by text, if there cannot."""
        if self.tower is not None:
            return None
        return (
            f"Searching by text needs an image-text encoder, and this model has only {some(self._encoders)}. "
            f"Search by an image, or add an --encoder such as {PROBE_ENCODERS[0]}."
        )

    @property
    def is_loaded(self) -> bool:
        return self._model is not None

    def load(self) -> TextModel:
        """The text model, which takes some seconds the first time."""
        if self.tower is None:
            raise VlsslError(self.refusal)
        self._model = self._model or load_text_model(self._encoders[self.tower])
        return self._model

    def embed(self, text: str) -> np.ndarray:
        """The embedding (width,) of a text such as "a bird at night"."""
        text = " ".join(checked_text(text, "The text").split())
        if not 0 < len(text) <= LONGEST_TEXT:
            raise VlsslError(f"The text to search for must have 1 to {LONGEST_TEXT:,} characters.")
        return embed_with(self.load(), [self._prompt.replace("{}", text)])[0].numpy()


class PoolIndex:
    """A `SearchIndex` that is filled from a pool's images, a batch at a time, through the feature cache.

    Args:
        images: The pool, with one copy of each picture, in the order of their digests.
        extractor: Gives their features.
        sample: Its features of some images at random.
        text_tower: From `TextQueries`.

    Attributes:
        vectors: The index.
        lost: By row, the images that have changed or vanished since they were read.
        embed_first: The rows that `embed_missing` takes next, in their order. Another thread may set it.
    """

    def __init__(
        self, images: ImageSet, extractor: FeatureExtractor, sample: ImageFeatures, text_tower: int | None
    ) -> None:
        self.images = images
        self.extractor = extractor.without_patches()
        self.vectors = SearchIndex(len(images), sample.arrays, sample.layout, text_tower)
        self.lost: dict[int, Skipped] = {}
        self.embed_first = np.zeros(0, int)

    @classmethod
    def from_sample(
        cls,
        images: ImageSet,
        extractor: FeatureExtractor,
        text_tower: int | None = None,
        progress: Progress | None = None,
    ) -> Self:
        """Embed the first images, which are random ones, for the space. Then add all that are cached."""
        sample = images.subset(np.arange(min(len(images), SPACE_IMAGES)))
        extraction = extractor.extract(sample, progress=progress)
        features = extraction.features.subset(extraction.readable)
        index = cls(images, extractor, features, text_tower)
        index.vectors.add(np.flatnonzero(extraction.readable), features.arrays)
        index.add_cached()
        return index

    @property
    def size(self) -> int:
        """How many images can be searched so far."""
        return int(self.vectors.is_indexed.sum())

    def missing(self) -> np.ndarray:
        """The rows that have yet to be added, in the order of the files, which the cache usually shares."""
        is_missing = ~self.vectors.is_indexed
        is_missing[list(self.lost)] = False
        rows = np.flatnonzero(is_missing)
        return rows[np.lexsort(self.images.places[rows].T[::-1])]

    def add_cached(self) -> None:
        """Add every image that costs no embedding."""
        missing = self.missing()
        for chunk in chunks(len(missing), CACHED_AT_ONCE):
            rows = missing[chunk]
            self._add(rows[self.extractor.is_cached(self.images.subset(rows))], no_progress)

    def embed_missing(self, progress: Progress) -> None:
        """Embed and add all the others."""
        while len(missing := self.missing()):
            wanted = self.embed_first
            wanted = wanted[np.isin(wanted, missing)][:WANTED_AT_ONCE]
            self._add(wanted if len(wanted) else missing[:EMBEDDED_AT_ONCE], progress)

    def _add(self, rows: np.ndarray, progress: Progress) -> None:
        if not len(rows):
            return
        extraction = self.extractor.extract(self.images.subset(rows), progress=progress)
        readable = extraction.readable
        self.vectors.add(rows[readable], extraction.features.subset(readable).arrays)
        self.lost |= {int(rows[index]): failure for index, failure in extraction.failures.items()}

    @cached_property
    def example_extractor(self) -> FeatureExtractor:
        """The same encoders with cheaper arithmetic, since a person waits for an example's features."""
        return FeatureExtractor.of(self.extractor.encoders, self.extractor.conversion, fast=True)

    def similarity_to(self, examples: ImageSet) -> np.ndarray:
        """Each image's similarity (pool,) to some images, which are embedded unless the index has them.

        Raises:
            UnreadableImage: If one of the `examples` cannot be read.
        """
        rows = self.rows_of(examples)
        is_known = (rows >= 0) & self.vectors.is_indexed[rows]
        points = [self.vectors.points_at(rows[is_known])]
        if not is_known.all():
            others = examples.subset(~is_known)
            extraction = self.example_extractor.extract(others, progress=no_progress, cache=CacheUse.READ)
            if extraction.lost:
                raise UnreadableImage(*extraction.lost[0])
            points.append(self.vectors.points_of(extraction.features.arrays))
        return self.vectors.image_similarity(np.vstack(points))

    def rows_of(self, images: ImageSet) -> np.ndarray:
        """The row in the pool of each of `images`, by its content, or -1."""
        return rows_by_digest(self.images.digests, images.all_digests())


def rows_by_digest(sorted_digests: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """The position of each `wanted` digest among the sorted ones, or -1."""
    rows = np.searchsorted(sorted_digests, wanted)
    is_found = rows < len(sorted_digests)
    is_found[is_found] = sorted_digests[rows[is_found]] == wanted[is_found]
    return np.where(is_found, rows, -1)
