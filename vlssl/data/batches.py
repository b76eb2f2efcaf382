"""A batch as a function of the seed and the step, so that no loader has a state to save."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import IntEnum
from functools import cache, lru_cache
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import default_collate, get_worker_info

from vlssl.data.batched_views import Planned
from vlssl.data.images import UnreadableImage
from vlssl.data.pixel_cache import PixelCache
from vlssl.data.view_makers import View, ViewMaker, collate_views
from vlssl.runtime.console import warn_once
from vlssl.runtime.errors import VlsslError

DICTIONARY_EVERY = 100  # steps between rebuilds of the token edits' dictionary
DICTIONARY_IMAGES = 16  # pool images that it is built from
_TRIES = 20  # unreadable images in a row that mean the data has gone, and not one file

_Loaded = tuple[list[int], dict[str, Tensor | Planned]]  # some images' indices in the pool, and their views


class Stream(IntEnum):
    """Independent sources of randomness. The numbers are part of what a checkpoint resumes to."""

    LABELLED = 0
    POOL = 1
    DICTIONARY = 2
    EDITS = 3
    SHARED = 4
    NETWORK = 5
    CACHE = 6
    ORDER = 7
    TEACHER = 8
    NAMES = 9
    METHOD = 10


def generator(seed: int, stream: Stream, *position: int) -> np.random.Generator:
    """The generator for one `position` of a stream, such as a step. It is independent of all the others."""
    return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=(stream, *position)))


@lru_cache(maxsize=8)
def _epoch(seed: int, stream: Stream, size: int, epoch: int) -> np.ndarray:
    return generator(seed, Stream.ORDER, stream, epoch).permutation(size)


def draw(seed: int, stream: Stream, size: int, position: int) -> int:
    """The item at `position` of an endless run of shuffled passes over `size` items."""
    return int(_epoch(seed, stream, size, position // size)[position % size])


@dataclass(frozen=True)
class Batch:
    """One process's share of one micro-batch of a step. It holds no hidden label."""

    seed: int
    step: int
    labels: Tensor
    index: Tensor  # the unlabelled images' places in the pool
    views: dict[str, Tensor]
    draws: dict[str, Tensor] = field(default_factory=dict)  # random numbers, a row an unlabelled image
    micro_batch: int = 0
    planned: dict[str, Planned] = field(default_factory=dict)  # views that `to` will render
    # The labelled images' places among all that have a label.
    labelled_index: Tensor = field(default_factory=lambda: torch.zeros(0, dtype=torch.long))

    def shared_generator(self) -> np.random.Generator:
        """The same on every process."""
        return generator(self.seed, Stream.SHARED, self.step, self.micro_batch)

    def tensors(self) -> list[Tensor]:
        return [self.labels, self.index, self.labelled_index, *self.views.values(), *self.draws.values()]

    def map(self, change: Callable[[Tensor], Tensor]) -> "Batch":
        """This batch with `change` applied to every tensor."""
        change_once = cache(change)  # planned views of the same images share their pixels
        return replace(
            self,
            labels=change_once(self.labels),
            index=change_once(self.index),
            labelled_index=change_once(self.labelled_index),
            views={name: change_once(pixels) for name, pixels in self.views.items()},
            draws={name: change_once(numbers) for name, numbers in self.draws.items()},
            planned={name: view.map(change_once) for name, view in self.planned.items()},
        )

    def to(self, device: torch.device) -> "Batch":
        """On `device`, with every view rendered."""
        # Only CUDA keeps the source alive during the copy. MPS may read it after it has been freed.
        batch = self.map(lambda tensor: tensor.to(device, non_blocking=device.type == "cuda"))
        rendered = {name: view.render() for name, view in batch.planned.items()}
        return replace(batch, views=batch.views | rendered, planned={})

    def pin_memory(self) -> "Batch":
        return self.map(Tensor.pin_memory)


