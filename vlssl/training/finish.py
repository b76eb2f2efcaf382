"""The end of a run: check the model, save it, and then calibrate and score it."""

from pathlib import Path

import numpy as np
import torch

from vlssl.data.collection import counted
from vlssl.data.corruptions import thirds
from vlssl.evaluation.summary import TrainSummary
from vlssl.models.heads import fitted_temperature
from vlssl.models.predictions import NotFinite
from vlssl.models.tuning import merge_lora
from vlssl.runtime import processes
from vlssl.runtime.console import say
from vlssl.storage.atomic import remove
from vlssl.storage.run_folder import FORMAT
from vlssl.training.assembly import Assembly
from vlssl.training.description import describe_training
from vlssl.training.divergence import check_converged, diverged
from vlssl.training.hidden_labels import Split
from vlssl.training.loop import fit_batch_norm
from vlssl.training.lost_images import LOST_IMAGES, PART_NAMES, ImageAudit
from vlssl.training.metrics import final_means, read_metrics
from vlssl.training.recipe import Recipe, resolved

CALIBRATION_IMAGES = 512
CHECKED_IMAGES = 64  # labelled ones, on which the model must show that it has not diverged


def finish(recipe: Recipe, parts: Assembly, split: Split, folder: Path, audit: ImageAudit) -> TrainSummary:
    """Save the model, and score it as `vlssl evaluate` would: merged, and in float32."""
    audit.check()
    model = parts.model
    with torch.compiler.set_stance("force_eager"):
        _adopt_result(recipe, parts)
        summary = _summary(recipe, parts, split, folder)
        try:
            audit.despite_losses(lambda: _check_model(parts, folder, summary.model_step, audit))
            model.info = summary.as_json()
            processes.on_main(model.save, folder / "model")  # first, so that no fault in scoring can cost it
            audit.despite_losses(lambda: _score(parts, summary, audit))
        except NotFinite as error:
            processes.on_main(remove, folder / "model")
            raise diverged(summary.model_step, "Its outputs are NaN") from error
    if lost := audit.lost_counts():
        summary.lost_images = lost
        counts = ", ".join(counted(count, f"{PART_NAMES[part]} image") for part, count in lost.items())
        say(f"Lost during the run, and left out: {counts}. {folder / LOST_IMAGES} names them.")
    if model.info != summary.as_json():
        model.info = summary.as_json()
        processes.on_main(model.save, folder / "model")
    return summary


def _adopt_result(recipe: Recipe, parts: Assembly) -> None:
    state, encoder = parts.state, parts.model.encoders[0]
    state.adopt_result()
    if not state.best:  # which has the statistics that it was chosen with
        fit_batch_norm(state, parts.batches, recipe.train)
    state.learner.float()
    encoder.autocast = None
    encoder.channels_last = False
    merge_lora(encoder)


def _summary(recipe: Recipe, parts: Assembly, split: Split, folder: Path) -> TrainSummary:
    """All but the scores."""
    state, device, data = parts.state, parts.model.device, split.data
    summary = TrainSummary(
        format=FORMAT,
        kind="train",
        method=recipe.method.name,
        trained_with=describe_training(resolved(recipe)),
        classes=len(data.classes),
        labelled=len(split.labelled),
        unlabelled=len(data.train) - len(split.labelled),
        label_share=split.label_share,
        steps=state.step,
        model_step=state.best_step or state.step,
        seconds=round(state.seconds, 1),
        device=torch.cuda.get_device_name(device) if device.type == "cuda" else device.type,
        precision=parts.precision,
        cost_at=state.cost_at or [(state.step, round(state.cost, 2))],
        read_hidden_labels=recipe.reads_hidden_labels,
        calibrated_on=None,
        val=None,
        test=None,
        final=final_means(folder, state.step),
    )
    if parted := thirds(split.truth[split.labelled], data.classes):
        summary.thirds = parted
    return summary


def _check_model(parts: Assembly, folder: Path, step: int, audit: ImageAudit) -> None:
    pool = audit.readable("train")
    images = pool.subset(np.flatnonzero(pool.labels >= 0)[:CHECKED_IMAGES])  # by digest, so at random
    rows = (row for row in read_metrics(folder) if row["step"] <= step)
    losses = [row["loss_labelled" if "loss_labelled" in row else "loss"] for row in rows]
    check_converged(step, losses, parts.state.predictor.score(images)[1], torch.from_numpy(images.labels))


def _score(parts: Assembly, summary: TrainSummary, audit: ImageAudit) -> None:
    summary.calibrated_on = _calibrate(parts, audit)
    summary.val = parts.state.predictor.measure(audit.readable("val"))
    summary.test = parts.state.predictor.measure(audit.readable("test"))


def _calibrate(parts: Assembly, audit: ImageAudit) -> str | None:
    """Set the temperature from the validation labels, or else from the probe's calibrated probabilities."""
    if len(val := audit.readable("val")):
        source, images, targets = "validation set", val, torch.from_numpy(val.labels)
    elif parts.probe is not None:
        pool = audit.readable("train")
        images = pool.subset(range(min(len(pool), CALIBRATION_IMAGES)))
        source, targets = "probe", parts.probe[audit.present("train").nonzero()[0][: len(images)]]
    else:
        return None
    model = parts.state.predictor
    model.temperature = 1.0  # which an attempt that lost an image may have changed
    model.temperature = parts.model.temperature = fitted_temperature(model.score(images)[1], targets)
    return source
