"""A saved model beside the images that it learnt from. Reports, suggestions and arrays all start here."""

import os
from contextlib import chdir
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from pydantic import ValidationError

from vlssl.data.collection import NONE_OF_THESE, Data, ImageSet
from vlssl.evaluation.summary import Summary
from vlssl.features.changed_files import ImagesLost, without
from vlssl.features.embed import embed_all
from vlssl.inference.classifier import Classifier
from vlssl.inference.model_folder import load_model, model_folder
from vlssl.models.encoders.details import parts_of
from vlssl.models.probe_head import ProbeHead
from vlssl.project.options import read_options
from vlssl.project.pool import choose_pool
from vlssl.project.project import Project
from vlssl.project.result_folder import MODEL, PROBE, TUNING
from vlssl.readers.classes import ClassList
from vlssl.readers.finding import Source
from vlssl.readers.none_of_these import set_apart
from vlssl.readers.parts import Part
from vlssl.readers.reading import read_data
from vlssl.runtime import processes
from vlssl.runtime.defaults import DEVICE
from vlssl.runtime.errors import VlsslError
from vlssl.storage.files import Place, as_path
from vlssl.storage.run_folder import FORMAT, RECORD, SUMMARY, read_record
from vlssl.training.hidden_labels import make_split, read_run_data
from vlssl.training.recipe import Recipe

Model = Classifier | Place


@dataclass(frozen=True)
class Run:
    """`folder` is the run's, or the model's own if it stands alone, in which case `record` is empty."""

    model: Classifier
    folder: Path
    record: dict[str, Any]
    summary: Summary

    @property
    def is_probe(self) -> bool:
        return isinstance(self.model.head, ProbeHead)

    @property
    def training_folder(self) -> Path | None:
        """Where the trainer left this model's metrics."""
        folders = () if self.is_probe else (self.folder / TUNING, self.folder)
        return next((f for f in folders if read_record(f).get("recipe")), None)

    @property
    def project(self) -> Project | None:
        """That of the fit which made this model, if its images are in files."""
        if "settings" not in self.record:
            return None
        folder = (
            self.folder if (self.folder / RECORD).is_file() else Path(os.path.normpath(self.folder / ".."))
        )
        return Project(folder) if read_options(folder) else None

    def probe(self) -> "Run":
        """The probe that `fit --tune` learnt from, whose features are in the cache. Otherwise, this run."""
        taught = self.record.get("kind") == "fit" and (self.folder / PROBE).is_dir()
        return open_run(self.folder / PROBE, str(self.model.device)) if taught else self


def open_run(path: Path, device: str = DEVICE, model: Classifier | None = None) -> Run:
    """A run or a model folder. `model` saves loading it again."""
    own = model_folder(path)
    parent = Path(os.path.normpath(own / ".."))
    name = own.resolve().name
    record = read_record(parent) if name in (MODEL, PROBE) else {}
    model = model or load_model(own, Classifier, defer=True).to(processes.start(device))
    if record.get("settings", {}).get("fast") and isinstance(model.head, ProbeHead):
        for encoder in model.encoders:  # or the features in the cache would not be found
            encoder.fast = True
    if record and name == MODEL and (parent / SUMMARY).is_file():  # which may have gained a baseline since
        return Run(model, parent, record, Summary.read(parent / SUMMARY, FORMAT))
    return Run(model, own, record, Summary.of(model.info))


def as_run(model: Model, device: str = DEVICE) -> Run:
    """A model in memory knows no run, like one whose folder stands alone."""
    if isinstance(model, Classifier):
        return Run(model, Path(), {}, Summary.of(model.info))
    return open_run(as_path(model), device)


def _training_data(run: Run) -> Data:
    """As the trainer saw it. The recipe is read as plain values, so its method is never imported."""
    try:
        recipe = Recipe.model_validate(run.record["recipe"])
    except ValidationError as error:
        raise VlsslError(f"The recipe in {run.folder / RECORD} is not one that this vlssl knows.") from error
    settings = recipe.data
    if settings.labels_per_class or settings.label_share or settings.chosen_labels:
        # Drawing again from changed data could pass a hidden label off as one that was given.
        settings = settings.model_copy(update={"chosen_labels": str(run.folder.absolute() / "labels.csv")})
    home = run.record["started_in"]
    with chdir(home if os.path.isdir(home) else "."):
        return make_split(settings, recipe.seed, read_run_data(settings)).data


def _without_others(run: Run, data: Data) -> Data:
    is_class = NONE_OF_THESE in map(str.casefold, run.model.classes)  # as it could be in release 0.1
    return data if is_class or data.multi_label else set_apart(data, run.summary.other)


def _recorded_data(run: Run) -> Data:
    if run.record.get("recipe"):
        return _training_data(run)
    if not (project := run.project):
        who = "The model" if run.folder == Path() else run.folder
        raise VlsslError(f"{who} does not record where its images are.")
    data, settings = _without_others(run, project.read()), run.record["settings"]
    return replace(data, train=data.train.subset(choose_pool(data, settings["max_pool"], settings["seed"])))


def run_data(run: Run, source: Source | None = None, encoding: str | None = None) -> Data:
    """The run's own images, or those of `source`, with labels that index the model's classes."""
    if source is not None:
        classes = [*run.model.classes, *([run.summary.other] if run.summary.other else [])]
        data = read_data(source, classes=classes, encoding=encoding, multi_label=run.model.multi_label)
        data = _without_others(run, data)
    else:
        try:
            data = _recorded_data(run)
        except VlsslError as error:
            raise VlsslError(f"The model's images are not at hand. {error} Name them with --data.") from error
    known = ClassList(run.model.classes)
    parts = [Part(images, data.classes) for images in (data.train, data.val, data.test)]
    known.require(parts, "The data", "the model", "Fit the model again.")
    train, val, test = (known.relabel([part]) for part in parts)
    return replace(data, classes=run.model.classes, train=train, val=val, test=test)


class Survey(NamedTuple):
    """Images with each encoder's raw features, and the model's probabilities."""

    images: ImageSet
    features: list[np.ndarray]
    probabilities: np.ndarray


def survey(model: Classifier, images: ImageSet) -> Survey:
    """Through the feature cache. Every process of a launch must call it."""
    features = embed_all(model.encoders, images)
    return Survey(images, features, model.probabilities_of(features))


def survey_readable(model: Classifier, images: ImageSet) -> Survey:
    """`survey`, without the images that have been lost since they were checked."""
    try:
        return survey(model, images)
    except ImagesLost as error:
        if not (kept := without(images, error.skipped)).any():
            raise
        return survey(model, images.subset(kept))


def name_embeddings(model: Classifier) -> list[np.ndarray | None]:
    """Each encoder's embeddings of the class names, up to scale. A probe's head holds them."""
    if not isinstance(model.head, ProbeHead):
        return [None] * len(model.encoders)
    names = model.head.guard.named if model.head.guard else model.head.direct
    parts = names.cpu().split([encoder.width for encoder in model.encoders])
    pairs = zip(parts, model.encoders, strict=True)
    return [part.T.numpy() if part.any() and len(parts_of(own)) == 1 else None for part, own in pairs]
