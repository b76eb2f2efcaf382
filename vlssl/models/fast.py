"""`--fast`: cheaper arithmetic for embedding and, in a fit, smaller images where an encoder bears them.

Only the image size is part of the model. The arithmetic approximates the float32 network, so without the
option a saved model predicts in float32 like any other, and the same on every machine.
"""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from copy import copy
from functools import partial
from typing import Any, Protocol

import torch
from torch import Tensor, nn

from vlssl.models.compiled_vit import CompiledVit, can_compile
from vlssl.models.cpu_kernels import has_bfloat16
from vlssl.models.encoders import Encoder, library_of
from vlssl.models.encoders.plain import plain_form
from vlssl.models.int8 import Int8Linear, quantised
from vlssl.models.vit import Vit
from vlssl.runtime.console import warn_once

DINOV2_SIZE = 140  # it was trained on crops of several sizes; SigLIP was not, and loses much when shrunk


class _Placed(Protocol):
    """An encoder, with or without its weights."""

    mean: Tensor

    @property
    def name(self) -> str: ...

    @property
    def is_vit(self) -> bool: ...


def fast_image_size(name: str) -> int | None:
    """The image size for the encoder `name` under --fast, or None if it keeps its usual one."""
    is_dinov2 = "dinov2" in name.rstrip("/").rpartition("/")[2].lower() and library_of(name) not in (
        "details",
        "patches",
    )
    return DINOV2_SIZE if is_dinov2 else None


def fast_arithmetic(encoder: _Placed) -> str | None:
    """The cheapest arithmetic that suits this encoder on its device, or None if that is float32."""
    device = encoder.mean.device
    if device.type != "cpu":
        return "bfloat16" if device.type == "cuda" and torch.cuda.is_bf16_supported(False) else "float16"
    is_x86 = torch.backends.cpu.get_cpu_capability() in ("AVX2", "AVX512")
    if is_x86 and torch.backends.mkldnn.is_available() and encoder.is_vit:
        return "int8"  # whose attention is in bfloat16 where the processor has that
    return "bfloat16" if has_bfloat16() else None


def warn_if_no_faster(encoder: _Placed) -> None:
    if not fast_arithmetic(encoder):
        warn_once(
            f"--fast has no cheaper arithmetic for {encoder.name} on this processor, so it has no effect."
        )


class Approximated(nn.Module):
    """An encoder that computes in cheaper arithmetic. Several threads may call it at once.

    Attributes:
        encoder: In int8, a copy with a quantised `Vit` if the network can be one. The original is unchanged.
    """

    def __init__(self, encoder: Encoder, arithmetic: str) -> None:
        super().__init__()
        self._mode: Callable[[], AbstractContextManager[Any]]
        if arithmetic != "int8":
            self._mode = partial(torch.autocast, encoder.mean.device.type, getattr(torch, arithmetic))
        elif isinstance((encoder := plain_form(encoder)).net, Vit):
            net = CompiledVit(encoder.net) if can_compile(encoder.net) else quantised(encoder.net)
            encoder = with_network(encoder, net)
            self._mode = nullcontext
        else:
            self._mode = Int8Linear(encoder.blocks()).for_one_call
        self.encoder = encoder

    @property
    def net(self) -> nn.Module:
        return self.encoder.net

    def forward(self, pixels: Tensor) -> Tensor:
        """From pixels (images, 3, size, size) to features (images, width) in float32."""
        with self._mode():
            return self.encoder.pool((pixels - self.encoder.mean) / self.encoder.std).float()


def with_network(encoder: Encoder, net: nn.Module) -> Encoder:
    """A copy of `encoder` around another network."""
    other = copy(encoder)
    other._modules = encoder._modules | {"net": net}
    return other
