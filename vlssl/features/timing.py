"""What embedding costs: in seconds on this machine, and in arithmetic, which is the same in every run."""

import time
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import torch

from vlssl.data.collection import ImageSet
from vlssl.features.extractor import CPU_BATCH, CacheUse, FeatureExtractor, batch_size
from vlssl.features.progress import no_progress
from vlssl.models.frozen import AnyEncoder, FrozenEncoder
from vlssl.models.operations import count_operations
from vlssl.runtime import processes

MIN_TIMED_IMAGES = 8
# These two are fitted to `benchmarks.fit.max_loss --parts costs`.
CHEAP_ARITHMETIC_SPEED = 3.0  # against float32
OVERHEAD_OPERATIONS = 5e8  # the equal, in float32, of decoding and resizing an image

_OPERATIONS: WeakKeyDictionary[AnyEncoder, int] = WeakKeyDictionary()  # counting takes a forward pass


def seconds_per_image(extractor: FeatureExtractor, images: ImageSet, cache: CacheUse) -> float | None:
    """Time the first few `images`, after warming up. None if none of them could be read.

    With the cache in use the work is kept, but the images must not be in it yet. Every process of a launch
    must make the call.
    """
    on_cpu = extractor.encoders[0].mean.device.type == "cpu"
    at_once = batch_size(extractor.specs) * (torch.get_num_threads() if on_cpu else 1) * processes.count()
    # A whole batch, since a graph is compiled for each shape.
    warm_up = min(CPU_BATCH * processes.count() if on_cpu else at_once, len(images) // 2)
    rows = np.arange(min(len(images), warm_up + max(MIN_TIMED_IMAGES, at_once)))
    extractor.extract(images.subset(rows[:warm_up]), progress=no_progress, cache=cache)
    start = time.perf_counter()
    count = extractor.extract(images.subset(rows[warm_up:]), progress=no_progress, cache=cache).readable.sum()
    return (time.perf_counter() - start) / int(count) if count else None


def operations_per_encoder(extractor: FeatureExtractor) -> list[int]:
    """The floating-point operations with which each of its encoders embeds an image."""
    for encoder in extractor.encoders:
        if encoder not in _OPERATIONS:
            runner: Any = encoder.runner() if isinstance(encoder, FrozenEncoder) else encoder
            _OPERATIONS[encoder] = count_operations(runner, runner.blank())
    return [_OPERATIONS[encoder] for encoder in extractor.encoders]


def relative_cost(operations: float, *, is_cheap: bool) -> float:
    """About in proportion to the time that an image takes on a CPU, in float32 or in cheap arithmetic."""
    return OVERHEAD_OPERATIONS + operations / (CHEAP_ARITHMETIC_SPEED if is_cheap else 1)
