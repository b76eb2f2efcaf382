"""A checkpoint is one safetensors file with a checksum. It appears whole or not at all."""

import hashlib
import json
from pathlib import Path
from typing import Any, NamedTuple

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor

from vlssl.runtime.console import warn
from vlssl.runtime.errors import VlsslError
from vlssl.storage.atomic import replacing
from vlssl.storage.files import check_format

FORMAT = 1
KEPT = 2


class Checkpoint(NamedTuple):
    tensors: dict[str, Tensor]
    values: dict[str, Any]


def _checksum(tensors: dict[str, Tensor], values: str) -> str:
    digest = hashlib.sha256(values.encode())
    for name in sorted(tensors):
        digest.update(name.encode())
        digest.update(tensors[name].reshape(-1).view(torch.uint8).numpy().data)
    return digest.hexdigest()


def _files(folder: Path) -> list[Path]:
    return sorted(folder.glob("step-*.safetensors"))


def write_checkpoint(folder: Path, checkpoint: Checkpoint) -> None:
    """Older checkpoints go only after this one is on disk."""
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
    """The newest that is sound. None only if the run never saved one."""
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
