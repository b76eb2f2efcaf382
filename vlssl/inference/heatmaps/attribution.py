"""How much each patch of an encoder's input adds to a logit: gradient × token, where tokens are pooled.

A patch's evidence is ∂logit/∂token · (token − the view's mean token). This is HiResCAM (Draelos and Carin,
2020), measured against the image's average patch. The gradient stops at the last layer norm that a patch
token passes on its way to the features, or at a CNN's last stage, so each path to the logit counts once. That
covers a class token, attention pooling, and means and maxima of patches alike.

Attention weights and the lengths by which features are divided count as constants, as in Ali et al. (2022).
Otherwise the gradient would vanish for the very images that match a class best.

Some ViTs keep a summary of the whole image in a few patches, often at fixed places (Darcet et al., 2024).
These *attention sinks* would be the hottest spots of most maps, whatever they show, so they are left out.
"""

import math
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from vlssl.inference.heatmaps.frame import WHOLE_FRAME, Grid
from vlssl.models.encoders import Encoder

MIN_GRID_SIDE = 2  # a feature map of one cell says nothing of where
PIXEL_GRID_SIDE = 14  # the cells along a side, for a network in which no tokens are found
# A sink draws this many times an even share of a block's attention. SigLIP2's draw 8 to 140, and objects 5.
SINK_ATTENTION = 7
_MIDDLE_HALF = (0.25, 0.25, 0.75, 0.75)
# The part of its input that each view of an encoder shows, and whether the view is turned by a quarter.
_ONE_VIEW = ((WHOLE_FRAME, False),)
_VIEWS_OF_DETAILS = ((WHOLE_FRAME, False), (_MIDDLE_HALF, False), (WHOLE_FRAME, True), (_MIDDLE_HALF, True))

_SOFTMAXES = (F.softmax, torch.softmax, Tensor.softmax)
_NORMS = (F.layer_norm, F.rms_norm)


def _normalise_by_constant(vectors: Tensor, p: float, dim: int, eps: float, out: None) -> Tensor:
    return vectors / vectors.detach().norm(p, dim, keepdim=True).clamp_min(eps)


class ConstantWeights(TorchFunctionMode):
    """Keeps gradients out of attention weights and vectors' lengths. No value changes.

    `after_norm` may replace the output of each layer norm. A mode holds for its own thread only, so other
    threads can use the same network meanwhile.

    Attributes:
        received: For each self-attention, the mean weight (views, tokens) that it gave each token.
    """

    def __init__(self, after_norm: Callable[[Tensor], Tensor] | None = None) -> None:
        super().__init__()
        self._after_norm = after_norm
        self.received: list[Tensor] = []

    def _note(self, weights: Tensor) -> None:
        """`weights` is (views, heads, queries, keys). Pooling, which has one query, is passed over."""
        if weights.ndim == 4 and weights.shape[2] == weights.shape[3]:
            self.received.append(weights.detach().float().mean((1, 2)))

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        if func is F.normalize:
            return _normalise_by_constant(*args, **kwargs)
        if func is F.scaled_dot_product_attention and len(args) >= 3:
            query, key = args[0].detach(), args[1].detach()
            scale = kwargs.get("scale") or query.shape[-1] ** -0.5
            self._note((scale * query @ key.mT).softmax(-1))
            return func(query, key, *args[2:], **kwargs)
        if func is F.multi_head_attention_forward:
            kwargs = kwargs | {"need_weights": True, "average_attn_weights": False}
            output, weights = func(args[0].detach(), args[1].detach(), *args[2:], **kwargs)
            self._note(weights)
            return output, weights
        output = func(*args, **kwargs)
        if func in _SOFTMAXES:
            self._note(output)
            return output.detach()
        if func in _NORMS and self._after_norm:
            return self._after_norm(output)
        return output


@contextmanager
def with_gradients() -> Iterator[None]:
    """Whatever the caller has switched off."""
    with torch.inference_mode(False), torch.enable_grad():
        yield


