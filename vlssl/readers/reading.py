"""The entry points of the one reader, for training and fitting.

`read_data` is `read_source`, then `read_labels` and `apply_labels` for each source of labels, then `finish`.
A caller that has labels or classes to add takes those steps itself, and changes the `Draft` in between.
`evaluation_data.py` and `streaming.py` read for a model that exists already.
"""

import os
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from pathlib import Path

from vlssl.data.collection import Data
from vlssl.options.data import DataOptions
from vlssl.readers.classes.lists import ListedClasses, read_class_list
from vlssl.readers.common.sources import (
    Source,
    as_sources,
    image_column,
    is_path,
)
from vlssl.readers.common.text import check_encoding
from vlssl.readers.context import Context
from vlssl.readers.layout import Kind, Layout
from vlssl.readers.notes import Topic
from vlssl.readers.opening import normalise, open_source, require_images
from vlssl.readers.records import Contents, Records
from vlssl.readers.resolve import class_names
from vlssl.readers.resolve.added_labels import (
    AddedLabels,
    apply_labels,
    read_label_table,
    resolve_labels,
    without_refiled,
)
from vlssl.readers.resolve.draft import Draft
from vlssl.readers.resolve.drafting import make_draft
from vlssl.readers.resolve.finish import (
    finish,
    require_columns_of_folder,
)
from vlssl.readers.resolve.splits import (
    RecordsByRole,
    assign_roles,
    joined,
    preferred_splits,
    with_pool,
)
from vlssl.readers.tables.table import is_table
from vlssl.runtime.errors import VlsslError


def read_data(
    source: Source,
    options: DataOptions | None = None,
    *,
    allow_no_classes: bool = False,
    check_overlap: bool = True,
    extra_classes: Sequence[str] = (),
) -> Data:
    """Find the images, match their classes by name, and check that each one decodes.

    Args:
        source: A folder, a table, an archive, a data set, or images that Python holds.
        options: How to read it, and any further sources.
        allow_no_classes: Whether to accept data with fewer than two classes.
        check_overlap: Whether to leave out the training images that overlap the held-out ones.
        extra_classes: See `read_source`.
    """
    options = options or DataOptions()
    label_sources = as_sources(options.labels)
    # Beside --labels, --accept-guesses is about those labels and not about the source.
    source_options = options.model_copy(update={"accept_guesses": False}) if label_sources else options
    draft = read_source(source, source_options, extra_classes=extra_classes)
    for labels in label_sources:
        draft = apply_labels(draft, read_labels(labels, draft, accept_guesses=options.accept_guesses))
    require_columns_of_folder(options, draft)
    return finish(draft, allow_no_classes=allow_no_classes, check_overlap=check_overlap)


def read_source(
    source: Source,
    options: DataOptions,
    *,
    exclude: Iterable[str] = (),
    extra_classes: Sequence[str] = (),
    by_earlier_rules: bool = False,
) -> Draft:
    """Read the main source with `classes`, `val`, `test` and `unlabelled`, but not yet `labels`.

    Args:
        source: The main source.
        options: How to read it. The draft's `context.options.labels` is always a list.
        exclude: Files and folders that are no part of the source, even if they lie inside it.
        extra_classes: Names that are classes if the source has them, even if `options.classes` omits them.
        by_earlier_rules: See `Context`.
    """
    check_encoding(options.encoding)  # refuses an unknown encoding, even if no file needs it
    options = options.model_copy(update={"labels": as_sources(options.labels)})
    listed = (
        ListedClasses()
        if options.classes is None
        else read_class_list(options.classes, options.encoding, utf8_first=options.utf8_first)
    )
    others = [options.unlabelled, options.val, options.test, options.classes, *options.labels, *exclude]
    excluded = {os.path.realpath(os.path.expanduser(other)) for other in others if is_path(other)}
    context = Context(
        options,
        listed_names=listed.names,
        extra_names=extra_classes,
        exclude=excluded,
        by_earlier_rules=by_earlier_rules,
    )
    context.check_class_limit(listed.names, "--classes")

    layout, contents = open_source(source, context)
    group_columns = [located.table.group_column for located in layout.tables if located.table.group_column]
    context = replace(
        context, is_main=False, main_names=contents.class_names(), main_group_columns=group_columns
    )
    splits = _with_other_sources(assign_roles(contents, options), contents, context)
    draft = make_draft(splits, contents, listed, layout, context)
    for folder in layout.sorted_subfolders:
        draft = apply_labels(draft, without_refiled(read_labels(folder, draft), draft, folder))
    return draft


