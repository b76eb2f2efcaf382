"""`details:NAME`: a ViT's patch tokens at several depths, pooled so that small things count.

An encoder's own pooled feature says what kind of picture it sees, which is the same for every blood smear.
What tells those apart is in a few patches, and often in the middle layers.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from vlssl.data.views import Preprocess
from vlssl.models.encoders import from_transformers
from vlssl.models.encoders.base import Encoder
from vlssl.models.encoders.pooling import centre_weighted_mean
from vlssl.models.encoders.request import Request
from vlssl.runtime.errors import SettingError

PREFIX = "details:"
GRID = 8  # patches along the side of a view, whatever the network's own size
POOLED_DEPTHS = 4  # how many evenly spaced blocks have their patches pooled
FEATURE_BLOCKS = 4  # the features are this many times as wide as a token
# The standard deviations of two centred Gaussian windows, as shares of a view's side.
CENTRE_WINDOW = 0.1
CLOSE_UP_WINDOW = 0.2
ARCHITECTURE = {"details": [GRID, POOLED_DEPTHS, CENTRE_WINDOW, CLOSE_UP_WINDOW]}  # for the features' key


def views_of(pixels: Tensor) -> Tensor:
    """Four views (4 × images, 3, size / 2, size / 2): the whole and the middle half, upright and turned."""
    quarter = pixels.shape[-1] // 4
    upright = [F.avg_pool2d(pixels, 2), pixels[:, :, quarter:-quarter, quarter:-quarter]]
    turned = [view.flip(3).transpose(2, 3) for view in upright]
    return torch.stack(upright + turned, 1).flatten(0, 1)


def pooled(states: Sequence[Tensor], last: Tensor) -> Tensor:
    """Four blocks of features: the centre, the maxima of early and of late patches, and the close-up.

    Args:
        states: The tokens (views, tokens, width) of `views_of`, before the first block and after each.
        last: The last of those, as the network normalises them.
    """
    normalised = []
    for number in range(1, POOLED_DEPTHS):
        state = states[math.ceil((len(states) - 1) * number / POOLED_DEPTHS)]
        normalised.append(F.layer_norm(state, state.shape[2:]))
    tokens_by_depth = [state[:, -GRID * GRID :] for state in [*normalised, last]]

    maxima = [F.normalize(tokens.amax(1), dim=1) for tokens in tokens_by_depth]
    centre: Any = sum(centre_weighted_mean(tokens, GRID, CENTRE_WINDOW) for tokens in tokens_by_depth)
    close_up: Any = sum(centre_weighted_mean(tokens, GRID, CLOSE_UP_WINDOW) for tokens in tokens_by_depth)
    features = torch.cat([centre, maxima[0] + maxima[1], maxima[2] + maxima[3], close_up], 1)

    # Average the two rotations. The close-up comes from the middle view, and the rest from the whole.
    by_rotation_and_view = features.unflatten(0, (-1, 2, 2))
    whole, middle = by_rotation_and_view.mean(1).unbind(1)
    close_up_start = 3 * maxima[0].shape[1]
    return torch.cat([whole[:, :close_up_start], middle[:, close_up_start:]], 1)


class DetailEncoder(from_transformers.TransformersEncoder):
    """It looks at the whole image and at its middle half, each upright and turned by a quarter.

    The two are averaged. There is no half turn or mirror image, so a left and a right arrow stay apart.
    """

    library = "details"

    def pool(self, pixels: Tensor) -> Tensor:
        views = views_of(pixels)
        output = self.net(pixel_values=views, output_hidden_states=True, interpolate_pos_encoding=True)
        return pooled(output.hidden_states, output.last_hidden_state)

    def architecture(self) -> dict[str, Any]:
        return super().architecture() | ARCHITECTURE


def load(request: Request) -> Encoder:
    plain = from_transformers.load(replace(request, name=request.name.removeprefix(PREFIX), image_size=None))
    config: Any = plain.net.config
    if not plain.is_vit or config.model_type not in ("dinov2", "dinov2_with_registers", "vit"):
        raise SettingError(
            f"{PREFIX} takes a DINOv2 or a ViT, and {plain.name} is neither.", from_transformers.SETTING
        )
    size = 2 * GRID * config.patch_size  # each view has half of this side
    if request.image_size not in (None, size):
        raise SettingError(
            f"{request.name} works at {size} px only. Remove encoder.image_size.",
            "encoder.image_size",
            "Leave out {}.",
        )
    return DetailEncoder(request.name, plain.net, replace(plain.preprocess, size=size, resize=None))


def restore(name: str, stored: dict[str, Any], preprocess: Preprocess, folder: Path) -> Encoder:
    return from_transformers.restore(name, stored, preprocess, folder, DetailEncoder)
