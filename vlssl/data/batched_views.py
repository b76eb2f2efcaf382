"""The weak and strong views of a whole batch, rendered on the device from the plans that Pillow follows."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from vlssl.data.decoded import Decoded
from vlssl.data.operations import OPERATIONS
from vlssl.data.views import CUTOUT_GREY, Inset, Plan, Preprocess, centre_box, edge_padded, reflected


def padded(images: Sequence[Decoded]) -> Tensor:
    """Images × height × width × 3, with each image in the top left corner."""
    shape = np.max([image.pixels.shape for image in images], axis=0)
    batch = np.zeros((len(images), *shape), np.uint8)
    for row, (pixels, _) in zip(batch, images, strict=True):
        row[: pixels.shape[0], : pixels.shape[1]] = pixels
    return torch.from_numpy(batch)


def _samples(image: Decoded, plan: Plan, preprocess: Preprocess) -> np.ndarray:
    """Down and across: the stored length, the filter's width, and where each of the view's pixels lies."""
    left, top, right, bottom = plan.box or centre_box(image.size, preprocess)
    size = preprocess.size
    inset = plan.inset or Inset(0, 0, size, size)
    spans = [(inset.top, inset.height), (inset.left, inset.width)]
    axes = []
    extents = [(top, bottom, plan.upside_down), (left, right, plan.mirrored)]
    for axis, (start, end, flipped) in enumerate(extents):
        length = image.pixels.shape[axis]
        shrunk = length / image.size[1 - axis]
        offset, span = spans[axis]
        pitch = (end - start) * shrunk / span
        places = edge_padded(size, offset, span)[reflected(size, plan.shift[axis])]
        if flipped:
            places = places[::-1]
        axes.append([length, max(1, pitch), *(start * shrunk + (places + 0.5) * pitch)])
    return np.array(axes, np.float32)


def _resampling(samples: Tensor, length: int, bicubic: bool) -> Tensor:
    """Images × size × length: Pillow's weights, which widen with the reduction and stop at the edge."""
    sources = torch.arange(length, device=samples.device) + 0.5
    x = ((sources - samples[:, 2:, None]) / samples[:, 1, None, None]).abs()
    if bicubic:
        inner = (1.5 * x - 2.5) * x * x + 1  # Keys's cubic kernel with a = −0.5
        outer = (((2.5 - 0.5 * x) * x - 4) * x + 2) * (x < 2)
        weights = torch.where(x < 1, inner, outer)
    else:
        weights = (1 - x).relu()
    weights = weights * (sources < samples[:, 0, None, None])
    return weights / weights.sum(2, keepdim=True)


@dataclass(frozen=True)
class Planned:
    """One view of a batch before it is rendered. A loader's worker makes it, and the device renders it."""

    pixels: Tensor
    samples: Tensor  # images × 2 × (2 + size)
    order: Tensor  # rounds × images: the images by their operation in that round
    strengths: Tensor  # in that order
    holes: Tensor  # images × (left, top, side)
    counts: list[list[int]]  # rounds × operations
    bicubic: bool

    @classmethod
    def of(
        cls, pixels: Tensor, images: Sequence[Decoded], plans: Sequence[Plan], preprocess: Preprocess
    ) -> "Planned":
        samples = np.stack([_samples(*pair, preprocess) for pair in zip(images, plans, strict=True)])
        rounds = len(plans[0].operations)
        drawn = np.array([plan.operations for plan in plans]).reshape(len(plans), rounds, 2)
        operations = drawn[..., 0].T.astype(int)
        strengths = drawn[..., 1].T.astype(np.float32)
        order = operations.argsort(axis=1)
        return cls(
            pixels=pixels,
            samples=torch.tensor(samples),
            order=torch.tensor(order),
            strengths=torch.tensor(np.take_along_axis(strengths, order, 1)),
            holes=torch.tensor([plan.hole for plan in plans]),
            counts=[np.bincount(row, minlength=len(OPERATIONS)).tolist() for row in operations],
            bicubic=preprocess.interpolation == "bicubic",
        )

    def map(self, change: Callable[[Tensor], Tensor]) -> "Planned":
        changed = {name: change(value) for name, value in vars(self).items() if isinstance(value, Tensor)}
        return replace(self, **changed)  # type: ignore[arg-type]

    def render(self) -> Tensor:
        """Images × 3 × size × size, in uint8. Cropping, resizing, shifting and flipping are two products."""
        down = _resampling(self.samples[:, 0], self.pixels.shape[1], self.bicubic)
        across = _resampling(self.samples[:, 1], self.pixels.shape[2], self.bicubic)
        views = self.pixels.permute(0, 3, 1, 2).float()
        views = torch.einsum("icyx,iwx->icyw", views, across).add_(0.5).floor_().clamp_(0, 255)
        views = torch.einsum("icyw,ihy->ichw", views, down).add_(0.5).clamp_(0, 255).byte().contiguous()
        for order, strengths, counts in zip(self.order, self.strengths, self.counts, strict=True):
            groups = zip(
                OPERATIONS.values(), views[order].split(counts), strengths.split(counts), strict=True
            )
            changed = [
                operation.batched(images, strength.view(-1, 1, 1, 1))
                for operation, images, strength in groups
                if len(images)
            ]
            views[order] = torch.cat(changed)
        if self.counts:
            offsets = torch.arange(views.shape[3], device=views.device) - self.holes[:, :2, None]
            columns, rows = ((offsets >= 0) & (offsets < self.holes[:, 2, None, None])).unbind(1)
            hole = rows[:, :, None] & columns[:, None]
            for channel, grey in enumerate(CUTOUT_GREY):
                views[:, channel].masked_fill_(hole, grey)
        return views
