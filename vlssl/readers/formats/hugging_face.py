"""Hugging Face data sets: on the Hub, in a folder or a Parquet file, or already loaded."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from vlssl.data.collection import UNLABELLED, ImageSet
from vlssl.data.stores import Rows
from vlssl.readers.classes.names import label_text
from vlssl.readers.common.group_names import group_headings, group_text, recognise_group_column
from vlssl.readers.common.split_names import split_role
from vlssl.readers.common.text import tidy
from vlssl.readers.context import Context
from vlssl.readers.layout import Layout
from vlssl.readers.notes import Topic
from vlssl.readers.records import Contents, Records, as_labels
from vlssl.readers.tables.label_columns import flag_columns, label_column_by_heading, spare_columns
from vlssl.readers.tables.multi_label import means_no_class, read_multi_labels
from vlssl.readers.tables.sheet import (
    LABEL_HEADINGS,
    PATH_HEADINGS,
    Sheet,
    SheetRow,
    UnclearColumn,
    find_column,
    named_column,
)
from vlssl.runtime.errors import VlsslError, download_failed

# Its other splits are corrupted copies of the test images, which would all be downloaded too.
_ONLY_TRAIN_AND_TEST = ("tanganke/stanford_cars",)


def recognise(path: Path) -> bool:
    """Whether this is a folder that `save_to_disk` wrote, or Parquet with the images inside it."""
    if path.is_dir() and _is_saved_dataset(path):
        return True
    files = _parquet_files(path) if path.is_dir() else [path]
    if not files or files[0].suffix.lower() != ".parquet":
        return False
    import pyarrow.parquet

    try:
        schema = pyarrow.parquet.read_schema(files[0])
    except (OSError, pyarrow.ArrowException):
        return False
    return any("binary" in str(column.type) for column in schema)


def _is_saved_dataset(folder: Path) -> bool:
    is_one_split = (folder / "state.json").is_file() and any(folder.glob("*.arrow"))
    return is_one_split or (folder / "dataset_dict.json").is_file()


def _parquet_files(folder: Path) -> list[Path]:
    with os.scandir(folder) as entries:
        subfolders = [Path(entry) for entry in entries if entry.is_dir() and not entry.name.startswith(".")]
    if len(subfolders) > 1:
        subfolders = [child for child in subfolders if child.name == "data" or split_role(child.name)]
    files = []
    for place in [folder, *subfolders]:
        if os.access(place, os.R_OK):
            files += [place / name for name in os.listdir(place) if name.endswith(".parquet")]
    return sorted(files)


def _load(source: str | Path) -> Any:
    """A `Path` is local, and a string is an id on the Hub."""
    import datasets

    try:
        if isinstance(source, Path) and source.is_file():
            return datasets.Dataset.from_parquet(str(source))
        if isinstance(source, Path) and _is_saved_dataset(source):
            return datasets.load_from_disk(str(source))
        if source in _ONLY_TRAIN_AND_TEST:
            files = {split: f"data/{split}-*" for split in ("train", "test")}
            return datasets.load_dataset(source, data_files=files, verification_mode="no_checks")
        return datasets.load_dataset(str(source.absolute() if isinstance(source, Path) else source))
    except Exception as error:  # the library's errors share no base class
        raise download_failed(f"the data set {source}", error, "the data source") from error


def read(layout: Layout, context: Context) -> Contents:
    loaded = _load(layout.source) if isinstance(layout.source, str | Path) else layout.source
    contents = Contents(layout.name, {})
    if not isinstance(loaded, Mapping):
        contents.splits["train"] = _read_split(loaded, context.prefix, context, contents)
        _read_groups({"train": loaded}, context, contents)
        return contents

    datasets_by_split = {str(split): dataset for split, dataset in loaded.items()}
    for split, dataset in datasets_by_split.items():
        contents.splits[split] = _read_split(dataset, split, context, contents)
    _read_groups(datasets_by_split, context, contents)
    validation = contents.splits_with_role("val")
    has_test_labels = any(
        contents.splits[split].is_labelled.any() for split in contents.splits_with_role("test")
    )
    if len(validation) == 1 and not has_test_labels:
        contents.splits["test"] = contents.splits.pop(validation[0])
        text = f"{layout.name} has no test labels, so its split {validation[0]!r} is the test set."
        contents.notes.add(Topic.SPLITS, text)
    return contents


def _cells(dataset: Any, column: str) -> list[Any]:
    return dataset.with_format("arrow")[column].to_pylist()


def _read_split(dataset: Any, split: str, context: Context, contents: Contents) -> Records:
    import datasets

    dataset = dataset.with_format(None)
    where, features, columns = contents.name, dataset.features, list(dataset.column_names)
    contents.columns += columns
    is_pool = split_role(split) == "unlabelled"
    group_column = find_column(columns, [context.group_column]) if context.group_column else None

    def choose(kind: str, asked: str | None, feature_type: type, usual: Sequence[str]) -> str | None:
        typed = [
            name for name in columns if isinstance(features[name], feature_type) and name != group_column
        ]
        column = named_column(columns, asked, kind, where, required=context.is_main and not is_pool)
        column = column or find_column(typed or columns, usual)
        if column is None and len(typed) > 1:
            raise UnclearColumn.among(columns, kind, f"It is not clear which column of {where} to read")
        return column or next(iter(typed), None)

    image_column = choose("path", context.options.path_column, datasets.Image, PATH_HEADINGS)
    if image_column is None:
        raise UnclearColumn.among(columns, "path", f"{where} has no column of images")
    store = _image_store(dataset, image_column, split, where)
    if context.options.multi_label and not is_pool:
        return _with_several_labels(dataset, store, (image_column, group_column), context, contents)
    label_column = choose("label", context.options.label_column, datasets.ClassLabel, LABEL_HEADINGS)
    if label_column is None or is_pool:
        return Records(ImageSet.of(store))
    return _with_one_label(dataset, store, label_column, where)


def _image_store(dataset: Any, column: str, split: str, where: str) -> Rows:
    import datasets

    images = dataset.select_columns([column])
    if isinstance(dataset.features[column], datasets.Image):
        # The library's decoding knows nothing of transparency or of deep pixels, so vlssl decodes.
        images = images.cast_column(column, datasets.Image(decode=False))
    elif len(dataset) and not isinstance(images[0][column], str | bytes | dict | None):
        problem = f"The column {column!r} of {where} holds no images or paths"
        raise UnclearColumn.among(dataset.column_names, "path", problem)
    return Rows(images, column, split)


def _with_one_label(dataset: Any, store: Rows, column: str, where: str) -> Records:
    import datasets

    values = _cells(dataset, column)
    if any(isinstance(value, list | dict) for value in values):
        problem = f"The column {column!r} of {where} has several labels an image, which --multi-label takes"
        raise UnclearColumn.among(dataset.column_names, "label", problem)
    if not isinstance(dataset.features[column], datasets.ClassLabel):
        return Records.of(store, [as_labels(label_text(value)) for value in values])

    classes = [tidy(name) for name in dataset.features[column].names]
    if "cra" in classes and "crocodile" in classes:  # a misspelling in the Hub's CIFAR-100
        classes[classes.index("cra")] = "crab"
    labels = np.array([UNLABELLED if value is None else max(value, UNLABELLED) for value in values], np.int64)
    if len(labels) and labels.max() >= len(classes):
        raise _label_out_of_range(where, labels.max(), classes)
    if any(split_role(name) == "unlabelled" for name in classes):  # a pool that the library took for a class
        return Records.of(
            store, [as_labels(label_text(classes[label])) if label >= 0 else None for label in labels]
        )
    return Records.numbered(ImageSet.of(store, labels), classes)


def _label_out_of_range(where: str, label: int, classes: Sequence[str]) -> VlsslError:
    return VlsslError(f"{where} has the label {label} but names {len(classes)} classes. Correct it.")


def _with_several_labels(
    dataset: Any, store: Rows, taken: Sequence[str | None], context: Context, contents: Contents
) -> Records:
    """The other columns are read as a table's are, once their numbers have become names."""
    where = contents.name
    cells, classes_by_column = {}, {}
    for column, feature in dataset.features.items():
        if column in taken or "binary" in str(dataset.data[column].type):
            continue
        cells[column] = _cells(dataset, column)
        if classes := getattr(getattr(feature, "feature", feature), "names", []):  # also a list of ClassLabel
            classes_by_column[column] = classes
            cells[column] = [_as_names(cell, classes, where) for cell in cells[column]]
    sheet = Sheet([])
    for row in range(len(dataset)):
        sheet.rows.append(SheetRow(row + 1, {column: values[row] for column, values in cells.items()}))

    label_column = label_column_by_heading(sheet, context, where) if len(dataset) else None
    if label_column is None and len(classes_by_column) == 1:
        (label_column,) = classes_by_column
    if label_column is None and not context.is_main and len(flag_columns(spare_columns(sheet, ()))) < 2:
        return Records(ImageSet.of(store))
    labels = read_multi_labels(sheet, label_column, (), context, where, contents.notes)
    names = map(label_text, [*labels.classes, *classes_by_column.get(label_column, [])])
    declared = [name for name in names if name and not means_no_class(name, context.known_classes)]
    return Records.of(store, labels.by_row, declared)


