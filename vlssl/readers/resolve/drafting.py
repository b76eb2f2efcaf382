"""From the records of all sources to a `Draft`."""

from dataclasses import replace

from vlssl.readers.classes.lists import ListedClasses
from vlssl.readers.classes.matching import ClassList
from vlssl.readers.classes.numbers import with_ids_apart
from vlssl.readers.context import Context
from vlssl.readers.layout import Layout
from vlssl.readers.notes import Topic
from vlssl.readers.records import Contents, Records
from vlssl.readers.resolve import class_names
from vlssl.readers.resolve.draft import Draft, readable
from vlssl.readers.resolve.precedence import MOST_LABELS_COMPARED, settle_copies
from vlssl.readers.resolve.splits import (
    RecordsByRole,
)


def make_draft(
    splits: RecordsByRole, contents: Contents, listed: ListedClasses, layout: Layout, context: Context
) -> Draft:
    """Settle what the classes are, check the training images, and settle conflicts between copies."""
    notes, skipped, multi_label = contents.notes, contents.skipped, context.options.multi_label
    listed = with_ids_apart(listed, class_names.names_in(splits))
    splits, names_by_id = class_names.with_ids_decoded(splits, listed, contents)
    named = None if multi_label else class_names.with_labels_from_file_names(splits, listed.names, layout)
    if named:
        text = "Took the labels from the file names. To ignore those, rename the folder to `unlabelled`."
        notes.add(Topic.LABELS, text)
        splits, layout.summary = named, "classes in the file names"
    splits = class_names.without_omitted_folders(splits, listed.names, contents, context)

    train = replace(Records.join([splits.train, splits.pool]), multi_label=multi_label)
    context.check_class_limit(ClassList(listed.names).extended(train).names, contents.name, may_be_ids=True)
    classes = class_names.extend_classes(ClassList(listed.names), train, listed.names, contents.name, notes)
    has_table_labels = any(table.gives_labels for table in layout.tables)
    if listed.names and has_table_labels and not context.options.add_unlisted_labels:
        class_names.refuse_omitted_labels(train, contents.name, context)
    has_held_out = len(splits.val) + len(splits.test) > 0
    is_compared = not layout.is_curated and train.is_labelled.sum() <= MOST_LABELS_COMPARED
    with_hashes = has_held_out or (train.is_labelled & is_compared)
    train = readable(class_names.respelled(train, classes, notes), skipped, with_hashes=with_hashes)
    if multi_label or not layout.is_curated:
        train = settle_copies(train, contents.name, notes, near=not context.by_earlier_rules)
    return Draft(
        layout=layout,
        context=context,
        classes=classes.names,
        listed=listed,
        names_by_id=names_by_id,
        labels_depend_on_class_list=bool(names_by_id or named),
        train=train,
        val=class_names.respelled(splits.val, classes, notes),
        test=class_names.respelled(splits.test, classes, notes),
        ignored_classes=contents.ignored_classes,
        columns=contents.columns,
        containers=contents.containers,
        notes=notes,
        skipped=skipped,
    )
