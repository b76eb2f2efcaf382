"""One run, from its recipe to its folder."""

from pathlib import Path
from typing import NamedTuple

import torch

from vlssl.data.collection import Data
from vlssl.evaluation.summary import CONTROL_TITLES, TrainSummary
from vlssl.inference.model_folder import model_folder
from vlssl.runtime import processes
from vlssl.runtime.console import say, warn
from vlssl.runtime.errors import VlsslError, explaining_memory
from vlssl.storage.files import write_json
from vlssl.storage.run_folder import FORMAT, SUMMARY, claim
from vlssl.training.assembly import assemble
from vlssl.training.checkpoints import latest_checkpoint
from vlssl.training.controls import CONTROLS, control_recipe, teacher_recipe
from vlssl.training.finish import finish
from vlssl.training.frozen import text_bank
from vlssl.training.hidden_labels import Split, read_run_data
from vlssl.training.kept_views import KeptViews
from vlssl.training.label_history import Recorder
from vlssl.training.loop import run_steps
from vlssl.training.lost_images import ImageAudit
from vlssl.training.metrics import METRICS
from vlssl.training.recipe import Recipe
from vlssl.training.record import record_run, split_as_begun
from vlssl.training.stored_settings import WAY_OUT, settings_kept


class Result(NamedTuple):
    folder: Path
    split: Split
    summary: TrainSummary


@explaining_memory()
def train(recipe: Recipe, data: Data | None = None, views: KeptViews | None = None) -> Result:
    """Run `recipe` to its end, from its last checkpoint if it has one. `data` replaces reading its source."""
    device, folder = processes.start(recipe.train.device), Path(recipe.output)
    with claim(folder, "train", WAY_OUT):
        recipe = settings_kept(folder, recipe)
        _check_batch(recipe)
        if recipe.teacher and recipe.teacher.kind == "model" and not (folder / "teacher").exists():
            model_folder(Path(str(recipe.teacher.path)))
        run_data = split_as_begun(folder, recipe, data or read_run_data(recipe.data))
        data, split = run_data.source.data, run_data.split
        say(split.data.summary())
        _check_data(recipe, split)
        processes.on_main(record_run, folder, recipe, run_data)
        if processes.collect((folder / SUMMARY).exists() and (folder / "model").exists())[0]:
            say(f"The run in {folder} has already finished.")
            summary = TrainSummary.read(folder / SUMMARY, FORMAT)
        else:
            summary = _train(recipe, data, split, folder, device, views)
            processes.on_main(write_json, folder / SUMMARY, summary.as_json())
        if recipe.train.compare:
            _compare(recipe, data, split, summary)
    return Result(folder, split, summary)


def _compare(recipe: Recipe, data: Data, split: Split, summary: TrainSummary) -> None:
    """Train the controls that `summary` lacks, and add their test scores to it."""
    folder = Path(recipe.output)
    knows_hidden_labels = (split.truth[split.hidden] >= 0).any()
    for control in CONTROLS:
        if getattr(summary, control) or (control == "all_labels" and not knows_hidden_labels):
            continue
        say(f"Training a control: {CONTROL_TITLES[control].lower()}.")
        setattr(summary, control, train(control_recipe(recipe, control, folder / control), data).summary.test)
        processes.on_main(write_json, folder / SUMMARY, summary.as_json())


def _check_batch(recipe: Recipe) -> None:
    settings, parts = recipe.train, recipe.train.accumulate * processes.count()
    unlabelled = settings.unlabelled_batch_size if recipe.method.kind.uses_pool() else 0
    if settings.batch_size % parts or unlabelled % parts:
        raise VlsslError(
            f"Batches of {settings.batch_size} labelled and {unlabelled} unlabelled images do not divide "
            f"among {processes.count()} processes × {settings.accumulate} accumulated parts. "
            "Change train.batch_size."
        )


def _check_data(recipe: Recipe, split: Split) -> None:
    data = split.data
    if recipe.train.select == "best" and not len(data.val):
        raise VlsslError("train.select=best needs a validation set, never the test set. Set data.val.")
    if recipe.train.compare and not len(data.test):
        raise VlsslError("train.compare needs test images. Set data.test, or train.compare=false.")
    seen = set(split.truth[split.labelled].tolist())  # before any noise
    bare = [name for number, name in enumerate(data.classes) if number not in seen]
    if bare and recipe.head.init not in ("names", "probe") and not recipe.teacher:
        raise VlsslError(
            f"The class {bare[0]!r} has no labelled image, so only its name could teach it. Label one, or "
            "set head.init=probe, or head.init=names with an image-text encoder."
        )
    if bare and recipe.train.compare and recipe.head.init != "names":
        raise VlsslError(
            f"The labels alone cannot teach {bare[0]!r}, which has none. Set train.compare=false."
        )
    if not len(data.test) and not len(data.val):
        warn("There are no test or validation images, so the model will not be scored. See data.test.")
    if split.label_share == 1 and recipe.method.kind.uses_pool():
        warn("There are no unlabelled images, so the pool is the labelled ones. See data.labels_per_class.")


def _train(
    recipe: Recipe, data: Data, split: Split, folder: Path, device: torch.device, views: KeptViews | None
) -> TrainSummary:
    checkpoint = latest_checkpoint(folder / "checkpoints")
    if checkpoint is None and (folder / METRICS).exists():
        warn(f"The run in {folder} has no checkpoint, so it starts from step 0.")
    audit = ImageAudit(split.data, folder)
    parts = assemble(
        recipe,
        split,
        folder,
        device,
        resuming=bool(checkpoint),
        teach=lambda: train(teacher_recipe(recipe, folder / "teacher"), data),
    )
    if checkpoint:
        parts.state.restore(*checkpoint)
        say(f"Resuming from step {parts.state.step:,}.")
        del checkpoint
    say(
        f"Training {recipe.encoder.name} with {recipe.method.name} on {len(split.labelled):,} labels "
        f"({split.label_share:.1%} of the images), for {recipe.train.steps:,} steps "
        f"on {device} in {parts.precision}."
    )
    batches = views.serve(parts.batches, split.data) if views else parts.batches
    recorder = _recorder(recipe, split, folder, parts.state.step)
    run_steps(recipe.train, recipe.optimizer, parts.state, batches, split, folder, audit, recorder)
    return finish(recipe, parts, split, folder, audit)


def _recorder(recipe: Recipe, split: Split, folder: Path, step: int) -> Recorder | None:
    if not recipe.history or not recipe.method.kind.uses_pool():
        return None
    if recipe.history.names and not recipe.needs_bank:
        try:
            text_bank(recipe.text, recipe.seed, split.data, folder)
        except VlsslError as error:
            warn(f"The report will not compare the errors with the class names. {error}")
    rows = recipe.history.rows
    return Recorder(folder, split, recipe.train.steps, rows, step) if processes.is_main() else None


def announce(result: Result) -> None:
    say(f"The model is in {result.folder / 'model'}.")
    summary = result.summary
    found = {
        "Validation": summary.val,
        "Test": summary.test,
        "Test, from the labels alone": summary.labels_only,
        "Test, from the labels alone with strong augmentation": summary.labels_strong,
        "Test, from every label, the hidden ones too": summary.all_labels,
    }
    for title, own in found.items():
        if own:
            say(f"{title}: {own}.")
    if recalls := [f"{name} {share:.1%}" for name, share in summary.recall_by_third().items()]:
        say(f"Mean recall of the classes, by their number of labels: {', '.join(recalls)}.")
