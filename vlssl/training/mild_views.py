"""A student's view without RandAugment, which stays close to the image that a frozen teacher embedded."""

import math
from dataclasses import dataclass

import numpy as np

from vlssl.data.views import Augment, Box, Plan, Preprocess, Size, centre_box


@dataclass(frozen=True)
class MildAugment(Augment):
    """The strong view is a random crop of at least `smallest_area`, with the weak view's flips."""

    smallest_area: float = 1.0

    def plan(self, image: Size, preprocess: Preprocess, rng: np.random.Generator, strong: bool) -> Plan:
        weak = super().plan(image, preprocess, rng, strong=False)
        if not strong:
            return weak
        return weak._replace(box=self._crop(image, preprocess, rng), shift=(0, 0), inset=None)

    def _crop(self, image: Size, preprocess: Preprocess, rng: np.random.Generator) -> Box:
        """A box with the shape of the one that is scored. Its area is a share of the largest such box's."""
        left, top, right, bottom = centre_box(image, preprocess)
        scored = np.array([right - left, bottom - top])
        largest = scored * (image / scored).min()
        size = np.minimum(largest * math.sqrt(rng.uniform(self.smallest_area, 1)), image)
        corner = rng.random(2) * (image - size)
        return tuple(np.concatenate([corner, np.minimum(corner + size, image)]).tolist())
