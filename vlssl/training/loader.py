"""Batches on their way from the loader's workers to the device."""

import multiprocessing
import pickle
from collections.abc import Generator
from typing import Any

import torch
from torch.utils.data import DataLoader, Dataset

from vlssl.data.batches import Batch, Batches
from vlssl.features.cached_views import CachedViewMaker
from vlssl.runtime import processes
from vlssl.runtime.console import warn
from vlssl.runtime.errors import VlsslError
from vlssl.runtime.spawning import ADD_GUARD, script_lacks_guard
from vlssl.training.stopping import ignore_signals

MOST_WORKERS = 12  # unless train.workers asks for more


class _Guarded(Dataset):
    """Hands a worker's VlsslError over as a value, because the loader would bury it in a traceback."""

    def __init__(self, batches: Batches) -> None:
        self.batches = batches

    def __getitem__(self, item: int) -> Batch | VlsslError:
        try:
            return self.batches[item]
        except VlsslError as error:
            return VlsslError(str(error))


def _worker_obstacle(batches: Batches) -> str | None:
    """Why workers could not start. One that is not forked imports the script, and is sent `batches`."""
    if multiprocessing.get_start_method() == "fork":
        return None
    if script_lacks_guard():
        return ADD_GUARD
    try:
        pickle.dumps(batches)
    except (pickle.PicklingError, AttributeError, TypeError) as error:
        return (
            f"Your data or views cannot be sent to worker processes: {error}. "
            "Define them at the top of a file, with no lambda"
        )
    return None


def _count_workers(batches: Batches, wanted: int | None, device: torch.device) -> int:
    """`wanted` is train.workers. On a CPU, workers would only take cores from the model."""
    decodes_images = device.type != "cpu" and not isinstance(batches.view_maker, CachedViewMaker)
    default = min(MOST_WORKERS, processes.cores() - 1) if decodes_images else 0
    workers = default if wanted is None else wanted
    obstacle = _worker_obstacle(batches) if workers else None
    if not obstacle:
        return workers
    if wanted:
        raise VlsslError(f"{obstacle}, or set train.workers=0.")
    warn(f"Images are loaded without workers, which is slower. {obstacle}.")
    return 0


def load_batches(
    batches: Batches, steps: range, workers: int | None, device: torch.device
) -> Generator[Batch, None, None]:
    """The batches of `steps` on `device`, with each micro-batch in turn. Close it to end its workers."""
    workers = _count_workers(batches, workers, device)
    loader = DataLoader(
        _Guarded(batches),
        batch_size=None,
        sampler=range(steps.start * batches.accumulate, steps.stop * batches.accumulate),
        num_workers=workers,
        pin_memory=device.type == "cuda",
        worker_init_fn=ignore_signals,
        generator=torch.Generator(),
    )
    source: Any = iter(loader)
    try:
        for batch in source:
            if isinstance(batch, VlsslError):
                raise batch
            yield batch.to(device)
    finally:
        if workers:  # they ignore SIGTERM, so Python could not end them at exit
            source._shutdown_workers()
