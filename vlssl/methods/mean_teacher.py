"""Mean Teacher (Tarvainen and Valpola, 2017): agree with a moving average of one's own weights."""

import torch.nn.functional as F
from torch import Tensor

from vlssl.methods import Method, Momentum, Probability, Setup, Targets, Use, View, confident


class MeanTeacher(Method):
    """L_u = the mean squared difference between the student's and the averaged teacher's probabilities.

    Args:
        momentum: The decay of the teacher's weights, or None to suit the run's length.
        ramp: The share of the run over which L_u rises from 0.
    """

    views = {"weak": View(Use.TEACHER), "second_weak": View()}
    student_view = "second_weak"
    default_weight = 50.0
    gives_pseudo_labels = False

    def __init__(self, setup: Setup, *, momentum: Momentum | None = None, ramp: Probability = 0.4) -> None:
        super().__init__(setup)
        self.teacher_decay = setup.momentum(momentum)
        self.ramp = ramp

    def select(self, probs: Tensor, index: Tensor, step: int) -> Targets:
        return confident(probs, 0, soft=probs)

    def loss(self, logits: Tensor, targets: Targets, step: int) -> Tensor:
        assert targets.soft is not None
        return self.setup.ramp(step, self.ramp) * F.mse_loss(logits.softmax(1), targets.soft)
