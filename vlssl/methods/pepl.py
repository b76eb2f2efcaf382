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
    """A square, as rows and columns, with a uniform share of the area, as in CutMix (Yun et al., 2019)."""
    length = max(1, round(side * np.sqrt(rng.random())))
    top, left = rng.integers(side - length + 1, size=2)
    return slice(top, top + length), slice(left, left + length)


def mix(base: Tensor, donor: Tensor, maps: Tensor, target: Box, source: Box) -> tuple[Tensor, Tensor]:
    """Paste a region of one image over another, and weigh their labels as SnapMix does (Huang et al., 2021).

    Args:
        base: (3, size, size), the image that is pasted over.
        donor: (3, size, size), the image that the region is cut from.
        maps: (2, size, size), the class activation maps of `base` and `donor`. Each sums to 1.
        target: The region of `base` that is covered.
        source: The region of `donor`, which is resized to fit.

    Returns:
        The mixed image (3, size, size), and how much (2,) of each map is visible in it.
    """
    mixed = base.float().clone()
    size = mixed[:, target[0], target[1]].shape[1:]
    region = donor[None, :, source[0], source[1]].float()
    mixed[:, target[0], target[1]] = F.interpolate(region, size, mode="bilinear")
    return mixed, torch.stack([1 - maps[0][target].sum(), maps[1][source].sum()])


class PEPL(AdaptiveThresholds):
    """FreeMatch's selection, then CutMix. Each image's label is weighted by its visible activation."""

    views = {"weak": View(Use.TEACHER)}
    student_view = None
    needs_pixels = True
    gives_pseudo_labels = False

    def further_losses(self, step: Step, targets: Targets) -> dict[str, Tensor]:
        """L_u = mean w · (ρ_a · CE(z, ŷ_a) + ρ_b · CE(z, ŷ_b)), for image a and its partner b.

        z (images, classes) are the logits of their mix, and ρ (images, 2) the visible shares from `mix`.
        """
        pixels = step.pixels("weak")
        maps = step.activation_maps("weak", targets.labels)
        rng = step.batch.shared_generator()
        # A selected image is paired with another selected one. The rest have weight 0, whatever their pair.
        partners = np.arange(len(pixels))
        selected = targets.weights.nonzero().flatten().cpu().numpy()
        partners[selected] = rng.permutation(selected)
        side = pixels.shape[-1]
        mixes = []
        for image, partner in enumerate(partners):
            target = random_box(side, rng)
            source = random_box(side, rng)
            mixes.append(mix(pixels[image], pixels[partner], maps[[image, partner]], target, source))
        mixed, shares = map(torch.stack, zip(*mixes, strict=True))
        logits = step.run(mixed, targets.weights > 0).logits
        labels = torch.stack([targets.labels, targets.labels[partners]], dim=1)
        losses = -(shares * logits.log_softmax(1).gather(1, labels)).sum(1)
        return {"unlabelled": (targets.weights * losses).mean()}
