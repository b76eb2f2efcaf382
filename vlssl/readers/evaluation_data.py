"""Labelled images on which to measure a model that has its classes already, for `evaluate`."""

from pathlib import Path
from typing import Any, NamedTuple

from vlssl.data.collection import ImageSet, Skipped, some
from vlssl.options.data import DataOptions
from vlssl.readers.classes.lists import ListedClasses
from vlssl.readers.classes.matching import ClassList
from vlssl.readers.classes.numbers import decode_ids, describe_ids, with_names
from vlssl.readers.common.sources import (
    Source,
)
from vlssl.readers.common.text import check_encoding
from vlssl.readers.context import Context
from vlssl.readers.layout import Kind, Layout
from vlssl.readers.notes import Topic
from vlssl.readers.opening import open_source, require_images
from vlssl.readers.records import Contents, Records
from vlssl.readers.resolve.file_names import labelled_by_file_name
from vlssl.readers.resolve.finish import (
    as_sentences,
    first_reason,
    require_named_columns,
    scorable,
)
from vlssl.readers.resolve.groups import share_groups
from vlssl.readers.resolve.precedence import without_guesses
from vlssl.readers.resolve.splits import (
    choose_splits,
    joined,
    preferred_splits,
)
from vlssl.runtime.console import warn
from vlssl.runtime.errors import VlsslError


class LabelledImages(NamedTuple):
    images: ImageSet
    skipped: list[Skipped]
    group_names: list[str]  # which the images' `groups` index


def read_labelled(
    source: Source, classes: list[str], *, split: str | None = None, **keywords: Any
) -> LabelledImages:
    """The images to score a model on, and the files that were skipped. No guess of vlssl's is a label here.

    Args:
        source: The images. If it has a test split, or else a validation split, only that is read.
        classes: The model's classes, which the labels will index. With one class an image, the label of any
            other class lies beyond them.
        split: The split to read instead.
        **keywords: The columns, the groups, `encoding` and `multi_label`, as in `DataOptions`.
    """
    options = DataOptions.of(**keywords)
    check_encoding(options.encoding)
    layout, contents = open_source(source, Context(options, prefix="test", listed_names=classes))
    require_images(contents)
    if layout.kind is Kind.FOLDER:
        require_named_columns(options, contents.columns, contents.name)
    chosen = preferred_splits(contents, "test", "val", "train")
    if split is not None:
        chosen = choose_splits(contents, "test", split)
    if not chosen:
        raise VlsslError(f"{contents.name} has no split {split!r}. It has: {some(list(contents.splits))}.")

    known, notes, skipped = ClassList(classes), contents.notes, contents.skipped
    records = joined(contents, chosen)
    if layout.has_only_folders and not options.multi_label and not records.class_names():
        records = _labelled_by_path(records, layout, known)
    elif names_by_id := decode_ids(contents.class_names(), ListedClasses(classes), contents.name):
        notes.add(Topic.CLASSES, describe_ids(names_by_id))
        records = with_names(records, names_by_id)
    known = _with_outside_classes(known, records, contents)
    records = scorable(records, known, "test", notes, skipped, keep_conflicts=layout.is_curated)
    if not len(records):
        raise VlsslError(
            f"{contents.name} has no labelled image that can be read{first_reason(skipped)}."
            f"{as_sentences(notes.without(Topic.GUESSES))}{_note_on_guesses(contents)} "
            "Give a folder of class folders, or a table with a label column."
        )
    for text in notes.without(Topic.GROUPS).without(Topic.GUESSES).texts():
        warn(text)
    if text := _note_on_guesses(contents):
        warn(text.strip())
    (records,) = share_groups([records])
    return LabelledImages(known.relabel([records]), skipped, list(records.group_names))


def _with_outside_classes(classes: ClassList, records: Records, contents: Contents) -> ClassList:
    """`classes`, and then those that only `records` have. A likely misspelling is refused instead."""
    unknown = [name for name in sorted(records.class_sizes()) if name not in classes]
    refused = unknown if records.multi_label else list(filter(classes.has_similar, unknown))
    if refused or (unknown and len(unknown) == len(records.class_sizes())):
        raise VlsslError(
            f"{contents.name} has classes that the model lacks: {classes.describe(refused or unknown)}. "
            "Rename or remove them."
        )
    if unknown:
        names = some([repr(name) for name in unknown])
        contents.notes.add(Topic.CLASSES, f"The model lacks {names}, whose images are outside its classes.")
    return ClassList([*classes.names, *unknown])


def _note_on_guesses(contents: Contents) -> str:
    if not contents.notes.has(Topic.GUESSES):
        return ""
    return " The guesses by vlssl that nobody changed or confirmed are not labels, and are left out."


def _labelled_by_path(records: Records, layout: Layout, classes: ClassList) -> Records:
    """Label a folder without class folders by its own name if that is a class, or else by the file names."""
    folder = Path(layout.name).absolute().name
    if folder not in classes:
        return labelled_by_file_name(records, classes.names)
    records = records.with_labels(dict.fromkeys(range(len(records)), (folder,)))
    return without_guesses(records, layout.sorted_folders, layout.notes)
