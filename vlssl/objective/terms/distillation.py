"""Knowledge distillation (Hinton et al., 2015) from the probe's soft labels."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from vlssl.methods.base import Seen, Setup, Targets
from vlssl.objective.forward_passes import ForwardPasses
from vlssl.objective.terms.base import PoolTerm


class Distillation(PoolTerm):
    """L = T² · mean KL(p^(1/T) ‖ softmax(z / T)), with the teacher's p^(1/T) renormalised.

    Args:
        setup: The run.
        probabilities: p, of shape (pool images, classes).
        weight: Multiplies the loss.
        temperature: T.
    """

    replayable = True

    def __init__(self, setup: Setup, probabilities: Tensor, *, weight: float, temperature: float) -> None:
        super().__init__(setup)
        self.probabilities = nn.Buffer(probabilities, persistent=False)
        self.weight = weight
        self.temperature = temperature

    def pseudo_labels(self, index: Tensor) -> tuple[Targets, Tensor]:
        """The teacher's likeliest class for the pool images `index`, with weight 1, and its probability."""
        confidence, labels = self.probabilities[index].max(1)
        return Targets(labels, torch.ones_like(confidence)), confidence

    def forward(self, step: ForwardPasses, targets: Targets) -> dict[str, Tensor]:  # type: ignore[override]
        soft_labels = (self.probabilities[step.index].log() / self.temperature).softmax(1)

        def divergence(seen: Seen) -> Tensor:
            log_probs = (seen.logits / self.temperature).log_softmax(1)
            return F.kl_div(log_probs, soft_labels, reduction="batchmean")

        return {"distillation": self.weight * self.temperature**2 * self.on_student_view(step, divergence)}
