"""What a loss term is, if a section of the recipe turns it on."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import ClassVar

import torch
from torch import Tensor, nn

from vlssl.data.view_makers import WITH_GRADIENT, Use, View
from vlssl.methods.base import Seen, Setup, Step, Targets
from vlssl.objective.forward_passes import ForwardPasses
from vlssl.runtime.errors import VlsslError


class LossTerm(nn.Module):
    """A term that can be added to any method's loss. Keyword arguments of `__init__` are its section's keys.

    Its parameters learn with the head. They and its buffers are saved in checkpoints.
    """

    replayable: ClassVar[bool] = False  # as in `Method`

    def __init__(self, setup: Setup) -> None:
        super().__init__()
        self.setup = setup

    def forward(self, step: Step, targets: Targets) -> dict[str, Tensor]:
        """Scalar losses by name, already weighted. Each is logged as `loss_NAME`.

        Args:
            step: The batch, after all of its forward passes.
            targets: The method's pseudo-labels (images,) and their weights (images,).
        """
        raise NotImplementedError


class PoolTerm(LossTerm):
    """A term on a strong view of every unlabelled image, whatever the method selects."""

    def on_student_view(self, step: ForwardPasses, loss_of: Callable[[Seen], Tensor]) -> Tensor:
        """`loss_of` that view. With token edits, it is mixed with that of the edited pass, as L_u is."""
        loss = loss_of(step.outputs[pool_view(step.views)])
        if step.edits:
            return torch.lerp(loss, loss_of(step.outputs["edited"]), step.edits.weight)
        return loss


def pool_view(views: Mapping[str, View]) -> str:
    """The view that `PoolTerm`s read. It is "strong", unless a method has another use for that name."""
    view = views.get("strong")
    is_usable = view is None or (not view.labelled and view.use in WITH_GRADIENT)
    return "strong" if is_usable else "pool_strong"


def with_pool_view(views: Mapping[str, View]) -> dict[str, View]:
    """A method's `views`, with a pass for `PoolTerm`s. They share the method's strong pass if it has one."""
    name = pool_view(views)
    view = views.get(name, View(strong=True))
    return {**views, name: replace(view, use=Use.ALL) if view.use is Use.SELECTED else view}


def join_by_name(*groups: dict[str, Tensor]) -> dict[str, Tensor]:
    """The entries of all `groups`, in order. A repeated name is refused, since one entry would be lost."""
    joined: dict[str, Tensor] = {}
    for group in groups:
        for name, value in group.items():
            if name in joined:
                raise VlsslError(f"Two loss terms or statistics are called {name!r}. Rename one of them.")
            joined[name] = value
    return joined
