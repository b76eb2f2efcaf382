"""DebiasPL (Wang et al., 2022): remove the model's bias towards some classes from its pseudo-labels."""

import torch
from torch import Tensor, nn

from vlssl.methods.base import Setup


class Debias(nn.Module):
    """Tracks p̄, the moving mean of the weak view's probabilities. `strength` scales the margin log p̄."""

    class_probs: Tensor

    def __init__(self, setup: Setup, strength: float) -> None:
        super().__init__()
        self.strength = strength
        self.rate = 1 - setup.momentum(None)
        self.register_buffer("class_probs", torch.full((setup.classes,), 1 / setup.classes))

    def margin(self) -> Tensor:
        """strength · log p̄, of shape (classes,). The weak logits lose it, and the strong logits gain it."""
        return self.strength * self.class_probs.clamp_min(1e-12).log()

    def forward(self, probs: Tensor) -> Tensor:
        """Update p̄ from `probs` (images, classes), and return them debiased."""
        self.class_probs.lerp_(probs.mean(0), self.rate)
        return (probs.log() - self.margin()).softmax(1)
