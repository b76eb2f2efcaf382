"""A model's heat maps of one image."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from vlssl.data.images import ImageInput, open_image
from vlssl.data.patch_views import PatchLayout
from vlssl.data.previews import jpeg_uri
from vlssl.data.views import Box, PatchPreprocess, Size, own_decode_side, plain_view
from vlssl.inference.by_name import NamedHead
from vlssl.inference.heatmaps.attribution import ConstantWeights, Trace, with_gradients
from vlssl.inference.heatmaps.drawing import overlay
from vlssl.inference.heatmaps.frame import Grid, painted, seen_box
from vlssl.models.frozen import differentiable
from vlssl.models.network import Network, NotFinite
from vlssl.models.patch_head import PatchHead
from vlssl.models.probe_head import ProbeHead
from vlssl.models.task import MultiLabel
from vlssl.runtime.errors import VlsslError, did_you_mean, explaining_memory

MAX_SIDE = 1024  # of a map, in pixels
MIN_SIDE = 256  # a smaller image is enlarged
STRONG_DENSITY = 20.0  # logits for the area of a frame: strong evidence is one logit from a twentieth of it
STRONG_PATCH_LOGITS = 4.0  # by which a strong place in the patch model's map exceeds the median patch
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


class _Patches(NamedTuple):
    """What the patch encoder made of an image of this size."""

    codes: Tensor  # (1, width)
    layout: PatchLayout
    size: Size

    @torch.no_grad()
    def grid(self, head: PatchHead, label: int) -> Grid:
        """The head scores each patch itself, so no gradient is needed. In these units 1 is strong."""
        logits = self.layout.unpack(head.evidence(self.codes)[0, :, label].cpu().numpy(), *self.size)
        return Grid((logits - np.median(logits)) / STRONG_PATCH_LOGITS)


class TracedImage:
    """An image after one pass through a model's encoders. Any head on those encoders can be explained."""

    def __init__(self, model: Network, source: ImageInput, side: int = MAX_SIDE) -> None:
        """The maps' longer side is at most `side`."""
        opened = cache(partial(open_image, source, conversion=model.conversion))
        self._traces: list[tuple[Trace, Box]] = []  # each with the part of the frame that its encoder sees
        self._patches: _Patches | None = None
        for encoder in map(differentiable, model.encoders):
            preprocess = encoder.preprocess
            image = opened(own_decode_side(preprocess, model.decode_side))
            pixels = plain_view(image, preprocess)
            if isinstance(preprocess, PatchPreprocess):
                with torch.no_grad():
                    codes = encoder(pixels[None].to(model.device))
                self._patches = _Patches(codes, preprocess.layout, image.size)
            else:
                self._traces.append((Trace(encoder, pixels), seen_box(image.size, preprocess)))
        is_large_enough = max(image.size) >= side  # a large image may have been shrunk for the encoders
        self._preview = _preview(image if is_large_enough else opened(side), side)

    def heat_maps(self, model: Network, labels: Sequence[str] | None = None) -> list[HeatMap]:
        """One for each of `labels`. By default those are the chosen classes, or else the likeliest."""
        patch_head = model.head.patches if isinstance(model.head, ProbeHead | NamedHead) else None
        patches = self._patches if patch_head else None
        with with_gradients():
            features = [trace.features.detach().requires_grad_() for trace, _ in self._traces]
            codes = [patches.codes] if patches else []
            with ConstantWeights():
                logits = model.logits(model.adapt(torch.cat(features + codes, 1)))
            probabilities = model.task.probabilities(logits.detach())[0].float().cpu().numpy()
            if np.isnan(probabilities).any():
                raise NotFinite()
            if not isinstance(model.task, MultiLabel):  # a softmax ignores what all of its logits share
                logits = logits - logits.mean()
            maps = []
            for index in _class_indices(model, labels, probabilities):
                gradients = torch.autograd.grad(logits[0, index], features, retain_graph=True)
                grids = self._grids(gradients)
                if patches and patch_head:
                    grids.append(patches.grid(patch_head, index))
                probability = float(probabilities[index])
                heat = heat_of(painted(grids, self._preview.size), probability)
                maps.append(HeatMap(model.classes[index], probability, heat, self._preview))
        return maps

    def _grids(self, gradients: Sequence[Tensor]) -> list[Grid]:
        """The whole-image encoders' evidence on the frame, in units in which 1 is strong."""
        grids = []
        for (trace, box), gradient in zip(self._traces, gradients, strict=True):
            if not gradient.any():  # the head gives this encoder no weight
                grids.append(Grid(np.zeros((1, 1)), box))
                continue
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
