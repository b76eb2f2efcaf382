"""The head that the probe's solver fills in."""

from collections.abc import Sequence

import torch
from torch.nn.functional import normalize

OUTSIDER = 2.5  # the score from which an image is flagged


class Guard(torch.nn.Module):
    """How unlike every class an image is, in standard deviations of the images that the head learnt from.

    An image that is nearer to one of the `examples` of "none of these" than to any class is flagged too.
    """

    def __init__(self, width: int, rank: int, n_classes: int, n_examples: int) -> None:
        super().__init__()
        self.direct = torch.nn.Buffer(torch.zeros(width, n_classes))  # the classes' centres
        self.projected = torch.nn.Buffer(torch.zeros(rank, n_classes))
        self.named = torch.nn.Buffer(torch.zeros(width, n_classes))
        self.examples = torch.nn.Buffer(torch.zeros(rank, n_examples))
        self.weights = torch.nn.Buffer(torch.zeros(4))
        self.usual = torch.nn.Buffer(torch.zeros(()))

    def forward(self, units: torch.Tensor, projected: torch.Tensor, logits: torch.Tensor) -> torch.Tensor:
        names = units @ self.named
        fits = projected @ self.projected, units @ self.direct, logits, names - names.mean(1, keepdim=True)
        signs = [own.amax(1) for own in fits]
        score = self.usual - torch.stack(signs, 1) @ self.weights
        if self.examples.shape[1]:
            score = score.maximum(OUTSIDER + 10 * ((projected @ self.examples).amax(1) - signs[0]))
        return score


class ProbeHead(torch.nn.Module):
    """Logits from the encoders' raw features, concatenated; each image is scored on its own.

    With `u` each block of features at unit length, and `z` each block's `(u - centre) @ projection`
    at unit length again, the logits are `u @ direct + z @ weight + bias`. `widths` and `ranks` give the
    sizes of `u` and `z` for each block. A block's projection is the first `rank` columns of its rows.
    """

    def __init__(
        self, widths: Sequence[int], ranks: Sequence[int], n_classes: int, examples: int | None = None
    ) -> None:
        super().__init__()
        self.widths, self.ranks, self.n_classes = list(widths), list(ranks), n_classes
        self.centre = torch.nn.Buffer(torch.zeros(sum(widths)))
        self.projection = torch.nn.Buffer(torch.zeros(sum(widths), max(ranks)))
        self.direct = torch.nn.Buffer(torch.zeros(sum(widths), n_classes))
        self.weight = torch.nn.Buffer(torch.zeros(sum(ranks), n_classes))
        self.bias = torch.nn.Buffer(torch.zeros(n_classes))
        self.guard = None if examples is None else Guard(sum(widths), sum(ranks), n_classes, examples)

    def config(self) -> dict:
        """The JSON arguments that build a head of this shape."""
        guard = {"examples": self.guard.examples.shape[1]} if self.guard else {}
        return {"widths": self.widths, "ranks": self.ranks, "n_classes": self.n_classes, **guard}

    def forward(self, features: torch.Tensor) -> torch.Tensor:
        return self._stages(features)[2]

    def outsider_scores(self, features: torch.Tensor) -> torch.Tensor | None:
        return self.guard(*self._stages(features)) if self.guard else None

    def _stages(self, features: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
        features = features.to(self.bias.dtype)
        units, projected, start = [], [], 0
        for width, rank in zip(self.widths, self.ranks, strict=True):
            own = slice(start, start + width)
            units.append(normalize(features[:, own], dim=1))
            centred = units[-1] - self.centre[own]
            projected.append(normalize(centred @ self.projection[own, :rank], dim=1, eps=1e-4))
            start += width
        u, z = torch.cat(units, 1), torch.cat(projected, 1)
        return u, z, u @ self.direct + z @ self.weight + self.bias
