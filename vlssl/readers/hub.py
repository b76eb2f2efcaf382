"""Hugging Face data sets: by id, from a folder or a Parquet file, or already loaded."""

import os
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from vlssl.data.collection import UNLABELLED, ImageSet
from vlssl.data.stores import Rows
from vlssl.data.tags import spell
from vlssl.readers.cells import tidy
from vlssl.readers.classes import known_classes
from vlssl.readers.groups import group_column, group_text, looks_like_groups, unused_groups
from vlssl.readers.headings import (
    LABEL_HEADINGS,
    PATH_HEADINGS,
    Sheet,
    named_column,
    pick_column,
    unknown_column,
)
from vlssl.readers.label_columns import flag_columns, headed_column, spare_columns
from vlssl.readers.parts import Found, Options, Part, label_text
from vlssl.readers.splits import role
from vlssl.readers.tag_cells import means_no_class, read_tags
from vlssl.runtime.errors import VlsslError, download_failed

_LAYOUT = "a Hugging Face data set"
# Its other splits are damaged copies of the test images, which would all be downloaded too.
_ONLY_TRAIN_AND_TEST = ("tanganke/stanford_cars",)


def is_dataset(source: object) -> bool:
    datasets = sys.modules.get("datasets")  # whoever holds one has imported the library
    return datasets is not None and isinstance(source, datasets.Dataset | datasets.DatasetDict)


def holds_dataset(path: Path) -> bool:
    """Whether this is the work of `save_to_disk`, or Parquet with the images in it."""
    if path.is_dir() and (_was_saved(path) or not (shards := _shards(path))):
        return _was_saved(path)
    import pyarrow.parquet

    try:
        schema = pyarrow.parquet.read_schema(shards[0] if path.is_dir() else path)
    except (OSError, pyarrow.ArrowException):
        return False
    return any("binary" in str(column.type) for column in schema)


def _was_saved(folder: Path) -> bool:
    return (folder / "dataset_dict.json").is_file() or (
        (folder / "state.json").is_file() and any(folder.glob("*.arrow"))
    )


def _shards(folder: Path) -> list[Path]:
    with os.scandir(folder) as listing:
        inner = [Path(child) for child in listing if child.is_dir() and not child.name.startswith(".")]
    likely = [child for child in inner if len(inner) == 1 or child.name == "data" or role(child.name)]
    places = [place for place in [folder, *likely] if os.access(place, os.R_OK)]
    return sorted(place / name for place in places for name in os.listdir(place) if name.endswith(".parquet"))


def load(source: str | Path, options: Options) -> Found:
    """A `Path` is local, and a string is an id on the Hub."""
    import datasets

    try:
        if isinstance(source, Path) and source.is_file():
            loaded = datasets.Dataset.from_parquet(str(source))
        elif isinstance(source, Path) and _was_saved(source):
            loaded = datasets.load_from_disk(str(source))
        elif source in _ONLY_TRAIN_AND_TEST:
            files = {split: f"data/{split}-*" for split in ("train", "test")}
            loaded = datasets.load_dataset(source, data_files=files, verification_mode="no_checks")
        else:
            loaded = datasets.load_dataset(str(source.absolute() if isinstance(source, Path) else source))
    except Exception as error:  # the library's faults share no base class
        raise download_failed(f"the data set {source}", error, "the data source") from error
    return read_dataset(loaded, options, str(source))


def read_dataset(loaded: Any, options: Options, where: str = "the data set", prefix: str = "train") -> Found:
    notes: list[str] = []
    if not isinstance(loaded, Mapping):
        found = Found(where, {"train": _part(loaded, prefix, options, where, notes)}, notes, layout=_LAYOUT)
        _read_groups(found, {"train": loaded}, options)
        return found
    splits = {str(name): _part(split, str(name), options, where, notes) for name, split in loaded.items()}
    found = Found(where, splits, notes, layout=_LAYOUT)
    _read_groups(found, {str(name): split for name, split in loaded.items()}, options)
    validation = found.names_for("val")
    if len(validation) == 1 and not any(_has_labels(found.splits[name]) for name in found.names_for("test")):
        found.splits["test"] = found.splits.pop(validation[0])
        found.notes.append(f"{where} has no test labels, so its split {validation[0]!r} is the test set.")
    return found


def _read_groups(found: Found, splits: Mapping[str, Any], options: Options) -> None:
    groups = {}
    for split, dataset in splits.items():
        names, table = list(dataset.column_names), dataset.with_format("arrow")
        found.columns += [name for name in names if name not in found.columns]
        likely = [name for name in names if looks_like_groups(name) and name != options.label]
        found.notes += unused_groups({name: table[name].to_pylist() for name in likely}, options, found.where)
        if column := group_column(names, options, found.where):
            spelt = dict(enumerate(getattr(dataset.features[column], "names", [])))
            for row, cell in enumerate(table[column].to_pylist()):
                if group := group_text(spelt.get(cell) if spelt else cell, found.where):
                    groups[found.splits[split].images.name(row)] = group
    found.groups = groups or None


