"""From a model or a bare folder to the images that are most worth labelling."""

import os
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from vlssl.commands.fit.probe_options import probe_options
from vlssl.commands.suggest.earlier_rounds import rounds_so_far
from vlssl.data.collection import DIGEST, Data, ImageSet
from vlssl.data.conversion import Conversion
from vlssl.features.spec import ImageFeatures
from vlssl.inference.classifier import Classifier
from vlssl.inference.model_folder import MANIFEST
from vlssl.options.data import DataOptions
from vlssl.options.fit import EmbeddingOptions
from vlssl.options.suggest import SuggestOptions
from vlssl.probe.patch_need import PATCHES_HELP, needs_patches
from vlssl.probe.pipeline import Probe, ProbeOptions, Problem, embed_class_names
from vlssl.probe.solvers.arrays import NO_CLASS, TextEmbeddings
from vlssl.probe.solvers.selection import select_shifted_first
from vlssl.probe.solvers.sources import NO_SOURCE, find_sources, members_of
from vlssl.project.held_images import HeldImages
from vlssl.project.project import Project
from vlssl.project.record import source_paths
from vlssl.project.result_folder import next_conversion
from vlssl.project.saved_model import as_saved_model, model_data, name_embeddings
from vlssl.readers.classes.none_of_these import set_apart
from vlssl.readers.common.sources import Source, as_sources, is_path
from vlssl.readers.reading import read_data
from vlssl.runtime.console import say
from vlssl.runtime.errors import VlsslError
from vlssl.storage.atomic import settle_around
from vlssl.storage.files import as_path
from vlssl.storage.run_folder import RECORD

_FOR_ANY_SOURCE = ("encoding", "device", "seed")  # the other options of `fit` cannot change a model

_NEEDS_ONE_CLASS = (
    "`suggest` asks for one class for each image, and this model gives several. "
    "Correct the rows of its pool.csv that have the lowest confidence, and fit it again."
)


@dataclass(frozen=True)
class Candidates:
    """The images from which to pick, and what the next `fit` needs to know.

    Attributes:
        data: The images, with their labels so far.
        features: Of `data.train`.
        conversion: By which those were computed.
        probabilities: (training images, classes), or None if there can be no guesses yet.
        is_open: A mask of the training images that may be suggested.
        label_files: The answers to earlier rounds.
        source_paths: Where the images came from.
        is_from_a_model: Whether a model was given, and not only images.
        project: The project that made that model, if one did.
        is_shifted: A mask of the training images of a source that lacks labels, or None if unknown.
    """

    data: Data
    features: ImageFeatures
    conversion: Conversion
    probabilities: np.ndarray | None
    is_open: np.ndarray
    label_files: list[str]
    source_paths: list[str]
    is_from_a_model: bool = False
    project: Project | None = None
    is_shifted: np.ndarray | None = None


class Suggestion(NamedTuple):
    """An image that is worth labelling. There is no guess until the names or labels can teach every class."""

    path: str
    guess: str | None
    confidence: float | None


class Picks(NamedTuple):
    """Images, the most useful first, each with its suggestion."""

    images: ImageSet
    suggestions: list[Suggestion]
    classes: list[str]
    conversion: Conversion  # for previews


def find_candidates(source: Source, options: SuggestOptions) -> Candidates:
    """`source` is a model, or images that have no model yet."""
    if options.multi_label:
        raise VlsslError(_NEEDS_ONE_CLASS)
    if not _is_model(source):
        if options.data is not None:
            where = source if is_path(source) else "the source"
            raise VlsslError(f"--data needs a model, and {where} holds none. Check the path.")
        return _from_images(source, options)
    for name, value in options.given().items():
        is_for_images = name in EmbeddingOptions.model_fields and name not in _FOR_ANY_SOURCE
        is_empty = value is False or (isinstance(value, list | tuple) and not value)
        if is_for_images and not is_empty:
            where = source if is_path(source) else "memory"
            raise VlsslError(
                f"{options.flag(name)} cannot change the model in {where}. Give it to `vlssl fit` first."
            )
    return _from_model(source, options)


def pick(candidates: Candidates, number: int, seed: int) -> Picks:
    """Choose up to `number` of the open images."""
    data = candidates.data
    rows = np.flatnonzero(candidates.is_open | (data.train.labels >= 0))
    features = candidates.features.subset(rows)
    probabilities = None if candidates.probabilities is None else candidates.probabilities[rows]
    is_shifted = np.zeros(len(rows), bool) if candidates.is_shifted is None else candidates.is_shifted[rows]
    chosen = select_shifted_first(
        features.arrays,
        data.train.labels[rows],
        probabilities,
        number,
        is_shifted,
        layout=features.layout,
        seed=seed,
    )
    suggestions = []
    for index in chosen.tolist():
        path = data.train.name(int(rows[index]))
        if probabilities is None:
            suggestions.append(Suggestion(path, None, None))
        else:
            best = probabilities[index].argmax()
            suggestions.append(Suggestion(path, data.classes[best], float(probabilities[index, best])))
    return Picks(data.train.subset(rows[chosen]), suggestions, data.classes, candidates.conversion)


