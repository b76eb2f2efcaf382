"""Images to raw features, through the cache, with the work shared among the processes of a launch."""

import time
from collections import deque
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing, contextmanager, nullcontext
from typing import Any

import numpy as np
import torch
from torch import Tensor

from vlssl.data.collection import DIGEST, ImageSet, Skipped, counted
from vlssl.data.images import UnreadableImage
from vlssl.data.pinning import pinned
from vlssl.data.views import decode_side, plain_view
from vlssl.features.cache import FeatureCache
from vlssl.features.changed_files import ImagesLost
from vlssl.models.deferred import built
from vlssl.models.encoders import Encoder
from vlssl.models.fast import approximated, arithmetic
from vlssl.runtime import processes
from vlssl.runtime.console import progress_bar, say
from vlssl.runtime.errors import VlsslError, explaining_memory

CPU_BATCH, GPU_BATCH = 2, 64  # images a core, and images a device
TIMING_SECONDS = 4.0  # of work, from which the whole wait is estimated
LONG_SECONDS = 60.0  # a wait that is worth advice

Advance = Callable[[int], None]  # is told the size of each batch that is done


def embed(encoder: Encoder, images: ImageSet) -> np.ndarray:
    """One row of raw features an image. Only images that the cache lacks are embedded."""
    return embed_all([encoder], images)[0]


def embed_all(
    encoders: Sequence[Encoder], images: ImageSet, advance: Advance | None = None
) -> list[np.ndarray]:
    """`embed` for several encoders, with one decoding of each image and one estimate of the wait.

    Images that are no longer what their digests say raise `ImagesLost`, once the rest are in the cache.
    With `advance`, the progress goes to that and not to the terminal. It may raise to stop the work.
    """
    digests, first, inverse = _distinct(images)
    caches, features, known = _look_up(encoders, digests)
    missing = np.flatnonzero(~known.all(0))
    missing = missing[np.argsort(first[missing])]  # in the order of the files, which disks prefer
    lost: list[Skipped] = []
    if len(missing):
        rounds = _rounds(encoders, pinned(images.subset(first), digests), missing, known, lost, advance)
        try:
            for batch, results in rounds:
                for index, rows in enumerate(results):
                    new = batch[~known[index, batch]]
                    features[index][new] = rows
                    if len(new) and processes.is_main():
                        caches[index].add(digests[new], rows)
        finally:
            for cache in caches:
                cache.flush()
            rounds.close()
    if lost:
        raise ImagesLost(lost)
    return [features.pop(0)[inverse] for _ in encoders]


def cached(encoders: Sequence[Encoder], images: ImageSet) -> np.ndarray:
    """A mask of the images that every encoder has already embedded."""
    digests, _, inverse = _distinct(images)
    return _look_up(encoders, digests)[2][:, inverse].min(0)


def cache_of(encoder: Encoder) -> FeatureCache:
    """Approximate features never stand in for exact ones."""
    parts = encoder.feature_key(), arithmetic(encoder), encoder.autocast
    return FeatureCache("-".join(str(part) for part in parts if part), encoder.width)


def _distinct(images: ImageSet) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    digests = np.array([images.digest(index) for index in range(len(images))], DIGEST)
    return np.unique(digests, return_index=True, return_inverse=True)


def _look_up(
    encoders: Sequence[Encoder], digests: np.ndarray
) -> tuple[list[FeatureCache], list[np.ndarray], np.ndarray]:
    """Only the first process uses the cache, so the machines of a launch need not share a disk."""
    caches = [cache_of(encoder) for encoder in encoders]
    found = processes.collect([cache.look_up(digests) for cache in caches] if processes.is_main() else [])[0]
    return caches, [features for features, _ in found], np.stack([known for _, known in found])


