"""The labelled and the unlabelled classification losses of FixMatch (Sohn et al., 2020)."""

import torch
import torch.nn.functional as F
from torch import Tensor

from vlssl.data.view_makers import WITH_GRADIENT
from vlssl.methods.base import Targets
from vlssl.objective.debias import Debias
from vlssl.objective.forward_passes import ForwardPasses
from vlssl.objective.terms.base import join_by_name
from vlssl.objective.validation import MethodHooks


def labelled_loss(step: ForwardPasses) -> dict[str, Tensor]:
    """L_s = CE(z(weak x), y). It is absent if the method makes that term from a pass of its own."""
    if step.views["labelled"].use not in WITH_GRADIENT:
        return {}
    return {"labelled": F.cross_entropy(step.outputs["labelled"].logits, step.labels)}


def unlabelled_loss(
    step: ForwardPasses, targets: Targets, method: MethodHooks, weight: float, debias: Debias | None
) -> dict[str, Tensor]:
    """λ_u · L_u on the student view, and the method's `extra_losses` on the same logits.

    By default L_u = mean(w · CE(z(strong u), ŷ)). With TA-FixMatch's token edits it becomes
    λ · L_u(edited tokens) + (1 − λ) · L_u(plain tokens).

    Args:
        step: The batch, after all of its forward passes.
        targets: The pseudo-labels ŷ and their weights w.
        method: Supplies the form of L_u.
        weight: λ_u.
        debias: Adds DebiasPL's margin to the student's logits, if given.
    """
    if not method.student_view:
        return {}

    def student_logits(view: str) -> Tensor:
        logits = step.outputs[view].logits
        return logits + debias.margin() if debias else logits

    logits = student_logits(method.student_view)
    loss = method.loss(logits, targets, step.number)
    if step.edits and method.student_view == "strong":
        edited_loss = method.loss(student_logits("edited"), targets, step.number)
        step.logged |= {"loss_plain": loss, "loss_edited": edited_loss}
        loss = torch.lerp(loss, edited_loss, step.edits.weight)
    extra = method.extra_losses(logits, targets)
    return join_by_name({"unlabelled": weight * loss}, extra)


def method_losses(
    step: ForwardPasses, targets: Targets, method: MethodHooks, weight: float
) -> dict[str, Tensor]:
    """The method's `further_losses`. `weight` is λ_u, and multiplies those whose name begins "unlabelled"."""
    terms = method.further_losses(step, targets)
    return {name: weight * term if name.startswith("unlabelled") else term for name, term in terms.items()}
