"""A student's view without RandAugment, which stays close to the image that a frozen teacher embedded."""

import math
from dataclasses import dataclass

import numpy as np
from PIL import Image
from torch import Tensor

from vlssl.data.views import Augment, Box, Preprocess, Size, centre_box, plan_view, render


@dataclass(frozen=True)
class MildAugment(Augment):
    """The strong view is a random crop of at least `smallest_area`, with the weak view's flips."""

    smallest_area: float = 1.0

    def view(
        self, image: Image.Image, preprocess: Preprocess, rng: np.random.Generator, strong: bool
    ) -> Tensor:
        plan = plan_view(image.size, preprocess, rng, self, strong=False)
        if strong:
            plan = plan._replace(box=self._crop(image.size, preprocess, rng), shift=(0, 0), inset=None)
        return render(image, preprocess, plan)

    def _crop(self, image: Size, preprocess: Preprocess, rng: np.random.Generator) -> Box:
        """A box with the shape of the one that is scored. Its area is a share of the largest such box's."""
        left, top, right, bottom = centre_box(image, preprocess)
        scored = np.array([right - left, bottom - top])
        largest = scored * (image / scored).min()
        size = np.minimum(largest * math.sqrt(rng.uniform(self.smallest_area, 1)), image)
        corner = rng.random(2) * (image - size)
        return tuple(np.concatenate([corner, np.minimum(corner + size, image)]).tolist())
