"""The plain, weak and strong views of an image, as uint8 CHW tensors. Encoders normalise on the device.

A view's random choices are drawn first, as a `Plan`. Pillow renders it here, and `batched_views` on a device.
"""

import math
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Literal, NamedTuple

import numpy as np
import torch
from PIL import Image, ImageOps

from vlssl.data.operations import COLOUR_OPERATIONS, OPERATIONS
from vlssl.data.patch_views import PatchLayout

CROP_RATIO = 0.875  # the share of the side that the weak view keeps
THUMBNAIL_SIDE = 96  # images this small are shifted, not cropped, as USB does for CIFAR
_OPERATIONS_A_VIEW = 3  # of RandAugment
_FLIP_PROBABILITY = 0.5
_LARGEST_CUTOUT = 0.5  # as a share of the side
# The strong view's crop, as torchvision's RandomResizedCrop draws it.
_SMALLEST_CROP_AREA = 0.08
_WIDEST_CROP_ASPECT = 4 / 3
_CROP_ATTEMPTS = 10
# The least share of each side that an uncropped view shrinks the frame to.
_SMALLEST_WEAK_SCALE = 0.875
_SMALLEST_STRONG_SCALE = 0.625
_SLIVER_ASPECT = 16  # a longer image is cropped before it is resized, or it would not fit in memory
CUTOUT_GREY = (125, 123, 114)
_FILTERS = {"bilinear": Image.Resampling.BILINEAR, "bicubic": Image.Resampling.BICUBIC}

Box = tuple[float, float, float, float]
Size = tuple[int, int]  # width and height
Framing = Literal["uncropped", "encoder", "photo", "whole"]


@dataclass(frozen=True)
class Preprocess:
    """What an encoder expects. `resize=None` squashes; a number is the short side before a centre crop."""

    size: int
    resize: int | None
    mean: tuple[float, ...]
    std: tuple[float, ...]
    interpolation: Literal["bilinear", "bicubic"]


@dataclass(frozen=True)
class PatchPreprocess(Preprocess):
    """For the patch model, whose plain view is a strip of patches. `size` is its resolution."""

    patch: int

    @property
    def layout(self) -> PatchLayout:
        return PatchLayout(self.size, self.patch)


@dataclass(frozen=True)
class Augment:
    """How a recipe frames and flips its views. docs/recipes.md describes each framing.

    The defaults here are the papers' crop and flip. A recipe has other defaults, and passes all three.
    """

    framing: Framing = "encoder"
    flip: bool = True
    flip_vertical: bool = False

    def plain(self, preprocess: Preprocess) -> Preprocess:
        """How the trained model is to frame the images that it scores."""
        if self.framing == "encoder":
            return preprocess
        short_side = int(preprocess.size / CROP_RATIO) if self.framing == "photo" else None
        return replace(preprocess, resize=short_side)

    def plan(self, image: Size, preprocess: Preprocess, rng: np.random.Generator, strong: bool) -> "Plan":
        """The random choices of one view of an image of this size."""
        return plan_view(image, preprocess, rng, self, strong)

    def view(
        self, image: Image.Image, preprocess: Preprocess, rng: np.random.Generator, strong: bool
    ) -> torch.Tensor:
        return render(image, preprocess, self.plan(image.size, preprocess, rng, strong))


class Inset(NamedTuple):
    """The rectangle of a view that the image is shrunk into. The image's edges are repeated around it."""

    left: int
    top: int
    width: int
    height: int


class Plan(NamedTuple):
    """The random choices of one view, in the order in which they apply."""

    box: Box | None  # the crop, or None for the plain view
    shift: tuple[int, int]  # down and across, with the edge reflected into the gap
    mirrored: bool
    upside_down: bool
    operations: tuple[tuple[int, float], ...] = ()  # places in OPERATIONS, with strengths
    hole: tuple[int, int, int] = (0, 0, 0)  # Cutout's left, top and side
    inset: Inset | None = None  # part of the first step, where the crop is resized


def decode_side(preprocess: Preprocess) -> int:
    """The `min_side` at which one decode serves every view, and no photo turns into a thumbnail."""
    if isinstance(preprocess, PatchPreprocess):
        return int(preprocess.size * CROP_RATIO)  # nothing is cropped, and few frames are square
    return max(preprocess.resize or 0, int(preprocess.size / CROP_RATIO), THUMBNAIL_SIDE + 1)


