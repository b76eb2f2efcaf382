"""`vlssl bank`, and `vlssl.bank`: build a text bank, and judge it against the labelled images."""

from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch

from vlssl.data.collection import Data, ImageSet
from vlssl.features.encoder_choice import EncoderChoice
from vlssl.features.extractor import FeatureExtractor
from vlssl.models.revisions import refuse_missing_folder
from vlssl.options.bank import BankOptions
from vlssl.options.base import documented_with
from vlssl.options.data import DataOptions
from vlssl.options.fit import FitOptions
from vlssl.project.result_folder import next_conversion
from vlssl.project.update import ProjectUpdate
from vlssl.readers.classes.limit import check_class_count
from vlssl.readers.classes.lists import read_classes, read_descriptions
from vlssl.readers.classes.none_of_these import set_apart
from vlssl.readers.common.sources import Source
from vlssl.reports.bank import check_page, write_page
from vlssl.runtime import processes
from vlssl.runtime.console import say
from vlssl.runtime.defaults import PROBE_ENCODERS
from vlssl.runtime.errors import SettingError, VlsslError, explaining_memory
from vlssl.storage.files import as_path
from vlssl.text import describing
from vlssl.text.bank import Bank, BankSettings, build_bank, check_bank_output, check_prompts
from vlssl.text.geometry import MIN_COMPARED_CLASSES, class_mean_cosines
from vlssl.text.review import ClassMeans, ReviewedBank, compare
from vlssl.text.vectors import read_vectors

DESCRIPTIONS_FILE = Path("descriptions.yaml")
MAX_IMAGES_PER_CLASS = 50  # more would hardly move a class's mean
_FLAGS = {"text.model": "--model", "text.token_pooling": "--token-pooling"}  # for the keys of a recipe
_FOR_MODELS = ("prompts", "descriptions", "pooling", "token_pooling", "describe_with")
_FOR_IMAGES = (
    *(name for name in DataOptions.model_fields if name not in ("classes", "encoding")),
    "encoder",
    "fast",
)


class _Images(NamedTuple):
    data: Data
    project: ProjectUpdate  # which has the options that a project remembers, or else the defaults


@documented_with(BankOptions)
@explaining_memory()
def bank(source: Source | None = None, **keywords: Any) -> ReviewedBank:
    """Build a text bank, with one vector for each class, and compare text models with the labelled images.

    Only the labels of the training images are used, never those of validation or test images.
    `models`, `vectors` and `prompts` take one item or a list.

    Args:
        source: Whatever `vlssl.fit` takes, such as a folder or a project. Without one, give `classes`.

    Returns:
        The bank of the first model, with its `cosines`, its `nearest()` names and the `comparison`.
    """
    options = BankOptions.of(**keywords)
    models = options.models or (() if options.vectors else PROBE_ENCODERS[:1])
    _check(options, source, models)

    images = None if source is None else _read_images(source, options)
    classes, descriptions = _classes(images, options)
    from_files = {
        (file, "vectors"): read_vectors(as_path(file), classes, options.encoding) for file in options.vectors
    }
    if options.descriptions is not None:
        descriptions = read_descriptions(options.descriptions, classes, "--descriptions", options.encoding)
    if options.describe_with:
        descriptions = _write_descriptions(classes, options.describe_with, options)

    banks = _embed(models, classes, descriptions, options) | from_files
    chosen = next(iter(banks.values()))
    if options.centre:
        chosen = chosen.centred()
    means = _class_means(images, options) if images else None
    reviewed = ReviewedBank(
        chosen.classes, chosen.vectors, chosen.texts, chosen.settings, compare(banks, means), means
    )
    if options.output and processes.is_main():
        reviewed.save(options.output)
    if options.page and processes.is_main():
        write_page(reviewed, options.page)
    return reviewed


def _check(options: BankOptions, source: Source | None, models: tuple[str, ...]) -> None:
    """Refuse, before any work, an option that would have no effect or a file that must not be replaced."""
    if source is None and options.classes is None and not options.vectors:
        raise VlsslError("A bank needs classes. Give a folder of images, a project, or --classes.")
    lacking = dict.fromkeys(_FOR_IMAGES if source is None else (), "a source of images")
    lacking |= dict.fromkeys(() if models else _FOR_MODELS, "--model")
    lacking |= dict.fromkeys(() if options.describe_with else options.names_with("needs"), "--describe-with")
    for name in options.given():
        if name in lacking:
            raise VlsslError(
                f"{options.flag(name)} has no effect without {lacking[name]}. Add that, or remove it."
            )
    if options.describe_with and options.descriptions is not None:
        raise VlsslError("--describe-with and --descriptions both give the descriptions. Keep one of them.")
    check_prompts(options.prompts)
    for model in options.models:
        refuse_missing_folder(model, "--model")
    refuse_missing_folder(options.encoder or "", "--encoder")
    refuse_missing_folder(options.describe_with or "", "--describe-with")
    if options.output:
        check_bank_output(options.output)
    if options.page:
        check_page(options.page)
    if options.describe_with:
        describing.check_class_file(options.describe_to or DESCRIPTIONS_FILE)


