"""`details:NAME`: a ViT's patch tokens at several depths, pooled so that small things count.

An encoder's own pooled feature says what kind of picture it sees, which is the same for every blood smear.
What tells those apart is in a few patches, and often in the middle layers.
"""

import math
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from vlssl.data.views import Preprocess
from vlssl.models.encoders import from_transformers
from vlssl.models.encoders.base import Encoder
from vlssl.models.encoders.request import Request
from vlssl.runtime.errors import SettingError

PREFIX = "details:"
GRID = 8  # patches along the side of a view, whatever the network's own size
DEPTHS = 4  # at which patches are pooled
CENTRE, CLOSE_UP = 0.1, 0.2  # the widths of their Gaussian windows, as shares of a view's side


def _window(tokens: Tensor, width: float) -> Tensor:
    """The mean of (views, patches, width) under a centred Gaussian window, at unit length."""
    places = (torch.arange(GRID, device=tokens.device) + 0.5) / GRID - 0.5
    weights = (-(places[:, None] ** 2 + places**2) / (2 * width**2)).flatten().softmax(0)
    return F.normalize((weights.to(tokens.dtype)[:, None] * tokens).sum(1), dim=1)


class DetailEncoder(from_transformers.TransformersEncoder):
    """It looks at the whole image and at its middle half, each upright and turned by a quarter.

    The two turns are averaged. They form no group, so a left and a right arrow keep different features.
    """

    library = "details"

    def _patch_tokens(self, pixels: Tensor) -> list[Tensor]:
        """Normalised patch tokens (views, patches, width), at `DEPTHS` evenly spaced depths."""
        output = self.net(pixel_values=pixels, output_hidden_states=True, interpolate_pos_encoding=True)
        n_blocks = len(output.hidden_states) - 1
        inner = [output.hidden_states[math.ceil(n_blocks * depth / DEPTHS)] for depth in range(1, DEPTHS)]
        states = [*(F.layer_norm(state, state.shape[2:]) for state in inner), output.last_hidden_state]
        return [state[:, -GRID * GRID :] for state in states]

    def pool(self, pixels: Tensor) -> Tensor:
        quarter = self.preprocess.size // 4
        views = [F.avg_pool2d(pixels, 2), pixels[:, :, quarter:-quarter, quarter:-quarter]]
        views += [view.flip(3).transpose(2, 3) for view in views]
        depths = self._patch_tokens(torch.stack(views, 1).flatten(0, 1))

        peaks = [F.normalize(tokens.amax(1), dim=1) for tokens in depths]
        centre: Any = sum(_window(tokens, CENTRE) for tokens in depths)
        close_up: Any = sum(_window(tokens, CLOSE_UP) for tokens in depths)
        blocks = torch.cat([centre, peaks[0] + peaks[1], peaks[2] + peaks[3], close_up], 1)

        # Average the two rotations. The close-up comes from the middle view, and the rest from the whole.
        whole, middle = blocks.unflatten(0, (-1, 2, 2)).mean(1).unbind(1)
        close_up_start = 3 * peaks[0].shape[1]
        return torch.cat([whole[:, :close_up_start], middle[:, close_up_start:]], 1)

    def architecture(self) -> dict[str, Any]:
        return super().architecture() | {"details": [GRID, DEPTHS, CENTRE, CLOSE_UP]}


def load(request: Request) -> Encoder:
    plain = from_transformers.load(replace(request, name=request.name.removeprefix(PREFIX), image_size=None))
    config: Any = plain.net.config
    if not plain.is_vit or config.model_type not in ("dinov2", "dinov2_with_registers", "vit"):
        raise SettingError(
            f"{PREFIX} takes a DINOv2 or a ViT, and {plain.name} is neither.", from_transformers.SETTING
        )
    size = 2 * GRID * config.patch_size
    if request.image_size not in (None, size):
        raise SettingError(f"{request.name} works at {size} px only.", "encoder.image_size", "Leave out {}.")
    return DetailEncoder(request.name, plain.net, replace(plain.preprocess, size=size, resize=None))


def restore(name: str, stored: dict[str, Any], preprocess: Preprocess, folder: Path) -> Encoder:
    return from_transformers.restore(name, stored, preprocess, folder, DetailEncoder)
