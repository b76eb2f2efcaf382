"""Linear layers on 8-bit integers, for x86 processors.

A few channels of a ViT are far larger than the rest, and would leave those no resolution. So inputs and
weights are both rotated by a Hadamard matrix, which spreads them out and does not change the product, as in
QuaRot (Ashkboos et al., 2024). Each token has a separate scale, so no image depends on its batch, and no
calibration images are needed.

On a processor that has bfloat16, the steps between two layers are in that type. The residual stream is not.
"""

from collections.abc import Callable
from copy import copy, deepcopy
from functools import cache
from typing import Any
from weakref import ref

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from vlssl.models.cpu_kernels import has_bfloat16, inference_attention, onednn_linear, prefers_onednn
from vlssl.models.vit import Block, Vit, attend

ROTATION_SIZE = 32  # channels that are rotated together
_ZERO_POINT = 128  # the unsigned byte that stands for zero
TOKEN_STEPS = 126  # one is spare, since a scale in bfloat16 may be rounded down
_TYPICAL_TOKENS = 256  # oneDNN lays the weights out for about so many rows
_SAME_SIZE = {torch.float32: torch.int32, torch.bfloat16: torch.int16}

Quantised = tuple[Tensor, Tensor]  # unsigned bytes (tokens, width), and each token's scale (tokens, 1)


def _working_type() -> torch.dtype:
    return torch.bfloat16 if has_bfloat16() else torch.float32


@cache
def rotation(dtype: torch.dtype) -> Tensor:
    """Sylvester's Hadamard matrix, with some rows negated. It is √`ROTATION_SIZE` times an orthogonal one.

    Its entries are exact in any type. Without the signs, a shared offset would pile up in the first channel.
    """
    size = ROTATION_SIZE
    hadamard = [[(-1) ** (row & column).bit_count() for column in range(size)] for row in range(size)]
    signs = [[(-1) ** (row & (row >> 1)).bit_count()] for row in range(size)]  # Rudin and Shapiro's
    return torch.tensor(signs, dtype=dtype, device="cpu") * torch.tensor(hadamard, dtype=dtype, device="cpu")


def rotate(rows: Tensor) -> Tensor:
    """From (..., width) to (rows, width), with zeros added if that is no multiple of `ROTATION_SIZE`."""
    if spare := -rows.shape[-1] % ROTATION_SIZE:
        rows = F.pad(rows, (0, spare))
    groups, matrix = rows.reshape(-1, ROTATION_SIZE), rotation(rows.dtype)
    if rows.dtype == torch.float32 and prefers_onednn():
        rotated = onednn_linear(groups, matrix.T)
    else:
        rotated = groups @ matrix
    return rotated.view(-1, rows.shape[-1])


def _largest(rows: Tensor) -> Tensor:
    """The largest magnitude (rows, 1) in each row. Magnitudes sort like their bits, which is quicker."""
    bits = rows.abs().view(_SAME_SIZE[rows.dtype])
    return bits.amax(1, keepdim=True).view(rows.dtype).clamp_min_(1e-20)


def _quantise(tokens: Tensor) -> Quantised:
    """The scales have the type of `tokens`."""
    rotated = rotate(tokens)
    scales = _largest(rotated).div_(TOKEN_STEPS)
    # Adding 2²³ rounds a float32 to a whole number and leaves that in its lowest byte, with no copy.
    offset = torch.full(rotated.shape[1:], 2.0**23 + _ZERO_POINT)
    steps = rotated.float()
    torch.addcmul(offset, steps, scales.float().reciprocal(), out=steps)
    return steps.view(torch.int32).to(torch.uint8), scales


class _IntegerMatrix:
    """Signed bytes (outputs, inputs) in oneDNN's layout, with a scale for each output."""

    def __init__(self, integers: Tensor, scales: Tensor) -> None:
        packed = torch.ops.onednn.qlinear_prepack(integers, [_TYPICAL_TOKENS, integers.shape[1]])
        self._operands = packed, scales, torch.zeros(len(scales), dtype=torch.int64)

    def __call__(self, integers: Tensor, dtype: torch.dtype) -> Tensor:
        """The products (tokens, outputs) with unsigned bytes (tokens, inputs)."""
        return torch.ops.onednn.qlinear_pointwise(
            integers, 1.0, _ZERO_POINT, *self._operands, None, 1.0, 0, dtype, "none", [], ""
        )


