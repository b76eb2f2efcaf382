"""TA-FixMatch's edits of the strong view's tokens: mask, perturb, shuffle and inject.

A token's importance is I_p = ‖∂CE/∂x_p‖. With N images of P tokens, in row-major order of their grid, tokens
and gradients have the shape (N, P, width). Importance, masks and random keys have the shape (N, P).
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

DICTIONARY_SIZE = 256  # the entries that can be injected
GROUP_SIZE = 8  # each entry is the mean of this many tokens
_ROUNDING_SLACK = 1e-9  # so that a product such as 0.29 · 100 is not rounded down to 28
_ABOVE_ANY_KEY = 2  # the random keys lie in [0, 1)
_HEADROOM = 256.0  # lifts a gradient clear of float16's smallest numbers; a power of two, so it is exact


class Score(NamedTuple):
    """∂CE/∂tokens, as a gradient of usable size and each image's factor back to the true one."""

    direction: Tensor  # (N, P, width)
    scale: Tensor  # (N,)

    def norms(self) -> Tensor:
        """The true gradient's length at each token."""
        return self.direction.norm(dim=2) * self.scale[:, None]


def score(logits: Tensor, tokens: Tensor, labels: Tensor, span: slice = slice(None)) -> Score:
    """∂CE(logits, labels)/∂tokens[span]. It keeps the graph, and adds to no parameter's gradient.

    ∂CE/∂z is (1 − p_ŷ)·(q − onehot), with q the softmax over the other classes. The first factor vanishes for
    a confident image and no edit depends on it, so only the second is sent back through the network.

    Args:
        logits: (N, classes), computed from `tokens[span]`.
        tokens: (images of the whole pass, rows, columns, width).
        labels: (N,), the pseudo-labels ŷ.
        span: The N images within that pass.
    """
    is_label = labels[:, None] == torch.arange(logits.shape[1], device=labels.device)
    other_logits = logits.detach().masked_fill(is_label, -torch.inf)
    logit_gradient = _HEADROOM * (other_logits.softmax(1) - is_label.to(logits.dtype))
    (gradient,) = torch.autograd.grad(logits, tokens, logit_gradient, retain_graph=True)
    direction = gradient[span].flatten(1, -2).nan_to_num(0, 0, 0) / _HEADROOM
    other_probability = (other_logits.logsumexp(1) - logits.detach().logsumexp(1)).exp()  # 1 − p_ŷ
    return Score(direction, other_probability)


def how_many(share: float, tokens: int) -> int:
    """⌊share · tokens⌋, but a stage that is on edits at least one."""
    return max(1, math.floor(share * tokens + _ROUNDING_SLACK)) if share else 0


def _lowest(keys: Tensor, count: int) -> Tensor:
    """A mask of each image's `count` lowest keys."""
    return keys.argsort(dim=1, stable=True).argsort(dim=1) < count


def mask_factors(importance: Tensor, share: float, strength: float) -> tuple[Tensor, Tensor]:
    """A mask of the ⌊ρP⌋ most important tokens, and every token's factor β.

    β_p = exp(−μ · I_p / max I) for those tokens and 1 for the rest, with ρ = `share` and μ = `strength`.
    """
    masked = _lowest(-importance, how_many(share, importance.shape[1]))
    relative = importance / importance.amax(1, keepdim=True).clamp_min(1e-30)
    return masked, torch.where(masked, (-strength * relative).exp(), 1)


def perturb(tokens: Tensor, direction: Tensor, masked: Tensor, size: float) -> Tensor:
    """x_p + ε · g_p / ‖g_p‖ for the unmasked tokens, with ε = `size` and g = `direction`."""
    return tokens + size * F.normalize(direction, dim=2, eps=1e-30) * ~masked[..., None]


def shuffle_order(masked: Tensor, columns: int, window: int, offsets: Tensor, keys: Tensor) -> Tensor:
    """For each position, the position that it takes its token from, as (N, P).

    Args:
        masked: The tokens that stay where they are.
        columns: The width of the grid.
        window: Tokens move within windows of this many positions along a row.
        offsets: (N,), how far each image's windows are shifted.
        keys: Within a window, the tokens are sorted by these.
    """
    positions = torch.arange(masked.shape[1], device=masked.device).expand_as(masked)
    window_in_row = (positions % columns + offsets[:, None]) // window
    windows = positions // columns * (columns + window) + window_in_row
    groups = torch.where(masked, -1 - positions, windows)  # a masked token is alone in its group
    destinations = groups.argsort(dim=1, stable=True)

    def order_by(keys: Tensor) -> Tensor:
        by_key = keys.argsort(dim=1, stable=True)
        by_group_then_key = by_key.gather(1, groups.gather(1, by_key).argsort(dim=1, stable=True))
        return torch.empty_like(destinations).scatter(1, destinations, by_group_then_key)

    order = order_by(keys)
    # On a tiny grid the draw can leave everything in place. Its reverse then moves something.
    moves_nothing = (order == positions).all(1, keepdim=True)
    return torch.where(moves_nothing, order_by(-keys), order)


def injection_sites(
    importance: Tensor, masked: Tensor, share: float, quantile: float, keys: Tensor
) -> Tensor:
    """A mask of a random `share` of the tokens, among the unmasked ones of importance up to `quantile`."""
    token_count = importance.shape[1]
    rank = math.floor(quantile * (token_count - 1) + _ROUNDING_SLACK)
    threshold = importance.sort(dim=1).values[:, rank, None]  # the paper's γ
    eligible = (importance <= threshold) & ~masked
    return _lowest(torch.where(eligible, keys, _ABOVE_ANY_KEY), how_many(share, token_count)) & eligible


