"""Pooling of a ViT's patch tokens that favours the centre of the image."""

import torch
import torch.nn.functional as F
from torch import Tensor


def centre_weighted_mean(patches: Tensor, side: int, window_width: float) -> Tensor:
    """The mean of the patches under a centred Gaussian window, at unit length.

    Args:
        patches: Tokens (images, side × side, width), row by row.
        side: The number of patches along each side of the image.
        window_width: The Gaussian's standard deviation, as a share of the image's side.

    Returns:
        Features (images, width).
    """
    offsets = (torch.arange(side, device=patches.device) + 0.5) / side - 0.5
    squared_distances = offsets[:, None] ** 2 + offsets**2
    weights = (-squared_distances / (2 * window_width**2)).flatten().softmax(0)
    return F.normalize((weights.to(patches.dtype)[:, None] * patches).sum(1), dim=1)
