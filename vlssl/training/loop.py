"""The steps of a run."""

import math
import os
import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from itertools import islice
from pathlib import Path

import torch
from accelerate import Accelerator, DistributedDataParallelKwargs
from accelerate.tracking import WandBTracker
from rich.progress import Progress, TaskID
from torch.optim.lr_scheduler import LambdaLR

from vlssl.data.batches import Batch, Batches
from vlssl.models.predictions import NotFinite
from vlssl.runtime import processes
from vlssl.runtime.allocator import keeping_freed_memory
from vlssl.runtime.console import progress_bar, say
from vlssl.runtime.errors import VlsslError
from vlssl.storage.run_folder import read_record
from vlssl.training.batch_norm import recompute_statistics
from vlssl.training.checkpoints import Checkpoint, write_checkpoint
from vlssl.training.divergence import diverged
from vlssl.training.feed import feed
from vlssl.training.hidden_labels import Split
from vlssl.training.label_history import Recorder
from vlssl.training.lost_images import DataLost, ImageAudit
from vlssl.training.metrics import Metrics, Row
from vlssl.training.optimiser import schedule
from vlssl.training.recipe import flat_settings
from vlssl.training.recipe.settings import OptimizerSettings, TrainSettings
from vlssl.training.replay import Replay
from vlssl.training.state import State
from vlssl.training.step import Backward, eager_backward, take_step
from vlssl.training.stopping import Stop, deferred_signals


def _accelerator(trackers: list[str], folder: Path, device: torch.device) -> Accelerator:
    record = read_record(folder)
    wandb = {"id": record["id"], "resume": "allow", "name": folder.name, "dir": str(folder)}
    project = os.environ.get("WANDB_PROJECT") or "vlssl"
    accelerator = Accelerator(
        cpu=device.type == "cpu" and processes.count() > 1,
        device_placement=False,
        mixed_precision="no",  # the encoder casts for itself, which keeps the losses in float32
        log_with=[WandBTracker(project, **wandb) if name == "wandb" else name for name in trackers] or None,
        project_dir=str(folder),
        kwargs_handlers=[DistributedDataParallelKwargs(broadcast_buffers=False)],
    )
    if trackers:
        settings = {key: str(value) for key, value in flat_settings(record["recipe"]).items()}
        accelerator.init_trackers("vlssl", settings)
    return accelerator


def share_buffers(state: State) -> None:
    """BatchNorm's statistics are local to a process. Evaluation uses the first one's, as checkpoints do."""
    for buffer in state.learner.model.buffers() if processes.count() > 1 else ():
        torch.distributed.broadcast(buffer, 0)


def _raise_on_all(failure: str | None) -> None:
    """Every process calls this, with why it could not load its batches, or None."""
    for message in filter(None, processes.collect(failure)):
        raise DataLost(message)


def fit_batch_norm(state: State, batches: Batches, settings: TrainSettings) -> None:
    """Fit BatchNorm's statistics to the model's present weights, from the run's first batches."""
    encoder = state.learner.model.encoders[0]
    if settings.norm_batches and encoder.tuned_batch_norms():
        steps = range(math.ceil(settings.norm_batches / settings.accumulate))
        failure = None
        try:
            with closing(feed(batches, steps, settings.workers, state.predictor.device)) as fed:
                recompute_statistics(encoder, fed, state.learner.batch_norm_views())
        except VlsslError as error:
            failure = str(error)
        _raise_on_all(failure)
    share_buffers(state)


def cost_clock(device: torch.device) -> Callable[[], float]:
    """What a step's cost is measured in: on a CPU, the seconds of all its threads, and else the wall's."""
    return time.process_time if device.type == "cpu" else time.monotonic


def _accuracies(state: State, audit: ImageAudit) -> Row:
    row = {}
    for part in ("val", "test"):
        if len(images := audit.readable(part)):
            predicted = state.predictor.score(images)[1].argmax(1).numpy()
            row[f"{part}_accuracy"] = float((predicted == images.labels).mean())
    return row


def _evaluate(state: State, batches: Batches, audit: ImageAudit, settings: TrainSettings) -> Row:
    state.cost_at.append((state.step, round(state.cost, 2)))
    with state.averaged(), torch.compiler.set_stance("force_eager"):  # other shapes would compile again
        fit_batch_norm(state, batches, settings)
        try:
            row = audit.despite_losses(lambda: _accuracies(state, audit))
        except NotFinite as error:
            raise diverged(state.step, "Its outputs are NaN") from error
        if settings.select == "best":
            state.offer_best(row["val_accuracy"])
    return row


def _next_batches(fed: Iterator[Batch], parts: int, ask: Callable[[bool], Stop]) -> tuple[list[Batch], int]:
    """A step's batches, and the signal that any process has had, or 0.

    All are loaded before any is used, so if one process cannot load its own, all stop between two steps.
    """
    loaded, failure = [], None
    try:
        loaded = list(islice(fed, parts))
    except VlsslError as error:
        failure = str(error)
    stop = ask(failure is not None)
    if stop.failed:
        _raise_on_all(failure)
    return loaded, stop.signal


def _is_due(step: int, every: int | None, last: int) -> bool:
    return every is not None and (step % every == 0 or step == last)


