"""The entry points of the one reader, for training, fitting, evaluating and predicting.

`read_data` is `read_source`, then `read_labels` and `apply_labels` for each source of labels, then `finish`.
A caller that has labels or classes of its own takes those steps itself, and changes the `Draft` in between.
"""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from vlssl.data.collection import Data, ImageSet, Skipped, some
from vlssl.data.images import ImageInput
from vlssl.readers.classes.lists import ListedClasses, read_class_list
from vlssl.readers.classes.matching import ClassList
from vlssl.readers.classes.numbers import decode_ids, describe_ids, with_ids_apart, with_names
from vlssl.readers.common.archives import is_archive
from vlssl.readers.common.arrays import is_one_image
from vlssl.readers.common.sources import (
    Source,
    as_sources,
    image_column,
    is_hugging_face_dataset,
    is_path,
    is_torch_dataset,
)
from vlssl.readers.common.text import codec_names
from vlssl.readers.common.walking import images_under
from vlssl.readers.context import Context
from vlssl.readers.detect.dispatch import detect
from vlssl.readers.formats import READERS, hugging_face
from vlssl.readers.formats.python_objects import as_image
from vlssl.readers.layout import Kind, Layout
from vlssl.readers.notes import Topic
from vlssl.readers.options import DataOptions
from vlssl.readers.records import Contents, Records
from vlssl.readers.resolve import class_names
from vlssl.readers.resolve.added_labels import AddedLabels, apply_labels, read_label_table, resolve_labels
from vlssl.readers.resolve.draft import Draft, readable
from vlssl.readers.resolve.file_names import labelled_by_file_name
from vlssl.readers.resolve.finish import (
    as_sentences,
    finish,
    first_reason,
    no_images,
    require_named_columns,
    scorable,
)
from vlssl.readers.resolve.groups import add_groups_from_paths
from vlssl.readers.resolve.paths import PathMatcher
from vlssl.readers.resolve.precedence import settle_copies, without_guesses
from vlssl.readers.resolve.splits import (
    Splits,
    assign_roles,
    choose_splits,
    joined,
    preferred_splits,
    with_pool,
)
from vlssl.readers.tables.table import is_table, read_table
from vlssl.runtime.console import warn
from vlssl.runtime.errors import VlsslError


def read_data(
    source: Source,
    options: DataOptions | None = None,
    *,
    allow_no_classes: bool = False,
    check_overlap: bool = True,
) -> Data:
    """Find the images, match their classes by name, and check that each one decodes.

    Args:
        source: A folder, a table, an archive, a data set, or images that Python holds.
        options: How to read it, and any further sources.
        allow_no_classes: Whether to accept data with fewer than two classes.
        check_overlap: Whether to leave out the training images that overlap the held-out ones.
    """
    options = options or DataOptions()
    draft = read_source(source, options)
    for labels in draft.context.options.labels:
        draft = apply_labels(draft, read_labels(labels, draft))
    if draft.layout.kind is Kind.FOLDER:
        require_named_columns(options, draft.columns, draft.layout.name)
    return finish(draft, allow_no_classes=allow_no_classes, check_overlap=check_overlap)


def read_source(
    source: Source, options: DataOptions, *, exclude: Iterable[str] = (), extra_classes: Sequence[str] = ()
) -> Draft:
    """Read the main source with `classes`, `val`, `test` and `unlabelled`, but not yet `labels`.

    Args:
        source: The main source.
        options: How to read it. The draft's `context.options.labels` is always a list.
        exclude: Files and folders that are no part of the source, even if they lie inside it.
        extra_classes: Names that are classes if the source has them, even if `options.classes` omits them.
    """
    codec_names(options.encoding)  # refuses an unknown encoding, even if no file needs it
    options = options.model_copy(update={"labels": as_sources(options.labels)})
    listed = (
        ListedClasses() if options.classes is None else read_class_list(options.classes, options.encoding)
    )
    others = [options.unlabelled, options.val, options.test, options.classes, *options.labels, *exclude]
    excluded = {os.path.realpath(os.path.expanduser(other)) for other in others if is_path(other)}
    context = Context(options, listed_names=listed.names, extra_names=extra_classes, exclude=excluded)

    layout, contents = _open(source, context)
    context = replace(context, is_main=False, main_names=contents.class_names())
    splits = _with_other_sources(assign_roles(contents, options), contents, context)
    draft = _resolve(splits, contents, listed, layout, context)
    for folder in layout.sorted_subfolders:
        draft = apply_labels(draft, _read_labels(folder, draft, _unchanged, accept_guesses=False))
    return draft


