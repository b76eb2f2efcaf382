"""The five steps of `fit`: load, embed, solve, evaluate and save."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from vlssl.commands.fit import diagnostics
from vlssl.commands.fit.measurement import summarise
from vlssl.commands.fit.printing import print_where_models_are
from vlssl.commands.fit.probe_options import probe_options
from vlssl.commands.fit.results import EmbeddedData, FitResult, LoadedData, SplitFeatures
from vlssl.data.collection import Data, ImageSet, Skipped
from vlssl.features.changed_files import ImagesLost, not_among, warn_of_lost
from vlssl.features.extractor import FeatureExtractor
from vlssl.features.spec import ImageFeatures
from vlssl.inference.classifier import Classifier
from vlssl.inference.predictions import Prediction
from vlssl.models.frozen import AnyEncoder
from vlssl.models.text_side import TextSide
from vlssl.options.fit import FitOptions
from vlssl.probe.patch_need import PATCHES_HELP, needs_patches
from vlssl.probe.pipeline import Probe, Problem, embed_class_names, text_encoders
from vlssl.probe.solvers.single_label import Solution
from vlssl.project import result_folder
from vlssl.project.label_errors import label_errors_entry
from vlssl.project.patch_marker import note_patches, patches_have_helped
from vlssl.project.pool import SAMPLE_SIZE, is_unanswered
from vlssl.project.update import ProjectUpdate
from vlssl.readers.batches import Batch, read_batches, require_among
from vlssl.readers.classes.none_of_these import for_fit
from vlssl.readers.classes.prior import read_shares
from vlssl.runtime import processes
from vlssl.runtime.console import say
from vlssl.text.models import has_text_tower


def load(project: ProjectUpdate) -> LoadedData:
    """Read the images with the project's labels."""
    data = project.read()
    options = project.options
    data, notes = (data, []) if data.multi_label else for_fit(data, options.other)
    say(data.summary())
    for note in notes:
        say(note)
    class_prior = read_shares(options.shares, data.classes, project.renamed_shares())
    batches = read_batches(options.batches, options.encoding)
    require_among(batches, data.train)
    if not is_unanswered(data, data.train).any():
        say("There are no unlabelled images, so the model learns without them. See --unlabelled.")
    conversion = result_folder.next_conversion(project.folder, data)
    loaded = LoadedData(data, data.train.subset([]), class_prior, conversion, batches)
    return replace(loaded, patches_have_helped=patches_have_helped(project.folder))


def embed(loaded: LoadedData, options: FitOptions, student: FeatureExtractor | None = None) -> EmbeddedData:
    """Embed the class names and every image. One that has changed or vanished meanwhile is skipped."""
    for_probe = probe_options(options)
    data = loaded.data
    names = embed_class_names(data, for_probe)
    choice = for_probe.encoder_choice(loaded.conversion)
    if loaded.patches_have_helped:
        choice.add_patches()
    images = ImageSet.join([data.train, data.val, data.test])  # so that one estimate covers the wait
    extractor, extraction = choice.extract(images, n_train=len(data.train))
    student_extraction = student.extract(images) if student else None
    lost = list(dict.fromkeys(extraction.lost + (student_extraction.lost if student_extraction else [])))
    if lost:
        data = skip_lost(data, lost)
        text_encoders(data, for_probe)  # which refuses a class that has lost its only label

    def by_split(extractor: FeatureExtractor, features: ImageFeatures) -> SplitFeatures:
        sizes = [len(data.train), len(data.val), len(data.test)]
        return SplitFeatures(extractor, *features.subset(not_among(images, lost)).split(sizes))

    return EmbeddedData(
        data=data,
        names=names,
        features=by_split(extractor, extraction.features),
        student_features=by_split(student, student_extraction.features)
        if student and student_extraction
        else None,
    )


def solve(
    embedded: EmbeddedData, class_prior: np.ndarray | None, options: FitOptions, batches: Sequence[Batch] = ()
) -> Probe:
    """Fit the head to the training images and the class names."""
    data, features, names = embedded.data, embedded.features.train, embedded.names
    forces_patches = bool(probe_options(options).patches)
    return Problem(data, features, names, class_prior, options.seed, batches, forces_patches).solve()