def read_labels(
    source: Source,
    draft: Draft,
    rename: Callable[[str], str | None] | None = None,
    *,
    accept_guesses: bool = False,
    skip_missing: bool = False,
) -> AddedLabels:
    """Read one source of --labels, and resolve it against the images and classes of `draft`.

    Args:
        source: A table, a labelling tool's export, class folders, or anything else that `read_data` takes.
        draft: The data so far. It is not changed: `apply_labels` does that.
        rename: Gives today's name for a class's name in the source, or None to drop its labels.
        accept_guesses: Whether a model's unconfirmed guesses in the source count as labels.
        skip_missing: Whether a table's row whose image cannot be found gets a note, and not an error.

    Returns:
        The labels, which iterate as records of an image, its digest, its labels, its group and the origin.
    """
    options = draft.context.options.model_copy(update={"accept_guesses": accept_guesses})
    context = replace(
        draft.context,
        options=options,
        prefix="labels",
        listed_names=draft.classes,
        seek_tables=False,
        exclude=(),
    )
    source = os.path.expanduser(source) if isinstance(source, str) else source
    source = source.expanduser() if isinstance(source, Path) else source
    if is_table(source) and image_column(source) is None:
        contents = read_label_table(source, context, draft, skip_missing)
        normalise(contents, Layout(Kind.TABLE, contents.name, "a table"), context)
    else:
        layout, contents = open_source(source, context)
        if layout.sorted_folders:  # a subfolder that holds only guesses adds no class
            used = {name for records in contents.splits.values() for name in records.class_sizes()}
            unused = set(contents.class_names()) - used
            for split, records in contents.splits.items():
                contents.splits[split] = class_names.without_classes(records, unused)
    return resolve_labels(contents, draft, context, rename)


def _with_other_sources(splits: RecordsByRole, main: Contents, context: Context) -> RecordsByRole:
    """`val` and `test` replace the main source's, and `unlabelled` adds to its pool."""
    options = context.options

    def open_other(source: Source, other_context: Context) -> Contents:
        _, contents = open_source(source, other_context)
        main.notes += contents.notes
        main.skipped += contents.skipped
        main.columns += contents.columns
        main.containers += contents.containers
        return contents

    def held_out(source: Source, *roles: str) -> Records:
        # A guess is never the truth, whatever --accept-guesses says.
        strict = options.model_copy(update={"accept_guesses": False})
        contents = open_other(source, replace(context, options=strict, prefix=roles[0], exclude=()))
        require_images(contents)
        records = joined(contents, preferred_splits(contents, *roles))
        if not records.is_labelled.any() and contents.notes.has(Topic.GUESSES):
            raise VlsslError(
                f"{contents.name} holds only vlssl's guesses, which cannot measure a model. Correct or "
                f"confirm them, or give --{roles[0]} other labelled images."
            )
        return records

    if options.val is not None:
        splits = splits._replace(val=held_out(options.val, "val", "test", "train"))
    if options.test is not None:
        splits = splits._replace(test=held_out(options.test, "test", "val", "train"))
    if options.unlabelled is not None:
        pool_context = replace(context, prefix="unlabelled", is_pool=True, seek_tables=False)
        splits = with_pool(splits, open_other(options.unlabelled, pool_context))
    return splits
