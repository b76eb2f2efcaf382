"""Reads the data that a recipe names, for a new run or for one that has begun."""

import os
from collections import defaultdict
from dataclasses import replace
from pathlib import Path
from typing import Any

from vlssl.data.collection import UNLABELLED, Data, ImageSet
from vlssl.data.conversion import Conversion
from vlssl.data.images import ImageInput, PixelsInMemory, digest, open_image
from vlssl.data.pinning import StoreOver
from vlssl.options.data import NO_GROUPS, DataOptions
from vlssl.readers.detect.hub_ids import looks_like_hub_id, migrate_hub_id
from vlssl.readers.migration import migrate_options
from vlssl.readers.reading import read_data, read_source
from vlssl.readers.resolve.finish import finish
from vlssl.readers.tables.table import read_column
from vlssl.runtime.user_objects import object_or_value
from vlssl.storage.migrations.pixels import EARLIER_CONVERSION
from vlssl.storage.run_folder import read_record
from vlssl.training.recipe.settings import DataSettings

LABELS = "labels.csv"  # in a run's folder: the images that kept their label
_SOURCE_KEYS = ("source", "unlabelled", "val", "test")
# The settings under `data` that the reader takes.
READER_KEYS = {
    *_SOURCE_KEYS,
    "classes",
    "path_column",
    "label_column",
    "group_column",
    "train_split",
    "test_split",
    "encoding",
}


def read_run_data(settings: DataSettings, *, has_begun: bool = False) -> Data:
    """Read by today's rules. A run that `has_begun` may be a release's, whose options are migrated.

    The overlap between the splits is left to `make_split`, which has the trainer's rule for it.
    """
    return read_data(*_source_and_options(settings, migrate=has_begun), check_overlap=False)


def read_outside(settings: DataSettings) -> Data | None:
    """The images of `data.outside`, which belong to no class."""
    if not settings.outside:
        return None
    source = _source(settings.outside, "outside", settings)
    return read_data(source, allow_no_classes=True, check_overlap=False)


def read_data_to_resume(folder: Path, settings: DataSettings) -> Data:
    """Read the data as the run in `folder` did when it began.

    Releases 0.1 and 0.2 took folders such as `unsorted` for classes, took vlssl's guesses for labels, used no
    groups, trained on copies of held-out images, and kept both labels of a picture that lay in two class
    folders. Their runs go on in that way. The run's fingerprint then shows whether the result is the data
    that it began with.
    """
    if not read_record(folder).get("read_by_earlier_rules"):
        return read_run_data(settings)
    source, options = _source_and_options(settings, migrate=True)
    options = options.model_copy(update={"accept_guesses": True, "group_column": NO_GROUPS})
    classes = sorted(set(read_column(folder / LABELS, "label"))) if (folder / LABELS).exists() else []
    data = finish(read_source(source, options, extra_classes=classes), check_overlap=False)
    if settings.objects:
        data = replace(
            data,
            train=_as_first_read(data.train),
            val=_as_first_read(data.val),
            test=_as_first_read(data.test),
        )
    return _with_copies_labelled_by_folder(replace(data, keeps_splits=True))


class _ConvertedInMemory(StoreOver):
    """A store of `images` in which those in memory are 8-bit RGB already, by the releases' conversion."""

    def source(self, row: int) -> ImageInput:
        source = self._images.source(row)
        if isinstance(source, PixelsInMemory):
            return open_image(source, conversion=Conversion.from_json(EARLIER_CONVERSION))
        return source


def _as_first_read(images: ImageSet) -> ImageSet:
    """The releases knew an image in memory by the digest of its converted pixels, and their runs store it."""
    store = _ConvertedInMemory(images)
    digests = images.digests.copy()
    for row in range(len(images)):
        source = store.source(row)
        if isinstance(source, PixelsInMemory):
            digests[row] = digest(source)
    return replace(ImageSet.of(store, images.labels), digests=digests, groups=images.groups)


def _with_copies_labelled_by_folder(data: Data) -> Data:
    """Give back the labels that the reader takes from copies of one picture in different class folders."""
    images = data.train
    class_numbers = {name: number for number, name in enumerate(data.classes)}
    copies: dict[str, dict[int, int]] = defaultdict(dict)  # by digest, the class of each copy's folder
    for row in (images.labels == UNLABELLED).nonzero()[0].tolist():
        class_folders = [part for part in Path(images.name(row)).parts[:-1] if part in class_numbers]
        if class_folders:
            copies[images.digest(row)][row] = class_numbers[class_folders[-1]]
    labels = images.labels.copy()
    for class_by_row in copies.values():
        if len(set(class_by_row.values())) > 1:
            labels[list(class_by_row)] = list(class_by_row.values())
    return replace(data, train=images.with_labels(labels))


def _source_and_options(settings: DataSettings, *, migrate: bool) -> tuple[Any, DataOptions]:
    given = settings.model_dump(include=READER_KEYS)
    if migrate:
        given = migrate_options(given)
    for key in _SOURCE_KEYS:
        given[key] = _source(given[key], key, settings)
    source = given.pop("source")
    return source, DataOptions.of(**given)


def _source(value: str | None, key: str, settings: DataSettings) -> Any:
    """What the reader is given for one source: a caller's object, a marked Hub id, or `value` itself.

    Recipes used to name any data set on the Hub by its bare id. One that this machine has downloaded is known
    to be no mistyped local path, so it still goes there.
    """
    if value and looks_like_hub_id(value) and _was_downloaded(value):
        return migrate_hub_id(value)
    return object_or_value(value, f"data.{key}", settings.objects)


def _was_downloaded(hub_id: str) -> bool:
    from huggingface_hub import constants
    from huggingface_hub.file_download import repo_folder_name

    repository = repo_folder_name(repo_id=hub_id, repo_type="dataset")
    return os.path.isdir(Path(constants.HF_HUB_CACHE, repository, "snapshots"))
