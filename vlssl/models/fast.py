"""`fit --fast`: cheaper arithmetic for embedding, and smaller images where an encoder bears them.

Only the image size is part of the model. The arithmetic approximates the float32 network, so a saved model
predicts in float32 like any other, and the same on every machine.
"""

from collections.abc import Callable
from copy import copy
from typing import Any
from weakref import ref

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from vlssl.models.encoders import Encoder, library_of

DINOV2_SIZE = 140  # it was trained on crops of several sizes; SigLIP was not, and loses much when shrunk
GROUP = 32  # channels that are rotated together
_WEIGHT_STEPS = 63  # with 7 bits, AVX2's sums of two products cannot overflow, so it matches VNNI exactly
_MIDDLE = 128


def fast_size(name: str) -> int | None:
    """The image size for the encoder `name` under --fast, if not its own."""
    is_dinov2 = "dinov2" in name.rstrip("/").rpartition("/")[2].lower() and library_of(name) != "details"
    return DINOV2_SIZE if is_dinov2 else None


def arithmetic(encoder: Encoder) -> str | None:
    """The cheap arithmetic in which to embed with this encoder on its device, or None for float32."""
    device = encoder.mean.device
    if not encoder.fast:
        return None
    if device.type != "cpu":
        return "bfloat16" if device.type == "cuda" and torch.cuda.is_bf16_supported(False) else "float16"
    x86 = torch.backends.cpu.get_cpu_capability() in ("AVX2", "AVX512")
    return "int8" if x86 and torch.backends.mkldnn.is_available() and encoder.is_vit else None


def approximated(encoder: Encoder) -> Callable[[Tensor], Tensor]:
    """`encoder` as a function that computes in its `arithmetic`. Several threads may call it at once."""
    kind = arithmetic(encoder)
    if kind is None:
        return encoder
    integers = Int8Products(encoder) if kind == "int8" else None

    def encode(pixels: Tensor) -> Tensor:
        with copy(integers) or torch.autocast(pixels.device.type, getattr(torch, kind)):
            return encoder.pool((pixels - encoder.mean) / encoder.std).float()

    return encode


class Int8Products(TorchFunctionMode):
    """Runs the linear layers of an encoder's blocks on 8-bit integers, and leaves the encoder as it is.

    A few channels of a ViT are far larger than the rest, and would leave those no resolution. So inputs and
    weights are both turned by a Hadamard matrix, which spreads them out and does not change the product. Each
    token has its own scale, so no image depends on its batch, and no calibration images are needed.
    """

    def __init__(self, encoder: Encoder) -> None:
        from scipy.linalg import hadamard

        super().__init__()
        self._rotation = torch.from_numpy(hadamard(GROUP)).float() / GROUP**0.5
        self._packed = {
            id(layer.weight): self._pack(layer.weight.detach())
            for block in encoder.blocks()
            for layer in block.modules()
            if isinstance(layer, nn.Linear) and layer.in_features % GROUP == 0
        }
        wide = torch.backends.cpu.get_cpu_capability() == "AVX512"
        capabilities: Any = getattr(torch.cpu, "get_capabilities", dict)()  # older releases of torch lack it
        self._has_bfloat16 = wide and capabilities.get("avx512_bf16", False)
        self._last: tuple[ref[Tensor], Tensor, Tensor] | None = None

    def _rotate(self, rows: Tensor) -> Tensor:
        groups = rows.reshape(-1, GROUP)  # the public way to oneDNN, `to_mkldnn`, would copy them twice
        turned = torch.ops.mkldnn._linear_pointwise(groups, self._rotation, None, "none", [], "")
        return turned.view(-1, rows.shape[-1])

    def _pack(self, weight: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        turned = self._rotate(weight)
        scales = turned.abs().amax(1).clamp_min(1e-20) / _WEIGHT_STEPS
        integers = (turned / scales[:, None]).round().to(torch.int8)
        packed = torch.ops.onednn.qlinear_prepack(integers, [256, weight.shape[1]])
        return packed, scales, torch.zeros(len(scales), dtype=torch.int64)

    def _quantise(self, tokens: Tensor) -> tuple[Tensor, Tensor]:
        if self._last is None or self._last[0]() is not tokens:  # query, key and value share their input
            turned = self._rotate(tokens)
            reach = torch.maximum(turned.amax(1, keepdim=True), -turned.amin(1, keepdim=True))
            scales = reach.clamp_min(1e-20) / (_MIDDLE - 1)
            # Adding 2²³ rounds a float32 to a whole number and leaves that in its lowest byte, with no copy.
            integers = turned.div_(scales).add_(2**23 + _MIDDLE).view(torch.int32).to(torch.uint8)
            self._last = ref(tokens), integers, scales
        return self._last[1:]

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        if func is F.gelu:  # its tanh form differs by under 0.001, and has a much slower kernel
            return F.gelu(args[0])
        if func is F.scaled_dot_product_attention and len(args) == 3 and self._has_bfloat16:
            return func(*(part.bfloat16() for part in args), **(kwargs or {})).float()
        if func is F.multi_head_attention_forward and args[0] is not args[1] is args[2]:
            tokens = args[1].contiguous()  # SigLIP's pooling would otherwise multiply them a place at a time
            return func(args[0], tokens, tokens, *args[3:], **(kwargs or {}))
        if func is not F.linear or len(args) != 3 or id(args[1]) not in self._packed:
            return func(*args, **(kwargs or {}))
        tokens, weight, bias = args
        integers, scales = self._quantise(tokens)
        rows = torch.ops.onednn.qlinear_pointwise(
            integers, 1.0, _MIDDLE, *self._packed[id(weight)], None, 1.0, 0, torch.float32, "none", [], ""
        )
        rows = rows.mul_(scales) if bias is None else torch.addcmul(bias, rows, scales, out=rows)
        return rows.view(*tokens.shape[:-1], -1)
