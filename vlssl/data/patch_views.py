"""The view for the patch model: the whole frame at its own aspect ratio, cut into patches and packed.

Frames of every shape give a strip of the same size, so they share a batch and one ONNX input. The export's
script holds a copy of this module, which therefore needs only NumPy and Pillow.
"""

import math
from typing import NamedTuple

import numpy as np
from PIL import Image

MAX_TILE_PATCHES = 512  # more are divided among tiles, since the cost of attention grows with their square
MAX_TILE_SIDE = 255  # in patches, so that a tile's shape fits in the bytes of a pixel


class Tiling(NamedTuple):
    """How one frame is cut: into `down` by `across` tiles, each of `rows` by `columns` patches."""

    down: int
    across: int
    rows: int
    columns: int


class PatchLayout(NamedTuple):
    """Each frame is resized to about the area of a square of `resolution` pixels, in patches of `patch`."""

    resolution: int
    patch: int

    @property
    def tiles(self) -> int:
        """1, 2, 4, 6, 9, 12 and so on, which can all be arranged nearly as a square."""
        needed = math.ceil((self.resolution // self.patch) ** 2 / MAX_TILE_PATCHES)
        side = math.isqrt(needed)
        return next(count for count in (side**2, side * (side + 1), (side + 1) ** 2) if count >= needed)

    @property
    def slots(self) -> int:
        """The most patches that a tile holds."""
        return (self.resolution // self.patch) ** 2 // self.tiles

    def tiling(self, width: int, height: int) -> Tiling:
        """The squarest tiles for a frame of this size, and in them the grid that distorts it least."""
        splits = [(down, self.tiles // down) for down in range(1, self.tiles + 1) if self.tiles % down == 0]
        down, across = min(splits, key=lambda split: abs(math.log(width * split[0] / (height * split[1]))))
        aspect = width * down / (height * across)
        longest = min(MAX_TILE_SIDE, self.slots)
        short = max(1, round(math.sqrt(self.slots / max(aspect, 1 / aspect))))
        long = min(longest, self.slots // short, max(1, round(short * max(aspect, 1 / aspect))))
        return Tiling(down, across, short, long) if aspect >= 1 else Tiling(down, across, long, short)

    def pack(self, image: Image.Image) -> np.ndarray:
        """A strip (patch, patch × (tiles × slots + 1), RGB) of an RGB image's patches, tile by tile.

        A tile's patches run row by row, and begin again if slots are left. The last cell of the strip is no
        patch: its red is the number of rows in a tile, and its green the number of columns.
        """
        down, across, rows, columns = self.tiling(*image.size)
        patch = self.patch
        resized = image.resize((across * columns * patch, down * rows * patch), Image.Resampling.BICUBIC)
        grid = np.asarray(resized).reshape(down, rows, patch, across, columns, patch, 3)
        by_tile = grid.transpose(2, 0, 3, 1, 4, 5, 6).reshape(patch, self.tiles, rows * columns, patch, 3)
        strip = by_tile[:, :, np.arange(self.slots) % (rows * columns)].reshape(patch, -1, 3)
        shape_cell = np.full((patch, patch, 3), (rows, columns, 0), np.uint8)
        return np.concatenate([strip, shape_cell], 1)

    def unpack(self, values: np.ndarray, width: int, height: int) -> np.ndarray:
        """Values (tiles × slots, ...) for a frame's patches, as a grid (rows, columns, ...) over it."""
        down, across, rows, columns = self.tiling(width, height)
        rest = values.shape[1:]
        by_tile = values.reshape(self.tiles, self.slots, *rest)[:, : rows * columns]
        grid = by_tile.reshape(down, across, rows, columns, *rest).swapaxes(1, 2)
        return grid.reshape(down * rows, across * columns, *rest)
