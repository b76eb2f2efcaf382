"""One run, from its recipe to its folder."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import torch

from vlssl.data.collection import UNLABELLED, Data, counted
from vlssl.data.conversion import Conversion
from vlssl.data.pixel_cache import PixelCache
from vlssl.evaluation.summary import CONTROL_TITLES, TrainSummary
from vlssl.inference.model_folder import model_folder
from vlssl.readers.resolve.advice import advice_on_meaningless_names
from vlssl.runtime import processes
from vlssl.runtime.console import say, warn
from vlssl.runtime.errors import VlsslError, explaining_memory
from vlssl.storage.files import write_json
from vlssl.storage.run_folder import FORMAT, SUMMARY, claim
from vlssl.training.build import build_trainer
from vlssl.training.checkpoints import latest_checkpoint
from vlssl.training.controls import CONTROLS, control_recipe, teacher_recipe
from vlssl.training.finish import finish
from vlssl.training.hidden_labels import Split
from vlssl.training.label_history import HistoryRecorder
from vlssl.training.launch import accelerator_for
from vlssl.training.loop import run_steps
from vlssl.training.lost_images import ImageAudit
from vlssl.training.metrics import METRICS, MetricsLogger
from vlssl.training.precomputed import text_bank
from vlssl.training.recipe import Recipe
from vlssl.training.record import record_pretrained_weights, record_run, split_for_run, with_conversion
from vlssl.training.run_data import read_data_to_resume, read_run_data
from vlssl.training.stored_settings import START_A_NEW_RUN, has_work, recipe_to_resume

# Of the pool, for a teacher that reads the true labels. A picture that is filed under two classes has none.
MOST_UNKNOWN_SHARE = 0.01


class FinishedRun(NamedTuple):
    """What `train` returns."""

    folder: Path
    split: Split
    summary: TrainSummary


@explaining_memory()
def train(
    recipe: Recipe,
    data: Data | None = None,
    cache: PixelCache | None = None,
    conversion: Conversion | None = None,
    show_data: Callable[[str], None] = say,
) -> FinishedRun:
    """Run `recipe` to its end, from its last checkpoint if it has one. A finished run is only read.

    Args:
        recipe: The settings. Its `output` is the run's folder.
        data: The recipe's data, if it has been read already.
        cache: A cache of pixels to share with other runs.
        conversion: For a new run that must read its images as some other model or run does.
        show_data: Prints the summary of the data.

    Raises:
        VlsslError: If the folder holds a run with other settings or other inputs.
    """
    device = processes.start(recipe.train.device)
    folder = Path(recipe.output)
    with claim(folder, "train", START_A_NEW_RUN):
        recipe = recipe_to_resume(folder, recipe)
        _check_batch(recipe)
        _check_teacher(recipe, folder)
        if data is None:
            data = (
                read_data_to_resume(folder, recipe.data) if has_work(folder) else read_run_data(recipe.data)
            )
        run_data = with_conversion(split_for_run(folder, recipe, data), folder, recipe, conversion)
        data, split = run_data.source.data, run_data.split
        show_data(_data_summary(split, data))
        _check_data(recipe, split)
        _check_hidden_labels(recipe, split)
        processes.on_main(record_run, folder, recipe, run_data)

        is_finished = (folder / SUMMARY).exists() and (folder / "model").exists()
        if processes.collect(is_finished)[0]:
            say(f"The run in {folder} has already finished.")
            summary = TrainSummary.read(folder / SUMMARY, FORMAT)
        else:
            summary = _train(recipe, data, split, device, cache)
            processes.on_main(write_json, folder / SUMMARY, summary.as_json())
        if recipe.train.compare:
            _train_controls(recipe, data, split, summary)
    return FinishedRun(folder, split, summary)


def _data_summary(split: Split, source: Data) -> str:
    """Without the reader's advice on meaningless class names. A run that uses the names warns of that."""
    advice = advice_on_meaningless_names(source)
    notes = [note for note in split.data.notes if note != advice]
    return replace(split.data, notes=notes).summary()


def _train(
    recipe: Recipe, data: Data, split: Split, device: torch.device, cache: PixelCache | None
) -> TrainSummary:
    folder = Path(recipe.output)
    checkpoint = latest_checkpoint(folder / "checkpoints")
    if checkpoint is None and (folder / METRICS).exists():
        warn(f"The run in {folder} has no checkpoint, so it starts from step 0.")
    audit = ImageAudit(split.data, folder)
    trainer = build_trainer(
        recipe,
        split,
        folder,
        device,
        resuming=bool(checkpoint),
        train_teacher=lambda: train(
            teacher_recipe(recipe, folder / "teacher"), data, conversion=split.conversion
        ),
        cache=cache,
    )
    state = trainer.state
    if checkpoint:
        state.restore(*checkpoint)
        say(f"Resuming from step {state.step:,}.")
        del checkpoint  # frees a second copy of the weights
    losses = " + ".join([recipe.method.name, *recipe.terms])
    say(
        f"Training {recipe.encoder.name} with {losses} on {len(split.labelled):,} labels "
        f"({split.label_share:.1%} of the images), for {recipe.train.steps:,} steps "
        f"on {device} in {trainer.precision}."
    )
    history = _history_recorder(recipe, split, folder, state.step)
    if state.step == 0:
        processes.on_main(record_pretrained_weights, folder, recipe)
    with accelerator_for(folder, list(recipe.train.trackers), device) as accelerator:
        metrics = MetricsLogger(folder, split, recipe.train.steps, state.step, accelerator.log, history)
        run_steps(recipe, trainer, accelerator, metrics, audit)
        return finish(recipe, trainer, split, metrics, audit)


