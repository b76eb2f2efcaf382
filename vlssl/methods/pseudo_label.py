"""Pseudo-Label (Lee, 2013): one weak view is both teacher and student."""

from torch import Tensor

from vlssl.data.view_makers import Use, View
from vlssl.methods.base import Targets
from vlssl.methods.fixmatch import FixMatch


class PseudoLabel(FixMatch):
    """L_u = ramp · mean([max p ≥ τ] · CE(z, ŷ)), with p and z from the same pass."""

    views = {"weak": View(Use.EARLY)}
    student_view = "weak"

    def loss(self, logits: Tensor, targets: Targets, step: int) -> Tensor:
        return self.setup.ramp(step) * super().loss(logits, targets, step)
