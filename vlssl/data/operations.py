"""The operations of RandAugment (Cubuk et al., 2020), with the ranges of FixMatch (Sohn et al., 2020).

Each has two forms: one for a PIL image, and one for a batch on any device. A batch is (images, 3, side, side)
in uint8, with strengths (images, 1, 1, 1). The batched form follows Pillow's arithmetic, uses no float64, and
reads nothing back from the device.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import torch
import torch.nn.functional as F
from PIL import Image, ImageEnhance, ImageOps
from torch import Tensor

Batched = Callable[[Tensor, Tensor], Tensor]  # from images and strengths to images
# From the output pixels' x and y, the strengths and the side, to the x and y that those pixels come from.
InverseMap = Callable[[Tensor, Tensor, Tensor, int], tuple[Tensor, Tensor]]

_WHITE = 255
_BITS = 8
_LUMA_WEIGHTS = (19595, 38470, 7471)  # Pillow's, for red, green and blue
_LUMA_SCALE = 2**16  # their sum
_ENHANCEMENT_RANGE = (0.05, 0.95)  # the weight of the original image in a blend
_AFFINE_RANGE = (-0.3, 0.3)  # a shear, or a translation as a share of the side


class Operation(NamedTuple):
    """Both forms of an operation, and the range from which its strength is drawn."""

    single: Callable[[Image.Image, float], Image.Image]
    batched: Batched
    low: float = 0
    high: float = 1


def _autocontrast(images: Tensor, _: Tensor) -> Tensor:
    """Stretch each channel to the full range. A flat channel stays as it is."""
    darkest = images.amin((2, 3), keepdim=True)
    brightest = images.amax((2, 3), keepdim=True)
    stretched = (images - darkest).int() * _WHITE // (brightest - darkest).clamp_min(1)
    return torch.where(brightest > darkest, stretched.byte(), images)


def _equalize(images: Tensor, _: Tensor) -> Tensor:
    """Flatten each channel's histogram, with the integer arithmetic of `ImageOps.equalize`."""
    levels = images.flatten(2).long()  # (images, 3, pixels)
    histogram = levels.new_zeros(*levels.shape[:2], _WHITE + 1)
    histogram.scatter_add_(2, levels, torch.ones_like(levels))
    brightest_pixels = histogram.gather(2, levels.amax(2, keepdim=True))
    pixels_per_level = (levels.shape[2] - brightest_pixels) // _WHITE
    darker_pixels = histogram.cumsum(2) - histogram
    new_levels = ((darker_pixels + pixels_per_level // 2) // pixels_per_level.clamp_min(1)).clamp_max(_WHITE)
    return torch.where(pixels_per_level > 0, new_levels.gather(2, levels), levels).byte().view_as(images)


def _black(images: Tensor) -> Tensor:
    return images.new_zeros((), dtype=torch.float32)


def _grey(images: Tensor) -> Tensor:
    """Pillow's luma (images, 1, side, side), in its fixed-point arithmetic."""
    red, green, blue = images.int().split(1, dim=1)
    red_weight, green_weight, blue_weight = _LUMA_WEIGHTS
    weighted = red_weight * red + green_weight * green + blue_weight * blue
    return ((weighted + _LUMA_SCALE // 2) // _LUMA_SCALE).float()


def _mean_grey(images: Tensor) -> Tensor:
    return (_grey(images).mean((2, 3), keepdim=True) + 0.5).floor()


def _smooth(images: Tensor) -> Tensor:
    """Pillow's smoothing: the centre of 3 × 3 pixels weighs 5, and the others 1. The border is kept."""
    smooth = images.float()
    inner = smooth[..., 1:-1, 1:-1]
    sums_of_nine = 9 * F.avg_pool2d(smooth, 3, stride=1)
    inner.copy_(((sums_of_nine + 4 * inner) / 13).round())
    return smooth


def _enhancement(
    enhancer: Callable[[Image.Image], ImageEnhance._Enhance], degenerate: Callable[[Tensor], Tensor]
) -> Operation:
    """A blend of the image with a `degenerate` version of it, such as a black or a grey one."""

    def single(image: Image.Image, factor: float) -> Image.Image:
        return enhancer(image).enhance(factor)

    def batched(images: Tensor, factor: Tensor) -> Tensor:
        base = degenerate(images)
        return (base + factor * (images - base)).byte()

    return Operation(single, batched, *_ENHANCEMENT_RANGE)


def _posterize(images: Tensor, bits: Tensor) -> Tensor:
    """Keep the highest `bits` bits of each level."""
    step = torch.exp2(_BITS - bits.floor()).round().byte()
    return images - images % step


def _solarize(images: Tensor, threshold: Tensor) -> Tensor:
    """Invert the levels from `threshold` up."""
    return torch.where(images < threshold.ceil(), images, _WHITE - images)


def _warp(inverse_map: InverseMap) -> Batched:
    """Each pixel comes from the nearest to where `inverse_map` points, or is black if that is outside."""

    def batched(images: Tensor, strength: Tensor) -> Tensor:
        side = images.shape[3]
        centres = torch.arange(side, device=images.device) + 0.5
        source_x, source_y = inverse_map(centres, centres[:, None], strength, side)
        column = source_x.floor().long()
        row = source_y.floor().long()
        is_inside = (column >= 0) & (column < side) & (row >= 0) & (row < side)
        flat_indices = ((row * side + column) * is_inside).expand_as(images).flatten(2)
        return images.flatten(2).gather(2, flat_indices).view_as(images) * is_inside

    return batched


def _rotation(x: Tensor, y: Tensor, degrees: Tensor, side: int) -> tuple[Tensor, Tensor]:
    """The `InverseMap` of a rotation about the centre."""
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

    def inverse_map(x: Tensor, y: Tensor, strength: Tensor, side: int) -> tuple[Tensor, Tensor]:
        a, b, c, d, e, f = matrix(strength, side)
        return a * x + b * y + c, d * x + e * y + f

    return Operation(single, _warp(inverse_map), *_AFFINE_RANGE)


# These move no pixel, so they keep all of the frame in view.
COLOUR_OPERATIONS = {
    "identity": Operation(lambda image, _: image, lambda images, _: images),
    "autocontrast": Operation(lambda image, _: ImageOps.autocontrast(image), _autocontrast),
    "equalize": Operation(lambda image, _: ImageOps.equalize(image), _equalize),
    "brightness": _enhancement(ImageEnhance.Brightness, _black),
    "colour": _enhancement(ImageEnhance.Color, _grey),
    "contrast": _enhancement(ImageEnhance.Contrast, _mean_grey),
    "sharpness": _enhancement(ImageEnhance.Sharpness, _smooth),
    "posterize": Operation(lambda image, bits: ImageOps.posterize(image, int(bits)), _posterize, 4, 8),
    "solarize": Operation(lambda image, level: ImageOps.solarize(image, math.ceil(level)), _solarize, 0, 256),
}
# A plan names an operation by its place here, so stored runs rely on the order.
OPERATIONS = {
    **COLOUR_OPERATIONS,
    "rotate": Operation(lambda image, degrees: image.rotate(degrees), _warp(_rotation), -30, 30),
    "shear x": _affine(lambda shear, _: (1, shear, 0, 0, 1, 0)),
    "shear y": _affine(lambda shear, _: (1, 0, 0, shear, 1, 0)),
    "move x": _affine(lambda share, side: (1, 0, share * side, 0, 1, 0)),
    "move y": _affine(lambda share, side: (1, 0, 0, 0, 1, share * side)),
}
