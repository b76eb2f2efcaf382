"""The forward and backward pass, recorded once as a CUDA graph and replayed for every batch.

The optimiser stays outside the graph. It is a few fused kernels, which the host queues while the graph runs,
and so the schedule, clipping, loss scaling and averaging are the eager step's own code.
"""

from collections.abc import Callable, Iterable
from dataclasses import replace

import torch
from torch import Tensor

from vlssl.data.batches import Batch
from vlssl.methods import Method, Targets
from vlssl.objective.loss import StepOutput
from vlssl.objective.seeding import seed_network
from vlssl.objective.terms.base import LossTerm
from vlssl.runtime import processes
from vlssl.training.state import TrainState
from vlssl.training.step import eager_backward

WARM_UPS = 3  # passes that compile, and let the libraries choose their kernels, before the recording


def why_not_replayable(
    losses: Iterable[type[Method | LossTerm]], device: torch.device, checkpoints_gradients: bool = False
) -> str | None:
    """The reason why a step cannot be replayed as a CUDA graph, or None if it can.

    Args:
        losses: The classes of the method and of any added terms.
        device: Where the run trains.
        checkpoints_gradients: Whether `train.gradient_checkpointing` is on.
    """
    for loss in losses:
        if not vars(loss).get("replayable"):  # never inherited: a subclass may add a read from the device
            return f"{loss.__name__} makes choices on the host"
    if checkpoints_gradients:
        return "gradient checkpointing reads the random generator's state"
    if processes.count() > 1:
        return "a launch of several processes exchanges rows within the step"
    return None if device.type == "cuda" else f"it needs an NVIDIA GPU, and the device is {device.type}"


def capture_graph(work: Callable[[], None], device: torch.device) -> Callable[[], None]:
    """Run `work` a few times, capture it as a CUDA graph, and return the function that replays it."""
    graph = torch.cuda.CUDAGraph()
    stream = torch.cuda.Stream(device)
    with torch.cuda.device(device):
        stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(stream):
            for _ in range(WARM_UPS):
                work()
        # The loader's thread pins memory meanwhile, which the default mode would take for a fault.
        with torch.cuda.graph(graph, stream=stream, capture_error_mode="thread_local"):
            work()
    return graph.replay


class Replay:
    """A `Backward` for an objective that skips no image.

    A graph reads and writes fixed memory, so each batch is copied in and each result is copied out.
    """

    def __init__(self, state: TrainState, micro_batches: int) -> None:
        self._state = state
        self._micro_batches = micro_batches
        self._launch: Callable[[], None] | None = None
        self._batch: Batch
        self._output: StepOutput
        self._gradients: list[Tensor | None]

    def __call__(self, batch: Batch) -> StepOutput:
        batch = replace(batch, views={name: batch.views[name] for name in self._state.objective.views})
        if self._launch is None:
            self._launch = self._record(batch)
            seed_network(batch)
        for fixed, given in zip(self._batch.tensors(), batch.tensors(), strict=True):
            fixed.copy_(given)
        self._launch()
        for parameter, gradient in zip(self._state.parameters, self._gradients, strict=True):
            if parameter.grad is not None and gradient is not None:
                parameter.grad += gradient
            elif gradient is not None:
                parameter.grad = gradient if self._micro_batches == 1 else gradient.clone()
        loss, statistics, index, targets, confidence, student = self._output
        return StepOutput(
            loss.clone(),
            {name: value.clone() for name, value in statistics.items()},
            batch.index if index is not None else None,
            targets and Targets(targets.labels.clone(), targets.weights.clone()),
            None if confidence is None else confidence.clone(),
            None if student is None else student.clone(),
        )

    def _record(self, batch: Batch) -> Callable[[], None]:
        """Recording trains nothing: thresholds and BatchNorm's statistics are put back afterwards."""
        state = self._state
        backward = eager_backward(state, state.objective, self._micro_batches)
        self._batch = batch.map(Tensor.clone)
        backup = [(buffer, buffer.clone()) for buffer in state.objective.buffers()]

        def work() -> None:
            self._output = backward(self._batch)
            self._gradients = [parameter.grad for parameter in state.parameters]
            state.optimiser.zero_grad()

        launch = capture_graph(work, batch.labels.device)
        for buffer, value in backup:
            buffer.copy_(value)
        return launch
