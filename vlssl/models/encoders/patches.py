"""`patches:RESOLUTION:NAME`: every patch token of a ViT's middle blocks, from the whole frame.

Nothing is pooled here. The head scores each patch, so a small object counts the same anywhere in the frame.
"""

import math
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from safetensors.torch import load_file
from torch import Tensor

from vlssl.data.views import PatchPreprocess, Preprocess
from vlssl.models import patch_codes
from vlssl.models.encoders import from_transformers
from vlssl.models.encoders.base import WEIGHTS, Encoder
from vlssl.models.encoders.plain import vit_of
from vlssl.models.encoders.request import Request
from vlssl.models.vit import Vit
from vlssl.runtime.errors import SettingError

DEPTHS = (5 / 12, 7 / 12, 9 / 12)  # the blocks whose tokens are averaged, as shares of the network's depth
CUBIC = -0.75  # the parameter of the bicubic kernel with which the ViTs interpolate their positions
CUBIC_REACH = 2  # in cells, to either side


class PatchEncoder(Encoder):
    """Maps packed patches (see `data/patch_views.py`) to their tokens as bytes (see `patch_codes.py`).

    It also takes square pictures (images, 3, size, size), like any other encoder.

    Attributes:
        depths: The blocks after which tokens are taken, counted from 1. The network ends with the last.
    """

    library = "patches"
    net: Vit
    preprocess: PatchPreprocess

    def __init__(self, name: str, net: Vit, preprocess: PatchPreprocess, depths: list[int]) -> None:
        layout = preprocess.layout
        width = patch_codes.code_width(layout.tiles * layout.slots, net.shape["width"])
        super().__init__(name, net, preprocess, width)
        self.depths = depths

    def pool(self, pixels: Tensor) -> Tensor:
        layout = self.preprocess.layout
        is_packed = pixels.shape[2] == layout.patch
        patches, rows, columns = self._unpacked(pixels) if is_packed else self._cut(pixels)
        slots = torch.arange(layout.slots, device=pixels.device)
        places = slots % (rows * columns)  # (images, slots), each counted row by row in its tile
        positions = self._positions(places // columns, rows, places % columns, columns)

        leading = self.net.leading
        tokens = (patches + positions[:, None]).flatten(0, 1)  # each tile is a sequence
        tokens = F.pad(tokens, (0, 0, leading, 0)) + F.pad(self.net.start[:leading], (0, 0, 0, layout.slots))
        states = [
            F.layer_norm(state[:, leading:].to(pixels.dtype), state.shape[2:])
            for state in self.net.after_blocks(tokens, self.depths)
        ]
        averaged = torch.stack(states).mean(0).unflatten(0, (-1, layout.tiles)).flatten(1, 2)
        return patch_codes.encode(averaged, (slots < rows * columns).repeat(1, layout.tiles))

    def _unpacked(self, strip: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The embedded patches (images, tiles, slots, width), and a tile's rows and columns (images, 1)."""
        layout = self.preprocess.layout
        shape = (strip[:, :, :1, -1:] * self.std + self.mean).round().long().flatten(1)
        shape = shape.clamp(min=1)  # since servers warm an export up with an input of zeros
        patches = self.net.patches(strip[:, :, :, : -layout.patch]).flatten(2).mT
        return patches.unflatten(1, (layout.tiles, layout.slots)), shape[:, :1], shape[:, 1:2]

    def _cut(self, pictures: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """As `_unpacked`, for square pictures."""
        layout = self.preprocess.layout
        down, across, rows, columns = layout.tiling(1, 1)
        size = (down * rows * layout.patch, across * columns * layout.patch)
        grid = self.net.patches(F.interpolate(pictures, size, mode="bilinear"))
        grid = grid.unflatten(3, (across, columns)).unflatten(2, (down, rows))
        by_tile = grid.permute(0, 2, 4, 3, 5, 1).flatten(3, 4).flatten(1, 2)
        places = torch.arange(layout.slots, device=pictures.device) % (rows * columns)
        each_image = places.new_ones(len(pictures), 1)
        return by_tile[:, :, places], rows * each_image, columns * each_image

    def _positions(self, row: Tensor, rows: Tensor, column: Tensor, columns: Tensor) -> Tensor:
        """Position embeddings (images, slots, width), interpolated for each image's own grid."""
        table = self.net.start[self.net.leading :]
        side = math.isqrt(len(table))
        down = _cubic_weights((row + 0.5).to(table.dtype) / rows, side)
        across = _cubic_weights((column + 0.5).to(table.dtype) / columns, side)
        return (down[:, :, :, None] * across[:, :, None, :]).flatten(2) @ table

    def architecture(self) -> dict[str, Any]:
        return {"shape": self.net.shape, "depths": self.depths}

    def store(self, folder: Path) -> dict[str, Any]:
        super().store(folder)
        return self.architecture()


def _cubic_weights(places: Tensor, cells: int) -> Tensor:
    """The weights (..., cells) that interpolate a line of cells at `places`, which run from 0 to 1."""
    taps = torch.arange(-CUBIC_REACH, cells + CUBIC_REACH, device=places.device)
    distance = (places[..., None] * cells - 0.5 - taps).abs().clamp(max=CUBIC_REACH)
    near = ((CUBIC + 2) * distance - (CUBIC + 3)) * distance**2 + 1
    far = CUBIC * (((distance - 5) * distance + 8) * distance - 4)
    cell_of_tap = taps.clamp(0, cells - 1)[:, None] == taps[CUBIC_REACH:-CUBIC_REACH]  # the edges repeat
    return torch.where(distance <= 1, near, far) @ cell_of_tap.to(places.dtype)


def load(request: Request) -> Encoder:
    _, resolution, name = request.name.split(":", 2)
    whole = from_transformers.load(replace(request, name=name, image_size=None))
    vit = vit_of(whole)
    if vit is None:
        fault = f"The patch model takes a DINOv2, a SigLIP or a ViT, and {name} is none of those."
        raise SettingError(fault, from_transformers.SETTING)
    depths = sorted({max(1, round(share * len(vit.blocks))) for share in DEPTHS})
    unused = tuple(f"blocks.{number}." for number in range(depths[-1], len(vit.blocks)))
    weights = {key: weight for key, weight in vit.state_dict().items() if not key.startswith(unused)}
    patch = vit.patch_size
    size = max(2, round(int(resolution) / patch)) * patch
    preprocess = PatchPreprocess(size, None, whole.preprocess.mean, whole.preprocess.std, "bicubic", patch)
    return PatchEncoder(request.name, Vit.of(vit.shape | {"depth": depths[-1]}, weights), preprocess, depths)


def restore(name: str, stored: dict[str, Any], preprocess: Preprocess, folder: Path) -> Encoder:
    assert isinstance(preprocess, PatchPreprocess)
    # A later fit replaces the file, which Windows and NFS refuse while it is mapped.
    weights = {key: weight.clone() for key, weight in load_file(folder / WEIGHTS).items()}
    return PatchEncoder(name, Vit.of(stored["shape"], weights), preprocess, stored["depths"])