def _as_names(cell: Any, classes: list[str], where: str) -> list[str | None] | None:
    if cell is None or cell == UNLABELLED:
        return None
    names = []
    for number in cell if isinstance(cell, list) else [cell]:
        if number is not None and number >= len(classes):
            raise _label_out_of_range(where, number, classes)
        names.append(classes[number] if number is not None and number >= 0 else None)
    return names


def _read_groups(datasets_by_split: Mapping[str, Any], context: Context, contents: Contents) -> None:
    """Add the groups from the column that the user named, or else from one with a usual heading."""

    def groups_in(dataset: Any, column: str) -> list[str | None]:
        if column not in dataset.column_names:
            return [None] * len(dataset)
        names = dict(enumerate(getattr(dataset.features[column], "names", [])))
        return [
            group_text(names.get(cell) if names else cell, contents.name) for cell in _cells(dataset, column)
        ]

    columns = list(dict.fromkeys(contents.columns))
    column = find_column(columns, [context.group_column]) if context.group_column else None
    if context.recognises_groups and (headings := group_headings(columns)):
        labels = [records.labels(row) for records in contents.splits.values() for row in range(len(records))]
        candidates = {}
        for heading in headings:
            groups = [
                group for dataset in datasets_by_split.values() for group in groups_in(dataset, heading)
            ]
            if [as_labels(group) for group in groups] != labels:  # or this is the column of labels
                candidates[heading] = groups
        if column := recognise_group_column(candidates, labels):
            contents.notes.add(Topic.GROUPS, f"Took the column {column!r} of {contents.name} for groups.")
    for split, dataset in datasets_by_split.items() if column else ():
        known = {row: group for row, group in enumerate(groups_in(dataset, str(column))) if group}
        contents.splits[split] = contents.splits[split].with_groups(known)
