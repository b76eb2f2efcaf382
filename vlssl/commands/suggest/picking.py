"""From a model or a bare folder to the images most worth labelling."""

import os
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

import numpy as np

from vlssl.commands.suggest.earlier_rounds import rounds_so_far
from vlssl.commands.suggest.next_fit import arguments_of_folder, arguments_of_run
from vlssl.data.collection import DIGEST, Data, ImageSet
from vlssl.features.embed import embed_all
from vlssl.inference.classifier import Classifier
from vlssl.inference.model_folder import MANIFEST
from vlssl.models.encoders.details import parts_of
from vlssl.probe.pipeline import embed_names, load_frozen, solve_probe, wants_details
from vlssl.probe.selection import suggest
from vlssl.probe.space import Parts
from vlssl.project.options import label_files
from vlssl.project.pool import held_out_twins
from vlssl.readers.class_lists import ClassSpec
from vlssl.readers.finding import Source, is_path
from vlssl.readers.none_of_these import set_apart
from vlssl.readers.reading import read_data
from vlssl.reports.survey import as_run, run_data, survey
from vlssl.runtime.console import say
from vlssl.runtime.defaults import PROBE_DETAILS, PROBE_ENCODERS, PROBE_PROMPT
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


class Pool(NamedTuple):
    data: Data
    features: list[np.ndarray]
    parts: Parts
    probabilities: np.ndarray | None
    candidates: np.ndarray  # a mask of `data.train`
    labels: list[str]  # the answers of earlier rounds
    fit: dict[str, Any]  # the arguments with which to fit again
    taken: Sequence[str] = ()  # those of `labels` that the project has already


class Picks(NamedTuple):
    """Images, the most useful first. A guess is a class with its confidence, or None without a model."""

    images: ImageSet
    guesses: list[tuple[str, float] | None]
    classes: list[str]


def _open_images(
    data: Data, given: Sequence[str], skipped: Collection[str] = ()
) -> tuple[np.ndarray, list[str]]:
    """The images worth asking about, and the answers so far.

    That is one of each picture, and none that has a known label or was left blank in an earlier round.
    """
    train = data.train
    labels, asked = rounds_so_far(train, given)
    asked |= np.isin(train.digests, np.array(list(skipped), DIGEST)) | data.others(train)
    first = np.zeros(len(train), bool)
    first[np.unique(train.digests, return_index=True)[1]] = True
    known = np.isin(train.digests, train.digests[(train.labels >= 0) | asked]) | held_out_twins(data)
    if not (mask := first & ~known).any():
        raise VlsslError(
            "Every image has a label already, or was left blank in an earlier round. "
            "Add unlabelled images, or name some with --data."
        )
    return mask, labels


def _is_model(source: Source) -> bool:
    if not is_path(source):
        return isinstance(source, Classifier)
    settle_around(folder := as_path(source))
    return any(os.path.isfile(folder / name) for name in (MANIFEST, RECORD, f"model/{MANIFEST}"))


def find_pool(source: Source, data: Source | None, options: FolderOptions, device: str, seed: int) -> Pool:
    """`source` is a model, whose images `data` may name, or a folder of images."""
    where = source if is_path(source) else "memory" if _is_model(source) else "the source"
    if not _is_model(source):
        if data is not None:
            raise VlsslError(f"--data goes with a model, and {where} holds none. Check the path.")
        return _folder_pool(source, options, device, seed)
    if given := [
        name.replace("_", "-") for name, value in options._asdict().items() if value and name != "encoding"
    ]:
        raise VlsslError(f"--{given[0]} cannot change the model in {where}. Give it to `vlssl fit` first.")
    run = as_run(source, device)
    if run.model.multi_label:
        raise VlsslError(
            "`suggest` asks for one class an image, and this model gives several. Label the rows of its "
            "pool.csv with the lowest confidence, and give a copy of that table to `fit` with --labels."
        )
    found = run_data(run, data, options.encoding)
    fit = arguments_of_run(run, data if is_path(data) else None)
    project, taken = run.project, label_files(run.record)
    candidates, labels = _open_images(found, taken, project.state().skipped if project else ())
    _, features, probabilities = survey(run.probe().model, found.train)
    parts = [parts_of(encoder) for encoder in run.probe().model.encoders]
    return Pool(found, features, parts, probabilities, candidates, labels, fit, taken)


def _folder_pool(source: Source, options: FolderOptions, device: str, seed: int) -> Pool:
    """With a probe's guesses if there is enough to fit one. The features serve the next `fit` too."""
    data = read_data(
        source,
        classes=options.classes,
        labels=options.labels or (),
        encoding=options.encoding,
        accept_guesses=options.accept_guesses,
        allow_no_classes=True,
    )
    say(data.summary())
    data = set_apart(data)
    candidates, labels = _open_images(data, [os.fspath(own) for own in options.labels or () if is_path(own)])
    encoders = options.encoder or PROBE_ENCODERS
    text = None
    if len(data.classes) < 2:
        say("There are no guesses without class names. For guesses, add --classes.")
    else:
        try:
            text = embed_names(data, encoders, PROBE_PROMPT)
        except VlsslError as error:
            say(f"There are no guesses yet. {error}")
    frozen = load_frozen(encoders, device, options.fast)
    features = embed_all(frozen, data.train)
    if wants_details(encoders, features, data.train):
        frozen += load_frozen([PROBE_DETAILS], device, options.fast)
        features, text = features + embed_all(frozen[-1:], data.train), text and [*text, None]
    guessed = None if text is None else solve_probe(data, frozen, features, text, seed).probabilities
    fit = arguments_of_folder(
        source, classes=options.classes, encoders=list(encoders), fast=options.fast, seed=seed
    )
    fit |= {"encoding": options.encoding, "accept_guesses": options.accept_guesses}
    parts = [parts_of(encoder) for encoder in frozen]
    return Pool(data, features, parts, guessed, candidates, labels, fit if is_path(source) else {})


def pick(pool: Pool, number: int, seed: int) -> Picks:
    data, features, parts, probabilities, candidates, *_ = pool
    kept = candidates | (data.train.labels >= 0)
    images, rows = data.train.subset(kept), None if probabilities is None else probabilities[kept]
    chosen = suggest([own[kept] for own in features], images.labels, rows, number, parts=parts, seed=seed)
    guesses = [
        None if rows is None else (data.classes[rows[i].argmax()], float(rows[i].max())) for i in chosen
    ]
    return Picks(images.subset(chosen), guesses, data.classes)