@cache
def _weight_steps() -> int:
    """127, or 63 without VNNI, where a sum of two products must fit 16 bits. The worst case tells which."""
    size = ROTATION_SIZE
    matrix = _IntegerMatrix(torch.full((size, size), 127, dtype=torch.int8), torch.ones(size))
    products = matrix(torch.full((size, size), 255, dtype=torch.uint8), torch.float32)
    return 127 if (products == size * 127 * (255 - _ZERO_POINT)).all() else 63


def integer_weights(weight: Tensor) -> tuple[Tensor, Tensor]:
    """Signed bytes (outputs, inputs) and their scales (outputs,), for inputs that have passed `rotate`."""
    rotated = rotate(weight)
    scales = _largest(rotated) / _weight_steps()
    return rotated.div_(scales).round_().to(torch.int8), scales[:, 0] / ROTATION_SIZE


class _PackedLayer:
    """A linear layer's weights as integers. Its outputs have the type `dtype`, and `gain` multiplies them."""

    def __init__(self, layer: Any, dtype: torch.dtype = torch.float32, gain: Tensor | float = 1.0) -> None:
        integers, scales = integer_weights(layer.weight.detach())
        self._matrix = _IntegerMatrix(integers, gain * scales)
        bias = torch.zeros(len(scales)) if layer.bias is None else layer.bias.detach()
        self._bias = (gain * bias).to(dtype)

    def __call__(self, quantised: Quantised) -> Tensor:
        """The outputs (tokens, width)."""
        integers, scales = quantised
        rows = self._matrix(integers, self._bias.dtype)
        return torch.addcmul(self._bias, rows, scales.to(rows.dtype), out=rows)


class _Int8Block(nn.Module):
    """Stands in for a `Block`. It works in place where it can, since fresh memory costs more than sums."""

    def __init__(self, block: Block) -> None:
        super().__init__()
        self.before_attn = deepcopy(block.before_attn)
        self.before_mlp = deepcopy(block.before_mlp)
        self._heads = block.attn.heads
        self._type = _working_type()
        self._qkv = _PackedLayer(block.attn.qkv, self._type)
        self._out = _PackedLayer(block.attn.out, gain=block.scales[0].detach())
        self._up = _PackedLayer(block.mlp[0], self._type)
        self._down = _PackedLayer(block.mlp[2], gain=block.scales[1].detach())

    @torch.no_grad()
    def forward(self, tokens: Tensor, queries: int | None = None) -> Tensor:
        projected = self._qkv(_quantise(self.before_attn(tokens).to(self._type)))
        attended = attend(projected.unflatten(0, tokens.shape[:2]), self._heads, queries, inference_attention)
        del projected
        tokens = self._out(_quantise(attended)).view_as(attended).add_(tokens[:, :queries])
        hidden = self._up(_quantise(self.before_mlp(tokens).to(self._type)))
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
        self._type = _working_type()
        self._last: tuple[ref[Tensor], Quantised] | None = None

    def for_one_call(self) -> "Int8Linear":
        """A copy that shares the packed weights. A mode remembers its last input, so threads share none."""
        return copy(self)

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        if func is F.gelu:  # in place of its tanh form too
            return F.gelu(args[0])
        if func is F.scaled_dot_product_attention and len(args) == 3:
            return inference_attention(*(part.to(self._type) for part in args), **(kwargs or {})).float()
        if func is not F.linear or len(args) != 3 or id(args[1]) not in self._packed:
            return func(*args, **(kwargs or {}))
        tokens, weight, _ = args
        if self._last is None or self._last[0]() is not tokens:  # query, key and value share their input
            self._last = ref(tokens), _quantise(tokens.to(self._type))
        return self._packed[id(weight)](self._last[1]).view(*tokens.shape[:-1], -1)