def embed_and_solve(
    loaded: LoadedData, options: FitOptions, student: FeatureExtractor | None = None
) -> tuple[EmbeddedData, Probe]:
    """Both steps, and both again with patches if the first probe turns out to need them."""
    embedded = embed(loaded, options, student)
    probe = solve(embedded, loaded.class_prior, options, loaded.batches)
    if needs_patches(probe, probe_options(options), loaded.conversion):
        say(PATCHES_HELP)
        embedded = embed(replace(loaded, data=embedded.data, patches_have_helped=True), options, student)
        probe = solve(embedded, loaded.class_prior, options, loaded.batches)
    return _without_unused_patches(embedded, probe), probe


def _without_unused_patches(embedded: EmbeddedData, probe: Probe) -> EmbeddedData:
    """If the head does not score the patches, their encoder is no part of the model."""
    features = embedded.features
    if probe.solution.head.patches:
        return embedded
    splits = (replace(split, patches=None) for split in (features.train, features.val, features.test))
    return replace(embedded, features=SplitFeatures(features.extractor.without_patches(), *splits))


def evaluate(probe: Probe, embedded: EmbeddedData, options: FitOptions) -> FitResult:
    """Put the head on its encoders, measure the model beside its baselines, and label the pool."""
    data, features = embedded.data, embedded.features
    encoders = features.extractor.encoders
    head = probe.solution.head.to(encoders[0].mean.device)
    model = Classifier(
        encoders, head, data.classes, task=probe.task, conversion=features.extractor.conversion
    )
    model.text_side = _text_side(encoders, data, options.prompt)
    summary = summarise(probe, model, features)
    summary.other = options.other
    model.info = summary.as_json()
    train = model.score_features(data.train, features.train)
    return FitResult(
        model=model,
        summary=summary,
        data=data,
        train=train,
        probe=probe,
        probe_model=model,
        notes=diagnostics.notes(probe),
        warnings=diagnostics.leakage_warnings(probe, features),
    )


def _text_side(encoders: list[AnyEncoder], data: Data, prompt: str) -> TextSide | None:
    """That of the first image-text model among a probe's encoders, if it has one."""
    for number, encoder in enumerate(encoders):
        if has_text_tower(encoder.name):
            return TextSide.of(encoder.name, prompt=prompt, descriptions=data.descriptions, tower=number)
    return None


def save(result: FitResult, project: ProjectUpdate, sample_size: int | None) -> None:
    """Save the new labels, and replace the result in the project's folder, if there is one."""
    folder = project.folder
    if folder and processes.is_main():
        record = result_folder.describe_fit(project.source, project.options)
        if sample_size is not None:
            record[SAMPLE_SIZE] = sample_size
        project.take_late_corrections()
        record["project"] = project.save_labels()
        solution = result.probe.solution
        if isinstance(solution, Solution):
            record |= label_errors_entry(solution.label_errors, result.probe.problem.data)
        data = result.data
        if result.rest:
            data = replace(data, train=ImageSet.join([data.train, result.rest]))
        result_folder.write_result(
            folder, result.model, result.probe_model, _pool_predictions(result), record, data
        )
        is_forced = result.probe.problem.forces_patches
        note_patches(folder, have_helped=bool(solution.head.patches) and not is_forced)
        print_where_models_are(result, folder)
    processes.wait()


def skip_lost(data: Data, lost: list[Skipped]) -> Data:
    """`data`, in which the `lost` images count as skipped. It fails if no training image is left."""
    train, val, test = (
        images.subset(not_among(images, lost)) for images in (data.train, data.val, data.test)
    )
    if not len(train):
        raise ImagesLost(lost)
    warn_of_lost(lost)
    return replace(data, train=train, val=val, test=test, skipped=[*data.skipped, *lost])


def _pool_predictions(result: FitResult) -> Iterator[Prediction]:
    """A result for every unlabelled image, and for every file that was skipped."""
    model = result.model
    yield from model.predictions(
        result.train, np.flatnonzero(is_unanswered(result.data, result.train.images))
    )
    yield from result.rest_predictions
    for path, reason in result.data.skipped:
        yield model.failed(path, reason)
