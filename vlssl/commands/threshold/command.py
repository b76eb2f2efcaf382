"""`vlssl.threshold`: set, list, remove and renew a model's thresholds."""

from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any

from vlssl.commands.threshold.choosing import Target, choose_threshold, outcome
from vlssl.commands.threshold.printing import describe
from vlssl.commands.threshold.samples import FoundSample, find_evidence, load_sample
from vlssl.evaluation.thresholds import Measure
from vlssl.inference.classifier import Classifier
from vlssl.inference.exports import EXPORT_FOLDER, is_export_of, place_for_stale_export
from vlssl.inference.model_folder import model_digest, model_folder
from vlssl.inference.threshold_file import write_thresholds
from vlssl.models.class_threshold import ClassThreshold, Evidence
from vlssl.options.base import documented_with
from vlssl.options.threshold import DEFAULT_CONFIDENCE, ThresholdOptions
from vlssl.project.saved_model import Model, SavedModel, as_saved_model, open_saved_model
from vlssl.readers.classes.matching import ClassList
from vlssl.readers.common.sources import Source
from vlssl.runtime.console import say, warn, warn_once
from vlssl.runtime.errors import VlsslError, did_you_mean, explaining_memory
from vlssl.storage.files import as_path


@documented_with(ThresholdOptions)
@explaining_memory()
def threshold(model: Model, data: Source | None = None, **keywords: Any) -> list[ClassThreshold]:
    """Give a class a threshold that meets a target precision or recall with stated confidence.

    `predict`, `serve` and `export` then apply it, and mark for review the images that it leaves undecided.
    Without a target, this only lists the thresholds.

    Args:
        model: The folder of a model, a fit or a run. A `Classifier` is changed in memory.
        data: Labelled images that the model has not learnt from, if not an audit or the project's test set.

    Returns:
        All the model's thresholds. Each has its `threshold`, and its cost in `before` and `after`.

    Raises:
        VlsslError: If the sample cannot show the target. The error's `images_needed` is then about how many
            images would, and its `best_target` is what this sample can show.

    Example:
        vlssl.threshold("parts", "test_photos", class_name="crack", recall=0.95)
    """
    options = ThresholdOptions.of(**keywords)
    if (data is not None or options.audit) and not (options.has_target or options.renew):
        raise VlsslError("Give a class and a target, such as --class crack --recall 95%.")
    folder = None if isinstance(model, Classifier) else model_folder(as_path(model))
    # Read first, so that a fit which replaces the model meanwhile makes these thresholds lapse.
    digest = model_digest(folder) if folder else ""
    saved = as_saved_model(model, options.device)
    thresholds = earlier = saved.model.class_thresholds
    if options.remove:
        thresholds = _without(earlier, options.class_name, saved.model.classes)
    elif options.renew:
        is_named = data is not None or options.audit
        found = load_sample(saved, find_evidence(saved, data, options), data) if is_named else None
        thresholds = _renewed(saved, found)
    elif options.has_target:
        thresholds = _with_targets(saved, data, options)
    if options.save and thresholds != earlier:
        _store(saved.model, thresholds, folder, digest)
    return list(thresholds)


def renew_after_fit(folder: Path, model: Classifier) -> None:
    """Choose again, for the `model` that a fit has saved in `folder`, the thresholds that have lapsed."""
    if all(each.threshold is not None for each in model.class_thresholds):
        return
    digest = model_digest(folder)
    thresholds = _renewed(open_saved_model(folder, model=model))
    _store(model, thresholds, folder, digest)
    for each in thresholds:
        if each.threshold is not None:
            say(f"Chose the threshold again for the new model. {describe(each)}")


def _with_targets(saved: SavedModel, data: Source | None, options: ThresholdOptions) -> list[ClassThreshold]:
    classes = saved.model.classes
    name = _spelling(str(options.class_name), classes)
    found = load_sample(saved, find_evidence(saved, data, options), data)
    thresholds = {(each.name, each.measure): each for each in saved.model.class_thresholds}
    shares: dict[Measure, float | None] = {"recall": options.recall, "precision": options.precision}
    for measure, share in shares.items():
        if share:
            target = Target(name, measure, share, options.confidence or DEFAULT_CONFIDENCE)
            thresholds[name, measure] = choose_threshold(target, found, classes)
    review = outcome(found.sample, classes, 0, [each.rule() for each in thresholds.values()]).review
    if len(thresholds) > 1 and review:
        say(f"Together, the thresholds mark about {review:.1%} of the images for review.")
    return list(thresholds.values())


def _renewed(saved: SavedModel, found: FoundSample | None = None) -> list[ClassThreshold]:
    """Each lapsed threshold is chosen on `found`, or else on its own sample. If that fails, it stays so."""

    @cache
    def sample_of(evidence: str) -> FoundSample:  # as JSON, so that it can be a key
        return found or load_sample(saved, Evidence.model_validate_json(evidence))

    thresholds = []
    for each in saved.model.class_thresholds:
        if each.threshold is None:
            target = Target(each.name, each.measure, each.target, each.confidence)
            try:
                each = choose_threshold(
                    target, sample_of(each.evidence.model_dump_json()), saved.model.classes
                )
            except VlsslError as error:
                warn(f"Could not choose a new threshold. {error}")
                warn_once(each.lapse_warning())
        thresholds.append(each)
    return thresholds


def _without(
    thresholds: Sequence[ClassThreshold], name: str | None, classes: list[str]
) -> list[ClassThreshold]:
    kept = [] if name is None else [each for each in thresholds if each.name != _spelling(name, classes)]
    if name is not None and len(kept) == len(thresholds):
        raise VlsslError(
            f"The class {name!r} has no threshold. To list them, leave out --class and --remove."
        )
    return kept


def _spelling(name: str, classes: list[str]) -> str:
    known = ClassList(classes)
    if name not in known:
        raise VlsslError(f"The model has no class {name!r}. {did_you_mean(name, classes)}")
    return known.spelling(name)


def _store(model: Classifier, thresholds: list[ClassThreshold], folder: Path | None, digest: str) -> None:
    """An export has its own copy of the thresholds, so one that no longer agrees is moved aside."""
    model.class_thresholds = thresholds
    if folder is None:
        return
    export = folder / EXPORT_FOLDER
    if export.is_dir() and not is_export_of(export, model):
        new_place = export.rename(place_for_stale_export(folder.resolve()))
        warn(f"{export} has the earlier thresholds, so it has moved to {new_place}. Export the model again.")
    write_thresholds(folder, thresholds, digest)
