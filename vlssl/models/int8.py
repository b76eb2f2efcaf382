"""Linear layers on 8-bit integers, for x86 processors.

A few channels of a ViT are far larger than the rest, and would leave those no resolution. So inputs and
weights are both rotated by a Hadamard matrix, which spreads them out and does not change the product, as in
QuaRot (Ashkboos et al., 2024). Each token has a separate scale, so no image depends on its batch, and no
calibration images are needed.
"""

from collections.abc import Callable
from copy import copy, deepcopy
from typing import Any
from weakref import ref

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from vlssl.models.cpu_kernels import has_bfloat16, prefers_onednn
from vlssl.models.vit import Block, Vit, attend

ROTATION_SIZE = 32  # channels that are rotated together
_WEIGHT_STEPS = 63  # with 7 bits, AVX2's sums of two products cannot overflow, so it matches VNNI exactly
_ZERO_POINT = 128  # the unsigned byte that stands for zero
_TYPICAL_TOKENS = 256  # oneDNN lays the weights out for about so many rows

Quantised = tuple[Tensor, Tensor]  # unsigned bytes (tokens, width), and each token's scale (tokens, 1)


def _hadamard(size: int) -> Tensor:
    """Sylvester's orthonormal Hadamard matrix, which is symmetric. `size` is a power of two."""
    signs = [[(-1) ** (row & column).bit_count() for column in range(size)] for row in range(size)]
    return torch.tensor(signs, dtype=torch.float32, device="cpu") / size**0.5


_ROTATION = _hadamard(ROTATION_SIZE)


def _rotate(rows: Tensor) -> Tensor:
    """From (..., width) to (rows, width), with zeros added if that is no multiple of `ROTATION_SIZE`."""
    if spare := -rows.shape[-1] % ROTATION_SIZE:
        rows = F.pad(rows, (0, spare))
    groups = rows.reshape(-1, ROTATION_SIZE)
    if prefers_onednn():  # the public way to it, `to_mkldnn`, would copy them twice
        rotated = torch.ops.mkldnn._linear_pointwise(groups, _ROTATION, None, "none", [], "")
    else:
        rotated = groups @ _ROTATION
    return rotated.view(-1, rows.shape[-1])


def _largest(rows: Tensor) -> Tensor:
    """The largest magnitude (rows, 1) in each row. Two reductions are quicker than `abs` or `aminmax`."""
    return torch.maximum(rows.amax(1, keepdim=True), rows.amin(1, keepdim=True).neg_()).clamp_min_(1e-20)


def _quantise(tokens: Tensor) -> Quantised:
    rotated = _rotate(tokens)
    scales = _largest(rotated).div_(_ZERO_POINT - 1)
    # Adding 2²³ rounds a float32 to a whole number and leaves that in its lowest byte, with no copy.
    return rotated.div_(scales).add_(2**23 + _ZERO_POINT).view(torch.int32).to(torch.uint8), scales


class _PackedLayer:
    """A linear layer's weights as integers. `gain` multiplies each of its outputs."""

    def __init__(self, layer: Any, gain: Tensor | float = 1.0) -> None:
        rotated = _rotate(layer.weight.detach())
        scales = _largest(rotated) / _WEIGHT_STEPS
        integers = rotated.div_(scales).round_().to(torch.int8)
        packed = torch.ops.onednn.qlinear_prepack(integers, [_TYPICAL_TOKENS, integers.shape[1]])
        self._weights = packed, gain * scales[:, 0], torch.zeros(len(scales), dtype=torch.int64)
        self._bias = gain * (torch.zeros(len(scales)) if layer.bias is None else layer.bias.detach())

    def __call__(self, quantised: Quantised) -> Tensor:
        """The outputs (tokens, width) in float32."""
        integers, scales = quantised
        rows = torch.ops.onednn.qlinear_pointwise(
            integers, 1.0, _ZERO_POINT, *self._weights, None, 1.0, 0, torch.float32, "none", [], ""
        )
        return torch.addcmul(self._bias, rows, scales, out=rows)


class _Int8Block(nn.Module):
    """Stands in for a `Block`. It works in place where it can, since fresh memory costs more than sums."""

    def __init__(self, block: Block) -> None:
        super().__init__()
        self.before_attn = deepcopy(block.before_attn)
        self.before_mlp = deepcopy(block.before_mlp)
        self._heads = block.attn.heads
        self._attention_type = torch.bfloat16 if has_bfloat16() else torch.float32
        self._qkv = _PackedLayer(block.attn.qkv)
        self._out = _PackedLayer(block.attn.out, block.scales[0].detach())
        self._up = _PackedLayer(block.mlp[0])
        self._down = _PackedLayer(block.mlp[2], block.scales[1].detach())

    @torch.no_grad()
    def forward(self, tokens: Tensor, queries: int | None = None) -> Tensor:
        projected = self._qkv(_quantise(self.before_attn(tokens))).unflatten(0, tokens.shape[:2])
        attended = attend(projected.to(self._attention_type), self._heads, queries).float()
        del projected
        tokens = self._out(_quantise(attended)).view_as(attended).add_(tokens[:, :queries])
        hidden = self._up(_quantise(self.before_mlp(tokens)))
        torch.ops.aten.gelu_(hidden)  # its tanh form differs by under 0.001, and has a much slower kernel
        quantised = _quantise(hidden)
        del hidden
        return tokens.add_(self._down(quantised).view_as(tokens))


def quantised(vit: Vit) -> Vit:
    """A copy of `vit` whose blocks multiply integers. It has no gradients, and runs only on the CPU."""
    blocks: Any = vit.blocks
    return deepcopy(vit, memo={id(blocks): nn.ModuleList(map(_Int8Block, blocks))})


class Int8Linear(TorchFunctionMode):
    """Runs the linear layers of any library's `blocks` on integers, and leaves the blocks as they are."""

    def __init__(self, blocks: list[nn.Module]) -> None:
        super().__init__()
        self._packed = {
            id(layer.weight): _PackedLayer(layer)
            for block in blocks
            for layer in block.modules()
            if isinstance(layer, nn.Linear) and layer.in_features % ROTATION_SIZE == 0
        }
        self._has_bfloat16 = has_bfloat16()
        self._last: tuple[ref[Tensor], Quantised] | None = None

    def for_one_call(self) -> "Int8Linear":
        """A copy that shares the packed weights. A mode remembers its last input, so threads share none."""
        return copy(self)

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        if func is F.gelu:  # in place of its tanh form too
            return F.gelu(args[0])
        if func is F.scaled_dot_product_attention and len(args) == 3 and self._has_bfloat16:
            return func(*(part.bfloat16() for part in args), **(kwargs or {})).float()
        if func is not F.linear or len(args) != 3 or id(args[1]) not in self._packed:
            return func(*args, **(kwargs or {}))
        tokens, weight, _ = args
        if self._last is None or self._last[0]() is not tokens:  # query, key and value share their input
            self._last = ref(tokens), _quantise(tokens)
        return self._packed[id(weight)](self._last[1]).view(*tokens.shape[:-1], -1)
