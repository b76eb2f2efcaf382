"""The labelled images on which a threshold is chosen, scored by the model as it is now."""

from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from vlssl.commands.audit.audits import Audit, audit_named, list_audits
from vlssl.commands.audit.batches import familiar_images, independent_units
from vlssl.commands.audit.tallies import answers_so_far
from vlssl.commands.threshold.cross_fitting import can_cross_fit, cross_fitted_probabilities, is_in_pool
from vlssl.data.collection import NONE_OF_THESE, ImageSet, counted
from vlssl.evaluation.audit_estimates import UNKNOWN, is_known
from vlssl.evaluation.audit_sample import sampling_weights
from vlssl.evaluation.thresholds import Sample
from vlssl.features.changed_files import ImagesLost
from vlssl.inference.classifier import Classifier
from vlssl.inference.model_folder import MANIFEST
from vlssl.models.class_threshold import Evidence
from vlssl.options.threshold import READING_OPTIONS, ThresholdOptions
from vlssl.project.class_history import follow_renames
from vlssl.project.learnt_images import recall_learnt_images, stated_groups
from vlssl.project.record import stored_place
from vlssl.project.saved_model import SavedModel, recorded_data
from vlssl.readers.classes.matching import ClassList
from vlssl.readers.common.sources import Source
from vlssl.readers.evaluation_data import read_labelled
from vlssl.runtime.console import say, warn
from vlssl.runtime.errors import VlsslError

_NO_SAMPLE = (
    "A threshold needs labelled images that the model has not learnt from. "
    "Name a test set, or label a sample with `vlssl audit`."
)


class _Labelled(NamedTuple):
    images: ImageSet
    labels: np.ndarray  # which index `classes`, or have a column for each; or else `UNKNOWN`
    classes: list[str]
    group_names: list[str]
    weights: np.ndarray  # for an audit, they add up to the size of its batch


@dataclass(frozen=True)
class FoundSample:
    sample: Sample
    evidence: Evidence
    size_as_drawn: int  # with the images that were left out
    batch_size: int  # of the batch that it was drawn from
    as_learnt: Sample | None = None  # with the model's own probabilities, if those of `sample` are refits'


def find_evidence(saved: SavedModel, data: Source | None, options: ThresholdOptions) -> Evidence:
    """The sample that the user named, or else the latest audit with answers, or else the test set."""
    folder = _folder(saved)
    evidence = partial(Evidence, for_pool=options.for_pool, fast=options.fast or saved.model.fast)
    reading = {name: value for name, value in options.given().items() if name in READING_OPTIONS}
    if data is not None:
        if options.audit:
            raise VlsslError("Give either labelled images or --audit, and not both.")
        if not reading.keys() & {"group_column", "group_level"}:
            reading |= stated_groups(saved.model, folder)
        return evidence(kind="images", place=stored_place(data), reading=reading)
    for name in reading.keys() - {"encoding"}:
        raise VlsslError(f"{options.flag(name)} says how to read labelled images. Name those too.")
    if folder is None:
        raise VlsslError(_NO_SAMPLE)
    audits = [audit_named(folder, options.audit)] if options.audit else list_audits(folder)
    accepts_pool = options.for_pool or can_cross_fit(saved)
    for audit in reversed(audits):
        if not audit.is_released:
            audit.read_sheets(options.encoding)
        is_usable = not audit.is_released and (audit.source is not None or accepts_pool)
        if options.audit or (audit.stored().answers and (is_usable or not _has_test_set(saved))):
            return evidence(kind="audit", place=audit.name)
    return evidence(kind="test")


def load_sample(saved: SavedModel, evidence: Evidence, data: Source | None = None) -> FoundSample:
    """Score the images of `evidence` that the model has not learnt from. `data` may hold them in memory."""
    model, folder = saved.model, _folder(saved)
    labelled = _read(saved, evidence, data)
    images = labelled.images
    is_learnt = familiar_images(model, folder, images, labelled.group_names, with_pool=not evidence.for_pool)
    needs_refit = np.zeros(len(images), bool)
    if is_learnt.any() and not evidence.for_pool and can_cross_fit(saved):
        has_label = familiar_images(model, folder, images, labelled.group_names)
        needs_refit = is_in_pool(saved, images.all_digests()) & ~has_label
        is_learnt &= ~needs_refit
    if is_learnt.all() or (is_learnt.mean() > 0.5 and evidence.kind == "audit"):
        _refuse_learnt(saved, evidence, labelled)
    if is_learnt.any():
        say(
            f"Left out {counted(int(is_learnt.sum()), 'image')} whose picture or group the model learnt from."
        )
    if not recall_learnt_images(model, folder).is_complete:
        warn("The model does not record all that it learnt from. Make sure that these images are new to it.")
    images = images.subset(~is_learnt)
    scored = (model.with_fast_arithmetic() if evidence.fast else model).score_images(
        images, distributed=False
    )
    if scored.lost:
        raise ImagesLost(scored.lost)
    labels = _in_classes_of(model, labelled)[~is_learnt]
    units = independent_units(images.groups, images.all_digests())
    sample = Sample(scored.probabilities, labels, labelled.weights[~is_learnt], units, model.task)
    found = FoundSample(sample, evidence, len(labelled.images), round(labelled.weights.sum()))
    if not needs_refit.any():
        return found
    probabilities, rows = scored.probabilities.copy(), needs_refit[~is_learnt]
    probabilities[rows] = cross_fitted_probabilities(saved, images.all_digests()[rows])
    return replace(found, sample=replace(sample, probabilities=probabilities), as_learnt=sample)


