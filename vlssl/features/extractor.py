"""Images to features, through the cache. Every command that needs a frozen encoder's features calls this."""

from collections import deque
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing, contextmanager, nullcontext
from dataclasses import dataclass, replace
from enum import Enum, auto
from itertools import islice
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from vlssl.data.collection import DIGEST, ImageSet, Skipped
from vlssl.data.conversion import WITHOUT_SCALE, Conversion
from vlssl.data.images import UnreadableImage, open_for_cache
from vlssl.data.pinning import pinned
from vlssl.data.views import own_decode_side, plain_view
from vlssl.features.cache import ImageFeatureCache, empty_table
from vlssl.features.changed_files import ImagesLost
from vlssl.features.patch_table import ByteRows, PatchTable
from vlssl.features.progress import Progress, terminal_progress
from vlssl.features.spec import Blocks, FeatureSpec, ImageFeatures
from vlssl.models.fast import fast_arithmetic
from vlssl.models.frozen import AnyEncoder
from vlssl.models.network import Network, shared_decode_side
from vlssl.runtime import processes
from vlssl.runtime.errors import VlsslError, explaining_memory

CPU_BATCH = 2  # images for each core
SMALL_CPU_BATCH = 8  # likewise for a small model, whose images have too few tokens to be worth a call each
GPU_BATCH = 64  # images for each device


class _Views(NamedTuple):
    """One decoded image."""

    pixels: list[Tensor | None]  # for each spec, or None where the cache has its features
    depends_on_conversion: bool


class _Batch(NamedTuple):
    """What came of some images, which are known by their indices."""

    features: list[np.ndarray]  # the new rows of each spec
    failures: dict[int, str]
    depending_on_conversion: list[int]


class CacheUse(Enum):
    """Whether an extraction reads the feature cache, and whether it adds to it."""

    READ_WRITE = auto()
    READ = auto()
    NONE = auto()


@dataclass(frozen=True)
class Extraction:
    """`features` has a row for every image. It is zero for those in `failures`, which are keyed by index."""

    features: ImageFeatures
    failures: dict[int, Skipped]

    @property
    def readable(self) -> np.ndarray:
        """A mask of the images that have features."""
        return ~np.isin(np.arange(len(self.features)), list(self.failures))

    @property
    def lost(self) -> list[Skipped]:
        return list(self.failures.values())

    def complete(self) -> ImageFeatures:
        """The features, for a caller that cannot go on without some image."""
        if self.failures:
            raise ImagesLost(self.lost)
        return self.features


class FeatureExtractor:
    """Computes the features of several specs, decoding each image once and embedding no content twice."""

    def __init__(self, specs: Sequence[FeatureSpec], conversion: Conversion = WITHOUT_SCALE) -> None:
        self.specs = list(specs)
        self.conversion = conversion

    @classmethod
    def of(
        cls, encoders: Sequence[AnyEncoder], conversion: Conversion = WITHOUT_SCALE, *, fast: bool = False
    ) -> Self:
        """For the encoders of one model, on their device. `fast` allows cheaper arithmetic."""
        side = shared_decode_side(encoders)
        specs = [
            FeatureSpec(each, own_decode_side(each.preprocess, side), fast_arithmetic(each) if fast else None)
            for each in encoders
        ]
        return cls(specs, conversion)

    @classmethod
    def for_model(cls, model: Network, *, fast: bool = False) -> Self:
        """It reads and embeds images as `model` does."""
        specs = cls.of(model.encoders, fast=fast or model.fast).specs
        return cls(
            [
                replace(spec, decode_side=own_decode_side(spec.encoder.preprocess, model.decode_side))
                for spec in specs
            ],
            model.conversion,
        )

    @property
    def encoders(self) -> list[AnyEncoder]:
        return [spec.encoder for spec in self.specs]

    @property
    def layout(self) -> list[Blocks]:
        return [spec.blocks for spec in self.specs if not spec.patch_channels]

    def without_patches(self) -> Self:
        """For the same features of the whole image."""
        return type(self)([spec for spec in self.specs if not spec.patch_channels], self.conversion)

    def extract(
        self,
        images: ImageSet,
        *,
        progress: Progress | None = None,
        cache: CacheUse = CacheUse.READ_WRITE,
        distributed: bool = True,
    ) -> Extraction:
        """The features of `images`. One that is unreadable, or has changed since its check, is a failure.

        Args:
            images: Those without a digest are hashed here, unless the cache is not used.
            progress: Takes the place of the terminal's progress bar.
            cache: Whether features are looked up and stored. Interrupted work is stored too.
            distributed: Whether the processes of a launch share the work. All must then make the same call.
        """
        return _Job(self, images, cache, distributed).run(progress)

    def is_cached(self, images: ImageSet) -> np.ndarray:
        """A mask of the images that would cost no embedding. Every process of a launch must ask."""
        return _Job(self, images, CacheUse.READ, distributed=True).finished()


