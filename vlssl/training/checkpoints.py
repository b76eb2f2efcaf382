"""A checkpoint is one safetensors file with a checksum. It appears whole or not at all."""

import hashlib
import json
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor

from vlssl.runtime import processes
from vlssl.runtime.console import warn
from vlssl.runtime.errors import VlsslError
from vlssl.storage.atomic import replacing
from vlssl.storage.files import check_format
from vlssl.training.divergence import diverged
from vlssl.training.state import TrainState

FORMAT = 1
KEPT = 2  # the newest checkpoints, so that one is left if the last is damaged


class Checkpoint(NamedTuple):
    tensors: dict[str, Tensor]
    values: dict[str, Any]


class Checkpointer:
    """Saves `state` into `folder`. `before_saving` puts on disk whatever must be there with a checkpoint."""

    def __init__(self, folder: Path, state: TrainState, before_saving: Callable[[], None]) -> None:
        self._folder = folder
        self._state = state
        self._before_saving = before_saving
        self._saved_step = state.step

    def save(self) -> None:
        """Save the present step, unless it has been saved. Every process of a launch must call this."""
        state = self._state
        if state.step == self._saved_step:
            return
        self._before_saving()
        tensors = state.tensors()
        if not all(tensor.isfinite().all() for tensor in tensors.values()):
            raise diverged(state.step, "A weight became NaN or infinite")
        processes.on_main(write_checkpoint, self._folder, Checkpoint(tensors, state.values()))
        self._saved_step = state.step


def _checksum(tensors: dict[str, Tensor], values: str) -> str:
    digest = hashlib.sha256(values.encode())
    for name in sorted(tensors):
        digest.update(name.encode())
        digest.update(tensors[name].reshape(-1).view(torch.uint8).numpy().data)
    return digest.hexdigest()


def _files(folder: Path) -> list[Path]:
    return sorted(folder.glob("step-*.safetensors"))


def write_checkpoint(folder: Path, checkpoint: Checkpoint) -> None:
    """Write a checkpoint, and only then delete the older ones."""
    tensors = {name: tensor.cpu().contiguous() for name, tensor in checkpoint.tensors.items()}
    values = json.dumps({"format": FORMAT, **checkpoint.values})
    path = folder / f"step-{checkpoint.values['step']:09d}.safetensors"
    with replacing(path) as draft:
        try:
            save_file(tensors, draft, {"values": values, "checksum": _checksum(tensors, values)})
        except SafetensorError as error:  # how safetensors reports a full disk
            raise OSError(str(error)) from error
    for older in [file for file in _files(folder) if file <= path][:-KEPT]:
        older.unlink()


def read_checkpoint(path: Path) -> Checkpoint:
    with safe_open(path, "pt") as file:
        header = file.metadata()
        values = json.loads(header["values"])
        check_format(values["format"], FORMAT, path)
        tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
    if _checksum(tensors, header["values"]) != header["checksum"]:
        raise ValueError("its checksum does not match")
    return Checkpoint(tensors, values)


def latest_checkpoint(folder: Path) -> Checkpoint | None:
    """The newest checkpoint that is undamaged, or None if the run never saved one."""
    files = _files(folder)
    for path in reversed(files):
        try:
            return read_checkpoint(path)
        except (OSError, SafetensorError, ValueError, KeyError, TypeError) as error:
            warn(f"The checkpoint {path} is damaged ({error}), so it is passed over.")
    if files:
        raise VlsslError(
            f"Every checkpoint in {folder} is damaged. Restore one, or delete them to start again."
        )
    return None
