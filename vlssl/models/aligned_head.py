"""The head of a student that projects its features into an image-text model's space."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from vlssl.models.heads import LinearHead, standardised

TEXT_SCALE = 20.0  # the usual factor from centred vectors' cosines to logits
RIDGE_PENALTY = 1.0  # for centred features of mean length 1


class AlignedHead(LinearHead):
    """logits = scale · cos(projection(features), centred text of the class) + a linear classifier.

    The linear part is the *residual*. It separates classes whose names are wrong or nearly the same, and so
    spares the projection from doing that. Names that are given at prediction use the projection alone.

    Args:
        width: Of the features.
        classes: The number of logits.
        text_width: Of the texts' embeddings.
        scale: Multiplies the cosines. With 0 the head classifies as a `LinearHead` does.
    """

    def __init__(self, width: int, classes: int, text_width: int, scale: float) -> None:
        super().__init__(width, classes)
        self.scale = scale
        self.projection = nn.Linear(width, text_width)
        self.text_centre = nn.Buffer(torch.zeros(text_width))
        self.texts = nn.Buffer(torch.zeros(classes, text_width))

    @classmethod
    def for_bank(cls, width: int, bank: Tensor, scale: float, residual: bool = True) -> "AlignedHead":
        """A head for the texts `bank` (classes, text width). With a `scale`, the residual starts at 0."""
        head = cls(width, len(bank), bank.shape[1], scale)
        head.text_centre.copy_(F.normalize(bank, dim=1).mean(0))
        head.texts.copy_(head.centred_texts(bank))
        if scale:
            for parameter in (head.weight, head.bias):
                nn.init.zeros_(parameter).requires_grad_(residual)
        return head

    def config(self) -> dict[str, Any]:
        return {
            "width": self.in_features,
            "classes": self.out_features,
            "text_width": self.projection.out_features,
            "scale": self.scale,
        }

    def embed(self, features: Tensor) -> Tensor:
        """Unit vectors (images, text width) for `features` (images, width)."""
        return F.normalize(self.projection(features), dim=1)

    def centred_texts(self, texts: Tensor) -> Tensor:
        """Unit vectors in the space of `embed`, for a text model's embeddings (texts, text width).

        The centre is always that of the trained classes, so no text's vector depends on the others.
        """
        return F.normalize(F.normalize(texts, dim=1) - self.text_centre, dim=1)

    def text_logits(self, features: Tensor) -> Tensor:
        return self.scale * self.embed(features) @ self.texts.T

    def forward(self, features: Tensor) -> Tensor:
        return self.text_logits(features) + super().forward(features)


def centred_embeddings(embeddings: Tensor) -> Tensor:
    """Unit vectors (images, width) less their mean, which says nothing of an image's class."""
    units = F.normalize(embeddings, dim=1)
    return F.normalize(units - units.mean(0), dim=1)


@torch.no_grad()
def fit_projection(projection: nn.Linear, features: Tensor, targets: Tensor) -> None:
    """Ridge regression from `features` (images, width) to `targets` (images, text width), in place.

    Only the direction of its output counts, so the weights are scaled to the size of those that they replace.
    The regression's own are so small that a few steps of Adam would erase them.
    """
    inputs, centre, length = standardised(features)
    targets = targets.cpu().double()
    gram = inputs.T @ inputs + RIDGE_PENALTY * torch.eye(inputs.shape[1], dtype=inputs.dtype)
    weight = torch.linalg.solve(gram, inputs.T @ targets).T / length
    if not weight.any():  # all of the images are the same
        return
    bias = targets.mean(0) - weight @ centre
    gain = projection.weight.cpu().norm() / weight.norm()
    projection.load_state_dict({"weight": (gain * weight).float(), "bias": (gain * bias).float()})