def _rounds(
    encoders: Sequence[Encoder],
    images: ImageSet,
    missing: np.ndarray,
    known: np.ndarray,
    lost: list[Skipped],
    advance: Advance | None,
) -> Generator[tuple[np.ndarray, list[np.ndarray]], None, None]:
    """Batches of `missing`, each with every encoder's features of the images in it that are not `known`.

    The processes exchange each batch as it is done, so none waits long and all work reaches the cache.
    An image that cannot be read leaves its batch, and joins `lost`.
    """
    on_cpu = encoders[0].mean.device.type == "cpu"
    size = (CPU_BATCH if on_cpu else GPU_BATCH) * processes.count()
    batches = [missing[start : start + size] for start in range(0, len(missing), size)]
    networks = [own if known[i].all() else approximated(built(own)) for i, own in enumerate(encoders)]

    def views(index: int) -> list[Tensor | None]:
        wanted = [own.preprocess if not known[i, index] else None for i, own in enumerate(encoders)]
        decoded = {side: images.open(index, side) for side in {decode_side(p) for p in wanted if p}}
        return [plain_view(decoded[decode_side(p)], p) if p else None for p in wanted]

    def encode(ready: list[list[Tensor | None]]) -> list[np.ndarray]:
        return [_encode(own, networks[i], [row[i] for row in ready]) for i, own in enumerate(encoders)]

    def prepare(batch: np.ndarray) -> tuple[Any, dict[int, str]]:
        ready, faults = [], {}
        for index in batch[processes.own_share(len(batch))].tolist():
            try:
                ready.append(views(index))
            except UnreadableImage as error:
                faults[index] = error.reason
        return encode(ready) if on_cpu else ready, faults

    terminal = _on_terminal(len(missing), len(images) - len(missing), on_cpu, encoders[0].fast)
    with (
        closing(_in_threads(prepare, batches)) as prepared,
        nullcontext(advance) if advance else terminal as tell,
    ):
        for batch, (work, own) in zip(batches, prepared, strict=True):
            rows, faults = zip(*processes.collect((work if on_cpu else encode(work), own)), strict=True)
            reasons = {index: reason for part in faults for index, reason in part.items()}
            lost += [Skipped(images.name(index), reason) for index, reason in reasons.items()]
            done = batch[~np.isin(batch, list(reasons))]
            yield done, [np.concatenate(parts) for parts in zip(*rows, strict=True)]
            tell(len(batch))


@contextmanager
def _on_terminal(total: int, reused: int, on_cpu: bool, fast: bool) -> Iterator[Advance]:
    with progress_bar() as bar:
        task, wait = bar.add_task("Embedding", total=total, status=""), _Wait(total, reused, on_cpu, fast)

        def advance(count: int) -> None:
            bar.advance(task, count)
            wait.advance(count)

        yield advance


def _in_threads(work: Callable[[Any], Any], items: Sequence[Any]) -> Generator[Any, None, None]:
    """`map`, a little ahead of its reader, with each core on an item of its own.

    That keeps the cores busier than sharing each small operation among them.
    """
    cores = torch.get_num_threads()
    threads = ThreadPoolExecutor(cores, initializer=torch.set_num_threads, initargs=(1,))
    try:
        ahead: deque[Future[Any]] = deque()
        for item in items:
            ahead.append(threads.submit(work, item))
            if len(ahead) > 2 * cores:
                yield ahead.popleft().result()
        yield from (future.result() for future in ahead)
    finally:
        threads.shutdown(cancel_futures=True)
        torch.set_num_threads(cores)


@explaining_memory()
@torch.no_grad()
def _encode(
    encoder: Encoder, network: Callable[[Tensor], Tensor], views: Sequence[Tensor | None]
) -> np.ndarray:
    pixels = [view for view in views if view is not None]
    if not pixels:
        return np.zeros((0, encoder.width), np.float32)
    rows = network(torch.stack(pixels).to(encoder.mean.device)).float().cpu().numpy()
    if not np.isfinite(rows).all():
        raise VlsslError(f"{encoder.name} gave features that are not finite. Check its weights.")
    return rows


def duration(seconds: float) -> str:
    if seconds < 90:
        return counted(max(1, round(seconds)), "second")
    return f"{seconds / 60:.0f} minutes" if seconds < 5400 else f"{seconds / 3600:.1f} hours"


class _Wait:
    """Times the first few batches on this machine, and then says once how long the rest will take."""

    def __init__(self, total: int, reused: int, on_cpu: bool, fast: bool) -> None:
        self._left = total
        self._ways = "" if fast else "--fast, "
        self._ways += f"--max-pool N, a smaller --encoder or {'a GPU' if on_cpu else 'more GPUs'}"
        self._timed, self._since = 0, time.monotonic()
        self._warm, self._told = on_cpu, False  # a GPU's first batch is no guide to the others
        rest = f"; the other {reused:,} are in the cache" if reused else ""
        say(f"Embedding {counted(total, 'image')}{rest}.")

    def advance(self, images: int) -> None:
        self._left -= images
        if not self._warm:
            self._warm, self._since = True, time.monotonic()
            return
        self._timed += images
        elapsed = time.monotonic() - self._since
        if self._told or elapsed < TIMING_SECONDS or not self._left:
            return
        self._told, rate = True, self._timed / elapsed
        say(f"At {rate:.1f} images a second, that takes about {duration(self._left / rate)}.")
        if self._left / rate > LONG_SECONDS:
            say(
                f"To shorten it, use {self._ways}. Ctrl-C keeps what is done, and no image is embedded twice."
            )
