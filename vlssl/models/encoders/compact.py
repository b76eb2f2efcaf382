"""The encoder of a small model: a ViT at one image size, stored in float16."""

import math
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from safetensors.torch import load_file, save_file
from torch import Tensor

from vlssl.data.views import Preprocess
from vlssl.models.encoders.base import WEIGHTS, Encoder
from vlssl.models.encoders.plain import vit_of
from vlssl.models.encoders.pooling import centre_weighted_mean
from vlssl.models.vit import Vit

FEATURE_BLOCKS = 4  # the features are this many times as wide as a token
POOLED_DEPTHS = 4  # how many evenly spaced blocks have their patches pooled
WINDOW_WIDTH = 0.15  # the standard deviation of a centred Gaussian window, as a share of the image's side
STORED_SHAPE = ("width", "depth", "heads", "hidden", "patch", "tokens", "eps")  # of `Vit`'s arguments
MIN_COSINE = 0.999  # the cosine that a converted encoder's feature must have with the original's


class _Net(Vit):
    """The name of this class is part of the key of a small model's features, and must not change."""


def pooled(patches: Tensor) -> tuple[Tensor, Tensor]:
    """The centre-weighted mean and the maximum of (images, patches, width), each at unit length."""
    side = math.isqrt(patches.shape[1])
    return centre_weighted_mean(patches, side, WINDOW_WIDTH), F.normalize(patches.amax(1), dim=1)


class CompactEncoder(Encoder):
    """Beside the class token it pools patches at several depths, which costs next to nothing."""

    library = "compact"
    net: Vit

    def __init__(
        self, name: str, shape: dict[str, Any], weights: dict[str, Tensor], preprocess: Preprocess
    ) -> None:
        leading = shape["tokens"] - (preprocess.size // shape["patch"]) ** 2
        net = _Net.of(shape | {"leading": leading}, weights)
        super().__init__(name, net, preprocess, FEATURE_BLOCKS * shape["width"])
        self.shape = shape

    def pool(self, pixels: Tensor) -> Tensor:
        """Four blocks of features: the class token, the centre, and the maxima of early and late patches."""
        states = self.net.states(pixels)
        normalised = []
        for number in range(1, POOLED_DEPTHS):
            state = states[math.ceil(len(self.net.blocks) * number / POOLED_DEPTHS)]
            normalised.append(F.layer_norm(state, state.shape[2:]))
        normalised.append(self.net.norm(states[-1]))

        centres, maxima = zip(*(pooled(state[:, self.net.leading :]) for state in normalised), strict=True)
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


def _agrees_with(original: Encoder, compact: Encoder) -> bool:
    """Whether the two give the same class token for an image of noise."""
    noise = torch.randint(256, original.blank().shape, generator=torch.Generator().manual_seed(0))
    noise = noise.to(original.mean.device)
    class_token = compact(noise)[:, : original.width]
    return bool(F.cosine_similarity(original(noise), class_token) >= MIN_COSINE)


@torch.no_grad()
def compacted(encoder: Encoder) -> Encoder | None:
    """`encoder` with its weights rounded as they will be stored, or None if it is of another kind."""
    vit = vit_of(encoder) if encoder.library == "transformers" else None
    if vit is None or not vit.leading:
        return None
    side = encoder.preprocess.size // vit.patch_size
    weights = vit.state_dict() | {"start": vit.start_at(side, side)}
    shape = {key: vit.shape[key] for key in STORED_SHAPE} | {"tokens": len(weights["start"])}
    rounded = {key: value.half().cpu() for key, value in weights.items()}
    compact = CompactEncoder(encoder.name, shape, rounded, encoder.preprocess).to(encoder.mean.device)
    compact.licence = encoder.licence
    return compact if _agrees_with(encoder, compact) else None
