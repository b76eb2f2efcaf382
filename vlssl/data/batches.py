"""A batch as a function of the seed and the step, so that no loader has a state to save."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import IntEnum
from functools import cache, lru_cache
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import default_collate

from vlssl.data.batched_views import Planned
from vlssl.data.images import UnreadableImage
from vlssl.data.viewers import View, Viewer, stacked
from vlssl.runtime.console import warn_once
from vlssl.runtime.errors import VlsslError

DICTIONARY_EVERY = 100
DICTIONARY_IMAGES = 16
_TRIES = 20  # unreadable images in a row that mean the data has gone, and not one file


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


def generator(seed: int, stream: Stream, *place: int) -> np.random.Generator:
    return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=(stream, *place)))


@lru_cache(maxsize=8)
def _epoch(seed: int, stream: Stream, size: int, epoch: int) -> np.ndarray:
    return generator(seed, Stream.ORDER, stream, epoch).permutation(size)


def draw(seed: int, stream: Stream, size: int, position: int) -> int:
    """The item at `position` of an endless run of shuffled passes over `size` items."""
    return int(_epoch(seed, stream, size, position // size)[position % size])


@dataclass(frozen=True)
class Batch:
    """One process's part of one accumulated part of a step. It holds no hidden label."""

    seed: int
    step: int
    labels: Tensor
    index: Tensor  # the unlabelled images' places in the pool
    views: dict[str, Tensor]
    draws: dict[str, Tensor] = field(default_factory=dict)  # random numbers, a row an unlabelled image
    part: int = 0
    planned: dict[str, Planned] = field(default_factory=dict)  # views that `to` will render
    # The labelled images' places among all that have a label.
    labelled_index: Tensor = field(default_factory=lambda: torch.zeros(0, dtype=torch.long))

    def shared_generator(self) -> np.random.Generator:
        """The same on every process."""
        return generator(self.seed, Stream.SHARED, self.step, self.part)

    def tensors(self) -> list[Tensor]:
        return [self.labels, self.index, self.labelled_index, *self.views.values(), *self.draws.values()]

    def map(self, change: Callable[[Tensor], Tensor]) -> "Batch":
        once = cache(change)  # planned views of the same images share their pixels
        views, draws = ({name: once(t) for name, t in named.items()} for named in (self.views, self.draws))
        planned = {name: view.map(once) for name, view in self.planned.items()}
        labels, index, places = map(once, (self.labels, self.index, self.labelled_index))
        return Batch(self.seed, self.step, labels, index, views, draws, self.part, planned, places)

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
    """The batches of one process. Item i is part i % accumulate of step i // accumulate."""

    viewer: Viewer
    labels: np.ndarray  # over the pool, -1 where a label is hidden or was never given
    views: Mapping[str, View]
    seed: int
    batch_size: int
    unlabelled_batch_size: int
    accumulate: int = 1
    rank: int = 0
    processes: int = 1
    dictionary: bool = False
    draws: Callable[[np.random.Generator], dict[str, np.ndarray]] | None = None  # for one unlabelled image
    labelled_in_pool: bool = True
    labelled: np.ndarray = field(init=False)
    pool: np.ndarray = field(init=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "labelled", np.flatnonzero(self.labels >= 0))
        object.__setattr__(self, "pool", np.flatnonzero((self.labels < 0) | self.labelled_in_pool))

    def _places(self, size: int, part: int) -> range:
        own = size // (self.accumulate * self.processes)
        first = (part * self.processes + self.rank) * own
        return range(first, first + own)

    def _one(self, stream: Stream, position: int, views: Sequence[View]) -> tuple[int, Sequence[Any]]:
        """A file that has gone bad since the run checked it gives its turn to the next image."""
        images = self.labelled if stream == Stream.LABELLED else self.pool
        for later in range(_TRIES):
            image = int(images[draw(self.seed, stream, len(images), position + later)])
            try:
                return image, self.viewer(image, views, generator(self.seed, stream, position))
            except UnreadableImage as error:
                warn_once(f"{error} It is passed over.")
        raise VlsslError(
            f"{_TRIES} images in a row cannot be read. Restore the data, and run again to resume."
        )

    def _stack(
        self, stream: Stream, first: int, places: range, views: Mapping[str, View]
    ) -> tuple[list[int], dict[str, Tensor | Planned]]:
        drawn = [self._one(stream, first + place, list(views.values())) for place in places] if views else []
        stacks = dict(zip(views, stacked([made for _, made in drawn]), strict=True))
        return [image for image, _ in drawn], stacks

    def __getitem__(self, item: int) -> Batch:
        step, part = divmod(item, self.accumulate)
        own, rest = ({n: v for n, v in self.views.items() if v.labelled == given} for given in (True, False))
        places = self._places(self.batch_size, part)
        labelled, views = self._stack(Stream.LABELLED, step * self.batch_size, places, own)
        places = self._places(self.unlabelled_batch_size, part)
        index, unlabelled = self._stack(Stream.POOL, step * self.unlabelled_batch_size, places, rest)
        if self.dictionary and step % DICTIONARY_EVERY == 0 and part == 0:
            first = step // DICTIONARY_EVERY * DICTIONARY_IMAGES
            views |= self._stack(Stream.DICTIONARY, first, range(DICTIONARY_IMAGES), {"dictionary": View()})[
                1
            ]
        draws = (
            [self.draws(generator(self.seed, Stream.EDITS, step, p)) for p in places] if self.draws else [{}]
        )
        labels, pool = torch.from_numpy(self.labels[labelled]), torch.tensor(index, dtype=torch.long)
        views |= unlabelled
        ready = {name: view for name, view in views.items() if isinstance(view, Tensor)}
        planned = {name: view for name, view in views.items() if isinstance(view, Planned)}
        among = torch.from_numpy(self.labelled.searchsorted(labelled))
        return Batch(self.seed, step, labels, pool, ready, default_collate(draws), part, planned, among)