def own_decode_side(preprocess: Preprocess, shared_side: int) -> int:
    """The side that a model's encoders share, unless this is the patch model and it needs more pixels."""
    is_patches = isinstance(preprocess, PatchPreprocess)
    return max(shared_side, decode_side(preprocess)) if is_patches else shared_side


def plain_view(image: Image.Image, preprocess: Preprocess) -> torch.Tensor:
    """The view for evaluation and prediction, as transformers' processors make it."""
    if isinstance(preprocess, PatchPreprocess):
        return _tensor(preprocess.layout.pack(image))
    return _tensor(_centre(image, preprocess))


def plan_view(
    image: Size, preprocess: Preprocess, rng: np.random.Generator, augment: Augment, strong: bool
) -> Plan:
    """Draw the random choices of one view of an image of this size.

    As in FixMatch, a weak view is a crop of 7/8 of the side or a shift, and a strong view adds RandAugment
    and Cutout. The framing "uncropped" has neither, since each of them can hide what tells the classes apart.
    """
    if augment.framing == "uncropped":
        return _plan_uncropped(image, preprocess.size, rng, augment, strong)
    size = preprocess.size
    shift = (0, 0)
    box: Box | None
    if augment.framing == "whole" or (augment.framing == "encoder" and min(image) <= THUMBNAIL_SIDE):
        margin = int(size * (1 - CROP_RATIO))
        shift = tuple(rng.integers(-margin, margin + 1, size=2).tolist())
        box = (0, 0, *image) if augment.framing == "whole" else None
    elif strong:
        box = _resized_crop(image, rng)
    else:  # USB squashes a photo for this view, though not to score it
        side = int(size / CROP_RATIO)
        is_squashed = augment.framing == "photo" or preprocess.resize is None
        resized = (side, side) if is_squashed else _short_side_to(image, side)
        left, top = (int(rng.integers(length - size + 1)) for length in resized)
        box = _window(image, size, resized, left, top)
    plan = Plan(box, shift, *_draw_flips(rng, augment))
    if not strong:
        return plan
    operations = _draw_operations(rng, len(OPERATIONS))
    side = round(rng.uniform(0, _LARGEST_CUTOUT) * size)
    left, top = (max(0, int(rng.uniform(0, size) - side / 2)) for _ in range(2))
    return plan._replace(operations=operations, hole=(left, top, side))


def _plan_uncropped(image: Size, size: int, rng: np.random.Generator, augment: Augment, strong: bool) -> Plan:
    """The whole frame, shrunk along each axis and placed at random. A strong view also changes colours."""
    smallest = _SMALLEST_STRONG_SCALE if strong else _SMALLEST_WEAK_SCALE
    # Shares are drawn, and not pixels, so that a teacher of another size sees the same view.
    width, height = (round(size * scale) for scale in rng.uniform(smallest, 1, size=2))
    left = round(rng.random() * (size - width))
    top = round(rng.random() * (size - height))
    mirrored, upside_down = _draw_flips(rng, augment)
    operations = _draw_operations(rng, len(COLOUR_OPERATIONS)) if strong else ()
    return Plan(
        (0, 0, *image), (0, 0), mirrored, upside_down, operations, inset=Inset(left, top, width, height)
    )


def _draw_flips(rng: np.random.Generator, augment: Augment) -> tuple[bool, bool]:
    """Whether the view is mirrored, and whether it is upside down."""
    # The first number is drawn even without flips, and the second only with them. Stored runs rely on that.
    mirrored = rng.random() < _FLIP_PROBABILITY and augment.flip
    upside_down = augment.flip_vertical and rng.random() < _FLIP_PROBABILITY
    return mirrored, upside_down


def _draw_operations(rng: np.random.Generator, among: int) -> tuple[tuple[int, float], ...]:
    """RandAugment's choices from the first `among` of `OPERATIONS`: each one's place and strength."""
    table = list(OPERATIONS.values())
    chosen = rng.integers(among, size=_OPERATIONS_A_VIEW).tolist()
    return tuple((place, rng.uniform(table[place].low, table[place].high)) for place in chosen)


