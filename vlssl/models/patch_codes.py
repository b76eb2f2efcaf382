"""An image's patch tokens as bytes, at two bits a channel. The cache and the patch head both take this form.

An image's row holds its mean token, then each patch's scale, then each patch's difference from that mean.
Stored models rely on every constant here.
"""

import torch
from torch import Tensor

MEAN_STEP = 0.125  # a byte then spans ±16, which holds all but the most extreme channel of a normalised token
SCALE_STEP = 1 / 128  # of a difference's standard deviation, which is at most 2
LEVELS = 4  # each a standard deviation wide, which is the best uniform quantiser for a Gaussian (Max, 1960)
CHANNELS_PER_BYTE = 4
EMPTY = 0  # the scale of a slot that holds no patch


def code_width(patches: int, channels: int) -> int:
    """The number of bytes for one image."""
    return channels + patches * (1 + channels // CHANNELS_PER_BYTE)


def slot_count(width: int, channels: int) -> int:
    """The inverse of `code_width`."""
    return (width - channels) // (1 + channels // CHANNELS_PER_BYTE)


def channel_count(width: int, slots: int) -> int:
    """Its other inverse."""
    return CHANNELS_PER_BYTE * (width - slots) // (CHANNELS_PER_BYTE + slots)


def _place_values(like: Tensor) -> Tensor:
    return like.new_tensor([LEVELS**place for place in range(CHANNELS_PER_BYTE)])


def encode(tokens: Tensor, is_patch: Tensor) -> Tensor:
    """Bytes (images, `code_width`) as floats, from tokens (images, slots, channels) and the slots' mask."""
    weights = is_patch.to(tokens.dtype)[:, :, None]
    mean = ((tokens * weights).sum(1) / weights.sum(1) / MEAN_STEP).round().clamp(-128, 127)
    differences = tokens - MEAN_STEP * mean[:, None]
    scales = (differences.square().mean(2, keepdim=True).sqrt() / SCALE_STEP).round().clamp(1, 255)
    levels = (differences / (SCALE_STEP * scales) + LEVELS / 2).floor().clamp(0, LEVELS - 1)
    packed = (levels.unflatten(2, (-1, CHANNELS_PER_BYTE)) * _place_values(tokens)).sum(3)
    return torch.cat([mean + 128, (scales * weights).flatten(1), packed.flatten(1)], 1)


def decode(codes: Tensor, channels: int) -> tuple[Tensor, Tensor]:
    """The tokens (images, slots, channels) and the mask (images, slots), from `encode`'s floats."""
    slots = slot_count(codes.shape[1], channels)
    mean, scales, packed = codes.split([channels, slots, slots * channels // CHANNELS_PER_BYTE], 1)
    every_byte = torch.arange(256, dtype=codes.dtype, device=codes.device)[:, None]
    levels_of_byte = (every_byte / _place_values(codes)).floor() % LEVELS - (LEVELS - 1) / 2
    levels = torch.nn.functional.embedding(packed.int(), levels_of_byte).reshape(-1, slots, channels)
    tokens = torch.addcmul(MEAN_STEP * (mean[:, None] - 128), levels, SCALE_STEP * scales[:, :, None])
    return tokens, scales != EMPTY
