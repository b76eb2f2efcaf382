"""Stochastic depth for any encoder, whether or not its library offers it."""

from types import MethodType
from typing import Any

import torch

from vlssl.models.encoders.base import Encoder, branches
from vlssl.runtime.errors import VlsslError


def _dropping(branch: Any, *inputs: Any, **options: Any) -> Any:
    """A residual branch's own `forward`, with its result dropped for some of the images."""
    from timm.layers import drop_path

    output = type(branch).forward(branch, *inputs, **options)
    x = output[0] if isinstance(output, tuple) else output
    if not torch.compiler.is_compiling():
        x = drop_path(x, branch.drop_rate, branch.training)
    elif branch.training:  # the rate as a tensor, or each block would need a separate graph
        x = x * ((torch.rand(len(x), 1, 1, device=x.device) < branch.kept) / branch.kept).to(x.dtype)
    return (x, *output[1:]) if isinstance(output, tuple) else x


def _drop(branch: Any, rate: float, device: torch.device) -> None:
    branch.drop_rate, branch.forward = rate, MethodType(_dropping, branch)
    branch.register_buffer("kept", torch.tensor(1 - rate, device=device), persistent=False)


def hide_drop_rates(encoder: Encoder) -> None:
    """Take over a ViT's own drop path before compiling, where its rates would be constants."""
    for module in encoder.modules() if encoder.is_vit else ():
        if rate := getattr(module, "drop_prob", 0):
            module.drop_prob = 0.0  # type: ignore[assignment]
            _drop(module, rate, encoder.mean.device)


def set_drop_path(encoder: Encoder, rate: float) -> None:
    """Stochastic depth that rises from 0 in the first block to `rate` in the last, whatever the default."""
    built_in: list[Any] = [module for module in encoder.modules() if getattr(module, "drop_prob", 0)]
    deepest = max((module.drop_prob for module in built_in), default=0)
    for module in built_in:
        module.drop_prob *= rate / deepest
    if built_in or not rate:
        return
    if not encoder.is_vit:
        raise VlsslError(f"{encoder.name} has no drop path. Set encoder.drop_path=0.")
    blocks = encoder.blocks()
    for depth, block in enumerate(blocks):
        share = depth / (len(blocks) - 1) if len(blocks) > 1 else 1.0
        for branch in branches(block) if share else []:
            _drop(branch, rate * share, encoder.mean.device)