@dataclass(frozen=True)
class EditDraws:
    """One image's random numbers, drawn with its batch. They are the same whichever stages are on."""

    tokens: int
    noise_width: int = 0  # the tokens' width, for a perturbation in a random direction

    def __call__(self, rng: np.random.Generator) -> dict[str, np.ndarray]:
        keys = rng.random((4, self.tokens), np.float32)  # see `TokenEdits.forward` for the four rows
        return {"keys": keys, "noise": rng.standard_normal((self.tokens, self.noise_width), np.float32)}


class Edited(NamedTuple):
    """The tokens of N images after the edits. P is rows × columns."""

    tokens: Tensor  # (N, rows, columns, width)
    masked: Tensor  # (N, P)
    factors: Tensor  # (N, P), the masking's β


class TokenEdits(nn.Module):
    """The four stages in order. A share, size or window of 0 turns its stage off.

    Args:
        width: The width of a token.
        weight: λ, the edited pass's share of the unlabelled loss.
        mask_share: ρ, the share of the tokens that are damped.
        mask_strength: μ.
        perturb_size: ε, the length of the step that each other token takes.
        perturb_direction: Along the "gradient", or "random".
        shuffle_window: The length of the windows that unmasked tokens are shuffled within.
        inject_share: The share of the tokens that are replaced from the dictionary.
        inject_quantile: Only tokens up to this quantile of importance are replaced.
        log_gradients: Whether to log `GRADIENT_STATISTICS`, at the cost of another backward pass.
    """

    dictionary: Tensor

    def __init__(
        self,
        width: int,
        *,
        weight: float = 0.65,
        mask_share: float = 0.1,
        mask_strength: float = 1.5,
        perturb_size: float = 0.1,
        perturb_direction: str = "gradient",
        shuffle_window: int = 4,
        inject_share: float = 0.05,
        inject_quantile: float = 0.2,
        log_gradients: bool = False,
    ) -> None:
        super().__init__()
        self.weight = weight
        self.mask_share = mask_share
        self.mask_strength = mask_strength
        self.perturb_size = perturb_size
        self.perturb_direction = perturb_direction
        self.shuffle_window = shuffle_window
        self.inject_share = inject_share
        self.inject_quantile = inject_quantile
        self.log_gradients = log_gradients
        self.register_buffer("dictionary", torch.zeros(DICTIONARY_SIZE, width))

    @property
    def active(self) -> bool:
        """Whether the edits would change the loss."""
        stages = (self.mask_share, self.perturb_size, self.shuffle_window, self.inject_share)
        return bool(self.weight) and any(stages)

    def rebuild_dictionary(self, tokens: Tensor, rng: np.random.Generator) -> None:
        """Fill the dictionary with means of random groups of `tokens` (images, rows, columns, width)."""
        flat = tokens.flatten(0, -2)
        groups = rng.integers(len(flat), size=(DICTIONARY_SIZE, GROUP_SIZE))
        self.dictionary.copy_(flat[groups].mean(1))

    def draws(self, tokens: int) -> EditDraws:
        return EditDraws(tokens, self.dictionary.shape[1] if self.perturb_direction == "random" else 0)

    def forward(self, grid: Tensor, gradient: Tensor, keys: Tensor, noise: Tensor) -> Edited:
        """Edit `grid` (N, rows, columns, width), given its `gradient` and each image's `EditDraws`."""
        tokens = grid.flatten(1, 2)
        importance = gradient.norm(dim=2)
        offsets, shuffle_keys, site_keys, entry_keys = keys.unbind(1)
        masked, factors = mask_factors(importance, self.mask_share, self.mask_strength)
        tokens = tokens * factors[..., None]
        if self.perturb_size:
            direction = noise.to(tokens) if self.perturb_direction == "random" else gradient
            tokens = perturb(tokens, direction, masked, self.perturb_size)
        if self.shuffle_window:
            offset = (offsets[:, 0] * self.shuffle_window).long()
            order = shuffle_order(masked, grid.shape[2], self.shuffle_window, offset, shuffle_keys)
            tokens = tokens.gather(1, order[..., None].expand_as(tokens))
            importance = importance.gather(1, order)
        if self.inject_share:
            sites = injection_sites(importance, masked, self.inject_share, self.inject_quantile, site_keys)
            entries = self.dictionary[(entry_keys * DICTIONARY_SIZE).long()]
            tokens = torch.where(sites[..., None], entries, tokens)
        return Edited(tokens.reshape(grid.shape), masked, factors)


GRADIENT_STATISTICS = (
    "gradient_plain",
    "gradient_edited",
    "edit_size",
    "masked_gradient_plain",
    "masked_gradient_edited",
    "masked_gradient_original",
)


def gradient_statistics(grid: Tensor, edited: Edited, before: Score, after: Score) -> Tensor:
    """The quantities of the paper's two theorems: a row an image, in the order of GRADIENT_STATISTICS."""
    plain_norms = before.norms()
    edited_norms = after.norms()
    original_norms = edited_norms * edited.factors  # with respect to the token before it was masked
    edit_size = (edited.tokens - grid).detach().flatten(1).norm(dim=1)
    mean_weights = edited.masked / edited.masked.sum(1, keepdim=True).clamp_min(1)
    at_masked = [(mean_weights * norms).sum(1) for norms in (plain_norms, edited_norms, original_norms)]
    return torch.stack([plain_norms.norm(dim=1), edited_norms.norm(dim=1), edit_size, *at_masked], dim=1)
