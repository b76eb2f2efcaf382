"""The end of a run: check the model, save it, and then calibrate and score it."""

from pathlib import Path

import numpy as np
import torch

from vlssl.data.collection import ImageSet, counted
from vlssl.data.corruptions import thirds
from vlssl.data.learnt_images import LearntImages
from vlssl.data.overlap import OverlapCounts
from vlssl.evaluation.calibration import fitted_temperature
from vlssl.evaluation.feature_quality import LabelledFeatures
from vlssl.evaluation.scores import Scores, scores_of_probabilities
from vlssl.evaluation.summary import TrainSummary
from vlssl.inference.scoring import features_and_logits
from vlssl.models.network import Network, NotFinite
from vlssl.models.tuning import merge_lora
from vlssl.readers.copies import remember
from vlssl.runtime import processes
from vlssl.runtime.console import say
from vlssl.storage.atomic import remove
from vlssl.storage.run_folder import FORMAT
from vlssl.training.batch_norm import fit_batch_norm
from vlssl.training.build import Trainer
from vlssl.training.description import describe_training
from vlssl.training.diagnostics import feature_scores, severity_of_mistakes
from vlssl.training.divergence import check_converged, diverged
from vlssl.training.hidden_labels import Split
from vlssl.training.lost_images import LOST_IMAGES, SPLIT_NAMES, ImageAudit
from vlssl.training.metrics import MetricsLogger, final_means, read_metrics
from vlssl.training.recipe import Recipe, resolved

CALIBRATION_IMAGES = 512  # pool images, when the probe's probabilities set the temperature
CHECKED_IMAGES = 64  # labelled ones, on which the model must show that it has not diverged


def finish(
    recipe: Recipe, trainer: Trainer, split: Split, metrics: MetricsLogger, audit: ImageAudit
) -> TrainSummary:
    """Save the model, and score it as `vlssl evaluate` would: with any LoRA merged, and in float32."""
    folder = Path(recipe.output)
    audit.check()
    model = trainer.model
    with torch.compiler.set_stance("force_eager"):
        _adopt_result(recipe, trainer)
        summary = _summary(recipe, trainer, split, folder)
        if processes.is_main():
            model.learnt_images = _learnt_images(recipe, split)
        try:
            audit.retry_without_lost_images(lambda: _check_model(trainer, folder, summary.model_step, audit))
            model.info = summary.as_json()
            processes.on_main(model.save, folder / "model")  # first, so that no fault in scoring can cost it
            audit.retry_without_lost_images(lambda: _score(recipe, trainer, split, summary, audit))
        except NotFinite as error:
            processes.on_main(remove, folder / "model")
            raise diverged(summary.model_step, "Its outputs are NaN") from error
    if recipe.train.eval_every and summary.model_step == summary.steps:
        processes.on_main(_log_last_accuracies, metrics, summary)
    lost = audit.lost_counts()
    if lost:
        summary.lost_images = lost
        counts = ", ".join(counted(count, f"{SPLIT_NAMES[name]} image") for name, count in lost.items())
        say(f"Lost during the run, and left out: {counts}. {folder / LOST_IMAGES} names them.")
    if model.info != summary.as_json():
        model.info = summary.as_json()
        processes.on_main(model.save, folder / "model")
    return summary


def _log_last_accuracies(metrics: MetricsLogger, summary: TrainSummary) -> None:
    """The final scores end the curve of `train.eval_every`, which leaves the last step to them."""
    scores_by_name = {"val_accuracy": summary.val, "test_accuracy": summary.test}
    accuracies = {name: result.accuracy for name, result in scores_by_name.items() if result}
    metrics.add_to_step(summary.model_step, accuracies)


def _adopt_result(recipe: Recipe, trainer: Trainer) -> None:
    """Turn the training model into the one to save."""
    state = trainer.state
    encoder = trainer.model.encoders[0]
    state.adopt_result()
    if not state.best:  # the best step keeps the statistics that it was chosen with
        fit_batch_norm(state, trainer.batches, recipe.train)
    state.objective.float()
    encoder.autocast = None
    encoder.channels_last = False
    merge_lora(encoder)


def _summary(recipe: Recipe, trainer: Trainer, split: Split, folder: Path) -> TrainSummary:
    """The run's summary, as yet without its scores."""
    state, device, data = trainer.state, trainer.model.device, split.data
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
        precision=trainer.precision,
        cost_at=state.cost_at or [(state.step, round(state.cost, 2))],
        read_hidden_labels=recipe.reads_hidden_labels,
        calibrated_on=None,
        val=None,
        test=None,
        final=final_means(folder, state.step),
    )
    classes_by_third = thirds(split.truth[split.labelled], data.classes)
    if classes_by_third:
        summary.thirds = classes_by_third
    if overlap := OverlapCounts.of(data):
        summary.overlap = overlap
    return summary


def _learnt_images(recipe: Recipe, split: Split) -> LearntImages:
    """The labelled images, and the pool if the method, a teacher or the probe that began the head saw it."""
    images = split.data.train
    if not (recipe.uses_pool or recipe.teacher or recipe.head.init == "probe"):
        images = images.subset(split.labelled)
    return remember(images, images.labels >= 0)


def _check_model(trainer: Trainer, folder: Path, step: int, audit: ImageAudit) -> None:
    pool = audit.readable("train")
    images = pool.subset(np.flatnonzero(pool.labels >= 0)[:CHECKED_IMAGES])  # by digest, so at random
    rows = (row for row in read_metrics(folder) if row["step"] <= step)
    losses = [row["loss_labelled" if "loss_labelled" in row else "loss"] for row in rows]
    _, logits = features_and_logits(trainer.state.predictor, images)
    check_converged(step, losses, logits, torch.from_numpy(images.labels))


def _score(recipe: Recipe, trainer: Trainer, split: Split, summary: TrainSummary, audit: ImageAudit) -> None:
    model = trainer.state.predictor
    summary.calibrated_on = _calibrate(trainer, audit)
    summary.val, val_features = _measure(model, audit.readable("val"))
    summary.test, test_features = _measure(model, audit.readable("test"))
    scored, features = summary.test or summary.val, test_features or val_features
    if scored and features:
        summary.features = feature_scores(recipe, model, split, audit, features)
        summary.severity = severity_of_mistakes(recipe, split, scored)


def _measure(model: Network, images: ImageSet) -> tuple[Scores | None, LabelledFeatures | None]:
    """The model's scores on labelled images, and their features. Both are None if there are no images."""
    if not len(images):
        return None, None
    features, logits = features_and_logits(model, images)
    measured = scores_of_probabilities(logits.softmax(1).numpy(), images.labels, model.classes)
    return measured, LabelledFeatures(features.numpy(), images.labels)


def _calibrate(trainer: Trainer, audit: ImageAudit) -> str | None:
    """Set the temperature from the validation labels, or else from the probe's probabilities."""
    images = audit.readable("val")
    if len(images):
        source = "validation set"
        targets = torch.from_numpy(images.labels)
    elif trainer.probe is not None:
        source = "probe"
        pool = audit.readable("train")
        images = pool.subset(range(min(len(pool), CALIBRATION_IMAGES)))
        targets = trainer.probe[np.flatnonzero(audit.present("train"))[: len(images)]]
    else:
        return None
    model = trainer.state.predictor
    model.temperature = 1.0  # an earlier attempt, which lost an image, may have changed it
    _, logits = features_and_logits(model, images)
    model.temperature = trainer.model.temperature = fitted_temperature(logits, targets)
    return source
