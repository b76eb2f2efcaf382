"""The screen "Search": an index of the whole pool, which is built in the background once it is wanted."""

import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import cached_property

import numpy as np

from vlssl.data.collection import ImageSet
from vlssl.features.changed_files import warn_of_lost
from vlssl.features.extractor import FeatureExtractor
from vlssl.probe.search import EMBEDDED_AT_ONCE, PoolIndex, TextQueries
from vlssl.probe.solvers.search import SPACE_IMAGES, most_similar
from vlssl.runtime.errors import VlsslError
from vlssl.web.label.background import Background
from vlssl.web.label.learning import EmbeddedRows, LiveProbe
from vlssl.web.label.schema import SearchResults, SearchStatus
from vlssl.web.label.snapshot import SessionDataset, Snapshot
from vlssl.web.label.worker import Stopped, Worker

RESULTS = 500  # how many images the page is sent for a search
_CATCH_UP_SECONDS = 1.0  # between looks at what the model's embedder has done


def _has_poor_space(index: PoolIndex, n_images: int) -> bool:
    """Whether the index's space could now be found on more than twice as many images."""
    return min(SPACE_IMAGES, n_images) > 2 * index.vectors.sample_size


class Searcher:
    """It takes over the features that the model has, and then embeds the images beyond its sample.

    That can take hours. So the `small_extractor`, which is far quicker and which `fit` may have run already,
    goes through them first. Until the model's encoders have caught up, it serves the searches by image, and
    estimates the similarities to a text. The best matches of the last text are embedded next.
    """

    def __init__(
        self,
        dataset: SessionDataset,
        probe: LiveProbe,
        model: Background,
        small_extractor: Callable[[], FeatureExtractor | None],
    ) -> None:
        self._small_extractor = small_extractor
        self._dataset = dataset
        self._probe = probe
        self._model = model
        self._texts = TextQueries(probe.options)
        self._index: PoolIndex | None = None
        self._small_index: PoolIndex | None = None
        self._is_wanted = False
        self._no_text: str | None = None
        self._seconds_left: int | None = None
        self.indexer = Worker(self._build_index, nice=10)
        self.text_loader = Worker(self._preload_text_model)
        self.workers = self.indexer, self.text_loader

    def prepare(self) -> None:
        """Start on the index and the text model. Until then, search costs no time and no memory."""
        self._is_wanted = True
        self.resume()

    def resume(self) -> None:
        """After a fault, this tries again."""
        for worker in self.workers if self._is_wanted else ():
            worker.fault = None
            worker.wake()

    def status(self) -> SearchStatus:
        is_indexing = self.indexer.busy  # read before the count that it is about
        sizes = [index.size if index else 0 for index in (self._index_for_images(), self._index)]
        return SearchStatus(
            self._is_wanted, is_indexing, sizes[0], sizes[1], self._seconds_left, self._no_text
        )

    def _index_for_images(self) -> PoolIndex | None:
        """The one that covers more of the pool."""
        return max(filter(None, (self._index, self._small_index)), key=lambda index: index.size, default=None)

    def _preload_text_model(self) -> None:
        with suppress(VlsslError):  # a search by text tries again, and says what is wrong
            self._load_text_model()

    def _load_text_model(self) -> None:
        if not self._texts.is_loaded and not self._no_text:
            with self._probe.loading:
                self._no_text = self._texts.refusal
                if not self._no_text:
                    self._texts.load()

    @cached_property
    def _text_tower(self) -> int | None:
        with self._probe.loading:  # finding it may import a model library
            return self._texts.tower

    def _build_index(self) -> None:
        is_model_done = False
        while not is_model_done:
            is_model_done = self._model.embedder.wait(_CATCH_UP_SECONDS if self._index else 0.1)
            self._stop_if_asked()
            if embedded := self._model.embedded:
                self._take_over(embedded)
        if not self._model.embedder.fault:
            self._index_the_rest()

    def _index_the_rest(self) -> None:
        index = self._index = self._index or self._new_index(self._probe.extractor, self._text_tower)
        index.add_cached()
        if len(index.missing()):
            with self._probe.loading:
                small_extractor = self._small_extractor()
            if small_extractor:
                self._small_index = self._new_index(small_extractor)
                self._embed_missing(self._small_index)
            self._embed_missing(index)
        if _has_poor_space(index, len(self._dataset)):  # as after a small --max-pool
            self._index = self._new_index(index.extractor, self._text_tower)
        self._small_index = None

    def _new_index(self, extractor: FeatureExtractor, text_tower: int | None = None) -> PoolIndex:
        self._probe.load_weights(extractor)
        images = self._dataset.images
        return PoolIndex.from_sample(images, extractor, text_tower, lambda _: self._stop_if_asked())

    def _take_over(self, embedded: EmbeddedRows) -> None:
        """Index the model's features. Other encoders, or a much better sample, start the index afresh."""
        index, features = self._index, embedded.features
        if not index or index.extractor.layout != features.layout or _has_poor_space(index, len(features)):
            sample = features.subset(np.argsort(embedded.rows)[:SPACE_IMAGES])  # the rows are in random order
            index = PoolIndex(
                self._dataset.images, self._probe.extractor_of(features), sample, self._text_tower
            )
        new = embedded.where(~index.vectors.is_indexed)
        index.vectors.add(new.rows, new.features.arrays)
        self._index = index

    def _embed_missing(self, index: PoolIndex) -> None:
        total, done = len(index.missing()), 0
        if not total:
            return
        self._probe.load_weights(index.extractor)
        started = time.monotonic()

        def advance(count: int) -> None:
            nonlocal done
            self._stop_if_asked()
            done += count
            if done >= EMBEDDED_AT_ONCE // 4:
                self._seconds_left = round((time.monotonic() - started) / done * (total - done))

        try:
            index.embed_missing(advance)
        finally:
            self._seconds_left = None
        if lost := [failure for row, failure in index.lost.items() if not self._model.lost[row]]:
            warn_of_lost(lost)

    def _stop_if_asked(self) -> None:
        if self.indexer.stopping.is_set():
            raise Stopped

    def by_text(self, snapshot: Snapshot, text: str) -> SearchResults:
        """This waits for the text model, but not for the index."""
        self._load_text_model()
        embedding, index, small_index = self._texts.embed(text), self._index, self._small_index
        if not index:
            return self._results(snapshot, None)
        exact = index.vectors.text_similarity(embedding)
        if not small_index:
            return self._results(snapshot, exact)
        similarity = small_index.vectors.with_estimates(exact)
        is_estimate = np.isnan(exact) & ~np.isnan(similarity)
        index.embed_first = most_similar(similarity, is_estimate & snapshot.is_unanswered, RESULTS)
        return replace(self._results(snapshot, similarity), estimated=int(is_estimate.sum()))

    def by_images(self, snapshot: Snapshot, examples: ImageSet) -> SearchResults:
        """The `examples` may be of the pool or not. One without an answer is a result too, to be labelled."""
        index = self._index_for_images()
        if not index:
            return self._results(snapshot, None)
        rows = index.rows_of(examples)
        if (rows < 0).any() or not index.vectors.is_indexed[rows].all():
            self._probe.load_weights(index.example_extractor)
        return self._results(snapshot, index.similarity_to(examples))

    def _results(self, snapshot: Snapshot, similarity: np.ndarray | None) -> SearchResults:
        if similarity is None:
            return SearchResults([], [], 0)
        rows = most_similar(similarity, snapshot.is_unanswered, RESULTS).tolist()
        ids, files = [self._dataset.ids[row] for row in rows], [self._dataset.file(row) for row in rows]
        return SearchResults(ids, files, int((~np.isnan(similarity)).sum()))
