"""A user's own weak and strong augmentation, made a function of the seed and the step like ours."""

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
from vlssl.objective.draws import seed_host
from vlssl.readers import arrays
from vlssl.runtime.console import warn
from vlssl.runtime.errors import VlsslError
from vlssl.runtime.user_objects import borrow, is_lent
from vlssl.training.recipe.settings import DataSettings

_GENERATORS = threading.Lock()  # the global ones, which the cached mode's threads would share
_TRIALS = 4


@dataclass(frozen=True)
class OwnView:
    key: str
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
class OwnAugment(Augment):
    weak: OwnView | None = None
    strong: OwnView | None = None

    def view(
        self, image: Image.Image, preprocess: Preprocess, rng: np.random.Generator, strong: bool
    ) -> Tensor:
        if own := self.strong if strong else self.weak:
            return plain_view(own(image, int(rng.integers(2**63))), Augment("whole").plain(preprocess))
        return super().view(image, preprocess, rng, strong)


def augment_of(settings: DataSettings, pool: ImageSet) -> Augment:
    """The recipe's views. The user's own are tried out first."""
    own = {}
    for kind, name in (("weak", settings.weak), ("strong", settings.strong)):
        if is_lent(name):
            view = own[kind] = OwnView(key := f"data.{kind}", str(name), borrow(name, key))
            image = pool.open(0)
            if any(view(image, seed) != view(image, seed) for seed in range(_TRIALS)):
                warn(f"{key} draws from a generator of its own, so this run cannot be repeated exactly.")
    framing = settings.framing, settings.flip, settings.flip_vertical
    return OwnAugment(*framing, **own) if own else Augment(*framing)  # type: ignore[arg-type]
