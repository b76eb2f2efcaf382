"""Π-Model (Laine and Aila, 2017): two weak views should get the same probabilities."""

import torch
import torch.nn.functional as F
from torch import Tensor

from vlssl.data.view_makers import Use, View
from vlssl.methods.base import Method, Targets


class PiModel(Method):
    """L_u = ramp · the mean squared difference between the two views' probabilities."""

    views = {"weak": View(Use.TEACHER), "second_weak": View()}
    student_view = "second_weak"
    default_weight = 10.0
    gives_pseudo_labels = False

    def select(self, probs: Tensor, index: Tensor, step: int) -> Targets:
        return Targets(probs.argmax(1), torch.ones_like(probs[:, 0]), probs)

    def loss(self, logits: Tensor, targets: Targets, step: int) -> Tensor:
        assert targets.soft is not None
        return self.setup.ramp(step) * F.mse_loss(logits.softmax(1), targets.soft)
