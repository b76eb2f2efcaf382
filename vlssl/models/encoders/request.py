"""What a user asks of an encoder, and the reading of a weights file."""

import hashlib
from dataclasses import dataclass
from http.client import HTTPException
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import numpy as np
import torch
from safetensors.torch import load_file
from torch import Tensor, nn

from vlssl.runtime.errors import VlsslError, download_failed

# USB's checkpoints keep their best accuracy as a NumPy number, whose module NumPy 2 renamed.
_NUMPY_NUMBER = np.float64(0).__reduce__()[0]
_NUMPY_NUMBERS: list[Any] = [
    _NUMPY_NUMBER,
    (_NUMPY_NUMBER, "numpy.core.multiarray.scalar"),
    np.dtype,
    np.dtypes.Float64DType,
]


@dataclass(frozen=True)
class Request:
    """The arguments of `load_encoder`, as a library's `load` gets them."""

    name: str
    weights: str
    image_size: int | None
    drop_path: float
    options: dict[str, Any]
    module: Any = None

    @property
    def weights_file(self) -> Path | None:
        """The file that `weights` names, if it names one. A web address is downloaded first."""
        if self.weights in ("pretrained", "random"):
            return None
        return _downloaded(self.weights) if is_address(self.weights) else Path(self.weights)


def is_address(weights: str) -> bool:
    return weights.startswith(("https://", "http://"))


def _place_in_cache(address: str) -> Path:
    """PyTorch Hub's cache, where USB keeps its downloads too, knows a file only by its name.

    Many addresses end in `model.safetensors`, so a note says which one has the name. The others add a hash.
    """
    name = Path(urlsplit(address).path).name
    digest = hashlib.sha256(address.encode()).hexdigest()[:16]
    plain = Path(torch.hub.get_dir(), "checkpoints", name)
    hashed = plain.parent / f"{digest}-{name}"
    note = Path(torch.hub.get_dir(), "vlssl-addresses", name)
    if hashed.is_file():
        return hashed
    if not plain.is_file():
        note.parent.mkdir(parents=True, exist_ok=True)
        note.write_text(digest)
    name_is_taken = note.is_file() and note.read_text() != digest
    return hashed if name_is_taken else plain


def _downloaded(address: str) -> Path:
    try:
        file = _place_in_cache(address)
        if not file.is_file():
            file.parent.mkdir(parents=True, exist_ok=True)
            torch.hub.download_url_to_file(address, str(file))
    except (OSError, ValueError, HTTPException) as error:
        raise download_failed(f"the weights at {address}", error, "encoder.weights") from error
    return file


def read_weights(path: Path) -> dict[str, Tensor]:
    """Tensors from safetensors or from a PyTorch file. The latter may hold nothing but data."""
    try:
        if path.suffix == ".safetensors":
            state = load_file(path)
        else:
            with torch.serialization.safe_globals(_NUMPY_NUMBERS):
                state = torch.load(path, "cpu", weights_only=True)
    except Exception as error:
        raise VlsslError(
            f"Could not read tensors from {path} ({type(error).__name__}). "
            "Point encoder.weights at a .safetensors file, or a PyTorch file of tensors only."
        ) from error
    for wrapper in ("model", "state_dict"):  # the keys under which training checkpoints keep their weights
        inner = state.get(wrapper)
        if isinstance(inner, dict):
            state = inner
    return {key.removeprefix("module."): value for key, value in state.items()}  # which DataParallel adds


def fill(net: nn.Module, state: dict[str, Tensor], origin: Path) -> None:
    """Load `state` into `net`. Spare tensors, such as an old head, are fine; missing ones are not."""
    expected = net.state_dict()
    unfit = [key for key, value in expected.items() if key not in state or state[key].shape != value.shape]
    if unfit:
        raise VlsslError(
            f"{origin} does not fit this encoder: {len(unfit)} tensors are absent or of another shape, "
            f"such as {unfit[0]}. Check that the file belongs to encoder.name."
        )
    net.load_state_dict({key: state[key] for key in expected})
