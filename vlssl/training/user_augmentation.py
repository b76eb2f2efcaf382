"""A user's weak and strong transforms, seeded so that they depend only on the run's seed and the step."""

import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from vlssl.data.collection import ImageSet
from vlssl.data.images import open_image
from vlssl.data.views import Augment, Preprocess, plain_view
from vlssl.objective.seeding import seed_host
from vlssl.readers.common import arrays
from vlssl.runtime.console import warn
from vlssl.runtime.errors import VlsslError
from vlssl.runtime.user_objects import UserObjects, is_object_name, object_or_value
from vlssl.training.mild_views import MildAugment
from vlssl.training.recipe.settings import DataSettings

_GENERATORS = threading.Lock()  # the global ones, which the cached mode's threads would share
_TRIALS = 4  # seeds with which a transform must repeat itself


@dataclass(frozen=True)
class UserTransform:
    """A user's function of a PIL image, run under a seed so that it can be repeated."""

    key: str  # the setting that gave it
    name: str  # with a hash of the code, so it can name a cache
    call: Callable[[Image.Image], Any] = field(repr=False, compare=False)

    def __call__(self, image: Image.Image, seed: int) -> Image.Image:
        with _GENERATORS, torch.random.fork_rng([]):
            torch.default_generator.manual_seed(seed)
            seed_host(seed)
            made = self.call(image.copy())
        if not isinstance(made, Image.Image) and not arrays.is_pixels(made):
            raise VlsslError(
                f"{self.key} gave a {type(made).__name__}. Return a PIL image, a tensor or an array."
            )
        try:
            return open_image(made if isinstance(made, Image.Image) else arrays.to_image(made))
        except VlsslError as error:
            raise VlsslError(f"{self.key} gave no picture. {error}") from error


@dataclass(frozen=True)
class UserAugment(Augment):
    """Augmentation in which a user's functions replace the weak view, the strong view or both."""

    weak: UserTransform | None = None
    strong: UserTransform | None = None

    def view(
        self, image: Image.Image, preprocess: Preprocess, rng: np.random.Generator, strong: bool
    ) -> Tensor:
        transform = self.strong if strong else self.weak
        if not transform:
            return super().view(image, preprocess, rng, strong)
        transformed = transform(image, int(rng.integers(2**63)))
        return plain_view(transformed, Augment("whole").plain(preprocess))


def build_augment(settings: DataSettings, pool: ImageSet) -> Augment:
    """The recipe's augmentation. A user's transforms are first tried on an image of `pool`."""
    weak = _user_transform("data.weak", settings.weak, settings.objects, pool)
    strong = _user_transform("data.strong", settings.strong, settings.objects, pool)
    if weak or strong:
        return UserAugment(settings.framing, settings.flip, settings.flip_vertical, weak, strong)
    if settings.mild_crop:
        return MildAugment(settings.framing, settings.flip, settings.flip_vertical, settings.mild_crop)
    return Augment(settings.framing, settings.flip, settings.flip_vertical)


def _user_transform(key: str, name: str | None, objects: UserObjects, pool: ImageSet) -> UserTransform | None:
    if not is_object_name(name):
        return None
    transform = UserTransform(key, str(name), object_or_value(name, key, objects))
    image = pool.open(0)
    if any(transform(image, seed) != transform(image, seed) for seed in range(_TRIALS)):
        warn(f"{key} draws from a generator of its own, so this run cannot be repeated exactly.")
    return transform
