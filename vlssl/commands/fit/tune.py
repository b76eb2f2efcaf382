"""`fit --tune`: fine-tune an encoder with the trainer. The probe is its starting head, teacher and rival."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from vlssl.commands.fit.model_selection import MIN_LABELS, selection_split
from vlssl.commands.fit.probe_options import probe_options
from vlssl.commands.fit.results import FitResult
from vlssl.commands.fit.steps import skip_lost
from vlssl.commands.fit.student import as_option_error, images_per_second
from vlssl.data.collection import Data
from vlssl.data.conversion import Conversion
from vlssl.evaluation.summary import Choice, TrainSummary
from vlssl.features.changed_files import not_among, unreadable_now
from vlssl.features.spec import ImageFeatures
from vlssl.inference.classifier import Classifier, load
from vlssl.options.fit import FitOptions
from vlssl.probe.pipeline import text_encoders
from vlssl.project import result_folder
from vlssl.runtime import processes
from vlssl.runtime.console import say, warn
from vlssl.runtime.errors import SettingError, VlsslError
from vlssl.storage.atomic import remove
from vlssl.storage.files import shipped
from vlssl.storage.fingerprint import changed_parts
from vlssl.storage.run_folder import SUMMARY, read_record
from vlssl.training.build import build_encoder
from vlssl.training.fingerprint import run_fingerprint
from vlssl.training.hidden_labels import make_split
from vlssl.training.recipe import Recipe, as_layer, build_recipe, resolved
from vlssl.training.recipe.layers import Layer, file_layers
from vlssl.training.run import train
from vlssl.training.stored_settings import differences, superseded_settings

# recipes/tune.yaml is sized for a CPU. An accelerator tunes the probe's first encoder, at its own size.
ON_ACCELERATOR = {"train.steps": 2000, "train.batch_size": 16, "train.save_every": 500}


def tuning_recipe(data: Data, folder: Path, options: FitOptions) -> Recipe:
    """The shipped recipe for this data and device. Call it early, since it refuses a bad student."""
    probe = probe_options(options)
    text_models = text_encoders(data, probe)
    if not (data.train.labels >= 0).any():
        raise VlsslError("--tune needs labelled images. Label a few, or fit from the names without --tune.")
    changes: dict[str, Any] = {
        "output": str(folder),
        "seed": probe.seed,
        "data.source": "the images of vlssl fit",
        "probe.encoders": list(probe.encoders),
        "probe.prompt": probe.prompt,
        "probe.fast": probe.fast,
        "train.device": probe.device,
        "train.report": False,
    }
    changes |= (
        {"text.model": text_models[0], "text.prompt": probe.prompt} if text_models else {"guidance": None}
    )
    if processes.start(probe.device).type != "cpu":
        changes |= ON_ACCELERATOR | {"encoder.name": probe.encoders[0], "encoder.image_size": None}
    if options.student:
        changes |= {"encoder.name": options.student, "encoder.image_size": None}
    if options.student_size:
        changes["encoder.image_size"] = options.student_size
    if options.steps:
        changes["train.steps"] = options.steps

    layers = [*file_layers(shipped("recipes") / "tune.yaml"), Layer("the options of --tune", changes)]
    recipe = build_recipe(layers)
    shortfall = -recipe.train.batch_size % processes.count()  # every process needs an equal share of a batch
    if shortfall:
        layers.append(Layer("the launch", {"train.batch_size": recipe.train.batch_size + shortfall}))
        recipe = build_recipe(layers)
    try:
        build_encoder(recipe)
    except SettingError as error:
        raise as_option_error(error) from error
    return recipe


def fine_tune(teacher: FitResult, recipe: Recipe, val_features: ImageFeatures) -> FitResult:
    """Train the student, and give its result if it clearly beats the probe. Otherwise give the probe's."""
    encoders = [encoder.name for encoder in teacher.model.encoders]  # details may have joined them
    recipe = recipe.model_copy(update={"probe": recipe.probe.model_copy(update={"encoders": encoders})})
    split = selection_split(teacher.probe, val_features)
    say("\nTuning, with the probe as the teacher.")
    if split.takes_training_labels:
        say(f"Both models leave out {len(split.held_out):,} labelled images, which decide between them.")
    elif len(split.held_out) < MIN_LABELS:
        warn("The labels are too few to show that tuning helps, so the probe will be kept. Label more.")
    model, trained = _train(recipe, split.data, teacher.model.conversion)

    lost = unreadable_now(teacher.train.images)
    choice = split.choose(model, lost)
    if lost:
        teacher = replace(
            teacher,
            data=skip_lost(teacher.data, lost),
            train=teacher.train.subset(not_among(teacher.train.images, lost)),
        )
    second_run = Path(recipe.output) / result_folder.ALL_LABELS
    if choice.kept == "tuned" and split.takes_training_labels:
        say("\nThe tuned model did better. Tuning again, with all the labels.")
        second_recipe = recipe.model_copy(update={"output": str(second_run)})
        model, trained = _train(second_recipe, teacher.data, teacher.model.conversion)
    elif processes.is_main():
        remove(second_run)

    if choice.kept == "tuned":
        return _tuned_result(teacher, model, trained, choice)
    choice.tuned_test = trained.test
    summary = teacher.summary.model_copy(update={"probe": teacher.summary, "choice": choice})
    teacher.model.info = summary.as_json()
    return replace(teacher, summary=summary)


