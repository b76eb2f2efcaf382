"""A model's heat maps of one image."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from vlssl.data.images import ImageInput, open_image
from vlssl.data.previews import jpeg_uri
from vlssl.data.views import plain_view
from vlssl.inference.heatmaps.attribution import ConstantWeights, Trace, with_gradients
from vlssl.inference.heatmaps.drawing import overlay
from vlssl.inference.heatmaps.frame import Grid, painted, seen_box
from vlssl.models.frozen import differentiable
from vlssl.models.network import Network, NotFinite
from vlssl.models.task import MultiLabel
from vlssl.runtime.errors import VlsslError, did_you_mean, explaining_memory

MAX_SIDE = 1024  # of a map, in pixels
MIN_SIDE = 256  # a smaller image is enlarged
STRONG_DENSITY = 20.0  # logits for the area of a frame: strong evidence is one logit from a twentieth of it
_PEAK_DIGITS = 3


@dataclass(frozen=True, eq=False)
class HeatMap:
    """Where in an image the evidence for one class lies.

    Attributes:
        label: The class.
        probability: The model's probability of that class.
        values: The heat (height, width) at each pixel of `image`, from 0 to at most `probability`. It is
            NaN where the model saw nothing, because its encoders crop the frame.
        image: The upright image, with a longer side of 256 to 1,024 pixels.
    """

    label: str
    probability: float
    values: np.ndarray = field(repr=False)
    image: Image.Image = field(repr=False)

    @property
    def peak(self) -> tuple[float, float] | None:
        """The hottest point's x and y, as shares of the width and height. None if there is no heat."""
        values = np.nan_to_num(self.values)
        if not values.any():
            return None
        row, column = divmod(int(values.argmax()), values.shape[1])
        return (column + 0.5) / values.shape[1], (row + 0.5) / values.shape[0]

    def picture(self) -> Image.Image:
        """The image in grey, with the evidence in orange and yellow, and any unseen part striped in blue."""
        return overlay(self.image, self.values)

    def to_dict(self) -> dict[str, Any]:
        """As `vlssl serve` gives it, with the picture as a data URI."""
        return {
            "label": self.label,
            "peak": self.peak and [round(share, _PEAK_DIGITS) for share in self.peak],
            "cropped": bool(np.isnan(self.values).any()),
            "picture": jpeg_uri(self.picture(), max(self.image.size)),
        }


def heat_of(strength: np.ndarray, probability: float) -> np.ndarray:
    """From evidence in which 1 is strong to heat from 0 to `probability`. Evidence against is left out.

    A map is scaled down to fit, and never up, so that weak evidence and doubtful answers stay faint.
    """
    positive = np.maximum(strength, 0)
    return probability * positive / max(1.0, float(np.nan_to_num(positive).max()))


def _preview(image: Image.Image, side: int) -> Image.Image:
    scale = np.clip(max(image.size), min(MIN_SIDE, side), side) / max(image.size)
    width, height = (max(1, round(length * scale)) for length in image.size)
    return image.resize((width, height), Image.Resampling.BICUBIC)


class TracedImage:
    """An image after one pass through a model's encoders. Any head on those encoders can be explained."""

    def __init__(self, model: Network, source: ImageInput, side: int = MAX_SIDE) -> None:
        """The maps' longer side is at most `side`."""
        image = open_image(source, model.decode_side, model.conversion)
        self._boxes = [seen_box(image.size, encoder.preprocess) for encoder in model.encoders]
        self._traces = [
            Trace(differentiable(encoder), plain_view(image, encoder.preprocess))
            for encoder in model.encoders
        ]
        if max(image.size) < side:  # a large image may have been shrunk for the encoders
            image = open_image(source, side, model.conversion)
        self._preview = _preview(image, side)

    def heat_maps(self, model: Network, labels: Sequence[str] | None = None) -> list[HeatMap]:
        """One for each of `labels`. By default those are the chosen classes, or else the likeliest."""
        with with_gradients():
            features = [trace.features.detach().requires_grad_() for trace in self._traces]
            with ConstantWeights():
                logits = model.logits(model.adapt(torch.cat(features, 1)))
            probabilities = model.task.probabilities(logits.detach())[0].float().cpu().numpy()
            if np.isnan(probabilities).any():
                raise NotFinite()
            if not isinstance(model.task, MultiLabel):  # a softmax ignores what all of its logits share
                logits = logits - logits.mean()
            maps = []
            for index in _class_indices(model, labels, probabilities):
                gradients = torch.autograd.grad(logits[0, index], features, retain_graph=True)
                probability = float(probabilities[index])
                heat = heat_of(painted(self._grids(gradients), self._preview.size), probability)
                maps.append(HeatMap(model.classes[index], probability, heat, self._preview))
        return maps

    def _grids(self, gradients: Sequence[Tensor]) -> list[Grid]:
        """Every encoder's evidence on the frame, in units in which 1 is strong."""
        grids = []
        for trace, box, gradient in zip(self._traces, self._boxes, gradients, strict=True):
            for in_view in trace.evidence(gradient):
                grid = in_view.within(box)
                grids.append(grid._replace(cells=grid.cells / grid.cell_area / STRONG_DENSITY))
        return grids


def _class_indices(model: Network, labels: Sequence[str] | None, probabilities: np.ndarray) -> list[int]:
    if labels is not None:
        return [model.classes.index(label) for label in labels]
    likeliest_first = np.argsort(-probabilities, kind="stable")
    chosen = likeliest_first[model.task.choose(probabilities)[likeliest_first]]
    return chosen.tolist() or [int(likeliest_first[0])]


@explaining_memory()
def heat_maps(
    model: Network, source: ImageInput, labels: Sequence[str] | None = None, side: int = MAX_SIDE
) -> list[HeatMap]:
    """The maps of one image. See `TracedImage` on `labels` and `side`.

    Raises:
        VlsslError: If the image cannot be read, or a label is no class of the model.
    """
    for label in labels or ():
        if label not in model.classes:
            raise VlsslError(f"The model has no class {label!r}. {did_you_mean(str(label), model.classes)}")
    return TracedImage(model, source, side).heat_maps(model, labels)
