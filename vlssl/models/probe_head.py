"""The head that the probe's solvers fill in. Its buffers' names, and `guard`, are keys in stored models."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import normalize

from vlssl.models.patch_head import PatchHead

OUTSIDER_THRESHOLD = 2.5  # an image with a higher out-of-distribution score is flagged as an outsider
EXAMPLE_SLOPE = 10  # the score gained per unit of cosine by which a "none of these" example is the nearer
MIN_PROJECTED_NORM = 1e-4  # a shorter projection is noise, and is not scaled up to unit length


class OutlierDetector(nn.Module):
    """Scores how far an image is out of distribution, in standard deviations of the training images.

    The score is a weighted sum of four signals, each of which is high for an image of a known class: the
    cosine with the nearest class centre in the whitened features, the same in the raw features, the largest
    logit, and the lead of the best class name over the mean one. An image that is nearer to an example of
    "none of these" than to any class centre is flagged regardless.
    """

    def __init__(self, width: int, rank: int, n_classes: int, n_examples: int) -> None:
        super().__init__()
        self.direct = nn.Buffer(torch.zeros(width, n_classes))  # class centres in the raw features
        self.projected = nn.Buffer(torch.zeros(rank, n_classes))  # class centres in the whitened features
        self.named = nn.Buffer(torch.zeros(width, n_classes))  # text embeddings of the class names
        self.examples = nn.Buffer(torch.zeros(rank, n_examples))  # images labelled "none of these"
        self.weights = nn.Buffer(torch.zeros(4))  # of the four signals
        self.usual = nn.Buffer(torch.zeros(()))  # their median weighted sum in training

    def forward(self, units: Tensor, projected: Tensor, logits: Tensor) -> Tensor:
        """Scores (images,), from the head's `u` (images, width), `z` (images, rank) and logits."""
        nearest_centre = (projected @ self.projected).amax(1)
        nearest_raw_centre = (units @ self.direct).amax(1)
        name_cosines = units @ self.named
        name_lead = (name_cosines - name_cosines.mean(1, keepdim=True)).amax(1)
        signals = torch.stack([nearest_centre, nearest_raw_centre, logits.amax(1), name_lead], 1)
        score = self.usual - signals @ self.weights
        if self.examples.shape[1]:
            nearest_example = (projected @ self.examples).amax(1)
            score = score.maximum(OUTSIDER_THRESHOLD + EXAMPLE_SLOPE * (nearest_example - nearest_centre))
        return score


class SourceExpert(nn.Module):
    """A classifier for the images of one foreign source, and a gate that recognises each of them on its own.

    It is linear like the head, on the head's `u` and `z` of the features less the source's offset.
    """

    def __init__(self, width: int, rank: int, n_classes: int) -> None:
        super().__init__()
        self.gate = nn.Buffer(torch.zeros(width))
        self.gate_bias = nn.Buffer(torch.zeros(()))
        self.offset = nn.Buffer(torch.zeros(width))
        self.direct = nn.Buffer(torch.zeros(width, n_classes))
        self.weight = nn.Buffer(torch.zeros(rank, n_classes))
        self.bias = nn.Buffer(torch.zeros(n_classes))

    def forward(self, units: Tensor) -> Tensor:
        """The probability (images, 1) that each image is of this source, from the head's `u`."""
        return torch.sigmoid(units @ self.gate[:, None] + self.gate_bias)