def read_labels(
    source: Source, draft: Draft, rename: Callable[[str], str | None] | None = None
) -> AddedLabels:
    """Read one source of --labels, and resolve it against the images and classes of `draft`.

    Args:
        source: A table, a labelling tool's export, class folders, or anything else that `read_data` takes.
        draft: The data so far. It is not changed: `apply_labels` does that.
        rename: Gives today's name for a class's name in the source, or None to drop its labels.

    Returns:
        The labels, which iterate as records of an image, its digest, its labels, its group and the origin.
    """
    return _read_labels(source, draft, rename or _unchanged, draft.context.options.accept_guesses)


def _unchanged(name: str) -> str:
    return name


def _read_labels(
    source: Source, draft: Draft, rename: Callable[[str], str | None], accept_guesses: bool
) -> AddedLabels:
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
        contents = read_label_table(source, context, draft)
        _normalise(contents, Layout(Kind.TABLE, contents.name, "a table"), context)
    else:
        layout, contents = _open(source, context)
        if layout.sorted_folders:  # a subfolder that holds only guesses adds no class
            used = {name for records in contents.splits.values() for name in records.class_sizes()}
            unused = set(contents.class_names()) - used
            for split, records in contents.splits.items():
                contents.splits[split] = class_names.without_classes(records, unused)
    return resolve_labels(contents, draft, context, rename)


def _open(source: Source, context: Context) -> tuple[Layout, Contents]:
    """Detect one source, read its records, and drop what is no label."""
    layout = detect(source, context)
    contents = READERS[layout.kind](layout, context)
    contents.notes = layout.notes.plus(contents.notes)
    contents.columns += layout.columns
    if layout.kind is not Kind.FOLDER and (context.options.group_level or not layout.is_curated):
        add_groups_from_paths(contents, context)
    _normalise(contents, layout, context)
    layout.listing = None  # the records have the paths now, and a million of them take room
    return layout, contents


def _normalise(contents: Contents, layout: Layout, context: Context) -> None:
    class_names.drop_placeholders(contents, layout, context)
    for split, records in contents.splits.items():
        records = replace(records, multi_label=context.options.multi_label)
        if not context.options.accept_guesses and not context.is_pool:
            records = without_guesses(records, layout.sorted_folders, contents.notes)
        contents.splits[split] = records


def _with_other_sources(splits: Splits, main: Contents, context: Context) -> Splits:
    """`val` and `test` replace the main source's, and `unlabelled` adds to its pool."""
    options = context.options

    def open_other(source: Source, other_context: Context) -> Contents:
        _, contents = _open(source, other_context)
        main.notes += contents.notes
        main.skipped += contents.skipped
        main.columns += contents.columns
        return contents

    def held_out(source: Source, *roles: str) -> Records:
        # A guess is never the truth, whatever --accept-guesses says.
        strict = options.model_copy(update={"accept_guesses": False})
        contents = open_other(source, replace(context, options=strict, prefix=roles[0], exclude=()))
        _require_images(contents)
        return joined(contents, preferred_splits(contents, *roles))

    if options.val is not None:
        splits = splits._replace(val=held_out(options.val, "val", "test", "train"))
    if options.test is not None:
        splits = splits._replace(test=held_out(options.test, "test", "val", "train"))
    if options.unlabelled is not None:
        pool_context = replace(context, prefix="unlabelled", is_pool=True, seek_tables=False)
        splits = with_pool(splits, open_other(options.unlabelled, pool_context))
    return splits


def _resolve(
    splits: Splits, contents: Contents, listed: ListedClasses, layout: Layout, context: Context
) -> Draft:
    """Settle what the classes are, check the training images, and settle conflicts between copies."""
    notes, skipped, multi_label = contents.notes, contents.skipped, context.options.multi_label
    listed = with_ids_apart(listed, class_names.names_in(splits))
    splits, names_by_id = class_names.with_ids_decoded(splits, listed, contents)
    if not multi_label and (named := class_names.with_labels_from_file_names(splits, listed.names, layout)):
        text = "Took the labels from the file names. To ignore those, call the folder unlabelled."
        notes.add(Topic.LABELS, text)
        splits, layout.summary = named, "classes in the file names"
    splits = class_names.without_omitted_folders(splits, listed.names, contents, context)

    train = replace(Records.join([splits.train, splits.pool]), multi_label=multi_label)
    classes = class_names.extend_classes(ClassList(listed.names), train, listed.names, contents.name, notes)
    has_held_out = len(splits.val) + len(splits.test) > 0
    train = readable(class_names.respelled(train, classes, notes), skipped, with_hashes=has_held_out)
    if multi_label or not layout.is_curated:
        train = settle_copies(train, contents.name, notes)
    return Draft(
        layout=layout,
        context=context,
        classes=classes.names,
        listed=listed,
        names_by_id=names_by_id,
        train=train,
        val=class_names.respelled(splits.val, classes, notes),
        test=class_names.respelled(splits.test, classes, notes),
        ignored_classes=contents.ignored_classes,
        columns=contents.columns,
        notes=notes,
        skipped=skipped,
    )


