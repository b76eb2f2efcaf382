"""Alignment of the student's projection with an image-text model's embedding of the same image."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from vlssl.methods.base import Seen, Setup, Targets
from vlssl.models.aligned_head import AlignedHead
from vlssl.objective.forward_passes import ForwardPasses
from vlssl.objective.terms.base import PoolTerm


class EmbeddingAlignment(PoolTerm):
    """L = mean (1 − cos(projection(features), e)).

    Args:
        setup: The run.
        embeddings: e, the teacher's centred unit vectors (pool images, text width).
        heads: Those whose projections are aligned: the model's, and any that a method saves in its place.
        weight: Multiplies the loss.
    """

    replayable = True

    def __init__(
        self, setup: Setup, embeddings: Tensor, heads: Sequence[AlignedHead], *, weight: float
    ) -> None:
        super().__init__(setup)
        self.embeddings = nn.Buffer(embeddings, persistent=False)
        self.heads = list(heads)  # no submodules, because the model and the method own them
        self.weight = weight

    def forward(self, step: ForwardPasses, targets: Targets) -> dict[str, Tensor]:  # type: ignore[override]
        wanted = self.embeddings[step.index]

        def distance(seen: Seen) -> Tensor:
            cosines = [(head.embed(seen.features) * wanted).sum(1) for head in self.heads]
            return 1 - torch.stack(cosines).mean()

        return {"alignment": self.weight * self.on_student_view(step, distance)}
