"""Matrix products through oneDNN on x86 processors: float32 inference, and attention in bfloat16.

PyTorch sends both to MKL, which on AMD's processors runs at half of oneDNN's speed or less. On Intel's it is
the faster one, so they keep it. The results differ only by rounding.
"""

import math
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext
from functools import cache
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.overrides import TorchFunctionMode

_MIN_MULTIPLICATIONS = 2**22  # below this, setting oneDNN up costs more than it saves
_MAX_TOKENS = 600  # beyond this, keeping each attention matrix for the backward pass takes much memory


@cache
def cpu_capabilities() -> Mapping[str, Any]:
    """What PyTorch knows of the processor. Its older versions cannot say."""
    return getattr(torch.cpu, "get_capabilities", dict)()


def has_bfloat16() -> bool:
    """Whether the processor multiplies bfloat16 itself. Others emulate it, more slowly than float32."""
    is_limited = torch.backends.cpu.get_cpu_capability() == "AVX2"  # as by ATEN_CPU_CAPABILITY
    if is_limited or not torch.backends.mkldnn.is_available():  # the quick kernels are oneDNN's
        return False
    return any(cpu_capabilities().get(name, False) for name in ("avx512_bf16", "amx_bf16", "bf16"))


def onednn_linear(rows: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`F.linear` without gradients. The public way to oneDNN, `to_mkldnn`, would copy the rows twice."""
    return torch.ops.mkldnn._linear_pointwise(rows, weight, bias, "none", [], "")


def _tanh_gelu(values: Tensor) -> Tensor:
    """GELU's tanh form, by (1 + tanh z) / 2 = sigmoid(2 z). PyTorch's own kernel takes four times as long."""
    doubled = values.square().mul_(0.044715).add_(1).mul_(values).mul_(2 * math.sqrt(2 / math.pi))
    return doubled.sigmoid_().mul_(values)


class _OneDnnLinear(TorchFunctionMode):
    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        if func is F.linear and len(args) == 3 and args[0].numel() * len(args[1]) >= _MIN_MULTIPLICATIONS:
            return onednn_linear(*args)
        if func is F.gelu and kwargs == {"approximate": "tanh"}:
            return _tanh_gelu(*args)
        return func(*args, **(kwargs or {}))


def _attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Tensor:
    """`F.scaled_dot_product_attention` over images × heads × tokens × width, as two plain products."""
    if attn_mask is not None or dropout_p or is_causal or enable_gqa or key.shape[-2] > _MAX_TOKENS:
        return F.scaled_dot_product_attention(
            query, key, value, attn_mask, dropout_p, is_causal, scale=scale, enable_gqa=enable_gqa
        )
    scale = query.shape[-1] ** -0.5 if scale is None else scale
    return ((scale * query) @ key.mT).softmax(-1) @ value


class _PlainAttention(TorchFunctionMode):
    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        return (_attention if func is F.scaled_dot_product_attention else func)(*args, **(kwargs or {}))


def prefers_onednn() -> bool:
    """Whether oneDNN multiplies float32 matrices more quickly here than MKL does."""
    libraries = torch.backends.mkl.is_available() and torch.backends.mkldnn.is_available()
    is_intel = "Intel" in cpu_capabilities().get("cpu_name", "")
    return not is_intel and libraries and bool(torch.backends.mkldnn.enabled)


def inference_attention(query: Tensor, key: Tensor, value: Tensor, **options: Any) -> Tensor:
    """`F.scaled_dot_product_attention` on the CPU, by the quickest kernel for the type of `query`."""
    is_plain_quicker = query.dtype == torch.bfloat16 and prefers_onednn()
    return (_attention if is_plain_quicker else F.scaled_dot_product_attention)(query, key, value, **options)


def plain_attention(pixels: Tensor) -> AbstractContextManager[Any]:
    """A context for a forward pass on `pixels` in mixed precision, in place of the CPU's fused attention.

    Blocks that are compiled, or recomputed in the backward pass, must not run within it.
    """
    return _PlainAttention() if pixels.is_cpu and prefers_onednn() else nullcontext()


def onednn_linear_layers(pixels: Tensor, training: bool) -> AbstractContextManager[Any]:
    """A context for a forward pass on `pixels`. It leaves training, compiling and exporting alone."""
    if training or torch.is_grad_enabled() or torch.compiler.is_compiling() or torch.jit.is_tracing():
        return nullcontext()
    plain = pixels.is_cpu and pixels.dtype == torch.float32 and not torch.is_autocast_enabled("cpu")
    return _OneDnnLinear() if plain and prefers_onednn() else nullcontext()
