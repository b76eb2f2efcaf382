"""Deciding which of a source's labels are classes, and matching them to one list of classes."""

from collections.abc import Collection
from pathlib import Path

from vlssl.data.collection import NONE_OF_THESE, some
from vlssl.readers.classes.lists import ListedClasses
from vlssl.readers.classes.matching import ClassList
from vlssl.readers.classes.names import (
    fits_among,
    is_missing_value,
    may_mean_not_labelled,
    means_not_labelled,
)
from vlssl.readers.classes.numbers import NamesById, decode_ids, describe_ids, with_names
from vlssl.readers.common.split_names import split_role
from vlssl.readers.context import Context
from vlssl.readers.layout import Kind, Layout
from vlssl.readers.notes import Notes, Topic
from vlssl.readers.records import Contents, Records
from vlssl.readers.resolve.file_names import labelled_by_file_name
from vlssl.readers.resolve.splits import RecordsByRole
from vlssl.runtime.errors import VlsslError


def without_classes(records: Records, names: Collection[str]) -> Records:
    return records.renamed(lambda name: None if name in names else name) if names else records


def drop_placeholders(contents: Contents, layout: Layout, context: Context) -> None:
    """Read labels such as `unsorted`, `?` and a cell's `NA` as no label, unless they are stated classes."""
    if layout.kind is Kind.PUBLISHED:
        return
    official = {name for records in contents.splits.values() if records.ordered for name in records.declared}
    placeholders = []
    for name in contents.class_names():
        is_from_a_cell = name not in contents.folder_classes and name not in official
        is_placeholder = (
            means_not_labelled(name)
            or (may_mean_not_labelled(name) and name not in official)
            or (is_from_a_cell and is_missing_value(name))
        )
        if is_placeholder and name not in context.stated_classes and name not in context.known_classes:
            placeholders.append(name)
    may_add_classes = context.options.classes is None and not context.is_pool and not context.is_held_out
    if may_add_classes and not context.by_earlier_rules:
        _refuse_doubtful_placeholders(placeholders, contents, context)
    for name in placeholders:
        contents.notes.add(
            Topic.CLASSES, f"Read {name!r} as unlabelled. If it is a class, list it in --classes."
        )
    contents.ignored_classes.update(placeholders)
    contents.splits = {
        split: without_classes(records, placeholders) for split, records in contents.splits.items()
    }


def _refuse_doubtful_placeholders(placeholders: list[str], contents: Contents, context: Context) -> None:
    """Refuse a name that could as well be a class, since either guess would give a wrong model."""
    others = [name for name in contents.class_names() if name not in placeholders]
    classes = list(dict.fromkeys([*context.known_classes.names, *others]))
    for name in placeholders:
        if may_mean_not_labelled(name) or fits_among(name, classes):
            raise VlsslError(
                f"In {contents.name}, {name!r} could be a class, or could mean that an image has no label. "
                "Say which by listing all the classes in --classes: with it if it is a class, and without "
                "it if it is not."
            )


def refuse_omitted_labels(records: Records, where: str, context: Context) -> None:
    """If the user listed the classes, a table's other labels neither become classes nor vanish."""
    names = [name for name in sorted(records.class_sizes()) if name.casefold() != NONE_OF_THESE]
    if omitted := [name for name in names if name not in context.stated_classes]:
        raise VlsslError(
            f"{where} has labels that the list of classes lacks: {context.listed_classes.describe(omitted)}. "
            "If they are classes, add them to --classes. If they are not, empty those cells."
        )


def names_in(splits: RecordsByRole) -> list[str]:
    return list(dict.fromkeys(name for records in splits for name in records.class_names()))


def with_ids_decoded(
    splits: RecordsByRole, listed: ListedClasses, contents: Contents
) -> tuple[RecordsByRole, NamesById]:
    """Replace labels that are ids or positions in the list of classes by those classes' names."""
    names_by_id = decode_ids(names_in(splits), listed, contents.name) if splits.train.class_names() else {}
    if names_by_id:
        contents.notes.add(Topic.CLASSES, describe_ids(names_by_id))
    return RecordsByRole(*(with_names(records, names_by_id) for records in splits)), names_by_id