class ProbeHead(nn.Module):
    """Logits from the encoders' concatenated raw features. No image's logits depend on its batch.

    The features come in blocks. Let `u` be each block at unit length, and `z` each block's whitened
    `(u - centre) @ projection` at unit length again. The logits are `u @ direct + z @ weight + bias`.
    To the extent that an image is of a foreign source, they are those of that source's expert instead.

    Args:
        widths: The size of `u` for each block.
        ranks: The size of `z` for each block. A block's projection is the first `rank` columns of its rows.
        n_classes: The number of logits.
        examples: How many examples of "none of these" the outlier detector holds, or None for no detector.
        patches: The arguments of a `PatchHead`, if the features end with an image's patches.
        sources: The number of `SourceExpert`s.
    """

    def __init__(
        self,
        widths: Sequence[int],
        ranks: Sequence[int],
        n_classes: int,
        examples: int | None = None,
        patches: dict[str, Any] | None = None,
        sources: int = 0,
    ) -> None:
        super().__init__()
        self.widths = list(widths)
        self.ranks = list(ranks)
        self.n_classes = n_classes
        self.centre = nn.Buffer(torch.zeros(sum(widths)))
        self.projection = nn.Buffer(torch.zeros(sum(widths), max(ranks)))
        self.direct = nn.Buffer(torch.zeros(sum(widths), n_classes))
        self.weight = nn.Buffer(torch.zeros(sum(ranks), n_classes))
        self.bias = nn.Buffer(torch.zeros(n_classes))
        self.guard: OutlierDetector | None = None
        if examples is not None:
            self.guard = OutlierDetector(sum(widths), sum(ranks), n_classes, examples)
        experts = [SourceExpert(sum(widths), sum(ranks), n_classes) for _ in range(sources)]
        self.sources = nn.ModuleList(experts)
        self.patches = PatchHead(**patches) if patches else None

    def config(self) -> dict[str, Any]:
        """The JSON arguments that build a head of this shape."""
        config: dict[str, Any] = {"widths": self.widths, "ranks": self.ranks, "n_classes": self.n_classes}
        if self.guard:
            config["examples"] = self.guard.examples.shape[1]
        if self.patches:
            config["patches"] = self.patches.config()
        if self.sources:
            config["sources"] = len(self.sources)
        return config

    def forward(self, features: Tensor) -> Tensor:
        logits = self.whole_image_logits(features)
        if self.patches is None:
            return logits
        logits = self.patches.whole_weight * logits + self.patches(features[:, sum(self.widths) :])
        if not self.sources:
            return logits
        return logits * self.patches.shifted_scale ** self.shift_gate(features)

    def whole_image_logits(self, features: Tensor) -> Tensor:
        units, _, logits = self._stages(features)
        for expert in reversed(list(self.sources)):  # so that the first prevails where two gates are open
            assert isinstance(expert, SourceExpert)
            u, z, _ = self._stages(units - expert.offset)
            gate = expert(units)
            logits = (1 - gate) * logits + gate * (u @ expert.direct + z @ expert.weight + expert.bias)
        return logits

    def is_shifted(self, features: Tensor) -> Tensor:
        """A mask (images,) of those that are likely to be of one of the foreign sources."""
        return self.shift_gate(features)[:, 0] > 0.5

    def shift_gate(self, features: Tensor) -> Tensor:
        """The most open of the experts' gates (images, 1)."""
        units, _, _ = self._stages(features)
        gates = [units.new_zeros(len(units), 1), *(expert(units) for expert in self.sources)]
        return torch.cat(gates, 1).amax(1, keepdim=True)

    def outsider_scores(self, features: Tensor) -> Tensor:
        """Out-of-distribution scores (images,), which are NaN if the head has no detector."""
        if self.guard is None:
            return features.new_full((len(features),), torch.nan)
        return self.guard(*self._stages(features))

    def _stages(self, features: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        features = features.to(self.bias.dtype)
        units, projected = [], []
        start = 0
        for width, rank in zip(self.widths, self.ranks, strict=True):
            block = slice(start, start + width)
            unit = normalize(features[:, block], dim=1)
            whitened = (unit - self.centre[block]) @ self.projection[block, :rank]
            units.append(unit)
            projected.append(normalize(whitened, dim=1, eps=MIN_PROJECTED_NORM))
            start += width
        u, z = torch.cat(units, 1), torch.cat(projected, 1)
        return u, z, u @ self.direct + z @ self.weight + self.bias
