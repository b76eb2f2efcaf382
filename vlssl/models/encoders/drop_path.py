"""Stochastic depth for any encoder, whether or not its library offers it."""

from types import MethodType
from typing import Any

import torch

from vlssl.models.encoders.base import Encoder, branches
from vlssl.runtime.errors import VlsslError


def _forward_with_drop_path(branch: Any, *inputs: Any, **options: Any) -> Any:
    """A residual branch's own `forward`, with its result dropped for some of the images."""
    from timm.layers import drop_path

    output = type(branch).forward(branch, *inputs, **options)
    residual = output[0] if isinstance(output, tuple) else output  # attention also returns its weights
    if not torch.compiler.is_compiling():
        residual = drop_path(residual, branch.drop_rate, branch.training)
    elif branch.training:  # with the rate as a tensor, or each block would need a separate graph
        is_kept = torch.rand(len(residual), 1, 1, device=residual.device) < branch.kept
        residual = residual * (is_kept / branch.kept).to(residual.dtype)
    return (residual, *output[1:]) if isinstance(output, tuple) else residual


def _add_drop_path(branch: Any, rate: float, device: torch.device) -> None:
    """Change `branch` in place, because a wrapper module would rename its weights."""
    branch.drop_rate = rate
    branch.register_buffer("kept", torch.tensor(1 - rate, device=device), persistent=False)
    branch.forward = MethodType(_forward_with_drop_path, branch)


def _built_in_drop_paths(encoder: Encoder) -> list[Any]:
    """The library's own drop-path layers that have a rate above 0."""
    return [module for module in encoder.modules() if getattr(module, "drop_prob", 0)]


def hide_drop_rates(encoder: Encoder) -> None:
    """Take over a ViT's own drop path before compiling, where its rates would be constants."""
    if not encoder.is_vit:
        return
    for layer in _built_in_drop_paths(encoder):
        _add_drop_path(layer, layer.drop_prob, encoder.mean.device)
        layer.drop_prob = 0.0


def set_drop_path(encoder: Encoder, rate: float) -> None:
    """Stochastic depth (Huang et al., 2016) that rises from 0 in the first block to `rate` in the last.

    It replaces whatever rate the library built the encoder with.
    """
    built_in = _built_in_drop_paths(encoder)
    if built_in:
        highest_rate = max(layer.drop_prob for layer in built_in)
        for layer in built_in:
            layer.drop_prob *= rate / highest_rate
        return
    if not rate:
        return
    if not encoder.is_vit:
        raise VlsslError(f"{encoder.name} has no drop path. Set encoder.drop_path=0.")
    blocks = encoder.blocks()
    for number, block in enumerate(blocks):
        relative_depth = number / (len(blocks) - 1) if len(blocks) > 1 else 1.0
        if relative_depth:
            for branch in branches(block):
                _add_drop_path(branch, rate * relative_depth, encoder.mean.device)
