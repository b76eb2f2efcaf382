"""A saved model beside the images that it learnt from. Reports, suggestions and arrays all start here."""

import os
from contextlib import chdir
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import ValidationError

from vlssl.data.collection import NONE_OF_THESE, Data, ImageSet
from vlssl.evaluation.summary import Summary
from vlssl.features.changed_files import ImagesLost
from vlssl.features.extractor import FeatureExtractor
from vlssl.inference.classifier import Classifier, ScoredImages, open_classifier
from vlssl.inference.model_folder import model_folder
from vlssl.models.probe_head import ProbeHead
from vlssl.options.data import DataOptions
from vlssl.project.pool import SAMPLE_SIZE, choose_pool
from vlssl.project.project import Project
from vlssl.project.result_folder import MODEL, PROBE, TUNING
from vlssl.readers.classes.matching import ClassList
from vlssl.readers.classes.none_of_these import set_apart
from vlssl.readers.classes.prior import read_shares
from vlssl.readers.common.sources import Source
from vlssl.readers.reading import read_data
from vlssl.readers.records import Records
from vlssl.runtime.defaults import DEVICE, SEED
from vlssl.runtime.errors import VlsslError
from vlssl.storage.files import Place, as_path
from vlssl.storage.migrations.projects import has_images_in_files
from vlssl.storage.run_folder import FORMAT, RECORD, SUMMARY, read_record
from vlssl.training.hidden_labels import make_split
from vlssl.training.recipe import Recipe
from vlssl.training.run_data import LABELS, read_data_to_resume

Model = Classifier | Place


@dataclass(frozen=True)
class SavedModel:
    """A model, with the folder and the record of the fit or run that made it.

    If the model stands alone, `folder` is the model's and `record` is empty. If `distributed`, the processes
    of a launch share the work of scoring, so all of them must make the same calls.
    """

    model: Classifier
    folder: Path
    record: dict[str, Any]
    summary: Summary
    distributed: bool = True

    @property
    def is_probe(self) -> bool:
        return isinstance(self.model.head, ProbeHead)

    @cached_property
    def extractor(self) -> FeatureExtractor:
        """It embeds as the fit did, so that it finds the fit's features in the cache."""
        was_fast = self.is_probe and self.record.get("settings", {}).get("fast", False)
        return FeatureExtractor.for_model(self.model, fast=was_fast)

    def score(self, images: ImageSet) -> ScoredImages:
        """Score those `images` that can still be read."""
        scored = self.model.score_images(images, self.extractor, distributed=self.distributed)
        if scored.lost and not len(scored.images):
            raise ImagesLost(scored.lost)
        return scored

    def score_all(self, images: ImageSet) -> ScoredImages:
        """`score`, for a caller that cannot go on without some image."""
        scored = self.score(images)
        if scored.lost:
            raise ImagesLost(scored.lost)
        return scored

    @property
    def training_folder(self) -> Path | None:
        """Where the trainer left this model's metrics."""
        folders = () if self.is_probe else (self.folder / TUNING, self.folder)
        return next((folder for folder in folders if read_record(folder).get("recipe")), None)

    @property
    def project(self) -> Project | None:
        """That of the fit which made this model, if its images are in files."""
        if not has_images_in_files(self.record):
            return None
        is_inside = not (self.folder / RECORD).is_file()  # as probe/ is
        return Project(os.path.normpath(self.folder / "..") if is_inside else self.folder)

    @property
    def seed(self) -> int:
        """The seed of the fit or run that made the model."""
        return self.record.get("settings", self.record.get("recipe", {})).get("seed", SEED)

    def class_prior(self) -> np.ndarray | None:
        """The prior (classes,) that its project's --shares states, if that is about the model's classes."""
        project = self.project
        if project is None:
            return None
        try:
            renamed = project.remembered.renamed_in("shares", project.state())
            return read_shares(project.options.shares, self.model.classes, renamed)
        except VlsslError:  # the project's classes have changed since the fit
            return None

    def probe(self) -> "SavedModel":
        """The teacher of a student, whose features are in the cache. Otherwise, this model."""
        taught = self.record.get("kind") == "fit" and (self.folder / PROBE).is_dir()
        if not taught:
            return self
        teacher = open_saved_model(self.folder / PROBE, str(self.model.device))
        return replace(teacher, distributed=self.distributed)


