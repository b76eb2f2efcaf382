"""Building blocks that several methods share. `probs` always has the shape (images, classes)."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from vlssl.methods.base import Targets

ALIGNMENT_EPSILON = 1e-6  # USB's


def confident(probs: Tensor, threshold: float | Tensor, soft: Tensor | None = None) -> Targets:
    """The likeliest classes, with weight 1 from `threshold` on."""
    confidence, labels = probs.max(1)
    return Targets(labels, (confidence >= threshold).to(probs.dtype), soft)


def sharpen(probs: Tensor, temperature: float) -> Tensor:
    """`probs` to the power 1 / `temperature`, normalised, as in MixMatch (Berthelot et al., 2019)."""
    return (probs.log() / temperature).softmax(1)


def align(probs: Tensor, usual: Tensor, wanted: Tensor | None = None) -> Tensor:
    """Distribution alignment, as in ReMixMatch (Berthelot et al., 2020): normalise(p · wanted / usual).

    `usual` (classes,) is the model's mean prediction, and `wanted` the class prior, or None for even classes.
    """
    prior = 1 if wanted is None else wanted + ALIGNMENT_EPSILON
    return F.normalize(probs * prior / (usual + ALIGNMENT_EPSILON), p=1, dim=1)


def mixup(inputs: Tensor, targets: Tensor, alpha: float, strength: float = 1.0) -> tuple[Tensor, Tensor]:
    """MixUp (Zhang et al., 2018): blend each row of `inputs` and `targets` with the same random other row.

    A row keeps the larger share, as in MixMatch. That share is drawn once for all rows, from Beta(α, α).
    `strength` scales the other row's share, so at 0 nothing is mixed.
    """
    share = float(np.random.beta(alpha, alpha))
    order = torch.randperm(len(inputs)).to(inputs.device)
    share = 1 - strength * min(share, 1 - share)
    return inputs[order].lerp(inputs, share), targets[order].lerp(targets, share)


def write_rows(table: Tensor, index: Tensor, rows: Tensor) -> None:
    """`table[index] = rows`, without gradient. If an index repeats, its last row counts on every device."""
    positions = torch.arange(len(index), device=index.device)
    last_position = torch.where(index[:, None] == index, positions, -1).amax(1)
    table[index] = rows.detach()[last_position]


class Projection(nn.Sequential):
    """Two layers over the features, to vectors of length 1 unless `unit` is off.

    With several `heads`, their outputs are averaged before that, as in EPASS (Nguyen, 2024).
    """

    def __init__(self, width: int, size: int, unit: bool = True, heads: int = 1) -> None:
        super().__init__()
        self.unit = unit
        self.heads = [(nn.Linear(width, width), nn.ReLU(), nn.Linear(width, size)) for _ in range(heads)]
        for layers in self.heads:
            self.extend(nn.Sequential(*layers))

    def forward(self, features: Tensor) -> Tensor:
        """(images, width) to (images, size)."""
        outputs = [output(activation(hidden(features))) for hidden, activation, output in self.heads]
        projected = torch.stack(outputs).mean(0)
        return F.normalize(projected, dim=1) if self.unit else projected


class Queue(nn.Module):
    """The last `length` rows that were pushed, oldest first. Zeros fill it until then."""

    held: Tensor

    def __init__(self, length: int, width: int) -> None:
        super().__init__()
        self.register_buffer("held", torch.zeros(length, width))

    @property
    def rows(self) -> Tensor:
        """A copy, so that a loss may use it and push in the same step."""
        return self.held.clone()

    def push(self, rows: Tensor) -> None:
        self.held.copy_(torch.cat([self.held, rows.detach()])[-len(self.held) :])


class Alignment(Queue):
    """Aligns probabilities towards even classes, by their mean over the last `batches` calls."""

    def __init__(self, classes: int, batches: int) -> None:
        super().__init__(batches, classes)

    def forward(self, probs: Tensor) -> Tensor:
        self.push(probs.mean(0, keepdim=True))
        return align(probs, self.held.mean(0))


class MovingMean(nn.Module):
    """Called on a batch of probabilities, it gives their moving mean, which starts at the first batch's."""

    value: Tensor

    def __init__(self, classes: int, momentum: float) -> None:
        super().__init__()
        self.rate = 1 - momentum
        self.register_buffer("value", torch.zeros(classes))

    def forward(self, probs: Tensor) -> Tensor:
        batch_mean = probs.detach().mean(0)
        has_begun = self.value.any()
        return self.value.copy_(torch.where(has_begun, self.value.lerp(batch_mean, self.rate), batch_mean))
