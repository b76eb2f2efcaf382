"""VAT (Miyato et al., 2018): keep the prediction under the small change of the image that most alters it."""

import torch
import torch.nn.functional as F
from torch import Tensor

from vlssl.methods import (
    Count,
    Method,
    Positive,
    Probability,
    Setup,
    Step,
    Targets,
    Use,
    View,
    Weight,
    confident,
)

CIFAR_LENGTH = (3 * 32 * 32) ** 0.5  # of a standardised image, for which the radius of 6 was chosen


def _unit(rows: Tensor) -> Tensor:
    """Each image of `rows` (images, ...) scaled to length 1."""
    return F.normalize(rows.flatten(1), dim=1, eps=1e-30).view_as(rows)


class VAT(Method):
    """L_u = KL(p(x) ‖ p(x + r)) for the adversarial r, with entropy minimisation.

    Args:
        radius: ε, the length of r in standardised pixels.
        probe_radius: ξ, the length of the random step at which the direction of r is estimated.
        entropy_weight: Multiplies the entropy of p(x).
        ramp: The share of the run over which L_u rises from 0.
        ease_in: The steps over which both terms rise from 0.
    """

    views = {"weak": View(Use.EARLY)}
    student_view = None
    gives_pseudo_labels = False

    def __init__(
        self,
        setup: Setup,
        *,
        radius: Positive = 6.0,
        probe_radius: Positive = 1.0,
        entropy_weight: Weight = 0.06,
        ramp: Probability = 0.4,
        ease_in: Count | None = None,
    ) -> None:
        super().__init__(setup)
        self.radius = radius
        self.probe_radius = probe_radius
        self.entropy_weight = entropy_weight
        self.ramp = ramp
        self.ease_in = (ease_in or 0) / setup.steps  # as a share of the run, which may be above 1

    def select(self, probs: Tensor, index: Tensor, step: int) -> Targets:
        return confident(probs, 0, soft=probs)

    def further_losses(self, step: Step, targets: Targets) -> dict[str, Tensor]:
        """KL(p(x) ‖ p(x + r)) and the entropy of p(x). r, shaped as x, comes from one power iteration."""
        assert targets.soft is not None
        inputs = step.pixels("weak")
        log_probs = step.seen["weak"].logits.log_softmax(1)
        scale = inputs.norm(dim=1, keepdim=True) / CIFAR_LENGTH if self.setup.cached else step.pixel_scale
        # One step of the power method. ∂KL/∂logits is q − p, here scaled up so that float16 keeps it.
        probe = (self.probe_radius * _unit(torch.randn_like(inputs))).requires_grad_()
        logits = step.run(inputs + scale * probe).logits
        slope = logits.detach().softmax(1) - targets.soft
        (gradient,) = torch.autograd.grad(logits, probe, slope / slope.abs().max().clamp_min(1e-30))
        attacked = step.run(inputs + scale * self.radius * _unit(gradient.nan_to_num(0, 0, 0))).logits
        divergence = F.kl_div(attacked.log_softmax(1), targets.soft, reduction="batchmean")
        ease = self.setup.ramp(step.number, self.ease_in)
        return {
            "unlabelled": ease * self.setup.ramp(step.number, self.ramp) * divergence,
            "entropy": -ease * self.entropy_weight * (log_probs.exp() * log_probs).sum(1).mean(),
        }
