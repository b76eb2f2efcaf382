"""`fit --tune`: the trainer, with the probe as its starting head and frozen teacher, and as its rival."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from vlssl.commands.fit.speed import images_per_second
from vlssl.commands.fit.trial import FEWEST, plan_trial
from vlssl.data.collection import Data, Skipped
from vlssl.evaluation.summary import FitSummary, TrainSummary
from vlssl.features.changed_files import unreadable_now, without
from vlssl.inference.classifier import Classifier, load
from vlssl.probe.pipeline import Probe
from vlssl.probe.space import Features
from vlssl.project import result_folder
from vlssl.runtime import processes
from vlssl.runtime.console import say, warn
from vlssl.runtime.errors import SettingError, VlsslError
from vlssl.storage.atomic import remove
from vlssl.storage.files import shipped
from vlssl.storage.run_folder import read_record
from vlssl.training.assembly import build_encoder
from vlssl.training.hidden_labels import make_split
from vlssl.training.recipe import Recipe, build_recipe, resolved
from vlssl.training.recipe.layers import Layer, file_layers
from vlssl.training.run import train
from vlssl.training.stored_settings import differences

# recipes/tune.yaml is sized for a CPU. An accelerator tunes the probe's first encoder, at its own size.
ON_ACCELERATOR = {"train.steps": 2000, "train.batch_size": 16, "train.save_every": 500}
OPTIONS = {"student": "encoder.name", "student_size": "encoder.image_size", "steps": "train.steps"}


def tuning_recipe(
    data: Data,
    folder: Path,
    settings: dict[str, Any],
    options: dict[str, Any],
    reader: str | None,
    device: str,
) -> Recipe:
    """The shipped recipe for this data and device, checked before any image is embedded.

    `settings` are the probe's and `options` those of --tune. `reader` is an encoder that reads the names.
    """
    if not (data.train.labels >= 0).any():
        raise VlsslError("--tune needs labelled images. Label a few, or fit from the names without --tune.")
    changes: dict[str, Any] = {"output": str(folder), "seed": settings["seed"], "train.device": device}
    changes |= {f"probe.{key}": settings[key] for key in ("encoders", "prompt", "fast")}
    changes |= {"data.source": "the images of vlssl fit", "train.report": False}
    changes |= {"text.model": reader, "text.prompt": settings["prompt"]} if reader else {"guidance": None}
    if processes.start(device).type != "cpu":
        changes |= ON_ACCELERATOR | {"encoder.name": settings["encoders"][0], "encoder.image_size": None}
    if options["student"]:
        changes["encoder.image_size"] = None
    changes |= {key: options[name] for name, key in OPTIONS.items() if options[name]}
    layers = [*file_layers(shipped("recipes") / "tune.yaml"), Layer("the options of --tune", changes)]
    recipe = build_recipe(layers)
    if spare := -recipe.train.batch_size % processes.count():
        recipe = build_recipe(
            [*layers, Layer("the launch", {"train.batch_size": recipe.train.batch_size + spare})]
        )
    try:
        build_encoder(recipe)
    except SettingError as error:
        option = "--student-size" if error.setting == "encoder.image_size" else "--student"
        cure = "Choose another {}." if error.setting == "token_edits" else error.cure
        raise SettingError(error.fault, option, cure) from error
    return recipe


def tune_student(
    recipe: Recipe, data: Data, probe: Probe, taught: FitSummary, val: Features
) -> tuple[Classifier, FitSummary, np.ndarray, list[Skipped]]:
    """The tuned model or else the probe, its summary, and its probabilities for `data.train`.

    Those leave out the images that have become unreadable, which come last.
    """
    encoders = [encoder.name for encoder in probe.model.encoders]  # details may have joined them
    recipe = recipe.model_copy(update={"probe": recipe.probe.model_copy(update={"encoders": encoders})})
    trial, again = plan_trial(data, probe, val, recipe.seed), Path(recipe.output) / result_folder.ALL_LABELS
    say("\nTuning, with the probe as the teacher.")
    if trial.withheld:
        say(f"Both do without {len(trial.witnesses):,} labelled images, which then choose between them.")
    elif len(trial.witnesses) < FEWEST:
        warn("The labels are too few to show that tuning helps, so the probe will be kept. Label more.")
    model, trained = _train(recipe, trial.data)
    lost = unreadable_now(data.train)
    choice = trial.judge(model, lost)
    images = data.train.subset(kept := without(data.train, lost))
    if choice.kept == "tuned" and trial.withheld:
        say("\nThe tuned model did better. Tuning again, with all the labels.")
        model, trained = _train(recipe.model_copy(update={"output": str(again)}), replace(data, train=images))
    elif processes.is_main():
        remove(again)

    summary = taught.model_copy(update={"probe": taught, "choice": choice})
    if choice.kept == "probe":
        choice.tuned_test = trained.test
        probe.model.info = summary.as_json()
        return probe.model, summary, probe.probabilities[kept], lost
    probabilities = model.score(images)[1].softmax(1).numpy()
    taught.images_per_second = images_per_second(probe.model, images)
    summary.student, summary.steps, summary.estimate, summary.baseline = "tuned", trained.steps, None, None
    summary.calibrated_on, summary.val, summary.test = trained.calibrated_on, trained.val, trained.test
    summary.images_per_second = images_per_second(model, images)
    summary.agreement = float((probabilities.argmax(1) == probe.probabilities[kept].argmax(1)).mean())
    probe.model.info, model.info = taught.as_json(), summary.as_json()
    return model, summary, probabilities, lost


def announce_choice(summary: FitSummary) -> None:
    choice = summary.choice
    assert choice and summary.probe
    if choice.images:
        say(
            f"\nOn {choice.images:,} held-out labels the tuned model had {choice.tuned_accuracy:.1%}, "
            f"and the probe {choice.probe_accuracy:.1%}."
        )
    if choice.kept == "tuned":
        say(
            f"That is a clear lead, so the tuned model is kept. Here it classifies "
            f"{summary.images_per_second:.1f} images a second, and the probe "
            f"{summary.probe.images_per_second:.1f}. "
            f"They agree on {summary.agreement:.1%} of the training images."
        )
        return
    why = "Tuning brought no clear lead" if choice.images else "Too few labels could be held out"
    say(f"{why}, so the probe is kept. For a fast model, see --small.")
    if choice.tuned_test:
        say(f"The tuned model's test figures, which had no say: {choice.tuned_test}.")


def _train(recipe: Recipe, data: Data) -> tuple[Classifier, TrainSummary]:
    if processes.is_main() and not _resumable(recipe, data):
        remove(Path(recipe.output))
    processes.wait()
    summary = train(recipe, data).summary
    return load(recipe.output, recipe.train.device), summary


def _resumable(recipe: Recipe, data: Data) -> bool:
    """Whether the trainer's folder holds this very run. Any other was given up when the user changed it."""
    record = read_record(Path(recipe.output))
    same_data = record.get("data") == make_split(recipe.data, recipe.seed, data).data.fingerprint()
    return same_data and not differences(record["recipe"], resolved(recipe))
