"""A plain vision transformer that needs only torch: DINOv2, SigLIP's image tower and the original ViT.

Importing transformers takes several times as long as everything else that a first prediction needs.
Models store the names of these modules' attributes, and hash their weights in order, so neither may change.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal, Self, cast

import torch
import torch.nn.functional as F
from torch import Tensor, nn

Gelu = Literal["none", "tanh"]  # the approximation, as `nn.GELU` takes it


def attend(
    projected: Tensor, heads: int, queries: int | None = None, kernel: Callable[..., Tensor] | None = None
) -> Tensor:
    """Self-attention, from (images, tokens, 3 × width) to (images, queries, width).

    `projected` holds each token's query, key and value. `queries` keeps only so many leading tokens.
    `kernel` takes the place of `F.scaled_dot_product_attention`.
    """
    kernel = kernel or F.scaled_dot_product_attention
    query, key, value = projected.unflatten(2, (3, heads, -1)).permute(2, 0, 3, 1, 4)
    return kernel(query[:, :, :queries], key, value).transpose(1, 2).flatten(2)


def _mlp(width: int, hidden: int, gelu: Gelu) -> nn.Sequential:
    return nn.Sequential(nn.Linear(width, hidden), nn.GELU(gelu), nn.Linear(hidden, width))


class _UnfusedQkv(nn.ModuleDict):
    """Acts as one linear layer. Its three parts can stay where a file has them, since joining them copies."""

    def __init__(self, width: int) -> None:
        super().__init__({letter: nn.Linear(width, width) for letter in "qkv"})
        self.in_features = width

    @property
    def weight(self) -> Tensor:
        return torch.cat([cast(Tensor, part.weight) for part in self.values()])

    @property
    def bias(self) -> Tensor:
        return torch.cat([cast(Tensor, part.bias) for part in self.values()])

    def forward(self, tokens: Tensor) -> Tensor:
        return torch.cat([part(tokens) for part in self.values()], -1)


class Attention(nn.Module):
    def __init__(self, width: int, heads: int, fused: bool = True) -> None:
        super().__init__()
        self.heads = heads
        self.qkv = nn.Linear(width, 3 * width) if fused else _UnfusedQkv(width)
        self.out = nn.Linear(width, width)

    def forward(self, tokens: Tensor, queries: int | None = None) -> Tensor:
        return self.out(attend(self.qkv(tokens), self.heads, queries))


class Block(nn.Module):
    """Its layer scales are kept apart from the weights, since the products would be too small for float16."""

    def __init__(self, width: int, heads: int, hidden: int, eps: float, gelu: Gelu, fused: bool) -> None:
        super().__init__()
        self.before_attn = nn.LayerNorm(width, eps)
        self.before_mlp = nn.LayerNorm(width, eps)
        self.attn = Attention(width, heads, fused)
        self.mlp = _mlp(width, hidden, gelu)
        self.scales = nn.Parameter(torch.ones(2, width))

    def forward(self, tokens: Tensor, queries: int | None = None) -> Tensor:
        """The next tokens (images, tokens, width), or only the first `queries` of them."""
        tokens = tokens[:, :queries] + self.scales[0] * self.attn(self.before_attn(tokens), queries)
        return tokens + self.scales[1] * self.mlp(self.before_mlp(tokens))


class AttentionPool(nn.Module):
    """SigLIP's head: one learnt query attends to all the tokens, and an MLP follows."""

    def __init__(self, width: int, heads: int, hidden: int, eps: float, gelu: Gelu) -> None:
        super().__init__()
        self.probe = nn.Parameter(torch.zeros(width))
        self.attention = Attention(width, heads)
        self.norm = nn.LayerNorm(width, eps)
        self.mlp = _mlp(width, hidden, gelu)

    def forward(self, tokens: Tensor) -> Tensor:
        """From (images, tokens, width) to (images, width).

        With a single query, no token needs a key or a value of its own. The key's weights are applied to the
        query instead, and the value's to the weighted mean of the tokens. The key's bias cancels out.
        """
        heads = self.attention.heads
        to_query, to_key, to_value = self.attention.qkv.weight.unflatten(0, (3, heads, -1))
        query_bias, _, value_bias = self.attention.qkv.bias.unflatten(0, (3, heads, -1))
        query = (to_query * self.probe).sum(2) + query_bias  # (heads, head width)
        directions = (query[:, :, None] * to_key).sum(1) / math.sqrt(query.shape[1])  # (heads, width)
        means = (directions @ tokens.transpose(1, 2)).softmax(2) @ tokens  # (images, heads, width)
        values = (means.transpose(0, 1) @ to_value.transpose(1, 2)).transpose(0, 1) + value_bias
        pooled = self.attention.out(values.flatten(1))
        return pooled + self.mlp(self.norm(pooled))


