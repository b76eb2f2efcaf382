"""From a model or a bare folder to the images that are most worth labelling."""

import os
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from vlssl.commands.suggest.earlier_rounds import rounds_so_far
from vlssl.commands.suggest.next_fit import arguments_for_folder, arguments_for_project
from vlssl.data.collection import DIGEST, Data, ImageSet
from vlssl.features.spec import ImageFeatures
from vlssl.inference.classifier import Classifier
from vlssl.inference.model_folder import MANIFEST
from vlssl.probe.pipeline import ProbeOptions, Problem, embed_class_names
from vlssl.probe.solvers.arrays import TextEmbeddings
from vlssl.probe.solvers.selection import select_for_labelling
from vlssl.project.options import label_files
from vlssl.project.pool import held_out_twins
from vlssl.readers.class_lists import ClassSpec
from vlssl.readers.finding import Source, is_path
from vlssl.readers.none_of_these import set_apart
from vlssl.readers.reading import read_data
from vlssl.reports.saved_model import as_saved_model, model_data
from vlssl.runtime.console import say
from vlssl.runtime.defaults import PROBE_ENCODERS
from vlssl.runtime.errors import VlsslError
from vlssl.storage.atomic import settle_around
from vlssl.storage.files import as_path
from vlssl.storage.run_folder import RECORD


class FolderOptions(NamedTuple):
    """How to read and embed a folder that has no model yet."""

    classes: ClassSpec | None
    labels: Sequence[Source] | None
    encoder: Sequence[str] | None
    fast: bool
    accept_guesses: bool = False
    encoding: str | None = None  # which also serves a model's images


@dataclass(frozen=True)
class Candidates:
    """The images from which to pick, and what the next `fit` needs to know."""

    data: Data
    features: ImageFeatures  # of `data.train`
    probabilities: np.ndarray | None  # None without a model
    is_open: np.ndarray  # a mask of the training images that may be suggested
    label_files: list[str]  # the answers to earlier rounds
    fit_arguments: dict[str, Any]  # empty if no command can fit these images
    label_files_in_project: Sequence[str] = ()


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


def find_candidates(
    source: Source, data: Source | None, options: FolderOptions, device: str, seed: int
) -> Candidates:
    """`source` is a model, whose images `data` may name, or images that have no model yet."""
    if not _is_model(source):
        if data is not None:
            where = source if is_path(source) else "the source"
            raise VlsslError(f"--data goes with a model, and {where} holds none. Check the path.")
        return _from_folder(source, options, device, seed)
    for name, value in options._asdict().items():
        if value and name != "encoding":
            flag, where = name.replace("_", "-"), source if is_path(source) else "memory"
            raise VlsslError(f"--{flag} cannot change the model in {where}. Give it to `vlssl fit` first.")
    return _from_model(source, data, options.encoding, device)


def pick(candidates: Candidates, number: int, seed: int) -> Picks:
    data = candidates.data
    rows = np.flatnonzero(candidates.is_open | (data.train.labels >= 0))
    features = candidates.features.subset(rows)
    probabilities = None if candidates.probabilities is None else candidates.probabilities[rows]
    chosen = select_for_labelling(
        features.arrays, data.train.labels[rows], probabilities, number, layout=features.layout, seed=seed
    )
    suggestions = []
    for index in chosen.tolist():
        path = data.train.name(int(rows[index]))
        if probabilities is None:
            suggestions.append(Suggestion(path, None, None))
        else:
            best = probabilities[index].argmax()
            suggestions.append(Suggestion(path, data.classes[best], float(probabilities[index, best])))
    return Picks(data.train.subset(rows[chosen]), suggestions, data.classes)


def _is_model(source: Source) -> bool:
    if not is_path(source):
        return isinstance(source, Classifier)
    folder = as_path(source)
    settle_around(folder)
    return any(os.path.isfile(folder / name) for name in (MANIFEST, RECORD, f"model/{MANIFEST}"))


def _open_images(
    data: Data, given: Sequence[str], skipped: Collection[str] = ()
) -> tuple[np.ndarray, list[str]]:
    """A mask of the images that are worth asking about, and the files with the answers so far.

    That is one copy of each picture, and none that has a label or was left blank in an earlier round.
    """
    train = data.train
    answer_files, was_asked = rounds_so_far(train, given)
    was_asked |= np.isin(train.digests, np.array(list(skipped), DIGEST)) | data.others(train)
    is_first_copy = np.zeros(len(train), bool)
    is_first_copy[np.unique(train.digests, return_index=True)[1]] = True
    is_settled = np.isin(train.digests, train.digests[(train.labels >= 0) | was_asked]) | held_out_twins(data)
    is_open = is_first_copy & ~is_settled
    if not is_open.any():
        raise VlsslError(
            "Every image has a label already, or was left blank in an earlier round. "
            "Add unlabelled images, or name some with --data."
        )
    return is_open, answer_files


def _from_model(model: Source, images: Source | None, encoding: str | None, device: str) -> Candidates:
    saved = as_saved_model(model, device)
    if saved.model.multi_label:
        raise VlsslError(
            "`suggest` asks for one class an image, and this model gives several. Label the rows of its "
            "pool.csv with the lowest confidence, and give a copy of that table to `fit` with --labels."
        )
    data = model_data(saved, images, encoding)
    project, in_project = saved.project, label_files(saved.record)
    is_open, answer_files = _open_images(data, in_project, project.state().skipped if project else ())
    scored = saved.probe().score_all(data.train)
    arguments = arguments_for_project(project, images if is_path(images) else None) if project else {}
    return Candidates(
        data, scored.features, scored.probabilities, is_open, answer_files, arguments, in_project
    )


def _from_folder(source: Source, folder: FolderOptions, device: str, seed: int) -> Candidates:
    """With a probe's guesses if there is enough to fit one. The features serve the next `fit` too."""
    data = read_data(
        source,
        classes=folder.classes,
        labels=folder.labels or (),
        encoding=folder.encoding,
        accept_guesses=folder.accept_guesses,
        allow_no_classes=True,
    )
    say(data.summary())
    data = set_apart(data)
    is_open, answer_files = _open_images(
        data, [os.fspath(file) for file in folder.labels or () if is_path(file)]
    )

    options = ProbeOptions(folder.encoder or PROBE_ENCODERS, fast=folder.fast, device=device, seed=seed)
    names = _names_if_guesses_are_possible(data, options)
    _, extraction = options.encoder_choice().extract(data.train, len(data.train))
    features = extraction.complete()
    probabilities = None
    if names is not None:
        probabilities = Problem(data, features, names, seed=seed).solve_single_label().probabilities

    arguments = {}
    if is_path(source):
        arguments = arguments_for_folder(
            os.fspath(source),
            classes=folder.classes,
            encoders=list(options.encoders),
            fast=folder.fast,
            seed=seed,
            encoding=folder.encoding,
            accept_guesses=folder.accept_guesses,
        )
    return Candidates(data, features, probabilities, is_open, answer_files, arguments)


def _names_if_guesses_are_possible(data: Data, options: ProbeOptions) -> TextEmbeddings | None:
    if len(data.classes) < 2:
        say("There are no guesses without class names. For guesses, add --classes.")
        return None
    try:
        return embed_class_names(data, options)
    except VlsslError as error:
        say(f"There are no guesses yet. {error}")
        return None