def open_saved_model(path: Path, device: str = DEVICE, model: Classifier | None = None) -> SavedModel:
    """Open the folder of a fit, a run or a model. A `model` that is at hand is not loaded again."""
    folder = model_folder(path)
    parent = Path(os.path.normpath(folder / ".."))
    name = folder.resolve().name
    record = read_record(parent) if name in (MODEL, PROBE) else {}
    model = model or open_classifier(folder, device)
    if record and name == MODEL and (parent / SUMMARY).is_file():  # which may have gained a baseline since
        return SavedModel(model, parent, record, Summary.read(parent / SUMMARY, FORMAT))
    return SavedModel(model, folder, record, Summary.of(model.info))


def as_saved_model(model: Model, device: str = DEVICE) -> SavedModel:
    """A model in memory knows no run, like one whose folder stands alone."""
    if isinstance(model, Classifier):
        return SavedModel(model, Path(), {}, Summary.of(model.info))
    return open_saved_model(as_path(model), device)


def _training_data(saved: SavedModel) -> Data:
    """As the trainer saw it. The recipe is read as plain values, so its method is never imported."""
    try:
        recipe = Recipe.model_validate(saved.record["recipe"])
    except ValidationError as error:
        raise VlsslError(
            f"The recipe in {saved.folder / RECORD} is not one that this vlssl knows."
        ) from error
    settings, folder = recipe.data, saved.folder.absolute()
    if settings.labels_per_class or settings.label_share or settings.chosen_labels:
        # Drawing again from changed data could pass a hidden label off as one that was given.
        settings = settings.model_copy(update={"chosen_labels": str(folder / LABELS)})
    home = saved.record["started_in"]
    with chdir(home if os.path.isdir(home) else "."):
        data = read_data_to_resume(folder, settings)
        among_copies = saved.record["labels_drawn_among_copies"]
        return make_split(settings, recipe.seed, data, among_copies=among_copies).data


def _without_others(saved: SavedModel, data: Data) -> Data:
    is_class = NONE_OF_THESE in map(str.casefold, saved.model.classes)  # as it could be in release 0.1
    return data if is_class or data.multi_label else set_apart(data, saved.summary.other)


def recorded_data(saved: SavedModel, *, lenient: bool = False, whole_pool: bool = False) -> Data:
    """The images of the model's run or project. If `lenient`, data that `fit` would refuse is read too.

    With `whole_pool`, the images beyond the sample of a large pool are included.
    """
    if saved.record.get("recipe"):
        return _training_data(saved)
    project = saved.project
    if not project:
        who = "The model" if saved.folder == Path() else saved.folder
        raise VlsslError(f"{who} does not record where its images are.")
    data = _without_others(saved, project.read(allow_no_classes=lenient))
    if whole_pool:
        return data
    settings, learnt = saved.record["settings"], saved.model.learnt_images
    size = saved.record.get(SAMPLE_SIZE, settings["max_pool"])
    chosen = choose_pool(data, size, settings["seed"], learnt.digests if learnt else None)
    return replace(data, train=data.train.subset(chosen))


def model_data(saved: SavedModel, source: Source | None = None, encoding: str | None = None) -> Data:
    """The model's images, or those of `source`, with labels that index the model's classes."""
    if source is not None:
        classes = [*saved.model.classes, *([saved.summary.other] if saved.summary.other else [])]
        options = DataOptions.of(
            classes=classes, encoding=encoding, multi_label=saved.model.multi_label, allow_many_classes=True
        )
        data = read_data(source, options)
        data = _without_others(saved, data)
    else:
        try:
            data = recorded_data(saved)
        except VlsslError as error:
            raise VlsslError(f"The model's images cannot be found. {error} Name them with --data.") from error
    known = ClassList(saved.model.classes)
    splits = [Records.from_images(images, data.classes) for images in (data.train, data.val, data.test)]
    known.require(splits, "The data", "the model", "Fit the model again.")
    train, val, test = (known.relabel([records]) for records in splits)
    return replace(data, classes=saved.model.classes, train=train, val=val, test=test)


def name_embeddings(saved: SavedModel) -> list[np.ndarray | None]:
    """Each encoder's embeddings (classes, width) of the names, up to scale. A probe's head holds them."""
    head, specs = saved.model.head, saved.extractor.without_patches().specs
    if not isinstance(head, ProbeHead):
        return [None] * len(specs)
    directions = head.guard.named if head.guard else head.direct
    by_encoder = directions.cpu().split([spec.encoder.width for spec in specs])
    return [
        rows.T.numpy() if rows.any() and len(spec.blocks) == 1 else None
        for rows, spec in zip(by_encoder, specs, strict=True)
    ]
