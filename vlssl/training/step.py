"""One update of the weights."""

from collections.abc import Callable, Iterator
from contextlib import nullcontext
from typing import Any

import torch

from vlssl.data.batches import Batch
from vlssl.objective.loss import StepOutput
from vlssl.objective.seeding import seed_network
from vlssl.runtime import processes
from vlssl.training.state import TrainState

# Adds a batch's part of the step's gradient to the parameters'.
Backward = Callable[[Batch], StepOutput]


def eager_backward(state: TrainState, model: Any, micro_batches: int) -> Backward:
    """`model` is the objective, or the objective as Accelerate wrapped it."""

    def backward(batch: Batch) -> StepOutput:
        defers_exchange = batch.micro_batch < micro_batches - 1 and processes.count() > 1
        with model.no_sync() if defers_exchange else nullcontext():
            output: StepOutput = model(batch)
            # Naming the inputs stops the pass at the last parameter, short of any tokens that were scored.
            state.scaler.scale(output.loss / micro_batches).backward(inputs=state.parameters)
        return output._replace(loss=output.loss.detach())

    return backward


def take_step(
    state: TrainState, backward: Backward, batches: Iterator[Batch], micro_batches: int, clip: float | None
) -> list[StepOutput]:
    """Accumulate the gradients of the next `micro_batches` batches, clip their norm to `clip`, and update."""
    outputs = []
    for _ in range(micro_batches):
        batch = next(batches)
        seed_network(batch)
        state.objective.before_step(batch)
        outputs.append(backward(batch))
    if clip:
        state.scaler.unscale_(state.optimiser)
        torch.nn.utils.clip_grad_norm_(state.parameters, clip)
    state.scaler.step(state.optimiser)
    state.scaler.update()
    state.optimiser.zero_grad()
    state.after_update()
    state.step += 1
    return outputs
