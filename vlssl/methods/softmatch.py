"""SoftMatch (Chen et al., 2023): weigh every pseudo-label by a truncated Gaussian of its confidence."""

from typing import Annotated

import torch
import torch.nn.functional as F
from pydantic import Field
from torch import Tensor

from vlssl.methods.base import Method, Momentum, Setup, Targets


class SoftMatch(Method):
    """w = exp(−min(c − μ, 0)² · n² / 2σ²), where c is the confidence after aligning to even classes.

    Args:
        momentum: Of μ, σ² and the mean probabilities, or None to suit the run's length.
        n_sigma: n.
    """

    replayable = True
    class_probs: Tensor  # the moving mean of the probabilities
    mean: Tensor  # μ
    variance: Tensor  # σ²

    def __init__(
        self, setup: Setup, *, momentum: Momentum | None = None, n_sigma: Annotated[float, Field(gt=0)] = 2.0
    ) -> None:
        super().__init__(setup)
        self.rate = 1 - setup.momentum(momentum)
        self.n_sigma = n_sigma
        self.register_buffer("class_probs", torch.zeros(setup.classes))  # zeros until the first batch
        self.register_buffer("mean", torch.tensor(1 / setup.classes))
        self.register_buffer("variance", torch.tensor(1.0))

    def select(self, probs: Tensor, index: Tensor, step: int) -> Targets:
        """Update μ and σ² from `probs` (images, classes), and weigh each pseudo-label by its confidence."""
        batch = probs.mean(0)
        self.class_probs.copy_(
            torch.where(self.class_probs.any(), self.class_probs.lerp(batch, self.rate), batch)
        )
        aligned = probs * (1 / self.setup.classes + 1e-6) / (self.class_probs + 1e-6)
        confidence = F.normalize(aligned, p=1, dim=1).amax(1)
        self.mean.lerp_(confidence.mean(), self.rate)
        if len(confidence) > 1:
            self.variance.lerp_(confidence.var(), self.rate)
        shortfall = (confidence - self.mean).clamp_max(0) * self.n_sigma
        weights = (-shortfall.square() / (2 * self.variance).clamp_min(1e-30)).exp()
        return Targets(probs.argmax(1), weights)

    def statistics(self) -> dict[str, Tensor]:
        return {"threshold": self.mean}
