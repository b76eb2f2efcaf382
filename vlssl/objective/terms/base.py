"""What a loss term is, if a section of the recipe turns it on."""

from typing import ClassVar

from torch import Tensor, nn

from vlssl.methods.base import Setup, Step, Targets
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


def join_by_name(*groups: dict[str, Tensor]) -> dict[str, Tensor]:
    """The entries of all `groups`, in order. A repeated name is refused, since one entry would be lost."""
    joined: dict[str, Tensor] = {}
    for group in groups:
        for name, value in group.items():
            if name in joined:
                raise VlsslError(f"Two loss terms or statistics are called {name!r}. Rename one of them.")
            joined[name] = value
    return joined