def batch_size(specs: Sequence[FeatureSpec]) -> int:
    """The most images that one core, or one GPU, embeds at once."""
    if specs[0].encoder.mean.device.type != "cpu":
        return GPU_BATCH
    return SMALL_CPU_BATCH if all(spec.encoder.library == "compact" for spec in specs) else CPU_BATCH


def _cache_of(spec: FeatureSpec, conversion: Conversion) -> ImageFeatureCache:
    return ImageFeatureCache(spec.cache_name, spec.encoder.width, conversion, spec.dtype)


class _Job:
    """One call of `extract`. Images with the same content share a *slot*: one row of each spec's table."""

    def __init__(
        self, extractor: FeatureExtractor, images: ImageSet, use: CacheUse, distributed: bool
    ) -> None:
        self.specs = specs = extractor.specs
        self.conversion = extractor.conversion
        self.images = images
        self.is_distributed = distributed
        self.on_cpu = specs[0].encoder.mean.device.type == "cpu"
        self.failures: dict[int, str] = {}
        # Only the first process of a launch uses the cache, so that its machines need not share a disk.
        uses_cache = use is not CacheUse.NONE and (processes.is_main() or not distributed)
        self.caches = [_cache_of(spec, self.conversion) for spec in specs] if uses_cache else []
        self.writes = uses_cache and use is CacheUse.READ_WRITE

        if use is CacheUse.NONE:
            self.slot_of = np.arange(len(images))
            self.tables = [empty_table(len(images), spec.encoder.width, spec.dtype) for spec in specs]
            self.known = np.zeros((len(specs), len(images)), bool)
            return
        digests = self._digests()
        self.images = pinned(images, digests)  # so that no features are stored under another content's key
        self.digests, self.slot_of = np.unique(digests, return_inverse=True)
        found = self._gather([cache.look_up(self.digests) for cache in self.caches])[0]
        self.tables = [table for table, _ in found]
        self.known = np.stack([known for _, known in found])  # (specs, slots)

    def _digests(self) -> np.ndarray:
        digests = self.images.digests.astype(DIGEST)
        for index in np.flatnonzero(digests == b"").tolist():
            try:
                digests[index] = self.images.digest(index)
            except UnreadableImage as error:
                self.failures[index] = error.reason
        return digests

    def _gather(self, value: Any) -> list[Any]:
        return processes.collect(value) if self.is_distributed else [value]

    def finished(self) -> np.ndarray:
        """A mask of the images that have every spec's features."""
        return self.known.min(0)[self.slot_of]

    def _pending(self) -> np.ndarray:
        """One image of each unfinished slot, in the order of the files, which disks prefer."""
        waiting = np.setdiff1d(np.flatnonzero(~self.finished()), list(self.failures)).astype(int)
        _, firsts = np.unique(self.slot_of[waiting], return_index=True)
        return np.sort(waiting[firsts])

    def run(self, progress: Progress | None) -> Extraction:
        try:
            while len(pending := self._pending()):  # again only if an unreadable image has a copy
                self._embed(pending, progress)
        finally:
            for cache in self.caches:
                cache.flush()
        failures = {index: Skipped(self.images.name(index), why) for index, why in self.failures.items()}
        return Extraction(self._features_by_image(), failures)

    def _features_by_image(self) -> ImageFeatures:
        arrays, layout, patches = [], [], None
        for spec in self.specs:
            table = self.tables.pop(0)  # which is freed once it is copied
            if isinstance(table, ByteRows):
                patches = PatchTable.of(table, self.slot_of, spec.patch_channels)
                continue
            arrays.append(table[self.slot_of])
            arrays[-1][list(self.failures)] = 0
            layout.append(spec.blocks)
        return ImageFeatures(arrays, layout, patches)

    def _embed(self, pending: np.ndarray, progress: Progress | None) -> None:
        """The processes exchange each batch when it is done, so none waits long and all work is cached."""
        for spec, known in zip(self.specs, self.known, strict=True):
            if not known[self.slot_of[pending]].all():
                spec.function  # noqa: B018 (this loads the weights, before any thread needs them)
        size = batch_size(self.specs)
        if self.is_distributed and processes.count() > 1:
            size *= processes.count()
        elif self.on_cpu:  # so that a few images still keep every core busy
            size = min(size, max(CPU_BATCH, len(pending) // torch.get_num_threads()))
        batches = [pending[start : start + size] for start in range(0, len(pending), size)]
        shares = batches
        if self.is_distributed:
            shares = [batch[processes.local_range(len(batch))] for batch in batches]

        reused = self.known.shape[1] - len(pending)
        fast = any(spec.arithmetic for spec in self.specs)
        terminal = terminal_progress(len(pending), reused, self.on_cpu, fast)
        with (
            closing(self._results(shares)) as results,
            nullcontext(progress) if progress else terminal as tell,
        ):
            for batch, result in zip(batches, results, strict=True):
                self._record(batch, self._gather(result))
                tell(len(batch))

    def _results(self, batches: list[np.ndarray]) -> Generator[_Batch, None, None]:
        """On a CPU each core decodes and embeds a batch. For a GPU, the cores decode ahead of it."""
        if self.on_cpu:
            yield from _map_in_threads(self._decode_and_encode, batches, ahead=0)
            return
        with closing(_map_in_threads(self._decode, np.concatenate(batches).tolist(), GPU_BATCH)) as decoded:
            for batch in batches:
                yield self._encode_batch(batch, list(islice(decoded, len(batch))))

    def _decode(self, index: int) -> _Views | UnreadableImage:
        is_needed = ~self.known[:, self.slot_of[index]]
        sides = {spec.decode_side for spec, needed in zip(self.specs, is_needed, strict=True) if needed}
        try:
            source = self.images.source(index)
            decoded = {side: open_for_cache(source, side, self.conversion) for side in sides}
        except UnreadableImage as error:
            return error
        pixels = [
            plain_view(decoded[spec.decode_side].image, spec.encoder.preprocess) if needed else None
            for spec, needed in zip(self.specs, is_needed, strict=True)
        ]
        return _Views(pixels, any(each.depends_on_conversion for each in decoded.values()))

    def _decode_and_encode(self, batch: np.ndarray) -> _Batch:
        return self._encode_batch(batch, [self._decode(index) for index in batch.tolist()])

    def _encode_batch(self, batch: np.ndarray, decoded: list[_Views | UnreadableImage]) -> _Batch:
        pixels: list[list[Tensor]] = [[] for _ in self.specs]
        failures = {}
        depending = []
        for index, views in zip(batch.tolist(), decoded, strict=True):
            if isinstance(views, UnreadableImage):
                failures[index] = views.reason
                continue
            if views.depends_on_conversion:
                depending.append(index)
            for of_spec, view in zip(pixels, views.pixels, strict=True):
                if view is not None:
                    of_spec.append(view)
        features = [_encode(spec, views) for spec, views in zip(self.specs, pixels, strict=True)]
        return _Batch(features, failures, depending)

    def _record(self, batch: np.ndarray, results: list[_Batch]) -> None:
        """Take in every process's share of one batch."""
        failed: list[int] = []
        depending: list[int] = []
        for result in results:
            self.failures |= result.failures
            failed += result.failures
            depending += result.depending_on_conversion
        slots = self.slot_of[batch[~np.isin(batch, failed)]]
        for number, table in enumerate(self.tables):
            rows = np.concatenate([result.features[number] for result in results])
            new = slots[~self.known[number, slots]]
            table[new] = rows
            self.known[number, new] = True
            if self.writes and len(new):
                self.caches[number].add(self.digests[new], rows, np.isin(new, self.slot_of[depending]))


@explaining_memory()
@torch.no_grad()
def _encode(spec: FeatureSpec, views: Sequence[Tensor]) -> np.ndarray:
    if not views:
        return np.zeros((0, spec.encoder.width), spec.dtype)
    rows = spec.function(torch.stack(list(views)).to(spec.encoder.mean.device)).float().cpu().numpy()
    if not np.isfinite(rows).all():
        raise VlsslError(
            f"{spec.encoder.name} gave features that are not finite (NaN), so its weights are damaged or its "
            "training diverged. Restore it from a copy, or train it again with a lower optimizer.lr."
        )
    return rows.astype(spec.dtype, copy=False)


@contextmanager
def _worker_threads(count: int) -> Iterator[ThreadPoolExecutor]:
    """Threads that divide PyTorch's cores among them."""
    cores = torch.get_num_threads()
    threads = ThreadPoolExecutor(count, initializer=torch.set_num_threads, initargs=(cores // count,))
    try:
        yield threads
    finally:
        threads.shutdown(cancel_futures=True)
        torch.set_num_threads(cores)


def _map_in_threads(
    work: Callable[[Any], Any], items: Sequence[Any], ahead: int
) -> Generator[Any, None, None]:
    """`map`, a few items and `ahead` more in advance of its reader.

    Giving each core a whole item keeps the cores busier than sharing each small operation among them.
    """
    if len(items) <= 1:
        yield from map(work, items)
        return
    count = min(torch.get_num_threads(), len(items))
    with _worker_threads(count) as threads:
        started: deque[Future[Any]] = deque()
        for item in items:
            started.append(threads.submit(work, item))
            if len(started) > 2 * count + ahead:
                yield started.popleft().result()
        while started:
            yield started.popleft().result()