def _read_images(source: Source, options: BankOptions) -> _Images:
    """As `fit` would read them. Nothing in a project changes."""
    for_fit = {
        name: value for name, value in options.given().items() if name in (*DataOptions.model_fields, "fast")
    }
    project = ProjectUpdate(source, FitOptions.of(**for_fit))
    data = project.read()
    return _Images(data if data.multi_label else set_apart(data, project.options.other), project)


def _classes(images: _Images | None, options: BankOptions) -> tuple[list[str], dict[str, str]]:
    """The names and the descriptions."""
    if images:
        classes, descriptions = images.data.classes, images.data.descriptions
    elif options.classes is not None:
        classes, descriptions = read_classes(options.classes, options.encoding)
    else:
        classes, descriptions = read_vectors(as_path(options.vectors[0]), None, options.encoding).classes, {}
    check_class_count(len(classes), "The bank")
    if len(classes) < 2:
        raise VlsslError("A bank needs two or more classes. Name them with --classes.")
    return classes, descriptions


def _write_descriptions(classes: list[str], model: str, options: BankOptions) -> dict[str, str]:
    device = processes.start(options.device)
    written = describing.describe_classes(classes, model, options.instruction, options.per_class, device)
    if processes.is_main():
        path = options.describe_to or DESCRIPTIONS_FILE
        path = describing.write_class_file(path, written, model, options.instruction)
        say(f"The model-written descriptions are in {path}. Read them before you use them.")
    return {name: "\n".join(texts) for name, texts in written.items() if texts}


def _embed(
    models: tuple[str, ...], classes: list[str], descriptions: dict[str, str], options: BankOptions
) -> dict[tuple[str, str], Bank]:
    """Each model's bank with any descriptions, and then of the names alone. None is centred."""
    kinds = {"descriptions": descriptions, "names": {}} if descriptions else {"names": {}}
    settings = BankSettings("", options.prompts, options.pooling, options.token_pooling)
    try:
        return {
            (model, kind): build_bank(classes, texts, replace(settings, model=model))
            for model in models
            for kind, texts in kinds.items()
        }
    except SettingError as error:
        raise replace(error, setting=_FLAGS.get(error.setting, "--model")) from error


def _class_means(images: _Images, options: BankOptions) -> ClassMeans | None:
    """From the labelled training images. None if too few classes have any."""
    train, n_classes = images.data.train, len(images.data.classes)
    positions = np.flatnonzero(train.class_sizes(n_classes))
    if len(positions) < MIN_COMPARED_CLASSES:
        return None
    sample = _sample(train.subset(train.labels >= 0), n_classes)
    encoder = options.encoder or images.project.options.encoders[-1]
    [features] = _extractor(encoder, images, options.device).extract(sample).complete().arrays
    members = sample.present(n_classes)[:, positions]
    cosines = class_mean_cosines(torch.from_numpy(features), torch.from_numpy(members))
    return ClassMeans(encoder, len(sample), positions, cosines)


def _sample(labelled: ImageSet, n_classes: int) -> ImageSet:
    """Some images of each class. They are chosen by content, so the order of the files does not matter."""
    order = np.argsort(labelled.digests, kind="stable")
    by_class = [order[has_class][:MAX_IMAGES_PER_CLASS] for has_class in labelled.present(n_classes)[order].T]
    return labelled.subset(np.unique(np.concatenate(by_class)))


def _extractor(encoder: str, images: _Images, device: str) -> FeatureExtractor:
    """For one encoder. It frames and decodes the images as `fit` does, and so shares its cached features."""
    remembered = images.project.options
    names = remembered.encoders if encoder in remembered.encoders else (encoder,)
    conversion = next_conversion(images.project.folder, images.data)
    choice = EncoderChoice(names, False, remembered.fast, device, conversion=conversion)
    return FeatureExtractor([choice.extractor().specs[names.index(encoder)]], conversion)