def _tuned_result(teacher: FitResult, model: Classifier, trained: TrainSummary, choice: Choice) -> FitResult:
    train = model.score_images(teacher.train.images)
    lost = train.lost
    by_teacher = teacher.train.probabilities[not_among(teacher.train.images, lost)].argmax(1)
    teacher.summary.images_per_second = images_per_second(teacher.model, train.images)
    changes = {
        "probe": teacher.summary,
        "choice": choice,
        "student": "tuned",
        "steps": trained.steps,
        "estimate": None,
        "baseline": None,
        "patches": None,
        "calibrated_on": trained.calibrated_on,
        "val": trained.val,
        "test": trained.test,
        "images_per_second": images_per_second(model, train.images),
        "agreement": float((train.probabilities.argmax(1) == by_teacher).mean()),
    }
    summary = teacher.summary.model_copy(update=changes)
    teacher.model.info = teacher.summary.as_json()
    model.info = summary.as_json()
    data = skip_lost(teacher.data, lost) if lost else teacher.data
    return replace(teacher, model=model, summary=summary, data=data, train=train)


def _train(recipe: Recipe, data: Data, conversion: Conversion) -> tuple[Classifier, TrainSummary]:
    data = _without_none_of_these(recipe, data, conversion)
    if processes.is_main() and not _resumable(recipe, data, conversion):
        remove(Path(recipe.output))
    processes.wait()
    summary = train(recipe, data, conversion=conversion).summary
    return load(recipe.output, recipe.train.device), summary


def _without_none_of_these(recipe: Recipe, data: Data, conversion: Conversion) -> Data:
    """Leave out the images that are labelled "none of these", to which the trainer would give pseudo-labels.

    They stay in a run that an earlier release began with them, which could not resume otherwise.
    """
    is_none = data.others(data.train)
    if not is_none.any():
        return data
    folder = Path(recipe.output)
    is_earlier_run = read_record(folder).get("read_by_earlier_rules") and not (folder / SUMMARY).exists()
    resumes = is_earlier_run and _resumable(recipe, data, conversion)
    processes.wait()  # so that every process has read the folder before it changes
    return data if resumes else replace(data, train=data.train.subset(~is_none))


def _resumable(recipe: Recipe, data: Data, conversion: Conversion) -> bool:
    """Whether the trainer's folder holds this very run. Any other was given up when the user changed it.

    A run that an earlier vlssl left unfinished goes on with its settings. A finished one is tuned afresh.
    """
    folder = Path(recipe.output)
    record = read_record(folder)
    if "recipe" not in record:
        return False
    is_finished = (folder / SUMMARY).exists()
    if is_finished and record["conversion"] != conversion.as_json():
        return False
    kept = {} if is_finished else superseded_settings(record, recipe)
    if differences(record["recipe"], resolved(build_recipe([as_layer(recipe), Layer(str(folder), kept)]))):
        return False
    split = make_split(recipe.data, recipe.seed, data, among_copies=record["labels_drawn_among_copies"])
    return not changed_parts(record["fingerprint"], run_fingerprint(recipe, split))
