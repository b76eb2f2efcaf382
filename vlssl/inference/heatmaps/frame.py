"""From grids of evidence in the encoders' views to one map of the upright frame."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from vlssl.data.views import Box, Preprocess, Size, centre_box

WHOLE_FRAME: Box = (0, 0, 1, 1)
SMOOTHING = 0.6  # the standard deviation of each cell's Gaussian, in cells


class Grid(NamedTuple):
    """Values (rows, columns) of equal cells that fill `box`: left, top, right and bottom, as shares."""

    cells: np.ndarray
    box: Box = WHOLE_FRAME

    def within(self, outer: Box) -> "Grid":
        """The same grid, where the view that it lies in is the part `outer` of a larger frame."""
        left, top, right, bottom = outer
        width, height = right - left, bottom - top
        x0, y0, x1, y1 = self.box
        return Grid(self.cells, (left + x0 * width, top + y0 * height, left + x1 * width, top + y1 * height))

    @property
    def cell_area(self) -> float:
        """As a share of the frame."""
        left, top, right, bottom = self.box
        return (right - left) * (bottom - top) / self.cells.size


def seen_box(image: Size, preprocess: Preprocess) -> Box:
    """The part of an image of this size that an encoder is given, as shares of the image."""
    left, top, right, bottom = centre_box(image, preprocess)
    width, height = image
    return left / width, top / height, right / width, bottom / height


def _spread(pixels: int, cells: int, start: float, end: float) -> np.ndarray:
    """The weight (pixels, cells) of each cell at each pixel of one axis. It is 0 outside the cells' range."""
    places = ((np.arange(pixels) + 0.5) / pixels - start) / (end - start) * cells  # in cells
    distances = places[:, None] - (np.arange(cells) + 0.5)
    weights = np.exp(-0.5 * (distances / SMOOTHING) ** 2) / (SMOOTHING * np.sqrt(2 * np.pi))
    is_inside = (places >= 0) & (places < cells)
    return (weights * is_inside[:, None]).astype(np.float32)


def painted(grids: Sequence[Grid], size: Size) -> np.ndarray:
    """The smoothed sum (height, width) of the grids. It is NaN where none of them reaches."""
    width, height = size
    total = np.zeros((height, width), np.float32)
    is_seen = np.zeros((height, width), bool)
    for cells, (left, top, right, bottom) in grids:
        down = _spread(height, cells.shape[0], top, bottom)
        across = _spread(width, cells.shape[1], left, right)
        total += down @ cells.astype(np.float32) @ across.T
        is_seen |= np.outer(down.any(1), across.any(1))
    return np.where(is_seen, total, np.float32("nan"))