class Vit(nn.Module):
    """Maps normalised pixels (images, 3, height, width) to features (images, width).

    The image may have any height and width in whole patches. Its positions are then interpolated.

    Args:
        width: The number of channels of a token.
        depth: The number of blocks.
        heads: The number of attention heads.
        hidden: The width inside each MLP.
        patch: The side of a patch, in pixels.
        tokens: The number of tokens at the image size that the positions were learnt for.
        eps: That of the layer norms.
        leading: How many tokens come before the patches: a class token and any registers. A network with
            none pools by attention.
        gelu: The approximation of the activation.
        antialias: Whether positions are smoothed when they are interpolated.
        fused: Whether a block has one layer for its query, key and value, or three.

    Attributes:
        shape: These arguments, as JSON values.
        start: The first block's input (tokens, width) without the patches: leading tokens, then positions.
    """

    def __init__(
        self,
        width: int,
        depth: int,
        heads: int,
        hidden: int,
        patch: int,
        tokens: int,
        eps: float,
        leading: int = 1,
        gelu: Gelu = "none",
        antialias: bool = False,
        fused: bool = True,
    ) -> None:
        super().__init__()
        self.shape: dict[str, Any] = {"width": width, "depth": depth, "heads": heads, "hidden": hidden}
        self.shape |= {"patch": patch, "tokens": tokens, "eps": eps}
        self.shape |= {"leading": leading, "gelu": gelu, "antialias": antialias}
        if not fused:  # so that the shapes of stored networks, which are all fused, stay as they are
            self.shape["fused"] = False
        self.patch_size = patch
        self.leading = leading
        self.patches = nn.Conv2d(3, width, patch, patch)
        self.start = nn.Parameter(torch.zeros(tokens, width))
        self.blocks = nn.ModuleList(Block(width, heads, hidden, eps, gelu, fused) for _ in range(depth))
        self.norm = nn.LayerNorm(width, eps)
        self.head = None if leading else AttentionPool(width, heads, hidden, eps, gelu)

    @classmethod
    def of(cls, shape: Mapping[str, Any], weights: Mapping[str, Tensor]) -> Self:
        """A frozen network in float32. Weights of that type are shared, and not copied."""
        with torch.device("meta"):
            vit = cls(**shape)
        vit.load_state_dict({name: weight.float() for name, weight in weights.items()}, assign=True)
        return vit.requires_grad_(False).eval()

    def start_at(self, rows: int, columns: int) -> Tensor:
        """`start` (leading + rows × columns, width), for a grid of another size."""
        side = math.isqrt(len(self.start) - self.leading)
        if rows == columns == side:
            return self.start
        grid = self.start[self.leading :].view(1, side, side, -1).permute(0, 3, 1, 2)
        grid = F.interpolate(grid, (rows, columns), mode="bicubic", antialias=self.shape["antialias"])
        return torch.cat([self.start[: self.leading], grid[0].flatten(1).T])

    def embed(self, pixels: Tensor) -> Tensor:
        """The first block's input (images, leading + rows × columns, width), with the patches row by row."""
        patches = self.patches(pixels)
        start = self.start_at(*patches.shape[2:])
        return start + F.pad(patches.flatten(2).transpose(1, 2), (0, 0, self.leading, 0))

    def after_blocks(self, tokens: Tensor, depths: Sequence[int], queries: int | None = None) -> list[Tensor]:
        """The tokens after the blocks at `depths`, which rise and count from 1.

        `tokens` is the first block's input. The last result has only its first `queries` tokens.
        """
        results = []
        for depth, block in enumerate(list(self.blocks)[: depths[-1]], 1):
            tokens = block(tokens, queries if depth == depths[-1] else None)
            if depth in depths:
                results.append(tokens)
        return results

    def states(self, pixels: Tensor, blocks: int | None = None) -> list[Tensor]:
        """The tokens before the first block, and after each of the first `blocks`. None has passed `norm`."""
        tokens = self.embed(pixels)
        depths = range(1, len(self.blocks) + 1)[:blocks]
        return [tokens, *self.after_blocks(tokens, depths)] if depths else [tokens]

    def pool(self, tokens: Tensor) -> Tensor:
        """The features (images, width), from the last block's tokens."""
        return self.norm(tokens[:, 0]) if self.head is None else self.head(self.norm(tokens))

    def forward(self, pixels: Tensor) -> Tensor:
        queries = 1 if self.head is None else None  # only the class token is pooled
        (tokens,) = self.after_blocks(self.embed(pixels), [len(self.blocks)], queries)
        return self.pool(tokens)