def with_labels_from_file_names(
    splits: RecordsByRole, classes: list[str], layout: Layout
) -> RecordsByRole | None:
    """Label a folder by its files' names, if it has no other labels and the names tell two classes."""
    is_pool = split_role(Path(layout.name).name) == "unlabelled"
    if not classes or not layout.has_only_folders or is_pool or splits.train.class_names():
        return None
    train = labelled_by_file_name(splits.train, classes)
    if len(train.class_sizes()) < 2:
        return None
    val, test = labelled_by_file_name(splits.val, classes), labelled_by_file_name(splits.test, classes)
    return RecordsByRole(train, splits.pool, val, test)


def without_omitted_folders(
    splits: RecordsByRole, listed: list[str], contents: Contents, context: Context
) -> RecordsByRole:
    """If the user listed the classes, no other folder is one, and its images are unlabelled."""
    if not listed:
        return splits
    names = splits.train.class_names()
    classes = ClassList(listed)
    omitted = []
    for name in names:
        is_stated = name in classes or name in context.stated_classes or name.casefold() == NONE_OF_THESE
        if name in contents.folder_classes and not is_stated:
            omitted.append(name)
    if not omitted:
        return splits
    _refuse_near_misses(omitted, _unused(listed, names), contents.name)
    contents.ignored_classes.update(omitted)
    contents.notes.add(
        Topic.CLASSES,
        f"Took the images in {some([repr(name) for name in omitted])} as unlabelled, because --classes does "
        "not list those folders.",
    )
    return RecordsByRole(*(without_classes(records, omitted) for records in splits))


def extend_classes(
    classes: ClassList, records: Records, listed: list[str], where: str, notes: Notes
) -> ClassList:
    """Add the records' new classes, unless they look like misspellings of the `listed` ones."""
    names = records.class_names()
    new = [name for name in names if name not in classes]
    unused = _unused(listed, names)
    if listed and new and new == names and not set(new) <= {NONE_OF_THESE}:
        raise _not_in_the_list(new, unused, where)
    _refuse_near_misses(new, unused, where)
    extended = classes.extended(records)
    if new and classes.names:
        added = some([repr(name) for name in extended.names[len(classes.names) :]])
        notes.add(Topic.CLASSES, f"{where} adds to the classes: {added}.")
    return extended


def refuse_typos(classes: ClassList, records: Records, where: str, context: Context) -> None:
    """Refuse an added label such as `Bobolnk` where `Bobolink` is a class."""
    new = [
        name for name in records.class_names() if name not in classes and name not in context.stated_classes
    ]
    if typos := [name for name in new if classes.has_typo(name)]:
        raise VlsslError(
            f"{where} has labels that look like misspelt classes: {classes.describe(typos)}. Correct them. "
            "If one is a new class, make a folder for it, or list it with the others in --classes."
        )


def respelled(records: Records, classes: ClassList, notes: Notes) -> Records:
    """The records with the list's spelling of each class."""
    spellings = {name: classes.spelling(name) for name in records.class_names()}
    if changes := [f"{name!r} as {spelling!r}" for name, spelling in spellings.items() if name != spelling]:
        notes.add(Topic.CLASSES, f"Read the class {some(changes)}.")
    return records.renamed(spellings.__getitem__)


def _unused(listed: list[str], names: list[str]) -> ClassList:
    """The listed classes that none of these names means."""
    used = set(map(ClassList(listed).spelling, names))
    return ClassList(name for name in listed if name not in used)


def _refuse_near_misses(names: list[str], unused: ClassList, where: str) -> None:
    if near_misses := [name for name in names if unused.has_similar(name)]:
        raise _not_in_the_list(near_misses, unused, where)


def _not_in_the_list(names: list[str], unused: ClassList, where: str) -> VlsslError:
    return VlsslError(
        f"{where} has classes that the list of classes lacks: {unused.describe(names)}. "
        "Spell them alike, or add them to the list."
    )