def _is_model(source: Source) -> bool:
    if not is_path(source):
        return isinstance(source, Classifier)
    folder = as_path(source)
    settle_around(folder)
    return any(os.path.isfile(folder / name) for name in (MANIFEST, RECORD, f"model/{MANIFEST}"))


def _open_images(
    data: Data, given: Sequence[str], options: DataOptions, skipped: Collection[str] = ()
) -> tuple[np.ndarray, list[str]]:
    """A mask of the images that are worth asking about, and the files with the answers so far.

    That is one copy of each picture, and none that has a label or was left blank in an earlier round.
    """
    train = data.train
    answer_files, was_asked = rounds_so_far(train, given, options)
    was_asked |= np.isin(train.digests, np.array(list(skipped), DIGEST)) | data.others(train)
    is_first_copy = np.zeros(len(train), bool)
    is_first_copy[np.unique(train.digests, return_index=True)[1]] = True
    is_settled = np.isin(train.digests, train.digests[(train.labels >= 0) | was_asked])
    is_open = is_first_copy & ~is_settled
    if not is_open.any():
        raise VlsslError(
            "Every image has a label already, or was left blank in an earlier round. "
            "Add unlabelled images, or name some with --data."
        )
    return is_open, answer_files


def _from_model(model: Source, options: SuggestOptions) -> Candidates:
    saved = as_saved_model(model, options.device)
    if saved.model.multi_label:
        raise VlsslError(_NEEDS_ONE_CLASS)
    data = model_data(saved, options.data, options.encoding)
    project, paths = saved.project, [*source_paths(options.data, options), *data.containers]
    if project:
        decoding = DataOptions(
            encoding=options.encoding or project.options.encoding, utf8_first=project.options.utf8_first
        )
        passed_over = [*project.state().skipped, *HeldImages(project.folder).digests()]
        is_open, label_files = _open_images(data, project.remembered.label_files, decoding, passed_over)
        paths += source_paths(project.remembered.source, project.options)
    else:
        is_open, label_files = _open_images(data, [], options)
        paths += filter(None, [saved.record.get("recipe", {}).get("data", {}).get("source")])
    probe = saved.probe()
    scored = probe.score_all(data.train)
    is_shifted = probe.model.is_shifted(scored.features)
    if not is_shifted.any():  # images may have joined the pool since the fit
        labels = np.where(data.others(data.train), NO_CLASS, data.train.labels)
        features, names = scored.features, name_embeddings(probe)
        sources = find_sources(features.arrays, labels, names, features.layout, seed=options.seed)
        is_shifted = members_of(sources, len(labels))
    return Candidates(
        data,
        scored.features,
        scored.conversion,
        scored.probabilities,
        is_open,
        label_files,
        paths,
        True,
        project,
        is_shifted,
    )


def _from_images(source: Source, options: SuggestOptions) -> Candidates:
    """With a probe's guesses if there is enough to fit one. The features serve the next `fit` too."""
    data_options = {
        name: value for name, value in options.given().items() if name in DataOptions.model_fields
    }
    data = set_apart(read_data(source, DataOptions.of(**data_options), allow_no_classes=True))
    say(data.summary())
    given_files = [os.fspath(file) for file in as_sources(options.labels) if is_path(file)]
    is_open, label_files = _open_images(data, given_files, options)

    for_probe = probe_options(options)
    names = _names_if_guesses_are_possible(data, for_probe)
    conversion = next_conversion(None, data)
    _, extraction = for_probe.encoder_choice(conversion).extract(data.train, len(data.train))
    features = extraction.complete()
    probabilities = is_shifted = None
    if names is not None:
        problem = Problem(data, features, names, seed=options.seed, forces_patches=bool(for_probe.patches))
        solution = problem.solve_single_label()
        if needs_patches(Probe(problem, solution), for_probe, conversion):
            say(PATCHES_HELP)
            choice = replace(for_probe, patches=True).encoder_choice(conversion)
            features = choice.extract(data.train, len(data.train))[1].complete()
            solution = replace(problem, features=features).solve_single_label()
        probabilities, is_shifted = solution.probabilities, solution.source_numbers != NO_SOURCE
    paths = [*source_paths(source, options), *data.containers]
    return Candidates(
        data, features, conversion, probabilities, is_open, label_files, paths, is_shifted=is_shifted
    )


def _names_if_guesses_are_possible(data: Data, options: ProbeOptions) -> TextEmbeddings | None:
    if len(data.classes) < 2:
        say("There are no guesses without class names. For guesses, add --classes.")
        return None
    try:
        return embed_class_names(data, options)
    except VlsslError as error:
        say(f"There are no guesses yet. {error}")
        return None