def _status(row: Row) -> str:
    shown = {"loss_labelled": "labelled {:.2f}", "loss_unlabelled": "unlabelled {:.2f}"}
    shown |= {"selected": "selected {:.0%}", "selected_accuracy": "right {:.0%}"}
    return ", ".join(text.format(row[key]) for key, text in shown.items() if row.get(key) is not None)


@dataclass
class _Sitting:
    """The steps from one start of the command to the run's end, or to a stop."""

    settings: TrainSettings
    optimizer: OptimizerSettings
    state: State
    batches: Batches
    folder: Path
    audit: ImageAudit
    metrics: Metrics
    backward: Backward
    rates: LambdaLR

    def __post_init__(self) -> None:
        self._first_step = self._saved_step = self.state.step
        self._first_time, self._earlier_seconds = time.monotonic(), self.state.seconds
        self._clock = cost_clock(self.state.predictor.device)

    def run(self) -> int:
        """The signal that stopped it, or 0. Either way the last step is in a checkpoint."""
        settings, state = self.settings, self.state
        steps = range(state.step, settings.steps)
        with (
            deferred_signals() as ask,
            keeping_freed_memory(),
            progress_bar() as bar,
            closing(feed(self.batches, steps, settings.workers, state.predictor.device)) as fed,
        ):
            task = bar.add_task("Training", total=settings.steps, completed=state.step, status="")
            try:
                while True:
                    load_began = self._clock()
                    loaded, signal = _next_batches(fed, settings.accumulate, ask)
                    if signal or state.step >= settings.steps:
                        break
                    state.cost += self._clock() - load_began
                    self._step(loaded)
                    self._show_progress(bar, task)
                    if _is_due(state.step, settings.save_every, settings.steps):
                        self._save()
                        self.audit.check(whole_pool=False)
            except DataLost:
                self._save()
                raise
            self._save()
        return signal

    def _step(self, loaded: list[Batch]) -> None:
        settings, state = self.settings, self.state
        evaluates = _is_due(state.step + 1, settings.eval_every, settings.steps)
        if evaluates:  # beforehand, so that a run that stops here has missed no evaluation
            self.audit.check(whole_pool=False)
        factor = schedule(state.step, settings.steps, settings.warmup_steps, self.optimizer.schedule)
        rate = self.optimizer.lr * factor
        row: Row = {"step": state.step + 1, "lr": float(f"{rate:.6g}")}
        step_began = self._clock()
        outputs = take_step(state, self.backward, iter(loaded), settings.accumulate, self.optimizer.clip)
        state.cost += self._clock() - step_began
        self.rates.step()
        try:
            if evaluates:
                row |= _evaluate(state, self.batches, self.audit, settings)
        finally:
            self.metrics.add(row, outputs)
        state.seconds = self._earlier_seconds + time.monotonic() - self._first_time

    def _show_progress(self, bar: Progress, task: TaskID) -> None:
        step, steps, status = self.state.step, self.settings.steps, _status(self.metrics.latest)
        bar.update(task, completed=step, status=status)
        if bar.disable and step % min(1000, max(1, steps // 10)) == 0:  # a log file
            left = (time.monotonic() - self._first_time) / (step - self._first_step) * (steps - step)
            say(f"Step {step:,} of {steps:,}, {left / 60:,.1f} min left: {status}")

    def _save(self) -> None:
        state = self.state
        if state.step == self._saved_step:
            return
        self.metrics.flush()
        tensors = state.tensors()
        if not torch.stack([t.isfinite().all().cpu() for t in tensors.values()]).all():
            raise diverged(state.step, "A weight became NaN or infinite")
        processes.on_main(write_checkpoint, self.folder / "checkpoints", Checkpoint(tensors, state.values()))
        self._saved_step = state.step


def run_steps(
    settings: TrainSettings,
    optimizer: OptimizerSettings,
    state: State,
    batches: Batches,
    split: Split,
    folder: Path,
    audit: ImageAudit,
    recorder: Recorder | None = None,
) -> None:
    """Train from `state.step` to the end.

    A signal saves a checkpoint and exits with its usual status. A loss of data saves one and raises.
    """
    device = state.predictor.device
    accelerator = _accelerator(list(settings.trackers), folder, device)
    factor = partial(schedule, steps=settings.steps, warmup=settings.warmup_steps, shape=optimizer.schedule)
    rates = LambdaLR(state.optimiser, factor, last_epoch=state.step - 1)

    def track(row: Row) -> None:
        accelerator.log({k: v for k, v in row.items() if v is not None and k != "step"}, step=row["step"])

    metrics = Metrics(folder, split, settings.steps, state.step, track, recorder)
    with warnings.catch_warnings():  # Accelerate has no way to pass the argument that replaces this one
        warnings.filterwarnings("ignore", ".*broadcast_buffers")
        model = accelerator.prepare(state.learner.train())
    fixed = state.learner.bucket is None
    backward = (
        Replay(state, settings.accumulate) if fixed else eager_backward(state, model, settings.accumulate)
    )
    sitting = _Sitting(settings, optimizer, state, batches, folder, audit, metrics, backward, rates)
    signal = sitting.run()
    for tracker in accelerator.trackers:
        tracker.finish()
    if signal:
        say(f"Stopped and saved at step {state.step:,}. Run the same command to resume.")
        audit.check()
        raise SystemExit(128 + signal)