def _in_classes_of(model: Classifier, labelled: _Labelled) -> np.ndarray:
    """The labels as `Sample` has them."""
    known, outside, labels = ClassList(model.classes), len(model.classes), labelled.labels
    indices = np.array(
        [outside if (index := known.index(name)) is None else index for name in labelled.classes]
    )
    if not model.multi_label:
        return np.where(labels == UNKNOWN, UNKNOWN, indices[labels])
    if lacking := [name for index, name in enumerate(model.classes) if index not in indices]:
        raise VlsslError(
            f"The sample was labelled without the model's class {lacking[0]!r}. Label a new one."
        )
    is_present = (labels == 1) @ (indices[:, None] == np.arange(outside))
    return np.where(is_known(labels)[:, None], is_present, UNKNOWN)


def _folder(saved: SavedModel) -> Path | None:
    return saved.folder if saved.record or (saved.folder / MANIFEST).is_file() else None


def _has_test_set(saved: SavedModel) -> bool:
    return bool(saved.summary.test) or "test" in (saved.summary.multi_label or {})


def _read(saved: SavedModel, evidence: Evidence, data: Source | None) -> _Labelled:
    if evidence.kind == "audit":
        return _from_audit(saved, audit_named(saved.folder, str(evidence.place)))
    if evidence.kind == "test":
        return _from_test_set(saved)
    source = evidence.place if data is None else data
    if source is None:
        raise VlsslError("Its images were in memory. Give them again.")
    multi_label = saved.model.multi_label
    classes = list(dict.fromkeys([*saved.model.classes, *([] if multi_label else [NONE_OF_THESE])]))
    images, skipped, group_names = read_labelled(source, classes, multi_label=multi_label, **evidence.reading)
    for entry in skipped:
        warn(f"Skipped {entry.path}: {entry.reason}")
    if multi_label:
        return _Labelled(
            images, images.present(len(classes)).astype(int), classes, group_names, np.ones(len(images))
        )
    # The images of a class that the model lacks stay, since they lower a precision.
    labels = np.minimum(images.labels, len(classes))
    return _Labelled(images, labels, [*classes, NONE_OF_THESE], group_names, np.ones(len(images)))


def _from_test_set(saved: SavedModel) -> _Labelled:
    if not _has_test_set(saved):
        raise VlsslError(_NO_SAMPLE)
    data = saved.project.read() if saved.project else recorded_data(saved)
    if not len(data.test):
        raise VlsslError(_NO_SAMPLE)
    labels = data.test.present(len(data.classes)).astype(int) if data.multi_label else data.test.labels
    return _Labelled(data.test, labels, data.classes, data.group_names, np.ones(len(data.test)))


def _from_audit(saved: SavedModel, audit: Audit) -> _Labelled:
    record, batch = audit.stored(), audit.batch
    labels = answers_so_far(record)
    if not batch.samples_every_stratum(len(labels)):
        raise VlsslError(f"{audit.name} has not yet checked every predicted class. Label more of its sample.")
    if record.multi_label != saved.model.multi_label:
        raise VlsslError(f"{audit.name} was drawn for another kind of model. Draw a new audit.")
    images, classes = audit.images().subset(np.arange(len(labels))), record.names
    if saved.project:
        renames = saved.project.state().classes.renames_after(record.drawn)
        # A rename counts only once a fit has given it to the model.
        if set(saved.model.classes) != set(record.classes):
            classes = [follow_renames(name, renames) for name in classes]
    return _Labelled(
        replace(images, groups=batch.groups[: len(labels)]),
        labels,
        classes,
        batch.group_names.tolist(),
        sampling_weights(batch.strata, len(labels)),
    )


def _refuse_learnt(saved: SavedModel, evidence: Evidence, labelled: _Labelled) -> None:
    has_label = familiar_images(saved.model, _folder(saved), labelled.images, labelled.group_names)
    if evidence.for_pool or has_label.mean() > 0.5:
        raise VlsslError(
            f"The model has learnt labels from the images of {evidence}, or their groups. {_NO_SAMPLE}"
        )
    raise VlsslError(
        f"The model has fitted itself to the images of {evidence}, so it is surer of them than of new ones, "
        "and a threshold from them can miss its target on new images. Audit a new batch, or name a test set. "
        "If you will classify only this pool, add --for-pool."
    )