class Trace:
    """One forward pass of an encoder, which can then be asked about any number of logits.

    Args:
        encoder: In floating point, since 8-bit arithmetic has no gradients.
        pixels: Its view of one image (3, size, size), from 0 to 255.

    Attributes:
        features: (1, width).
    """

    def __init__(self, encoder: Encoder, pixels: Tensor) -> None:
        self._is_of_details = encoder.library == "details"
        self._views = _VIEWS_OF_DETAILS if self._is_of_details else _ONE_VIEW
        self._tokens: list[Tensor] = []  # where the gradient stops: each (views, rows, columns, width)
        with with_gradients():
            batch = pixels[None].to(encoder.mean.device, encoder.mean.dtype, copy=True)
            self.features = self._run(encoder, batch)
            self._is_by_pixel = not self._tokens
            if self._is_by_pixel:
                with ConstantWeights():
                    self.features = encoder(self._cut(batch.permute(0, 2, 3, 1)).permute(0, 3, 1, 2))

    def _run(self, encoder: Encoder, batch: Tensor) -> Tensor:
        stages = [] if encoder.is_vit else encoder.stages()
        thread = threading.get_ident()

        def after_stage(stage: nn.Module, inputs: object, output: object) -> Tensor | None:
            is_ours = threading.get_ident() == thread and isinstance(output, Tensor)
            return self._cut_at_patches(output) if is_ours else None  # type: ignore[arg-type]

        mode = ConstantWeights(None if stages else self._cut_at_patches)
        with ExitStack() as hooks, mode:
            for stage in stages:
                hooks.enter_context(stage.register_forward_hook(after_stage))
            features = encoder(batch)
        self._received = mode.received if encoder.is_vit else []
        return features

    def _sinks(self, shape: torch.Size) -> Tensor:
        """A mask of the attention sinks among patches of this shape: (views, rows, columns)."""
        is_sink = torch.zeros(shape, dtype=torch.bool)
        views, side, _ = shape
        for weights in self._received:
            if len(weights) == views and math.isqrt(weights.shape[1]) == side:
                of_patches = weights[:, -(side**2) :].reshape(shape).cpu()
                is_sink |= of_patches * weights.shape[1] >= SINK_ATTENTION
        return is_sink

    def _cut(self, tokens: Tensor) -> Tensor:
        """Equal tokens (views, rows, columns, width), at which the gradient stops."""
        self._tokens.append(tokens.detach().requires_grad_())
        return self._tokens[-1].clone()  # which the network may change in place

    def _cut_at_patches(self, output: Tensor) -> Tensor:
        """`_cut`, for a square feature map or a sequence that ends in one. Anything else passes."""
        if output.ndim not in (3, 4) or len(output) != len(self._views):
            return output
        if output.ndim == 3:
            side = math.isqrt(output.shape[1])
            if side < MIN_GRID_SIDE:
                return output
            leading, patches = output.split([output.shape[1] - side**2, side**2], 1)
            patches = self._cut(patches.unflatten(1, (side, side))).flatten(1, 2)
            if self._is_of_details or not leading.numel():
                leading = leading.detach()  # unused, yet it would draw the backward pass through every block
            return torch.cat([leading, patches], 1)
        if output.shape[2] == output.shape[3] >= MIN_GRID_SIDE:
            return self._cut(output.permute(0, 2, 3, 1)).permute(0, 3, 1, 2)
        if output.shape[1] == output.shape[2] >= MIN_GRID_SIDE:  # the channels come last, as in Swin
            return self._cut(output)
        return output

    def evidence(self, gradient: Tensor) -> list[Grid]:
        """Each patch's evidence in logits, on the encoder's input, from ∂logit/∂features (1, width)."""
        with with_gradients():
            gradients = torch.autograd.grad(
                self.features, self._tokens, gradient, retain_graph=True, allow_unused=True
            )
        by_shape: dict[torch.Size, Tensor] = {}
        for tokens, at_tokens in zip(self._tokens, gradients, strict=True):
            if at_tokens is not None:
                tokens = tokens.detach().float()
                cells = (at_tokens * (tokens - tokens.mean((1, 2), keepdim=True))).sum(3).cpu()
                by_shape[cells.shape] = cells + by_shape.get(cells.shape, 0)
        grids = []
        for shape, cells in by_shape.items():
            cells = cells.masked_fill(self._sinks(shape), 0)
            if self._is_by_pixel:
                side = min(PIXEL_GRID_SIDE, cells.shape[1])
                cells = F.adaptive_avg_pool2d(cells, side) * (cells.shape[1] / side) ** 2
            for view, (box, is_turned) in zip(cells, self._views, strict=True):
                grids.append(Grid((view.T.flip(1) if is_turned else view).numpy(), box))
        return grids
