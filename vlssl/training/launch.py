"""What a run takes from Accelerate: data parallelism and the experiment trackers."""

import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import torch
from accelerate import Accelerator, DistributedDataParallelKwargs
from accelerate.tracking import WandBTracker
from torch import nn

from vlssl.runtime import processes
from vlssl.storage.run_folder import read_record
from vlssl.training.recipe import flat_settings


@contextmanager
def accelerator_for(folder: Path, trackers: list[str], device: torch.device) -> Iterator[Accelerator]:
    """An Accelerator that logs the run in `folder` to `trackers`, and closes them afterwards."""
    record = read_record(folder)
    log_with: list[object] = [name for name in trackers if name != "wandb"]
    if "wandb" in trackers:
        project = os.environ.get("WANDB_PROJECT") or "vlssl"
        log_with.append(
            WandBTracker(project, id=record["id"], resume="allow", name=folder.name, dir=str(folder))
        )
    accelerator = Accelerator(
        cpu=device.type == "cpu" and processes.count() > 1,
        device_placement=False,
        mixed_precision="no",  # the encoder casts for itself, which keeps the losses in float32
        log_with=log_with or None,
        project_dir=str(folder),
        kwargs_handlers=[DistributedDataParallelKwargs(broadcast_buffers=False)],
    )
    if trackers:
        settings = {key: str(value) for key, value in flat_settings(record["recipe"]).items()}
        accelerator.init_trackers("vlssl", settings)
    try:
        yield accelerator
    finally:
        for tracker in accelerator.trackers:
            tracker.finish()


def distribute(module: nn.Module, accelerator: Accelerator) -> nn.Module:
    """`module` within DistributedDataParallel if the launch has several processes, and otherwise itself."""
    with warnings.catch_warnings():  # Accelerate has no way to pass the argument that replaces this one
        warnings.filterwarnings("ignore", ".*broadcast_buffers")
        return accelerator.prepare(module)
