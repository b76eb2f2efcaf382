"""Seeds the global random generators from the run's seed and the step, so that a resumed run repeats them."""

import random
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch

from vlssl.data.batches import Batch, Stream, generator
from vlssl.runtime import processes


def _torch_backends(batch: Batch) -> list[Any]:
    """The modules that hold torch's generators: the CPU's, and that of the batch's device."""
    if batch.labels.is_cpu:
        return [torch]
    return [torch, torch.get_device_module(batch.labels.device)]


def _seed_torch(batch: Batch, stream: Stream, *position: int) -> int:
    seed = int(generator(batch.seed, stream, batch.step, batch.micro_batch, *position).integers(2**63))
    torch.default_generator.manual_seed(seed)
    if not batch.labels.is_cpu:
        torch.get_device_module(batch.labels.device).manual_seed(seed)
    return seed


def seed_network(batch: Batch) -> None:
    """Seed torch for drop path and dropout, which differ between processes."""
    _seed_torch(batch, Stream.NETWORK, processes.rank())


def seed_host(seed: int) -> None:
    """Seed the global generators of Python and NumPy."""
    random.seed(seed)
    np.random.seed(seed % 2**32)


class SharedGenerators:
    """Seeds the global generators alike on every process, so that a method draws the same numbers on each.

    The network's own random state is set aside, and is in force only within `for_network`.
    """

    def __init__(self, batch: Batch) -> None:
        self._backends = _torch_backends(batch)
        self._inactive_states = [backend.get_rng_state() for backend in self._backends]
        seed_host(_seed_torch(batch, Stream.METHOD))

    def _swap(self) -> None:
        active_states = [backend.get_rng_state() for backend in self._backends]
        for backend, state in zip(self._backends, self._inactive_states, strict=True):
            backend.set_rng_state(state)
        self._inactive_states = active_states

    @contextmanager
    def for_network(self) -> Iterator[None]:
        self._swap()
        yield
        self._swap()