@dataclass(frozen=True)
class Batches:
    """The batches of one process. Item i is micro-batch i % accumulate of step i // accumulate."""

    view_maker: ViewMaker
    labels: np.ndarray  # over the pool, -1 where a label is hidden or was never given
    views: Mapping[str, View]
    seed: int
    batch_size: int
    unlabelled_batch_size: int
    accumulate: int = 1
    rank: int = 0
    processes: int = 1
    dictionary: bool = False  # whether some batches also hold images for the token edits' dictionary
    draws: Callable[[np.random.Generator], dict[str, np.ndarray]] | None = None  # for one unlabelled image
    labelled_in_pool: bool = True
    cache: PixelCache | None = None  # keeps the rendered views for other runs of the same seed
    labelled: np.ndarray = field(init=False)
    pool: np.ndarray = field(init=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "labelled", np.flatnonzero(self.labels >= 0))
        object.__setattr__(self, "pool", np.flatnonzero((self.labels < 0) | self.labelled_in_pool))

    def __getitem__(self, item: int) -> Batch:
        step, micro_batch = divmod(item, self.accumulate)
        labelled_views = {name: view for name, view in self.views.items() if view.labelled}
        unlabelled_views = {name: view for name, view in self.views.items() if not view.labelled}

        labelled_rows = self._local_rows(self.batch_size, micro_batch)
        positions = _shifted(labelled_rows, step * self.batch_size)
        labelled_images, views = self._load(Stream.LABELLED, positions, labelled_views)

        unlabelled_rows = self._local_rows(self.unlabelled_batch_size, micro_batch)
        positions = _shifted(unlabelled_rows, step * self.unlabelled_batch_size)
        pool_images, pool_views = self._load(Stream.POOL, positions, unlabelled_views)
        views |= pool_views

        if self.dictionary and step % DICTIONARY_EVERY == 0 and micro_batch == 0:
            positions = _shifted(range(DICTIONARY_IMAGES), step // DICTIONARY_EVERY * DICTIONARY_IMAGES)
            _, dictionary_views = self._load(Stream.DICTIONARY, positions, {"dictionary": View()})
            views |= dictionary_views

        draws = {}
        if self.draws:
            generators = [generator(self.seed, Stream.EDITS, step, row) for row in unlabelled_rows]
            draws = default_collate([self.draws(rng) for rng in generators])
        return Batch(
            seed=self.seed,
            step=step,
            labels=torch.from_numpy(self.labels[labelled_images]),
            index=torch.tensor(pool_images, dtype=torch.long),
            views={name: view for name, view in views.items() if isinstance(view, Tensor)},
            draws=draws,
            micro_batch=micro_batch,
            planned={name: view for name, view in views.items() if isinstance(view, Planned)},
            labelled_index=torch.from_numpy(self.labelled.searchsorted(labelled_images)),
        )

    def _local_rows(self, size: int, micro_batch: int) -> range:
        """The rows of a step's `size` images that this process takes in this micro-batch."""
        count = size // (self.accumulate * self.processes)
        return _shifted(range(count), (micro_batch * self.processes + self.rank) * count)

    def _load(self, stream: Stream, positions: range, views: Mapping[str, View]) -> _Loaded:
        """Like `_render`, but with the views that the cache holds taken from there."""
        if not self.cache:
            return self._render(stream, positions, views)
        keys = {name: (stream, positions, v.strong, v.draw, v.preprocess) for name, v in views.items()}
        entries = {name: self.cache.get(key) for name, key in keys.items()}
        missing = {name: view for name, view in views.items() if entries[name] is None}
        images, rendered = self._render(stream, positions, missing)
        for name, pixels in rendered.items():
            assert isinstance(pixels, Tensor)
            entries[name] = (images, pixels)
            if not get_worker_info():  # a worker's copy of the cache ends with its run
                self.cache.put(keys[name], entries[name], pixels.nbytes)
        shown = {tuple(images) for images, _ in entries.values()}
        if len(shown) != 1:  # there are no views, or a file has gone bad since some of them were cached
            return self._render(stream, positions, views)
        return list(shown.pop()), {name: pixels.clone() for name, (_, pixels) in entries.items()}

    def _render(self, stream: Stream, positions: range, views: Mapping[str, View]) -> _Loaded:
        if not views:
            return [], {}
        drawn = [self._render_image(stream, position, list(views.values())) for position in positions]
        images, views_by_image = zip(*drawn, strict=True)
        return list(images), dict(zip(views, collate_views(views_by_image), strict=True))

    def _render_image(
        self, stream: Stream, position: int, views: Sequence[View]
    ) -> tuple[int, Sequence[Any]]:
        """The image at a stream's `position`, and its views. An unreadable image gives way to the next."""
        images = self.labelled if stream == Stream.LABELLED else self.pool
        for skipped in range(_TRIES):
            image = int(images[draw(self.seed, stream, len(images), position + skipped)])
            try:
                return image, self.view_maker(image, views, generator(self.seed, stream, position))
            except UnreadableImage as error:
                warn_once(f"{error} It is passed over.")
        raise VlsslError(
            f"{_TRIES} images in a row cannot be read. Restore the data, and run again to resume."
        )


def _shifted(rows: range, offset: int) -> range:
    return range(rows.start + offset, rows.stop + offset)
