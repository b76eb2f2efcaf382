"""Which views a batch holds, and how they are made from one image."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from enum import Enum, auto
from functools import cached_property
from typing import Any, NamedTuple, Protocol

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from vlssl.data.batched_views import Planned, padded
from vlssl.data.collection import ImageSet
from vlssl.data.conversion import WITHOUT_SCALE, Conversion
from vlssl.data.decoded import Decoded, DecodedImages
from vlssl.data.pixel_cache import PixelCache
from vlssl.data.views import Augment, Plan, Preprocess, decode_side

_BYTES_PER_PIXEL = 4  # Pillow pads RGB
_FEWEST_SEEDS = 3  # that are drawn for an image's views, however few it has


# The hash of a user's method covers the names and the order of `Use`'s members and `View`'s fields.
class Use(Enum):
    """Which pass through the network a view gets."""

    TEACHER = auto()  # before selection, without gradient
    EARLY = auto()  # before selection, with gradient
    SELECTED = auto()  # after selection, for the images with a weight
    ALL = auto()  # after selection, for every image
    PIXELS = auto()  # none


WITH_GRADIENT = (Use.EARLY, Use.SELECTED, Use.ALL)


@dataclass(frozen=True)
class View:
    """A view that each batch is to hold, of its labelled or of its unlabelled images."""

    use: Use = Use.SELECTED
    strong: bool = False
    labelled: bool = False
    draw: int = 0  # views that differ in this are independent
    preprocess: Preprocess | None = None  # another network's, which then sees the same crop at its own size


def independent(views: Mapping[str, View]) -> dict[str, View]:
    """`views`, with a different `draw` for each of those that have the same images and strength."""
    numbered = {}
    counts = Counter[tuple[bool, bool]]()
    for name, view in views.items():
        numbered[name] = replace(view, draw=counts[view.labelled, view.strong])
        counts[view.labelled, view.strong] += 1
    return numbered


def _seed_position(view: View) -> int:
    """Weak views take an image's seeds 0, 1, 3, 5, … and strong views 2, 4, 6, … Stored runs rely on it."""
    return 2 * view.draw + 2 if view.strong else max(0, 2 * view.draw - 1)


class ViewMaker(Protocol):
    """Makes the augmented views of the pool's images."""

    def __call__(self, image: int, views: Sequence[View], rng: np.random.Generator) -> Sequence[Any]:
        """These views of the pool's `image`: a tensor each, or a `PlannedView` for the device to render."""


@dataclass(frozen=True)
class PixelViewMaker:
    """Renders views with Pillow, as uint8 tensors (3, size, size). It decodes an image once for all."""

    images: ImageSet
    preprocess: Preprocess
    augment: Augment
    teacher_preprocessing: Sequence[Preprocess] = ()
    cache: PixelCache | None = None  # for a run that visits each image many times
    conversion: Conversion = WITHOUT_SCALE

    @cached_property
    def side(self) -> int:
        """The shortest side that an image is decoded at."""
        return max(map(decode_side, [self.preprocess, *self.teacher_preprocessing]))

    def generators(
        self, views: Sequence[View], rng: np.random.Generator
    ) -> Iterator[tuple[View, np.random.Generator]]:
        """Each view with a generator of its own, so that it is the same whichever others are made."""
        positions = [_seed_position(view) for view in views]
        seeds = rng.integers(2**63, size=max(_FEWEST_SEEDS, 1 + max(positions)))
        for view, position in zip(views, positions, strict=True):
            yield view, np.random.default_rng(seeds[position])

    def __call__(self, image: int, views: Sequence[View], rng: np.random.Generator) -> list[Tensor]:
        picture = self.decode(image)
        return [
            self.augment.view(picture, view.preprocess or self.preprocess, view_rng, view.strong)
            for view, view_rng in self.generators(views, rng)
        ]

    def decode(self, image: int) -> Image.Image:
        picture = self.cache.get(image) if self.cache else None
        if picture is None:
            picture = self.images.open(image, self.side, self.conversion)
            if self.cache:
                self.cache.put(image, picture, _BYTES_PER_PIXEL * picture.width * picture.height)
        return picture


class PlannedView(NamedTuple):
    """A decoded image, and the random choices by which the device will augment it."""

    image: Decoded
    preprocess: Preprocess
    plan: Plan


class DeviceViewMaker:
    """Plans the views that `maker` would render, and leaves the rendering to the device.

    `disk_budget` is how many bytes of decoded images may be kept on disk.
    """

    def __init__(self, maker: PixelViewMaker, disk_budget: int) -> None:
        self.maker = maker
        self.decoded = DecodedImages(maker.images, maker.side, disk_budget, maker.conversion)

    def __call__(self, image: int, views: Sequence[View], rng: np.random.Generator) -> list[PlannedView]:
        decoded = self.decoded[image]
        planned = []
        for view, view_rng in self.maker.generators(views, rng):
            preprocess = view.preprocess or self.maker.preprocess
            plan = self.maker.augment.plan(decoded.size, preprocess, view_rng, view.strong)
            planned.append(PlannedView(decoded, preprocess, plan))
        return planned


def collate_views(views_by_image: Sequence[Sequence[Any]]) -> list[Tensor | Planned]:
    """Each view over the whole batch, from what a `ViewMaker` gave for each image."""
    by_view = list(zip(*views_by_image, strict=True))
    if not by_view or isinstance(by_view[0][0], Tensor):
        return [torch.stack(tensors) for tensors in by_view]
    images = [view.image for view in by_view[0]]
    pixels = padded(images)
    return [
        Planned.of(pixels, images, [view.plan for view in views], views[0].preprocess) for views in by_view
    ]
