"""Reads the data that a recipe names, for a new run or for one that has begun."""

from pathlib import Path
from typing import Any

from vlssl.data.collection import Data
from vlssl.options.data import DataOptions
from vlssl.readers.migration import migrate_options
from vlssl.readers.reading import read_data
from vlssl.runtime.user_objects import UserObjects, object_or_value
from vlssl.storage.run_folder import read_record
from vlssl.training.migration import EarlierRules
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


def earlier_rules_of(folder: Path) -> EarlierRules | None:
    """The rules by which the run in `folder` read its data, or None if they are today's."""
    if read_record(folder).get("read_by_earlier_rules"):
        return EarlierRules.from_labels(folder / LABELS)
    return None


def read_run_data(settings: DataSettings, earlier_rules: EarlierRules | None = None) -> Data:
    """Read a recipe's data, by today's rules unless `earlier_rules` are given.

    The overlap between the splits is left to `make_split`, which has the trainer's rule for it.
    """
    given = settings.model_dump(include=READER_KEYS)
    if not earlier_rules:
        return read_data(*_source_and_options(given, settings.objects), check_overlap=False)
    source, options = _source_and_options(migrate_options(given), settings.objects)
    return earlier_rules.read(source, options, may_be_in_memory=bool(settings.objects))


def read_data_to_resume(folder: Path, settings: DataSettings) -> Data:
    """Read the data as the run in `folder` did when it began."""
    return read_run_data(settings, earlier_rules_of(folder))


def read_outside(settings: DataSettings, data: Data) -> Data | None:
    """The images of `data.outside`, which belong to no class. They are read by the same rules as `data`."""
    if not settings.outside:
        return None
    given = {"source": settings.outside}
    if data.read_by_earlier_rules:
        given = migrate_options(given)
    source = object_or_value(given.pop("source"), "data.outside", settings.objects)
    return read_data(source, DataOptions.of(**given), allow_no_classes=True, check_overlap=False)


def _source_and_options(given: dict[str, Any], objects: UserObjects) -> tuple[Any, DataOptions]:
    """The reader's arguments for the `given` settings, with a caller's objects in place of their names."""
    sources = {key: object_or_value(given[key], f"data.{key}", objects) for key in _SOURCE_KEYS}
    options = given | sources
    source = options.pop("source")
    return source, DataOptions.of(**options)
