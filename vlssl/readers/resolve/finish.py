"""The last checks, which turn a draft into `Data` once nothing can change its labels any more."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from vlssl.data.collection import Data, Skipped, counted, some
from vlssl.options.data import DataOptions
from vlssl.readers.classes.matching import ClassList
from vlssl.readers.layout import Kind
from vlssl.readers.notes import Notes
from vlssl.readers.records import Records
from vlssl.readers.resolve.advice import advise
from vlssl.readers.resolve.draft import Draft, readable
from vlssl.readers.resolve.file_names import leading_words
from vlssl.readers.resolve.groups import share_groups, with_local_groups_apart, without_lone_group
from vlssl.readers.resolve.overlap import without_overlap
from vlssl.readers.resolve.precedence import settle_copies
from vlssl.readers.tables.sheet import LABEL_HEADINGS, PATH_HEADINGS, UnclearColumn, find_column
from vlssl.runtime.errors import VlsslError

_MOST_COLUMNS_SHOWN = 50


def finish(draft: Draft, *, allow_no_classes: bool = False, check_overlap: bool = True) -> Data:
    """Make the data, without the training images that overlap the held-out ones.

    Args:
        draft: It is refused without images, or if its held-out images have unknown classes.
        allow_no_classes: Whether to accept data that is still being labelled: with fewer than two classes,
            or with a class whose labels all overlap the held-out images.
        check_overlap: False for a caller that calls `without_overlap` itself.
    """
    if not len(draft.train):
        raise no_images(draft.layout.name, draft.skipped, draft.notes)
    if len(draft.classes) < 2 and not allow_no_classes:
        raise _too_few_classes(draft)
    draft.context.check_class_limit(draft.classes, draft.layout.name)
    classes = ClassList(draft.classes)
    notes, skipped = Notes(draft.notes), list(draft.skipped)

    batches = [draft.train]
    for kind, records in (("validation", draft.val), ("test", draft.test)):
        if classes.names:
            cure = "Add them to the training images or to --classes, or remove them."
            classes.require([records], f"The {kind} set", "the training set", cure)
        batches.append(
            scorable(records, classes, kind, notes, skipped, keep_conflicts=draft.layout.is_curated)
        )
    if draft.context.recognises_groups:
        batches[1] = with_local_groups_apart(batches[1], draft.train, "val")
        batches[2] = with_local_groups_apart(batches[2], draft.train, "test")
    batches = share_groups(batches)
    if draft.context.recognises_groups:
        batches = without_lone_group(batches)
    group_names = list(batches[0].group_names)
    if not group_names:
        _refuse_stated_groups(draft)

    multi_label = draft.context.options.multi_label
    train, val, test = (classes.relabel([replace(records, multi_label=multi_label)]) for records in batches)
    data = Data(
        classes=classes.names,
        descriptions=draft.listed.descriptions,
        train=train,
        val=val,
        test=test,
        skipped=list(dict.fromkeys(skipped)),
        layout=draft.layout.summary,
        layout_details=draft.layout.details(),
        group_names=group_names,
        groups_are_recognised=bool(group_names) and draft.context.recognises_groups,
        keeps_splits=draft.layout.is_curated,
        containers=draft.containers,
    )
    if check_overlap:
        data = without_overlap(data, strict=not allow_no_classes)
    return replace(data, notes=[*notes.plus(advise(data)).texts(), *data.notes])


def scorable(
    records: Records,
    classes: ClassList,
    kind: str,
    notes: Notes,
    skipped: list[Skipped],
    *,
    keep_conflicts: bool,
) -> Records:
    """The held-out images that are readable and have a label among `classes`. `skipped` gains the others."""
    records = records.renamed(lambda name: classes.spelling(name) if name in classes else None)
    records = readable(
        _labelled(records, f"a {kind} image with no label", skipped), skipped, with_hashes=True
    )
    if keep_conflicts and not records.multi_label:
        return records
    records = settle_copies(records, f"The {kind} set", notes)
    return _labelled(records, f"a {kind} image with two labels", skipped)


def _labelled(records: Records, reason: str, skipped: list[Skipped]) -> Records:
    for index in np.flatnonzero(~records.is_labelled).tolist():
        skipped.append(Skipped(records.images.name(index), reason))
    return records.subset(records.is_labelled)


def require_columns_of_folder(options: DataOptions, draft: Draft) -> None:
    """A folder may have no table at all, so a misspelt column shows only once every table has been read."""
    if draft.layout.kind is Kind.FOLDER:
        require_named_columns(options, draft.columns, draft.layout.name)


def require_named_columns(options: DataOptions, columns: Sequence[str], where: str) -> None:
    """Refuse a --label-column or --path-column that none of the tables has.

    Class folders may stand in for a data set whose usual columns a recipe names, such as `fine_label`.
    """
    named = [("label", options.label_column, LABEL_HEADINGS), ("path", options.path_column, PATH_HEADINGS)]
    for kind, name, usual_headings in named:
        if name is None or find_column(columns, [name]):
            continue
        if columns:
            problem = f"No table in or for {where} has a column {name!r}"
            raise UnclearColumn.among(list(dict.fromkeys(columns)), kind, problem)
        if not find_column([name], usual_headings):
            raise VlsslError(
                f"--{kind}-column names {name!r}, but no table was found in or for {where}. "
                "Give the table as the source or with --labels, or leave out that option."
            )


def no_images(where: str, skipped: list[Skipped], notes: Notes) -> VlsslError:
    return VlsslError(
        f"Found no images to use in {where}{first_reason(skipped)}.{as_sentences(notes)} "
        "Give a folder of class folders, or a table of paths and labels."
    )


def first_reason(skipped: list[Skipped]) -> str:
    return f" ({len(skipped):,} skipped, such as {skipped[0].path}: {skipped[0].reason})" if skipped else ""


def as_sentences(notes: Notes) -> str:
    return "".join(f" {text}" for text in notes.texts())


def _too_few_classes(draft: Draft) -> VlsslError:
    found = f"only the class {draft.classes[0]!r}" if draft.classes else "no classes"
    hints = as_sentences(draft.notes)
    if draft.layout.folders and (groups := draft.layout.folders.group_names()):
        hints += f" Folders such as {groups[0]!r} were read as groups."
    if words := leading_words(draft.train.images):
        hints += f" The file names start with {some(words)}. If those are classes, list them in --classes."
    return VlsslError(
        f"Found {counted(len(draft.train), 'image')} and {found} in {draft.layout.name}"
        f"{first_reason(draft.skipped)}, and a classifier needs two.{hints} "
        "Sort a few images into one folder a class, name the classes with --classes, or add --labels."
    )


def _refuse_stated_groups(draft: Draft) -> None:
    """Raise if the user said where the groups are, since none was found."""
    where, context = draft.layout.name, draft.context
    if level := context.options.group_level:
        raise VlsslError(
            f"No image of {where} has a group's folder at --group-level {level}. Give 1 for the "
            "folder that holds an image, 2 for the one above that, and so on."
        )
    if column := context.group_column:
        columns = some(list(dict.fromkeys(draft.columns)), _MOST_COLUMNS_SHOWN)
        cure = f"The columns are: {columns}." if columns else "For folders, use --group-level."
        raise VlsslError(f"{where} names no group in a column {column!r} (--group-column). {cure}")
