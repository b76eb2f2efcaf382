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
from vlssl.models.encoders.pooling import centre_weighted_mean

CONVERTIBLE_TYPES = ("dinov2", "dinov2_with_registers", "vit")  # transformers' `model_type`
POOLED_DEPTHS = 4  # how many evenly spaced blocks have their patches pooled
WINDOW_WIDTH = 0.15  # the standard deviation of a centred Gaussian window, as a share of the image's side
MIN_COSINE = 0.999  # the cosine that a converted encoder's feature must have with the original's


class _Attention(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.qkv = nn.Linear(width, 3 * width)
        self.out = nn.Linear(width, width)

    def forward(self, tokens: Tensor) -> Tensor:
        projected = self.qkv(tokens).unflatten(2, (3, self.heads, -1))
        query, key, value = projected.permute(2, 0, 3, 1, 4)  # each (images, heads, tokens, head width)
        attended = F.scaled_dot_product_attention(query, key, value)
        return self.out(attended.transpose(1, 2).flatten(2))


class _Block(nn.Module):
    """Its layer scales are kept apart from the weights, since the products would be too small for float16."""

    def __init__(self, width: int, heads: int, hidden: int, eps: float) -> None:
        super().__init__()
        self.before_attn = nn.LayerNorm(width, eps)
        self.before_mlp = nn.LayerNorm(width, eps)
        self.attn = _Attention(width, heads)
        self.mlp = nn.Sequential(nn.Linear(width, hidden), nn.GELU(), nn.Linear(hidden, width))
        self.scales = nn.Parameter(torch.empty(2, width))

    def forward(self, tokens: Tensor) -> Tensor:
        tokens = tokens + self.scales[0] * self.attn(self.before_attn(tokens))
        return tokens + self.scales[1] * self.mlp(self.before_mlp(tokens))


class _Net(nn.Module):
    """The ViT's weights. The names of this class and of its attributes are stored, and must not change.

    `start` is the first block's input without the patches: the class token, any registers, and the positions.
    """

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
    return centre_weighted_mean(patches, side, WINDOW_WIDTH), F.normalize(patches.amax(1), dim=1)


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
        leading_tokens = len(self.net.start) - patches.shape[1]
        states = [F.pad(patches, (0, 0, leading_tokens, 0)) + self.net.start]
        for block in self.net.blocks[:blocks]:
            states.append(block(states[-1]))
        return states

    def pool(self, pixels: Tensor) -> Tensor:
        """Four blocks of features: the class token, the centre, and the maxima of early and late patches."""
        states = self.states(pixels)
        normalised = []
        for number in range(1, POOLED_DEPTHS):
            state = states[math.ceil(len(self.net.blocks) * number / POOLED_DEPTHS)]
            normalised.append(F.layer_norm(state, state.shape[2:]))
        normalised.append(self.net.norm(states[-1]))

        n_patches = (self.preprocess.size // self.net.patches.stride[0]) ** 2
        centres, maxima = zip(*(pooled(state[:, -n_patches:]) for state in normalised), strict=True)
        class_token = normalised[-1][:, 0]
        centre = torch.stack(centres).sum(0)
        return torch.cat([class_token, centre, maxima[0] + maxima[1], maxima[2] + maxima[3]], 1)

    def architecture(self) -> dict[str, Any]:
        return self.shape | {"pooling": [POOLED_DEPTHS, WINDOW_WIDTH]}

    def store(self, folder: Path) -> dict[str, Any]:
        save_file({key: value.half().cpu() for key, value in self.net.state_dict().items()}, folder / WEIGHTS)
        return self.shape


def restore(name: str, stored: dict[str, Any], preprocess: Preprocess, folder: Path) -> Encoder:
    return CompactEncoder(name, stored, load_file(folder / WEIGHTS), preprocess)


def _block_weights(block: nn.Module) -> dict[str, Tensor]:
    """The weights of one of transformers' blocks, under the names of `_Block`.

    Layers are found by their kind and order, because transformers renames them between its versions.
    """
    query, key, value, *other_linear = (layer for layer in block.modules() if isinstance(layer, nn.Linear))
    norms = [layer for layer in block.modules() if isinstance(layer, nn.LayerNorm)]
    names = ("attn.out", "mlp.0", "mlp.2", "before_attn", "before_mlp")
    weights: dict[str, Tensor] = {}
    for name, layer in zip(names, [*other_linear, *norms], strict=True):
        weights |= _prefixed(name, layer.state_dict())
    for part in ("weight", "bias"):
        weights[f"attn.qkv.{part}"] = torch.cat([getattr(layer, part) for layer in (query, key, value)])
    scales: list[Tensor] = [scale for name, scale in block.named_parameters() if name.endswith("lambda1")]
    if not scales:  # only DINOv2 has layer scales
        scales = [torch.ones_like(query.bias)] * 2
    weights["scales"] = torch.stack(scales)
    return weights


def _prefixed(prefix: str, weights: dict[str, Tensor]) -> dict[str, Tensor]:
    return {f"{prefix}.{key}": value for key, value in weights.items()}


def _is_convertible(encoder: Encoder) -> bool:
    if encoder.library != "transformers":
        return False
    config: Any = encoder.net.config
    return (
        config.model_type in CONVERTIBLE_TYPES
        and config.qkv_bias
        and not getattr(config, "use_swiglu_ffn", False)
    )


def _start_tokens(encoder: Encoder) -> Tensor:
    """The first block's input (tokens, width) when every patch's embedding is zero."""
    inputs_seen = []
    with encoder.blocks()[0].register_forward_pre_hook(lambda _, inputs: inputs_seen.append(inputs[0][0])):
        encoder(encoder.blank(), torch.zeros_like)
    return inputs_seen[0]


def _agrees_with(original: Encoder, compact: Encoder) -> bool:
    """Whether the two give the same class token for an image of noise."""
    noise = torch.randint(256, original.blank().shape, generator=torch.Generator().manual_seed(0))
    noise = noise.to(original.mean.device)
    class_token = compact(noise)[:, : original.width]
    return bool(F.cosine_similarity(original(noise), class_token) >= MIN_COSINE)


@torch.no_grad()
def compacted(encoder: Encoder) -> Encoder | None:
    """`encoder` with its weights rounded as they will be stored, or None if it is of another kind."""
    if not _is_convertible(encoder):
        return None
    net: Any = encoder.net
    patch_embedding: Any = encoder.token_source()
    blocks = encoder.blocks()
    weights = _prefixed("patches", patch_embedding.state_dict()) | _prefixed(
        "norm", net.layernorm.state_dict()
    )
    for number, block in enumerate(blocks):
        weights |= _prefixed(f"blocks.{number}", _block_weights(block))
    weights["start"] = _start_tokens(encoder)
    shape = {
        "width": net.config.hidden_size,
        "depth": len(blocks),
        "heads": net.config.num_attention_heads,
        "hidden": len(weights["blocks.0.mlp.0.bias"]),
        "patch": patch_embedding.stride[0],
        "tokens": len(weights["start"]),
        "eps": net.config.layer_norm_eps,
    }
    rounded = {key: value.half().cpu() for key, value in weights.items()}
    compact = CompactEncoder(encoder.name, shape, rounded, encoder.preprocess).to(encoder.mean.device)
    compact.licence = encoder.licence
    return compact if _agrees_with(encoder, compact) else None
