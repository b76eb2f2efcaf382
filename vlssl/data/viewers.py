"""The views that a batch is to hold, and how one image's are made."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from enum import Enum, auto
from functools import cached_property
from typing import Any, Protocol

import numpy as np
import torch
from torch import Tensor

from vlssl.data.batched_views import Planned, padded
from vlssl.data.collection import ImageSet
from vlssl.data.decoded import DecodedImages, ImagesInMemory
from vlssl.data.views import Augment, Plan, Preprocess, Size, decode_side, plan_view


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
    """`views`, with those of the same images and strength numbered apart."""
    numbered, before = {}, Counter[tuple[bool, bool]]()
    for name, view in views.items():
        numbered[name] = replace(view, draw=before[view.labelled, view.strong])
        before[view.labelled, view.strong] += 1
    return numbered


class Viewer(Protocol):
    def __call__(self, image: int, views: Sequence[View], rng: np.random.Generator) -> Sequence[Any]:
        """These views of a pool image: tensors, or for the device to render, pairs of pixels and a plan."""


@dataclass(frozen=True)
class PixelViewer:
    """Decodes an image once for all of its views. `others` are the preprocessings of any teachers."""

    images: ImageSet
    preprocess: Preprocess
    augment: Augment
    others: Sequence[Preprocess] = ()
    memory: ImagesInMemory | None = None  # of `images`, for a run that visits each many times

    @cached_property
    def side(self) -> int:
        return max(map(decode_side, [self.preprocess, *self.others]))

    def _draws(
        self, views: Sequence[View], rng: np.random.Generator
    ) -> Iterator[tuple[Preprocess, np.random.Generator, bool]]:
        places = [2 * view.draw + 2 if view.strong else max(0, 2 * view.draw - 1) for view in views]
        for view, seed in zip(views, rng.integers(2**63, size=max(3, 1 + max(places)))[places], strict=True):
            yield view.preprocess or self.preprocess, np.random.default_rng(seed), view.strong

    def plans(
        self, size: Size, views: Sequence[View], rng: np.random.Generator
    ) -> list[tuple[Preprocess, Plan]]:
        draws = self._draws(views, rng)
        return [(own, plan_view(size, own, draw, self.augment, strong)) for own, draw, strong in draws]

    def __call__(self, image: int, views: Sequence[View], rng: np.random.Generator) -> list[Tensor]:
        picture = (self.memory or self.images).open(image, self.side)
        return [self.augment.view(picture, *draw) for draw in self._draws(views, rng)]


class PlanViewer:
    """Draws the same views as `viewer`, from pixels that were decoded once, and leaves them to the device."""

    def __init__(self, viewer: PixelViewer, budget: int) -> None:
        self.viewer, self.decoded = viewer, DecodedImages(viewer.images, viewer.side, budget)

    def __call__(self, image: int, views: Sequence[View], rng: np.random.Generator) -> list[tuple]:
        decoded = self.decoded[image]
        return [(decoded, *planned) for planned in self.viewer.plans(decoded.size, views, rng)]


def stacked(made: Sequence[Sequence[Any]]) -> list[Tensor | Planned]:
    """Each view of a batch, from each image's views."""
    if not made or isinstance(made[0][0], Tensor):
        return [torch.stack(column) for column in zip(*made, strict=True)]
    images = [views[0][0] for views in made]
    pixels = padded(images)
    return [
        Planned.of(pixels, images, [plan for *_, plan in own], own[0][1]) for own in zip(*made, strict=True)
    ]
