"""The training loop."""

import time
from collections.abc import Callable, Iterator
from contextlib import closing
from functools import partial
from itertools import islice
from pathlib import Path

import torch
from accelerate import Accelerator
from torch.optim.lr_scheduler import LambdaLR

from vlssl.data.batches import Batch
from vlssl.runtime.allocator import keeping_freed_memory
from vlssl.runtime.console import progress_bar, say
from vlssl.runtime.errors import VlsslError
from vlssl.training.build import Trainer
from vlssl.training.checkpoints import Checkpointer
from vlssl.training.launch import distribute
from vlssl.training.loader import load_batches
from vlssl.training.lost_images import DataLost, ImageAudit, raise_on_all_processes
from vlssl.training.metrics import MetricsLogger, MetricsRow
from vlssl.training.optimiser import schedule
from vlssl.training.periodic_evaluation import evaluate
from vlssl.training.progress import TrainingProgress
from vlssl.training.recipe import Recipe
from vlssl.training.replay import Replay
from vlssl.training.step import Backward, eager_backward, take_step
from vlssl.training.stopping import StopRequests, deferred_signals


def run_steps(
    recipe: Recipe, trainer: Trainer, accelerator: Accelerator, metrics: MetricsLogger, audit: ImageAudit
) -> None:
    """Train from `trainer.state.step` to the end.

    Raises:
        SystemExit: After a signal, with its usual status. The last step is in a checkpoint.
        DataLost: If the run cannot do without images that have gone. The last step is in a checkpoint.
    """
    settings, state = recipe.train, trainer.state
    device = state.predictor.device
    lr_factor = partial(
        schedule, steps=settings.steps, warmup=settings.warmup_steps, shape=recipe.optimizer.schedule
    )
    scheduler = LambdaLR(state.optimiser, lr_factor, last_epoch=state.step - 1)
    backward = _backward(trainer, accelerator, settings.accumulate)
    checkpointer = Checkpointer(Path(recipe.output) / "checkpoints", state, before_saving=metrics.flush)
    loader = load_batches(trainer.batches, range(state.step, settings.steps), settings.workers, device)
    clock = cost_clock(device)
    start_time = time.monotonic() - state.seconds

    with deferred_signals() as stop, keeping_freed_memory(), progress_bar() as bar, closing(loader):
        progress = TrainingProgress(bar, state.step, settings.steps)
        try:
            while state.step < settings.steps:
                step = state.step + 1
                evaluates = _is_due(step, settings.eval_every, settings.steps)
                if evaluates:  # before the update, so that a run that stops here has missed no evaluation
                    audit.check(whole_pool=False)

                step_began = clock()
                batches = _next_batches(loader, settings.accumulate, stop)
                if stop.signal:
                    break
                row: MetricsRow = {"step": step, "lr": recipe.optimizer.lr * lr_factor(state.step)}
                outputs = take_step(
                    state, backward, iter(batches), settings.accumulate, recipe.optimizer.clip
                )
                scheduler.step()
                state.cost += clock() - step_began

                try:
                    if evaluates:
                        row |= evaluate(trainer, audit, settings)
                finally:
                    metrics.add(row, outputs)
                state.seconds = time.monotonic() - start_time
                progress.show(step, metrics.latest)

                if _is_due(step, settings.save_every, settings.steps):
                    checkpointer.save()
                    audit.check(whole_pool=False)
        except DataLost:
            checkpointer.save()
            raise
        checkpointer.save()
        stop.exchange(failed=False)  # a signal may have come during the last step

    if stop.signal:
        say(f"Stopped and saved at step {state.step:,}. Run the same command to resume.")
        audit.check()
        raise SystemExit(128 + stop.signal)


def cost_clock(device: torch.device) -> Callable[[], float]:
    """What a step's cost is measured in: the seconds of all threads on a CPU, and otherwise wall time."""
    return time.process_time if device.type == "cpu" else time.monotonic


def _backward(trainer: Trainer, accelerator: Accelerator, micro_batches: int) -> Backward:
    objective = distribute(trainer.state.objective.train(), accelerator)
    if trainer.state.objective.bucket is None:  # every shape is fixed
        return Replay(trainer.state, micro_batches)
    return eager_backward(trainer.state, objective, micro_batches)


def _is_due(step: int, interval: int | None, last_step: int) -> bool:
    return interval is not None and (step % interval == 0 or step == last_step)


def _next_batches(loader: Iterator[Batch], micro_batches: int, stop: StopRequests) -> list[Batch]:
    """The batches of one step. Meanwhile the processes tell each other whether to stop.

    All are loaded before any is used, so if one process cannot load its batches, all stop between two steps.
    """
    batches: list[Batch] = []
    failure = None
    try:
        batches = list(islice(loader, micro_batches))
    except VlsslError as error:
        failure = str(error)
    if stop.exchange(failed=failure is not None):
        raise_on_all_processes(failure)
    return batches
