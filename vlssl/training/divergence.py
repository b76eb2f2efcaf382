"""Whether a run has diverged, judged by its training loss and its own labelled images."""

import math
from collections.abc import Sequence

import torch.nn.functional as F
from torch import Tensor

from vlssl.runtime.errors import VlsslError

# Both are multiples of the loss that the run began with.
EXPLODED = 20  # a run whose loss got this high has diverged if it ends near chance
BEYOND_USE = 1000  # a model with this loss has diverged, whatever its accuracy
SPIKE_STEPS = 2  # a loss that exploded in no more steps than this only spiked


def diverged(step: int, what: str) -> VlsslError:
    """The error for a diverged run. `what` says how that showed, as in "Its outputs are NaN"."""
    return VlsslError(
        f"The run diverged, so no model is saved. {what} at step {step}. Any earlier checkpoint is intact. "
        "Start a new run with a lower optimizer.lr, with optimizer.clip=1, or with train.precision=fp32."
    )


def check_converged(step: int, losses: Sequence[float], logits: Tensor, labels: Tensor) -> None:
    """Refuse a model whose loss exploded and that has not recovered. One that has learnt little passes.

    `losses` holds each step's labelled loss. `logits` (images × classes) and `labels` (images) are those of
    labelled training images, under the weights of `step`.
    """
    if logits.softmax(1).isnan().any():
        raise diverged(step, "Its outputs are NaN")
    first_loss = max([math.log(logits.shape[1]), *losses[:1]])
    loss = float(F.cross_entropy(logits, labels))
    accuracy = float((logits.argmax(1) == labels).float().mean())
    chance = int(labels.bincount().max()) / len(labels)  # of always answering the commonest class

    exploded_steps = sum(step_loss > EXPLODED * first_loss for step_loss in losses)
    exploded = exploded_steps > SPIKE_STEPS or loss > EXPLODED * first_loss
    near_chance = accuracy < min(2 * chance, (1 + chance) / 2)
    if loss > BEYOND_USE * first_loss or (exploded and near_chance):
        raise diverged(
            step,
            f"The loss rose from {first_loss:.3g} to {max([loss, *losses]):.3g}. On its own labelled images "
            f"the model has a loss of {loss:.3g} and {accuracy:.0%} accuracy",
        )