def _has_labels(part: Part) -> bool:
    return bool((part.images.labels >= 0).any())


def _part(dataset: Any, split: str, options: Options, where: str, notes: list[str]) -> Part:
    import datasets

    dataset = dataset.with_format(None)
    features, names = dataset.features, list(dataset.column_names)
    grouping = group_column(names, options, where)

    def choose(kind: str, asked: str | None, feature: type, usual: tuple[str, ...]) -> str | None:
        required = options.required and role(split) != "unlabelled"
        typed = [name for name in names if isinstance(features[name], feature) and name != grouping]
        column = named_column(names, asked, kind, where, required) or pick_column(typed or names, usual)
        if column is None and len(typed) > 1:
            raise unknown_column(names, kind, f"It is not clear which column of {where} to read")
        return column or next(iter(typed), None)

    image = choose("path", options.path, datasets.Image, PATH_HEADINGS)
    if image is None:
        raise unknown_column(names, "path", f"{where} has no column of images")
    pictures = dataset.select_columns([image])
    if isinstance(features[image], datasets.Image):  # its own decoding knows nothing of transparency or depth
        pictures = pictures.cast_column(image, datasets.Image(decode=False))
    elif len(dataset) and not isinstance(pictures[0][image], str | bytes | dict | None):
        raise unknown_column(names, "path", f"The column {image!r} of {where} holds no images or paths")
    store = Rows(pictures, image, split)

    if options.multi_label and role(split) != "unlabelled":
        return Part.named(store, *_tags(dataset, (image, grouping), options, where, notes))
    label = choose("label", options.label, datasets.ClassLabel, LABEL_HEADINGS)
    if label is None or role(split) == "unlabelled":
        return Part(ImageSet.of(store), [])
    values = dataset.with_format("arrow")[label].to_pylist()
    if any(isinstance(value, list | dict) for value in values):
        problem = f"The column {label!r} of {where} has several labels an image, which --multi-label takes"
        raise unknown_column(names, "label", problem)
    if not isinstance(features[label], datasets.ClassLabel):
        return Part.named(store, [label_text(value) for value in values])
    classes = [tidy(name) for name in features[label].names]
    if "cra" in classes and "crocodile" in classes:  # a slip in the Hub's CIFAR-100
        classes[classes.index("cra")] = "crab"
    labels = np.array([UNLABELLED if value is None else max(value, UNLABELLED) for value in values], np.int64)
    if len(labels) and labels.max() >= len(classes):
        raise VlsslError(
            f"{where} has the label {labels.max()} but names {len(classes)} classes. Correct it."
        )
    pool = [position for position, name in enumerate(classes) if role(name) == "unlabelled"]
    if pool:  # an image folder's pool, which the library took for a class
        return Part.named(store, [label_text(classes[value]) if value >= 0 else None for value in labels])
    return Part(ImageSet.of(store, labels), classes, ordered=True)


def _tags(
    dataset: Any, taken: tuple[str | None, ...], options: Options, where: str, notes: list[str]
) -> tuple[list[str | None], list[str]]:
    """Each row's classes, read as a table's are, and the classes that the data set lists."""
    features, table = dataset.features, dataset.with_format("arrow")
    columns = [
        name for name in features if name not in taken and "binary" not in str(dataset.data[name].type)
    ]
    listed = {
        name: getattr(getattr(features[name], "feature", features[name]), "names", []) for name in columns
    }

    def named(cell: Any, names: list[str]) -> Any:
        if not names or cell is None or cell == -1:
            return cell
        numbers = cell if isinstance(cell, list) else [cell]
        if odd := [number for number in numbers if number is not None and number >= len(names)]:
            raise VlsslError(f"{where} has the label {odd[0]} but names {len(names)} classes. Correct it.")
        return [names[number] if number is not None and number >= 0 else None for number in numbers]

    cells = {name: [named(cell, listed[name]) for cell in table[name].to_pylist()] for name in columns}
    sheet = Sheet([(row + 1, {name: cells[name][row] for name in columns}) for row in range(len(dataset))])
    typed = [name for name in columns if listed[name]]
    column = headed_column(sheet, options, where) if len(dataset) else None
    column = column or (typed[0] if len(typed) == 1 else None)
    if column is None and not options.required and len(flag_columns(spare_columns(sheet, ()))) < 2:
        return [None] * len(dataset), []
    labels = read_tags(sheet, column, (), options, where, notes)
    known = known_classes(options)
    classes = filter(None, map(label_text, [*labels.classes, *listed.get(column, [])]))
    return labels.names, [spell([name]) for name in classes if not means_no_class(name, known)]
