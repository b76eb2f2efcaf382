"""The steps of a run."""

import math
import os
import time
import warnings
from collections.abc import Callable
from contextlib import closing
from functools import partial
from pathlib import Path

import torch
from accelerate import Accelerator, DistributedDataParallelKwargs
from accelerate.tracking import WandBTracker
from torch.optim.lr_scheduler import LambdaLR

from vlssl.data.batches import Batches
from vlssl.runtime import processes
from vlssl.runtime.console import progress_bar, say
from vlssl.runtime.run_folder import read_record
from vlssl.training.batch_norm import recompute_statistics
from vlssl.training.checkpoints import Checkpoint, write_checkpoint
from vlssl.training.feed import feed
from vlssl.training.hidden_labels import Split
from vlssl.training.label_history import Recorder
from vlssl.training.metrics import Metrics, Row, diverged
from vlssl.training.optimiser import schedule
from vlssl.training.recipe import flat_settings
from vlssl.training.recipe.settings import OptimizerSettings, TrainSettings
from vlssl.training.replay import Replay
from vlssl.training.state import State
from vlssl.training.step import eager_backward, take_step
from vlssl.training.stopping import deferred_signals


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


def fit_batch_norm(state: State, batches: Batches, settings: TrainSettings) -> None:
    """Fit BatchNorm's statistics to the model's present weights, from the run's first batches."""
    encoder = state.learner.model.encoders[0]
    if settings.norm_batches and encoder.tuned_batch_norms():
        steps = range(math.ceil(settings.norm_batches / settings.accumulate))
        with closing(feed(batches, steps, settings.workers, state.predictor.device)) as fed:
            recompute_statistics(encoder, fed, state.learner.batch_norm_views())
    share_buffers(state)


def cost_clock(device: torch.device) -> Callable[[], float]:
    """What a step's cost is measured in: on a CPU, the seconds of all its threads, and else the wall's."""
    return time.process_time if device.type == "cpu" else time.monotonic


def _evaluate(state: State, batches: Batches, split: Split, settings: TrainSettings) -> Row:
    row = {}
    state.cost_at.append((state.step, round(state.cost, 2)))
    with state.averaged(), torch.compiler.set_stance("force_eager"):  # other shapes would compile again
        fit_batch_norm(state, batches, settings)
        for name, images in (("val", split.data.val), ("test", split.data.test)):
            if len(images):
                predicted = state.predictor.score(images)[1].argmax(1).numpy()
                row[f"{name}_accuracy"] = float((predicted == images.labels).mean())
        if settings.select == "best":
            state.offer_best(row["val_accuracy"])
    return row


def _save(state: State, folder: Path, metrics: Metrics) -> None:
    metrics.flush()
    tensors = state.tensors()
    if not torch.stack([t.isfinite().all().cpu() for t in tensors.values()]).all():
        raise diverged(state.step, "A weight became NaN or infinite")
    processes.on_main(write_checkpoint, folder / "checkpoints", Checkpoint(tensors, state.values()))


def _status(row: Row) -> str:
    shown = {"loss_labelled": "labelled {:.2f}", "loss_unlabelled": "unlabelled {:.2f}"}
    shown |= {"selected": "selected {:.0%}", "selected_accuracy": "right {:.0%}"}
    return ", ".join(text.format(row[key]) for key, text in shown.items() if row.get(key) is not None)


def run_steps(
    settings: TrainSettings,
    optimizer: OptimizerSettings,
    state: State,
    batches: Batches,
    split: Split,
    folder: Path,
    recorder: Recorder | None = None,
) -> None:
    """Train from `state.step` to the end. A signal saves a checkpoint and exits with its usual status."""
    device = state.predictor.device
    accelerator = _accelerator(list(settings.trackers), folder, device)
    factor = partial(schedule, steps=settings.steps, warmup=settings.warmup_steps)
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
    began, stop = time.monotonic() - state.seconds, 0
    first, first_time, clock = state.step, time.monotonic(), cost_clock(device)
    with (
        deferred_signals() as signalled,
        progress_bar() as bar,
        closing(feed(batches, range(first, settings.steps), settings.workers, device)) as fed,
    ):
        task = bar.add_task("Training", total=settings.steps, completed=first, status="")
        while state.step < settings.steps and not stop:
            row: Row = {"step": state.step + 1, "lr": float(f"{optimizer.lr * factor(state.step):.6g}")}
            step_began = clock()
            outputs = take_step(state, backward, fed, settings.accumulate, optimizer.clip)
            state.cost += clock() - step_began
            rates.step()
            last = state.step == settings.steps
            if settings.eval_every and (last or state.step % settings.eval_every == 0):
                row |= _evaluate(state, batches, split, settings)
            metrics.add(row, outputs)
            state.seconds = time.monotonic() - began
            bar.update(task, completed=state.step, status=_status(metrics.latest))
            if bar.disable and state.step % min(1000, max(1, settings.steps // 10)) == 0:  # a log file
                left = (time.monotonic() - first_time) / (state.step - first) * (settings.steps - state.step)
                say(
                    f"Step {state.step:,} of {settings.steps:,}, {left / 60:,.1f} min left: "
                    f"{_status(metrics.latest)}"
                )
            stop = signalled()
            if stop or last or state.step % settings.save_every == 0:
                _save(state, folder, metrics)
    for tracker in accelerator.trackers:
        tracker.finish()
    if stop:
        say(f"Stopped and saved at step {state.step:,}. Run the same command to resume.")
        raise SystemExit(128 + stop)
