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

from vlssl.models.cpu_kernels import cpu_capabilities
from vlssl.models.encoders import Encoder, library_of
from vlssl.models.frozen import AnyEncoder

DINOV2_SIZE = 140  # it was trained on crops of several sizes; SigLIP was not, and loses much when shrunk
ROTATION_SIZE = 32  # channels that are rotated together
_WEIGHT_STEPS = 63  # with 7 bits, AVX2's sums of two products cannot overflow, so it matches VNNI exactly
_ZERO_POINT = 128  # the unsigned byte that stands for zero


def fast_image_size(name: str) -> int | None:
    """The image size for the encoder `name` under --fast, or None if it keeps its usual one."""
    is_dinov2 = "dinov2" in name.rstrip("/").rpartition("/")[2].lower() and library_of(name) != "details"
    return DINOV2_SIZE if is_dinov2 else None


def fast_arithmetic(encoder: AnyEncoder) -> str | None:
    """The cheapest arithmetic that suits this encoder on its device, or None if that is float32."""
    device = encoder.mean.device
    if device.type != "cpu":
        return "bfloat16" if device.type == "cuda" and torch.cuda.is_bf16_supported(False) else "float16"
    is_x86 = torch.backends.cpu.get_cpu_capability() in ("AVX2", "AVX512")
    return "int8" if is_x86 and torch.backends.mkldnn.is_available() and encoder.is_vit else None


def approximated(encoder: Encoder, arithmetic: str) -> Callable[[Tensor], Tensor]:
    """`encoder` as a function that computes in `arithmetic`. Several threads may call it at once."""
    int8 = Int8Linear(encoder) if arithmetic == "int8" else None

    def encode(pixels: Tensor) -> Tensor:
        # Each call gets a copy of the mode, which remembers its last input, and shares the packed weights.
        mode = copy(int8) if int8 else torch.autocast(pixels.device.type, getattr(torch, arithmetic))
        with mode:
            return encoder.pool((pixels - encoder.mean) / encoder.std).float()

    return encode


class Int8Linear(TorchFunctionMode):
    """Runs the linear layers of an encoder's blocks on 8-bit integers, and leaves the encoder as it is.

    A few channels of a ViT are far larger than the rest, and would leave those no resolution. So inputs and
    weights are both rotated by a Hadamard matrix, which spreads them out and does not change the product, as
    in QuaRot (Ashkboos et al., 2024). Each token has a separate scale, so no image depends on its batch, and
    no calibration images are needed.
    """

    def __init__(self, encoder: Encoder) -> None:
        from scipy.linalg import hadamard

        super().__init__()
        self._rotation = torch.from_numpy(hadamard(ROTATION_SIZE)).float() / ROTATION_SIZE**0.5
        self._packed = {
            id(layer.weight): self._pack(layer.weight.detach())
            for block in encoder.blocks()
            for layer in block.modules()
            if isinstance(layer, nn.Linear) and layer.in_features % ROTATION_SIZE == 0
        }
        has_avx512 = torch.backends.cpu.get_cpu_capability() == "AVX512"
        self._has_bfloat16 = has_avx512 and cpu_capabilities().get("avx512_bf16", False)
        self._last: tuple[ref[Tensor], Tensor, Tensor] | None = None

    def _rotate(self, rows: Tensor) -> Tensor:
        groups = rows.reshape(-1, ROTATION_SIZE)
        # The public way to oneDNN, `to_mkldnn`, would copy them twice.
        rotated = torch.ops.mkldnn._linear_pointwise(groups, self._rotation, None, "none", [], "")
        return rotated.view(-1, rows.shape[-1])

    def _pack(self, weight: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        rotated = self._rotate(weight)
        scales = rotated.abs().amax(1).clamp_min(1e-20) / _WEIGHT_STEPS
        integers = (rotated / scales[:, None]).round().to(torch.int8)
        packed = torch.ops.onednn.qlinear_prepack(integers, [256, weight.shape[1]])
        return packed, scales, torch.zeros(len(scales), dtype=torch.int64)

    def _quantise(self, tokens: Tensor) -> tuple[Tensor, Tensor]:
        if self._last is None or self._last[0]() is not tokens:  # query, key and value share their input
            rotated = self._rotate(tokens)
            largest = torch.maximum(rotated.amax(1, keepdim=True), -rotated.amin(1, keepdim=True))
            scales = largest.clamp_min(1e-20) / (_ZERO_POINT - 1)
            # Adding 2²³ rounds a float32 to a whole number and leaves that in its lowest byte, with no copy.
            integers = rotated.div_(scales).add_(2**23 + _ZERO_POINT).view(torch.int32).to(torch.uint8)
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
            integers, 1.0, _ZERO_POINT, *self._packed[id(weight)], None, 1.0, 0, torch.float32, "none", [], ""
        )
        rows = rows.mul_(scales) if bias is None else torch.addcmul(bias, rows, scales, out=rows)
        return rows.view(*tokens.shape[:-1], -1)
