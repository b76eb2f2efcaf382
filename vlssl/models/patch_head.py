"""The part of a probe's head that scores patches. Its buffers' names are keys in stored models."""

from copy import deepcopy
from typing import Any, Self

import torch
from torch import Tensor, nn
from torch.nn.functional import normalize

from vlssl.models import patch_codes

NO_MATCH = -1.0  # the cosine of a slot that holds no patch


class PatchWhitening(nn.Module):
    """Maps patches to unit vectors, in a space where the ordinary variation between patches counts little."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.centre = nn.Buffer(torch.zeros(channels))
        self.projection = nn.Buffer(torch.zeros(channels, channels))

    def forward(self, codes: Tensor) -> tuple[Tensor, Tensor]:
        """The vectors (images, slots, channels) and the mask of the slots (images, slots), from bytes."""
        tokens, is_patch = patch_codes.decode(codes.to(self.centre.dtype), len(self.centre))
        return normalize((tokens - self.centre) @ self.projection, dim=2), is_patch


def cosines(points: Tensor, is_patch: Tensor, detectors: Tensor) -> Tensor:
    """Each whitened patch's cosine (images, slots, detectors) with unit `detectors` (channels, detectors)."""
    return (points @ detectors).masked_fill(~is_patch[:, :, None], NO_MATCH)


class PatchHead(nn.Module):
    """Each class has a detector. An image's score is the mean cosine of its `top` best-matching patches.

    The model's logits are `whole_weight * (the whole-image logits) + slope * score + bias`. For an image of a
    foreign source, which no label vouches for, they are multiplied by `shifted_scale`.
    """

    def __init__(self, channels: int, n_classes: int, top: int) -> None:
        super().__init__()
        self.top = top
        self.whitening = PatchWhitening(channels)
        self.detectors = nn.Buffer(torch.zeros(channels, n_classes))
        self.slope = nn.Buffer(torch.zeros(n_classes))
        self.bias = nn.Buffer(torch.zeros(n_classes))
        self.whole_weight = nn.Buffer(torch.zeros(()))
        self.shifted_scale = nn.Buffer(torch.ones(()))

    def config(self) -> dict[str, Any]:
        channels, n_classes = self.detectors.shape
        return {"channels": channels, "n_classes": n_classes, "top": self.top}

    def weighted(self, whole_weight: float, own_weight: float, bias: Tensor | float = 0.0) -> Self:
        """A copy whose logits are multiplied by `own_weight` and moved by `bias`."""
        head = deepcopy(self)
        head.whole_weight.fill_(whole_weight)
        head.slope.mul_(own_weight)
        head.bias.mul_(own_weight).add_(bias)
        return head

    def renumbered(self, known: dict[int, int], n_classes: int) -> "PatchHead":
        """Its detectors for other classes, of which `known` maps some to its own. The rest get none."""
        head = PatchHead(len(self.detectors), n_classes, self.top).to(self.slope.device)
        head.whitening = self.whitening
        new, own = list(known), list(known.values())
        head.detectors[:, new] = self.detectors[:, own]
        head.slope[new], head.bias[new] = self.slope[own], self.bias[own]
        return head

    def evidence(self, codes: Tensor) -> Tensor:
        """What each patch says for each class (images, slots, classes), in logits."""
        points, is_patch = self.whitening(codes)
        return self.slope * cosines(points, is_patch, self.detectors) + self.bias

    def forward(self, codes: Tensor) -> Tensor:
        """The patches' part (images, classes) of the logits."""
        return self.evidence(codes).topk(self.top, 1).values.mean(1)