def _require_images(contents: Contents) -> None:
    if not any(len(records) for records in contents.splits.values()):
        raise no_images(contents.name, contents.skipped, contents.notes)


def read_labelled(
    source: Source, classes: list[str], *, split: str | None = None, **keywords: Any
) -> tuple[ImageSet, list[Skipped]]:
    """The images to score a model on, and the files that were skipped. No guess of vlssl's is a label here.

    Args:
        source: The images. If it has a test split, or else a validation split, only that is read.
        classes: The model's classes, which the labels will index. With one class an image, the label of any
            other class lies beyond them.
        split: The split to read instead.
        **keywords: `path_column`, `label_column`, `encoding` and `multi_label`, as in `DataOptions`.
    """
    options = DataOptions.of(**keywords)
    codec_names(options.encoding)
    layout, contents = _open(source, Context(options, prefix="test", listed_names=classes))
    _require_images(contents)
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
            f"{as_sentences(notes.without(Topic.GUESSES))}{_guesses_are_no_truth(contents)} "
            "Give a folder of class folders, or a table with a label column."
        )
    for text in notes.without(Topic.GROUPS).without(Topic.GUESSES).texts():
        warn(text)
    if text := _guesses_are_no_truth(contents):
        warn(text.strip())
    return known.relabel([records]), skipped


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


def _guesses_are_no_truth(contents: Contents) -> str:
    if not any(note.topic is Topic.GUESSES for note in contents.notes):
        return ""
    return " The guesses of vlssl's that nobody changed or confirmed are not labels, and are left out."


def _labelled_by_path(records: Records, layout: Layout, classes: ClassList) -> Records:
    """Label a folder without class folders by its own name if that is a class, or else by the file names."""
    folder = Path(layout.name).absolute().name
    if folder not in classes:
        return labelled_by_file_name(records, classes.names)
    records = records.with_labels(dict.fromkeys(range(len(records)), (folder,)))
    return without_guesses(records, layout.sorted_folders, layout.notes)


def iter_images(inputs: Source, encoding: str | None = None) -> Iterator[tuple[str, ImageInput]]:
    """Stream (name, image) from files, folders, tables and images, unreadable ones too, decoding none."""
    codec_names(encoding)
    context = Context(
        DataOptions(encoding=encoding), prefix="image", is_main=False, is_pool=True, seek_tables=False
    )
    if (column := image_column(inputs)) is not None:
        inputs = inputs[column]
    is_one = (
        isinstance(inputs, str | bytes) or _is_dataset(inputs) or is_table(inputs) or is_one_image(inputs)
    )
    for position, item in enumerate(inputs if isinstance(inputs, Iterable) and not is_one else [inputs]):
        if _is_dataset(item) or (is_path(item) and _is_packed(Path(item))):
            layout = detect(item, context)
            for records in READERS[layout.kind](layout, context).splits.values():
                images = records.images
                yield from ((images.name(index), images.source(index)) for index in range(len(images)))
        elif is_table(item):
            matcher = PathMatcher(item)
            files = matcher.locate(read_table(item, context, matcher, with_labels=False)).files
            yield from ((file, file) for file in files)
        elif not is_path(item):
            yield f"image/{position}", as_image(item)
        elif os.path.isdir(item):
            unlisted: list[Skipped] = []
            yield from ((file, file) for file in images_under(item, unlisted))
            yield from ((entry.path, entry.path) for entry in unlisted)
        else:
            yield os.fspath(item), item


def _is_dataset(source: Source) -> bool:
    return is_hugging_face_dataset(source) or is_torch_dataset(source)


def _is_packed(path: Path) -> bool:
    """Whether the images are inside an archive or a data set's files."""
    return is_archive(path) or (os.access(path, os.R_OK) and hugging_face.recognise(path))
