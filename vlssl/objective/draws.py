"""The global random generators, as functions of the step."""

import random
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch

from vlssl.data.batches import Batch, Stream, generator
from vlssl.runtime import processes


def _seed(batch: Batch, stream: Stream, *place: int) -> int:
    seed = int(generator(batch.seed, stream, batch.step, batch.part, *place).integers(2**63))
    torch.default_generator.manual_seed(seed)
    if not batch.labels.is_cpu:
        torch.get_device_module(batch.labels.device).manual_seed(seed)
    return seed


def seed_network(batch: Batch) -> None:
    """For drop path and dropout, which differ between processes."""
    _seed(batch, Stream.NETWORK, processes.rank())


def seed_host(seed: int) -> None:
    """The global generators beside torch's."""
    random.seed(seed)
    np.random.seed(seed % 2**32)


class SharedDraws:
    """From its making on, the generators are the same on every process, except within `for_network`."""

    def __init__(self, batch: Batch) -> None:
        self._modules = [
            torch,
            *([] if batch.labels.is_cpu else [torch.get_device_module(batch.labels.device)]),
        ]
        self._aside = [module.get_rng_state() for module in self._modules]
        seed_host(_seed(batch, Stream.METHOD))

    def _swap(self) -> None:
        for place, module in enumerate(self._modules):
            state, self._aside[place] = self._aside[place], module.get_rng_state()
            module.set_rng_state(state)

    @contextmanager
    def for_network(self) -> Iterator[None]:
        self._swap()
        yield
        self._swap()
