"""An example from the guide to adding a method, as users have copied it."""

import torch

from vlssl.methods import Method, Setup, Targets


class Margin(Method):
    def __init__(self, setup: Setup, *, factor: float = 1.0) -> None:
        super().__init__(setup)
        self.factor = factor
        self.register_buffer("usual", torch.tensor(0.0))

    def select(self, probs, index, step):
        top = probs.topk(2)
        margin = top.values[:, 0] - top.values[:, 1]
        self.usual.lerp_(margin.mean(), 0.1)
        weights = (margin >= self.factor * self.usual).to(probs.dtype)
        return Targets(top.indices[:, 0], weights)

    def statistics(self):
        return {"usual_margin": self.usual}
