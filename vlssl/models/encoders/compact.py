"""The encoder of a small model: a ViT at one image size, stored in float16, that needs only torch to open.

Importing transformers takes several times as long as everything else that a prediction needs.
"""

import math
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from safetensors.torch import load_file, save_file
from torch import Tensor, nn

from vlssl.data.views import Preprocess
from vlssl.models.encoders.base import WEIGHTS, Encoder

CONVERTIBLE = ("dinov2", "dinov2_with_registers", "vit")  # transformers' kinds of model
DEPTHS = 4  # at which patches are pooled
CENTRE = 0.15  # the width of a Gaussian window, as a share of the image's side
MIN_COSINE = 0.999  # the cosine that a converted encoder's feature must have with the original's


class _Attention(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.qkv = nn.Linear(width, 3 * width)
        self.out = nn.Linear(width, width)

    def forward(self, tokens: Tensor) -> Tensor:
        query, key, value = self.qkv(tokens).unflatten(2, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
        return self.out(F.scaled_dot_product_attention(query, key, value).transpose(1, 2).flatten(2))


class _Block(nn.Module):
    """Its layer scales are kept apart from the weights, since the products would be too small for float16."""

    def __init__(self, width: int, heads: int, hidden: int, eps: float) -> None:
        super().__init__()
        self.before_attn, self.before_mlp = nn.LayerNorm(width, eps), nn.LayerNorm(width, eps)
        self.attn = _Attention(width, heads)
        self.mlp = nn.Sequential(nn.Linear(width, hidden), nn.GELU(), nn.Linear(hidden, width))
        self.scales = nn.Parameter(torch.empty(2, width))

    def forward(self, tokens: Tensor) -> Tensor:
        tokens = tokens + self.scales[0] * self.attn(self.before_attn(tokens))
        return tokens + self.scales[1] * self.mlp(self.before_mlp(tokens))


class _Net(nn.Module):
    """`start` is what the first block gets for an empty image: the leading tokens, and the positions."""

    def __init__(
        self, width: int, depth: int, heads: int, hidden: int, patch: int, tokens: int, eps: float
    ) -> None:
        super().__init__()
        self.patches = nn.Conv2d(3, width, patch, patch)
        self.start = nn.Parameter(torch.empty(tokens, width))
        self.blocks = nn.ModuleList(_Block(width, heads, hidden, eps) for _ in range(depth))
        self.norm = nn.LayerNorm(width, eps)


def pooled(patches: Tensor) -> tuple[Tensor, Tensor]:
    """The centre-weighted mean and the maximum of (images, patches, width), each at unit length."""
    side = math.isqrt(patches.shape[1])
    places = (torch.arange(side, device=patches.device) + 0.5) / side - 0.5
    window = (-(places[:, None] ** 2 + places**2) / (2 * CENTRE**2)).flatten().softmax(0)
    centre = (window.to(patches.dtype)[:, None] * patches).sum(1)
    return F.normalize(centre, dim=1), F.normalize(patches.amax(1), dim=1)


class CompactEncoder(Encoder):
    """Beside the class token it pools patches at several depths, which costs next to nothing."""

    library = "compact"
    net: Any

    def __init__(
        self, name: str, shape: dict[str, Any], weights: dict[str, Tensor], preprocess: Preprocess
    ) -> None:
        with torch.device("meta"):
            net = _Net(**shape)
        net.load_state_dict({key: value.float() for key, value in weights.items()}, assign=True)
        super().__init__(name, net.requires_grad_(False), preprocess)
        self.shape = shape

    def states(self, pixels: Tensor, blocks: int | None = None) -> list[Tensor]:
        """The tokens before the first block, and after each of the first `blocks`."""
        patches = self.net.patches(pixels).flatten(2).transpose(1, 2)
        states = [F.pad(patches, (0, 0, len(self.net.start) - patches.shape[1], 0)) + self.net.start]
        for block in self.net.blocks[:blocks]:
            states.append(block(states[-1]))
        return states

    def pool(self, pixels: Tensor) -> Tensor:
        states = self.states(pixels)
        n_patches = (self.preprocess.size // self.net.patches.stride[0]) ** 2
        inner = [states[math.ceil(len(self.net.blocks) * depth / DEPTHS)] for depth in range(1, DEPTHS)]
        depths = [*(F.layer_norm(state, state.shape[2:]) for state in inner), self.net.norm(states[-1])]
        centres, peaks = zip(*(pooled(state[:, -n_patches:]) for state in depths), strict=True)
        blocks = [depths[-1][:, 0], torch.stack(centres).sum(0), peaks[0] + peaks[1], peaks[2] + peaks[3]]
        return torch.cat(blocks, 1)

    def architecture(self) -> dict[str, Any]:
        return self.shape | {"pooling": [DEPTHS, CENTRE]}

    def store(self, folder: Path) -> dict[str, Any]:
        save_file({key: value.half().cpu() for key, value in self.net.state_dict().items()}, folder / WEIGHTS)
        return self.shape


def restore(name: str, stored: dict[str, Any], preprocess: Preprocess, folder: Path) -> Encoder:
    return CompactEncoder(name, stored, load_file(folder / WEIGHTS), preprocess)


def _block_weights(block: nn.Module) -> dict[str, Tensor]:
    """Layers are found by their kind and order, because transformers renames them between its versions."""
    query, key, value, *linear = (layer for layer in block.modules() if isinstance(layer, nn.Linear))
    norms = [layer for layer in block.modules() if isinstance(layer, nn.LayerNorm)]
    names = ("attn.out", "mlp.0", "mlp.2", "before_attn", "before_mlp")
    weights = {
        f"{name}.{kind}": value
        for name, layer in zip(names, [*linear, *norms], strict=True)
        for kind, value in layer.state_dict().items()
    }
    for kind in ("weight", "bias"):
        weights[f"attn.qkv.{kind}"] = torch.cat([getattr(layer, kind) for layer in (query, key, value)])
    scales: list[Tensor] = [scale for name, scale in block.named_parameters() if name.endswith("lambda1")]
    return weights | {"scales": torch.stack(scales or [torch.ones_like(query.bias)] * 2)}


@torch.no_grad()
def compacted(encoder: Encoder) -> Encoder | None:
    """`encoder` with its weights rounded as they will be stored, or None if it is of another kind."""
    net: Any = encoder.net
    if encoder.library != "transformers" or (config := net.config).model_type not in CONVERTIBLE:
        return None
    if not config.qkv_bias or getattr(config, "use_swiglu_ffn", False):
        return None
    blocks, starts = encoder.blocks(), []
    with blocks[0].register_forward_pre_hook(lambda _, inputs: starts.append(inputs[0][0])):
        encoder(encoder.blank(), torch.zeros_like)
    parts = {"patches": encoder.token_source().state_dict(), "norm": net.layernorm.state_dict()}
    parts |= {f"blocks.{number}": _block_weights(block) for number, block in enumerate(blocks)}
    weights = {f"{name}.{key}": value for name, part in parts.items() for key, value in part.items()}
    shape = {
        "width": config.hidden_size,
        "depth": len(blocks),
        "heads": config.num_attention_heads,
        "hidden": len(weights["blocks.0.mlp.0.bias"]),
        "patch": encoder.token_source().stride[0],  # type: ignore[index]
        "tokens": len(starts[0]),
        "eps": config.layer_norm_eps,
    }
    halves = {key: value.half().cpu() for key, value in (weights | {"start": starts[0]}).items()}
    compact = CompactEncoder(encoder.name, shape, halves, encoder.preprocess).to(encoder.mean.device)
    compact.licence = encoder.licence
    noise = torch.randint(256, encoder.blank().shape, generator=torch.Generator().manual_seed(0))
    noise = noise.to(encoder.mean.device)
    class_token = compact(noise)[:, : encoder.width]
    return compact if F.cosine_similarity(encoder(noise), class_token) >= MIN_COSINE else None
