"""PEPL (Tian et al., 2024), reconstructed from summaries: label a mix of two images by what it shows."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from vlssl.data.view_makers import Use, View
from vlssl.methods.base import Step, Targets
from vlssl.methods.freematch import AdaptiveThresholds

Box = tuple[slice, slice]


def random_box(side: int, rng: np.random.Generator) -> Box:
    """A square whose share of the area is uniform, as in CutMix."""
    length = max(1, round(side * np.sqrt(rng.random())))
    top, left = rng.integers(side - length + 1, size=2)
    return slice(top, top + length), slice(left, left + length)


def mix(a: Tensor, b: Tensor, maps: Tensor, target: Box, source: Box) -> tuple[Tensor, Tensor]:
    """`a` with `source` of `b` pasted over `target`, and the shares of the two `maps` that the mix shows."""
    mixed = a.float().clone()
    size = mixed[:, target[0], target[1]].shape[1:]
    mixed[:, target[0], target[1]] = F.interpolate(
        b[None, :, source[0], source[1]].float(), size, mode="bilinear"
    )
    return mixed, torch.stack([1 - maps[0][target].sum(), maps[1][source].sum()])


class PEPL(AdaptiveThresholds):
    """FreeMatch's selection, then CutMix. Each image's label is weighted by its visible activation."""

    views = {"weak": View(Use.TEACHER)}
    student_view = None
    needs_pixels = True
    gives_pseudo_labels = False

    def further_losses(self, step: Step, targets: Targets) -> dict[str, Tensor]:
        pixels = step.pixels("weak")
        maps = step.activation_maps("weak", targets.labels)
        rng = step.batch.shared_generator()
        # A selected image is paired with another selected one. The rest have weight 0, whatever their pair.
        partners = np.arange(len(pixels))
        selected = targets.weights.nonzero().flatten().cpu().numpy()
        partners[selected] = rng.permutation(selected)
        side = pixels.shape[-1]
        mixes = [
            mix(pixels[a], pixels[b], maps[[a, b]], random_box(side, rng), random_box(side, rng))
            for a, b in enumerate(partners)
        ]
        mixed, shares = map(torch.stack, zip(*mixes, strict=True))
        logits = step.run(mixed, targets.weights > 0).logits
        labels = torch.stack([targets.labels, targets.labels[partners]], dim=1)
        losses = -(shares * logits.log_softmax(1).gather(1, labels)).sum(1)
        return {"unlabelled": (targets.weights * losses).mean()}