def render(image: Image.Image, preprocess: Preprocess, plan: Plan) -> torch.Tensor:
    """Follow `plan` with Pillow, to a uint8 tensor (3, size, size)."""
    if plan.inset:
        view = _shrunk_into(plan.inset, image, preprocess, plan.box)
    elif plan.box:
        view = _cut(image, preprocess, plan.box)
    else:
        view = _centre(image, preprocess)
    if any(plan.shift):
        rows, columns = (reflected(preprocess.size, shift) for shift in plan.shift)
        pixels = np.asarray(view).take(rows, 0).take(columns, 1)
        # A weak view is done. On a thumbnail, going back to Pillow would cost more than all the rest.
        if not plan.operations and not any(plan.hole):
            return _tensor(pixels[:: -1 if plan.upside_down else 1, :: -1 if plan.mirrored else 1])
        view = Image.fromarray(pixels)
    view = ImageOps.mirror(view) if plan.mirrored else view
    view = ImageOps.flip(view) if plan.upside_down else view
    table = list(OPERATIONS.values())
    for place, strength in plan.operations:
        view = table[place].single(view, strength)
    left, top, side = plan.hole
    view.paste(CUTOUT_GREY, (left, top, left + side, top + side))
    return _tensor(view)


@lru_cache(maxsize=1024)
def reflected(size: int, shift: int) -> np.ndarray:
    """Where each pixel of a shifted line comes from."""
    return size - 1 - np.abs(size - 1 - np.abs(np.arange(size) + shift))


def edge_padded(size: int, start: int, length: int) -> np.ndarray:
    """Where each of `size` pixels comes from, if a line of `length` begins at `start` and its ends repeat."""
    return np.clip(np.arange(size) - start, 0, length - 1)


def centre_box(image: Size, preprocess: Preprocess) -> Box:
    """What the plain view shows."""
    if preprocess.resize is None:
        return 0, 0, *image
    size = preprocess.size
    resized = _short_side_to(image, max(preprocess.resize, preprocess.size))
    return _window(image, size, resized, *((length - size) // 2 for length in resized))


def _tensor(image: Image.Image | np.ndarray) -> torch.Tensor:
    return torch.from_numpy(np.asarray(image).transpose(2, 0, 1).copy())


def _cut(image: Image.Image, preprocess: Preprocess, box: Box) -> Image.Image:
    """Crop and resize in one pass, so that no pixel outside the view is computed."""
    return image.resize((preprocess.size, preprocess.size), _FILTERS[preprocess.interpolation], box)


def _shrunk_into(inset: Inset, image: Image.Image, preprocess: Preprocess, box: Box | None) -> Image.Image:
    shrunk = image.resize((inset.width, inset.height), _FILTERS[preprocess.interpolation], box)
    rows = edge_padded(preprocess.size, inset.top, inset.height)
    columns = edge_padded(preprocess.size, inset.left, inset.width)
    return Image.fromarray(np.asarray(shrunk).take(rows, 0).take(columns, 1))


def _window(image: Size, size: int, resized: Size, left: int, top: int) -> Box:
    """Where a square of the resized image lies in the original."""
    (width, height) = image
    (across, down) = resized
    return (
        left * width / across,
        top * height / down,
        (left + size) * width / across,
        (top + size) * height / down,
    )


def _short_side_to(image: Size, side: int) -> Size:
    return side * image[0] // min(image), side * image[1] // min(image)


def _centre(image: Image.Image, preprocess: Preprocess) -> Image.Image:
    size = preprocess.size
    if image.size == (size, size) and (preprocess.resize or 0) <= size:
        return image.copy()
    width, height = _short_side_to(image.size, max(preprocess.resize or 0, size))
    if preprocess.resize is None or max(width, height) > _SLIVER_ASPECT * size:
        return _cut(image, preprocess, centre_box(image.size, preprocess))
    # In two steps, because one pass rounds differently from the models' own processors.
    left = (width - size) // 2
    top = (height - size) // 2
    resized = image.resize((width, height), _FILTERS[preprocess.interpolation])
    return resized.crop((left, top, left + size, top + size))


def _resized_crop(image: Size, rng: np.random.Generator) -> Box | None:
    """A random box within the image, or None if no attempt fits."""
    for _ in range(_CROP_ATTEMPTS):
        area = image[0] * image[1] * rng.uniform(_SMALLEST_CROP_AREA, 1)
        aspect = _WIDEST_CROP_ASPECT ** rng.uniform(-1, 1)
        width = round(math.sqrt(area * aspect))
        height = round(math.sqrt(area / aspect))
        if width <= image[0] and height <= image[1]:
            left = int(rng.integers(image[0] - width + 1))
            top = int(rng.integers(image[1] - height + 1))
            return left, top, left + width, top + height
    return None