def _train_controls(recipe: Recipe, data: Data, split: Split, summary: TrainSummary) -> None:
    """Train the controls that `summary` lacks, and add their test scores to it."""
    folder = Path(recipe.output)
    knows_hidden_labels = (split.truth[split.hidden] >= 0).any()
    for control in CONTROLS:
        if getattr(summary, control) or (control == "all_labels" and not knows_hidden_labels):
            continue
        say(f"Training a control: {CONTROL_TITLES[control].lower()}.")
        control_run = train(
            control_recipe(recipe, control, folder / control), data, conversion=split.conversion
        )
        setattr(summary, control, control_run.summary.test)
        processes.on_main(write_json, folder / SUMMARY, summary.as_json())


def _check_batch(recipe: Recipe) -> None:
    settings = recipe.train
    divisor = settings.accumulate * processes.count()
    unlabelled = settings.unlabelled_batch_size if recipe.uses_pool else 0
    if settings.batch_size % divisor or unlabelled % divisor:
        raise VlsslError(
            f"Batches of {settings.batch_size} labelled and {unlabelled} unlabelled images do not divide "
            f"among {processes.count()} processes × {settings.accumulate} micro-batches (train.accumulate). "
            "Change train.batch_size."
        )


def _check_teacher(recipe: Recipe, folder: Path) -> None:
    """Refuse a teacher's folder that holds no model, before the data is read."""
    if recipe.teacher and recipe.teacher.kind == "model" and not (folder / "teacher").exists():
        model_folder(Path(str(recipe.teacher.path)))


def _check_data(recipe: Recipe, split: Split) -> None:
    data = split.data
    if recipe.train.select == "best" and not len(data.val):
        raise VlsslError("train.select=best needs a validation set, never the test set. Set data.val.")
    if recipe.train.compare and not len(data.test):
        raise VlsslError("train.compare needs test images. Set data.test, or train.compare=false.")
    labelled_classes = set(split.truth[split.labelled].tolist())  # before any label noise
    without_labels = [name for number, name in enumerate(data.classes) if number not in labelled_classes]
    is_taught = recipe.teacher or recipe.distillation or (recipe.alignment and recipe.head.kind == "text")
    if without_labels and recipe.head.init not in ("names", "probe") and not is_taught:
        raise VlsslError(
            f"The class {without_labels[0]!r} has no labelled image, so only its name could teach it. "
            "Label one, or set head.init=probe, or head.init=names with an image-text encoder."
        )
    if without_labels and recipe.train.compare and recipe.head.init != "names":
        raise VlsslError(
            f"The labels alone cannot teach {without_labels[0]!r}, which has none. Set train.compare=false."
        )
    if not len(data.test) and not len(data.val):
        warn("There are no test or validation images, so the model will not be scored. See data.test.")
    if split.label_share == 1 and recipe.uses_pool:
        warn("There are no unlabelled images, so the pool is the labelled ones. See data.labels_per_class.")


def _check_hidden_labels(recipe: Recipe, split: Split) -> None:
    """Refuse an experiment that the data cannot carry, before any teacher is trained."""
    teacher = recipe.teacher
    if not teacher:
        return
    unknown = int((split.truth == UNLABELLED).sum())
    if teacher.reads_hidden_labels and unknown:
        setting = f"kind={teacher.kind}" if teacher.is_synthetic else f"wrong_labels={teacher.wrong_labels}"
        lacking = f"it is unknown for {counted(unknown, 'image')}"
        if unknown > MOST_UNKNOWN_SHARE * len(split.truth):
            raise VlsslError(
                f"teacher.{setting} needs every pool image's true label, and {lacking}. Use labelled data."
            )
        warn(f"teacher.{setting} reads the true label, but {lacking}. Such an image is an outsider.")
    others = len(split.data.classes) - 1
    if teacher.rank and teacher.rank > others:
        raise VlsslError(f"teacher.rank must be from 1 to {others}, the number of other classes. Lower it.")


def _history_recorder(recipe: Recipe, split: Split, folder: Path, step: int) -> HistoryRecorder | None:
    if not recipe.history or not recipe.has_pseudo_labels:
        return None
    if recipe.history.names and not recipe.needs_bank:
        try:
            text_bank(recipe.text, recipe.seed, split.data, folder, recipe.data.encoding)  # for the report
        except VlsslError as error:
            warn(f"The report will not compare the errors with the class names. {error}")
    if not processes.is_main():
        return None
    return HistoryRecorder(folder, split, recipe.train.steps, recipe.history.rows, step)


def announce(run: FinishedRun) -> None:
    """Print where the model is, and its scores."""
    say(f"The model is in {run.folder / 'model'}.")
    announce_scores(run.summary)


def announce_scores(summary: TrainSummary) -> None:
    """Print the scores of a run and of its controls."""
    scores_by_title = {
        "Validation": summary.val,
        "Test": summary.test,
        "Test, from the labels alone": summary.labels_only,
        "Test, from the labels alone with strong augmentation": summary.labels_strong,
        "Test, from every label, the hidden ones too": summary.all_labels,
    }
    for title, scores in scores_by_title.items():
        if scores:
            say(f"{title}: {scores}.")
    if scored := summary.test or summary.val:
        say(scored.describe_weakest())
    if thirds := summary.thirds_remark():
        say(thirds)
