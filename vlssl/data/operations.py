"""FixMatch's RandAugment. Each operation has two forms: for one PIL image, and for a batch on any device.

A batch is images × 3 × side × side in uint8, with strengths of images × 1 × 1 × 1. Its form keeps to Pillow's
arithmetic, uses no float64, and reads nothing back from the device.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import torch
import torch.nn.functional as F
from PIL import Image, ImageEnhance, ImageOps
from torch import Tensor

Batched = Callable[[Tensor, Tensor], Tensor]


class Operation(NamedTuple):
    single: Callable[[Image.Image, float], Image.Image]
    batched: Batched
    low: float = 0  # the range of its strength
    high: float = 1


def _autocontrast(images: Tensor, _: Tensor) -> Tensor:
    low = images.amin((2, 3), keepdim=True)
    high = images.amax((2, 3), keepdim=True)
    return torch.where(high > low, ((images - low).int() * 255 // (high - low).clamp_min(1)).byte(), images)


def _equalize(images: Tensor, _: Tensor) -> Tensor:
    levels = images.flatten(2).long()
    counts = levels.new_zeros(*levels.shape[:2], 256).scatter_add_(2, levels, torch.ones_like(levels))
    step = (levels.shape[2] - counts.gather(2, levels.amax(2, keepdim=True))) // 255
    table = ((counts.cumsum(2) - counts + step // 2) // step.clamp_min(1)).clamp_max(255)
    return torch.where(step > 0, table.gather(2, levels), levels).byte().view_as(images)


def _grey(images: Tensor) -> Tensor:
    """Pillow's luma, in its 16-bit fixed-point arithmetic."""
    red, green, blue = images.int().split(1, dim=1)
    return ((19595 * red + 38470 * green + 7471 * blue + 2**15) // 2**16).float()


def _mean_grey(images: Tensor) -> Tensor:
    return (_grey(images).mean((2, 3), keepdim=True) + 0.5).floor()


def _smooth(images: Tensor) -> Tensor:
    """Pillow's 3 × 3 smoothing, which weighs the centre 5 and leaves the border alone."""
    smooth = images.float()
    inner = smooth[..., 1:-1, 1:-1]
    inner.copy_(((9 * F.avg_pool2d(smooth, 3, stride=1) + 4 * inner) / 13).round())
    return smooth


def _enhancement(
    kind: Callable[[Image.Image], ImageEnhance._Enhance], dull: Callable[[Tensor], Tensor]
) -> Operation:
    """A blend of the image with a `dull` version of it."""

    def batched(images: Tensor, factor: Tensor) -> Tensor:
        base = dull(images)
        return (base + factor * (images - base)).byte()

    return Operation(lambda image, factor: kind(image).enhance(factor), batched, 0.05, 0.95)


def _posterize(images: Tensor, bits: Tensor) -> Tensor:
    return images - images % torch.exp2(8 - bits.floor()).round().byte()


def _solarize(images: Tensor, level: Tensor) -> Tensor:
    return torch.where(images < level.ceil(), images, 255 - images)


def _warp(source: Callable[[Tensor, Tensor, Tensor, int], tuple[Tensor, Tensor]]) -> Batched:
    """Each pixel from the nearest to `source(x, y, strength, side)`, or black if that lies outside."""

    def batched(images: Tensor, strength: Tensor) -> Tensor:
        side = images.shape[3]
        centres = torch.arange(side, device=images.device) + 0.5
        x, y = (along.floor().long() for along in source(centres, centres[:, None], strength, side))
        inside = (x >= 0) & (x < side) & (y >= 0) & (y < side)
        places = ((y * side + x) * inside).expand_as(images).flatten(2)
        return images.flatten(2).gather(2, places).view_as(images) * inside

    return batched


def _turned(x: Tensor, y: Tensor, degrees: Tensor, side: int) -> tuple[Tensor, Tensor]:
    cos = degrees.deg2rad().cos()
    sin = degrees.deg2rad().sin()
    middle = side / 2
    x = x - middle
    y = y - middle
    return cos * x - sin * y + middle, sin * x + cos * y + middle


def _affine(matrix: Callable[..., tuple]) -> Operation:
    """`matrix(strength, side)` gives Pillow's a to f: (x, y) comes from (ax + by + c, dx + ey + f)."""

    def single(image: Image.Image, strength: float) -> Image.Image:
        return image.transform(image.size, Image.Transform.AFFINE, matrix(strength, image.width))

    def source(x: Tensor, y: Tensor, strength: Tensor, side: int) -> tuple[Tensor, Tensor]:
        a, b, c, d, e, f = matrix(strength, side)
        return a * x + b * y + c, d * x + e * y + f

    return Operation(single, _warp(source), -0.3, 0.3)


# These move no pixel, so they keep all of the frame in view.
COLOUR_OPERATIONS = {
    "identity": Operation(lambda image, _: image, lambda images, _: images),
    "autocontrast": Operation(lambda image, _: ImageOps.autocontrast(image), _autocontrast),
    "equalize": Operation(lambda image, _: ImageOps.equalize(image), _equalize),
    "brightness": _enhancement(
        ImageEnhance.Brightness, lambda images: images.new_zeros((), dtype=torch.float32)
    ),
    "colour": _enhancement(ImageEnhance.Color, _grey),
    "contrast": _enhancement(ImageEnhance.Contrast, _mean_grey),
    "sharpness": _enhancement(ImageEnhance.Sharpness, _smooth),
    "posterize": Operation(lambda image, bits: ImageOps.posterize(image, int(bits)), _posterize, 4, 8),
    "solarize": Operation(lambda image, level: ImageOps.solarize(image, math.ceil(level)), _solarize, 0, 256),
}
# A plan names an operation by its place here, so stored runs rely on the order.
OPERATIONS = {
    **COLOUR_OPERATIONS,
    "rotate": Operation(lambda image, degrees: image.rotate(degrees), _warp(_turned), -30, 30),
    "shear x": _affine(lambda shear, _: (1, shear, 0, 0, 1, 0)),
    "shear y": _affine(lambda shear, _: (1, 0, 0, shear, 1, 0)),
    "move x": _affine(lambda share, side: (1, 0, share * side, 0, 1, 0)),
    "move y": _affine(lambda share, side: (1, 0, 0, 0, 1, share * side)),
}
