"""The one kind of network that vlssl trains and stores, whether the probe or the trainer made it."""

from collections.abc import Sequence
from copy import copy
from typing import Any, Self, TypeVar

import numpy as np
import torch
from torch import Tensor, nn

from vlssl.data.conversion import WITHOUT_SCALE, Conversion
from vlssl.data.learnt_images import LearntImages
from vlssl.data.views import decode_side
from vlssl.models.class_threshold import ClassThreshold
from vlssl.models.encoders.base import Edit
from vlssl.models.fast import warn_if_no_faster
from vlssl.models.frozen import AnyEncoder
from vlssl.models.probe_head import OUTSIDER_THRESHOLD, ProbeHead
from vlssl.models.task import SingleLabel, Task
from vlssl.models.text_side import TextSide
from vlssl.runtime.errors import VlsslError

CPU_BATCH_SIZE = 16
ACCELERATOR_BATCH_SIZE = 128

Array = TypeVar("Array", np.ndarray, Tensor)


class NotFinite(VlsslError):
    """The model gave NaN in place of probabilities."""

    def __init__(self, image: str = "some images") -> None:
        super().__init__(
            f"The model's output for {image} is NaN, so its training diverged or its weights are damaged. "
            "Restore it from a copy, or train it again with a lower optimizer.lr."
        )


def shared_decode_side(encoders: Sequence[AnyEncoder]) -> int:
    """An image is decoded once for all encoders of a model, as large as the most demanding one needs.

    The patch model is left out, so that adding it changes no other encoder's features. See `own_decode_side`.
    """
    whole_image = [encoder for encoder in encoders if encoder.library != "patches"]
    return max(decode_side(encoder.preprocess) for encoder in whole_image or encoders)


class Fallback(nn.Module):
    """The next stage of a cascade: a dearer model, for the images that the stage before it is unsure of."""

    def __init__(self, model: "Network", threshold: float) -> None:
        super().__init__()
        self.model: Any = model  # of the same class as the stage before it
        self.threshold = threshold

    def takes(self, confidence: Array, outsider_scores: Array) -> Array:
        """A mask (images,) of those that are passed on. A student cannot be trusted with an outsider."""
        return (confidence < self.threshold) | (outsider_scores > OUTSIDER_THRESHOLD)


class Network(nn.Module):
    """Encoders side by side, an optional adapter, and a head over `classes`.

    With a `fallback`, it is the first stage of a cascade. Its methods on tensors are about that stage alone.

    Args:
        encoders: Their features are concatenated.
        head: Maps (images, features) to (images, classes).
        classes: The names, in the order of the logits.
        adapter: A module between the encoders and the head.
        temperature: The logits are divided by it.
        task: Whether an image has one class (the default) or several.
        conversion: How deep and transparent images become the 8-bit RGB that the encoders take.
        info: JSON values on how the model was made. No prediction depends on them.
    """

    def __init__(
        self,
        encoders: Sequence[AnyEncoder],
        head: nn.Module,
        classes: Sequence[str],
        *,
        adapter: nn.Module | None = None,
        temperature: float = 1.0,
        task: Task | None = None,
        conversion: Conversion = WITHOUT_SCALE,
        info: dict[str, Any] | None = None,
    ) -> None:
        super().__init__()
        self.encoders: Any = nn.ModuleList(encoders)
        self.adapter = adapter
        self.head = head
        self.classes = list(classes)
        self.temperature = temperature
        self.task = task or SingleLabel()
        self.conversion = conversion
        self.info = info or {}
        self.learnt_images: LearntImages | None = None  # which `evaluate` leaves out, if they are known
        self.text_side: TextSide | None = None  # if the model can be asked by name
        self.fast = False  # whether it embeds images in cheaper arithmetic
        self.least_decode_side = 0  # for a student on one of its teacher's encoders, that of the teacher
        self.fallback: Fallback | None = None
        self.class_thresholds: list[ClassThreshold] = []  # from `vlssl threshold`
        self.eval()

    def with_fast_arithmetic(self) -> Self:
        """The same model, on the same weights, for `--fast`. Its image sizes stay as they are."""
        for encoder in self.encoders:
            warn_if_no_faster(encoder)
        model = copy(self)
        model.fast = True
        if self.fallback:
            following = Fallback(self.fallback.model.with_fast_arithmetic(), self.fallback.threshold)
            model._modules = self._modules | {"fallback": following}
        return model

    @property
    def decode_side(self) -> int:
        """A large image is first reduced towards this short side, while it is decoded."""
        return max(shared_decode_side(self.encoders), self.least_decode_side)

    @property
    def stages(self) -> list[Self]:
        """The models of a cascade, from this one to the last. Any other model is its only stage."""
        return [self, *self.fallback.model.stages] if self.fallback else [self]

    @property
    def stage_thresholds(self) -> list[float]:
        """For each stage but the last, the confidence under which it passes an image on."""
        return [stage.fallback.threshold for stage in self.stages if stage.fallback]

    @property
    def device(self) -> torch.device:
        return self.encoders[0].mean.device

    @property
    def batch_size(self) -> int:
        """How many images to classify at once."""
        return CPU_BATCH_SIZE if self.device.type == "cpu" else ACCELERATOR_BATCH_SIZE

    @property
    def flags_outsiders(self) -> bool:
        """Whether the head can tell that an image is out of distribution."""
        return isinstance(self.head, ProbeHead) and self.head.guard is not None

    def adapt(self, features: Tensor) -> Tensor:
        return features if self.adapter is None else self.adapter(features)

    def features(self, pixels: Sequence[Tensor], edit: Edit | None = None) -> Tensor:
        """The head's input (images, width), from one batch (images, 3, size, size) for each encoder.

        Pixels range from 0 to 255. `edit` changes the tokens inside each encoder.
        """
        parts = [encoder(batch, edit) for encoder, batch in zip(self.encoders, pixels, strict=True)]
        return self.adapt(torch.cat(parts, dim=1))

    def logits(self, features: Tensor) -> Tensor:
        return self.head(features) / self.temperature

    def forward(self, *pixels: Tensor) -> Tensor:
        return self.logits(self.features(pixels))
