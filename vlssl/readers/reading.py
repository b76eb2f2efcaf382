"""The one reader for training, fitting, evaluating and predicting."""

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from vlssl.data.collection import Data, ImageSet, Skipped, counted, some
from vlssl.data.images import ImageInput
from vlssl.readers import archives, arrays, hub, torch_sets
from vlssl.readers.added_labels import apply_labels, read_labels
from vlssl.readers.advice import review
from vlssl.readers.cells import check_encoding, heading
from vlssl.readers.checks import check
from vlssl.readers.class_lists import ClassSpec, Listed, read_list
from vlssl.readers.class_numbers import meanings, with_names, without_numbers
from vlssl.readers.classes import ClassList, add_classes, are_albums, known_classes
from vlssl.readers.file_names import label_by_name, leading_words
from vlssl.readers.finding import Source, as_sources, checked_image, find, is_path
from vlssl.readers.folders import images_under
from vlssl.readers.groups import GroupList
from vlssl.readers.parts import Found, Options, Part
from vlssl.readers.remembered import Remembered
from vlssl.readers.splits import role
from vlssl.readers.tables import is_table, read_table
from vlssl.readers.tag_sets import merge_copies, take_apart
from vlssl.runtime.console import warn
from vlssl.runtime.errors import VlsslError

# What labelling tools call the images that nobody has labelled.
_NO_LABEL = re.compile(r"nolabels?|notlabell?ed|unlabel|unannotated|untagged")


@dataclass
class _Ledger:
    """Accounts for every image that is read but not used."""

    classes: Sequence[str] = ()
    notes: list[str] = field(default_factory=list)
    skipped: list[Skipped] = field(default_factory=list)

    def take(self, found: Found, splits: Iterable[str]) -> list[Part]:
        self.notes += found.notes
        self.skipped += found.skipped
        return [self.without_placeholders(found.splits[name]) for name in splits]

    def without_placeholders(self, part: Part) -> Part:
        odd = [name for name in part.names if _NO_LABEL.fullmatch(heading(name))]
        odd = [name for name in odd if ClassList(self.classes).index(name) is None]
        self.notes += [
            f"Read {name!r} as unlabelled. If it is a class, list it in --classes." for name in odd
        ]
        return part.renamed([None if name in odd else name for name in part.names]) if odd else part

    def readable(self, images: ImageSet) -> ImageSet:
        sound, skipped = check(images)
        self.skipped += skipped
        sound, merged = merge_copies(sound)
        if merged:
            self.notes.append(
                f"Gave {counted(merged, 'picture')} with several copies the classes of them all."
            )
        return sound

    def scorable(self, images: ImageSet, kind: str) -> ImageSet:
        unlabelled = images.subset(images.labels < 0)
        self.skipped += [
            Skipped(unlabelled.name(i), f"a {kind} image with no label") for i in range(len(unlabelled))
        ]
        return self.readable(images.subset(images.labels >= 0))


def read_data(
    source: Source,
    *,
    unlabelled: Source | None = None,
    val: Source | None = None,
    test: Source | None = None,
    classes: ClassSpec | None = None,
    labels: Sequence[Source] = (),
    path_column: str | None = None,
    label_column: str | None = None,
    group_column: str | None = None,
    group_level: int | None = None,
    multi_label: bool = False,
    train_split: str | None = None,
    test_split: str | None = None,
    encoding: str | None = None,
    accept_guesses: bool = False,
    allow_no_classes: bool = False,
    remembered: Remembered | None = None,
) -> Data:
    """Find the images, match their classes by name, and check that each one decodes.

    `val` and `test` replace the source's own. `unlabelled` and `labels` add to it. See docs/data.md.
    """
    check_encoding(encoding)
    ledger, groups = _Ledger(), GroupList(group_column, group_level)
    listed = Listed() if classes is None else read_list(classes, encoding, ledger.notes)
    ledger.classes, labels = listed.names, as_sources(labels)
    inner = {
        os.path.realpath(p)
        for p in (unlabelled, val, test, classes, *labels, *(remembered.files if remembered else ()))
        if is_path(p) and os.path.exists(p)
    }
    others = Options(path_column, label_column, False, encoding, listed.names)
    others = replace(others, group=group_column, group_level=group_level, multi_label=multi_label)

    def opened(found: Found) -> Found:
        return groups.take(take_apart(found, known_classes(others)) if multi_label else found)

    found = opened(find(source, replace(others, required=True, leave_out=inner), "train"))
    others = replace(others, met=[name for part in found.splits.values() for name in part.names])
    parts = _divide(found, train_split, test_split, ledger)
    for kind, other, roles in (
        ("val", val, ("val", "test", "train")),
        ("test", test, ("test", "val", "train")),
    ):
        if other is not None:
            extra = opened(_nonempty(find(other, others, kind)))
            parts[kind] = ledger.take(extra, extra.best(*roles))
    if unlabelled is not None:
        asked = replace(others, leave_out=inner, seek_tables=False, is_pool=True)
        pool = opened(find(unlabelled, asked, "unlabelled"))
        splits = pool.names_for("train") + pool.names_for("unlabelled") or pool.splits
        parts["train"] += _new_images(ledger.take(pool, splits), [part for p in parts.values() for part in p])

    every = [part for group in parts.values() for part in group]
    listed = without_numbers(listed, every)
    given, catalogue = listed.names, ClassList(listed.names)
    numbers = meanings(every, listed, found.where) if any(part.names for part in parts["train"]) else {}
    if numbers:
        ledger.notes.append(_places_note(numbers))
        parts = {kind: [with_names(part, numbers) for part in parts[kind]] for kind in parts}
    elif not multi_label and (named := _named_files(found, parts, given)):
        ledger.notes.append(
            "Took the labels from the file names. To ignore those, call the folder unlabelled."
        )
        parts, found.layout = named, "classes in the file names"
    elif found.is_folder and are_albums(parts["train"], catalogue):
        ledger.notes.append(f"No folder in {found.where} is named for a class, so all of it is unlabelled.")
        parts["train"] = [part.without_labels() for part in parts["train"]]
    add_classes(catalogue, parts["train"], given, found.where, ledger.notes)
    train = ledger.readable(catalogue.relabel(parts["train"]))
    train = replace(train, tags=train.present(len(catalogue.names))) if multi_label else train
    if remembered:
        listed, catalogue, train = remembered.apply(listed, catalogue, train, parts, ledger.notes)
        given = listed.names

    held_out = {kind: ImageSet.join([part.images for part in parts[kind]]) for kind in ("val", "test")}
    for other in labels:
        reserved, _ = check(ImageSet.join(list(held_out.values())))
        ledger.classes = known = catalogue.names
        asked = replace(others, classes=known, seek_tables=False)
        added = opened(read_labels(other, asked, ImageSet.join([train, reserved]), accept_guesses))
        taken = ledger.take(added, added.splits)
        names = numbers or meanings(taken, listed, added.where)
        added.splits = {
            split: with_names(part, names) for split, part in zip(added.splits, taken, strict=True)
        }
        if remembered:
            remembered.rename(added, catalogue)
        add_classes(catalogue, list(added.splits.values()), given, added.where, ledger.notes)
        train = apply_labels(train, reserved, added, catalogue, ledger.notes)
        if remembered:
            train = remembered.take(train, added, catalogue)

    if not len(train):
        raise _no_images(found, ledger.skipped)
    if len(catalogue.names) < 2 and not allow_no_classes:
        raise _too_few_classes(found, train, catalogue.names, ledger)
    for kind, word in (("val", "validation"), ("test", "test")):
        if catalogue.names:
            cure = "Add them to the training images or to --classes, or remove them."
            catalogue.require(parts[kind], f"The {word} set", "the training set", cure)
        held_out[kind] = ledger.scorable(catalogue.relabel(parts[kind]), word)
    if respelt := [f"{spelling!r} as {name!r}" for spelling, name in catalogue.respelt.items()]:
        ledger.notes.append(f"Read the class {some(respelt)}.")
    skipped = list(dict.fromkeys(ledger.skipped))
    notes = list(dict.fromkeys(ledger.notes))
    val, test = held_out["val"], held_out["test"]
    if multi_label:
        train, val, test = (replace(s, tags=s.present(len(catalogue.names))) for s in (train, val, test))
    data = Data(catalogue.names, listed.descriptions, train, val, test, skipped, notes, found.layout)
    data = groups.finish(data, found.where)
    data.notes.extend(review(data))
    return data


def read_labelled(
    source: Source,
    classes: list[str],
    *,
    path_column: str | None = None,
    label_column: str | None = None,
    split: str | None = None,
    encoding: str | None = None,
    multi_label: bool = False,
) -> tuple[ImageSet, list[Skipped]]:
    """The images to score a model on: the source's test part if it has one, labelled by name."""
    check_encoding(encoding)
    options = Options(path_column, label_column, True, encoding, classes, multi_label=multi_label)
    found = _nonempty(find(source, options, "test"))
    found = take_apart(found, ClassList(classes)) if multi_label else found
    splits = found.best("test", "val", "train") if split is None else found.names_for("test", split)
    if not splits:
        raise VlsslError(f"{found.where} has no split {split!r}. It has: {some(list(found.splits))}.")
    ledger, catalogue = _Ledger(classes), ClassList(classes)
    parts = ledger.take(found, splits)
    folder = Path(found.where).absolute().name
    is_bare = found.is_folder and not multi_label and not any(part.names for part in parts)
    if is_bare and catalogue.index(folder) is not None:
        parts = [Part(part.images.with_labels([0] * len(part.images)), [folder]) for part in parts]
    elif numbers := meanings(list(found.splits.values()), Listed(classes), found.where):
        ledger.notes.append(_places_note(numbers))
        parts = [with_names(part, numbers) for part in parts]
    elif is_bare:
        parts = [label_by_name(part, classes) for part in parts]
    for note in ledger.notes:
        warn(note)
    catalogue.require(parts, found.where, "the model", "Rename or remove them.")
    images = ledger.scorable(catalogue.relabel(parts), "test")
    if not len(images):
        raise VlsslError(
            f"{found.where} has no labelled image that can be read{_first_reason(ledger.skipped)}. "
            "Give a folder of class folders, or a table with a label column."
        )
    return images, ledger.skipped


def iter_images(inputs: Source, encoding: str | None = None) -> Iterator[tuple[str, ImageInput]]:
    """Stream (name, source) from files, folders, tables and images, unreadable ones too, decoding none."""
    check_encoding(encoding)
    options = Options(required=False, encoding=encoding, seek_tables=False)
    if (column := arrays.held_column(inputs)) is not None:
        inputs = inputs[column]
    is_one = isinstance(inputs, str | bytes) or hub.is_dataset(inputs) or is_table(inputs)
    is_one = is_one or arrays.is_one_image(inputs) or torch_sets.is_dataset(inputs)
    for position, item in enumerate(inputs if isinstance(inputs, Iterable) and not is_one else [inputs]):
        notes = []
        if hub.is_dataset(item) or torch_sets.is_dataset(item) or (is_path(item) and _is_packed(Path(item))):
            found = find(item, options, "image")
            notes = found.notes
            for part in found.splits.values():
                yield from ((part.images.name(i), part.images.source(i)) for i in range(len(part.images)))
        elif is_table(item):
            table = read_table(item, options, with_labels=False)
            notes = table.notes
            yield from ((file, file) for file in table.files)
        elif not is_path(item):
            yield f"image/{position}", checked_image(item)
        elif os.path.isdir(item):
            closed: list[Skipped] = []
            yield from ((file, file) for file in images_under(item, closed))
            yield from ((folder, folder) for folder, _ in closed)
        else:
            yield os.fspath(item), item
        for note in (note for note in notes if "--encoding" in note):  # the rest are about labels
            warn(note)


def _named_files(
    found: Found, parts: dict[str, list[Part]], given: list[str]
) -> dict[str, list[Part]] | None:
    """The parts with labels from their files' names, if a folder has no other and these tell two classes."""
    is_pool = role(Path(found.where).name) == "unlabelled"
    if not given or not found.is_folder or is_pool or any(part.names for part in parts["train"]):
        return None
    own = [found.splits[name].images for name in found.names_for("train")]
    train = [
        label_by_name(p, given) if any(p.images is images for images in own) else p for p in parts["train"]
    ]
    if len({name for part in train for name in part.used_names()}) < 2:
        return None
    return {kind: [label_by_name(part, given) for part in parts[kind]] for kind in ("val", "test")} | {
        "train": train
    }


def _places_note(numbers: dict[str, str | None]) -> str:
    code, name = next(iter(numbers.items()))
    return f"Read the labels as places in the list of classes, so {code} is {name!r}."


def _is_packed(path: Path) -> bool:
    """Whether the images are inside an archive or a data set's files."""
    if os.path.isdir(path) or path.suffix.lower() == ".parquet":
        return os.access(path, os.R_OK) and hub.holds_dataset(path)
    return path.name.lower().endswith(archives.SUFFIXES) and os.path.isfile(path)


def _divide(
    found: Found, train_split: str | None, test_split: str | None, ledger: _Ledger
) -> dict[str, list[Part]]:
    """Give each of the main source's splits its role."""
    train = found.names_for("train", train_split)
    if not train and len(found.splits) == 1 and found.role(*found.splits) != "unlabelled":
        train = list(found.splits)
    test = found.names_for("test", test_split)
    if both := [name for name in test if name in train]:
        if test_split is not None and len(found.splits) > 1:
            raise VlsslError(f"The split {both[0]!r} cannot be both trained and tested on. Choose another.")
        test = [name for name in test if name not in train]
    val = [name for name in found.names_for("val") if name not in train + test]
    train += [name for name in found.names_for("unlabelled") if name not in train]
    if unused := [name for name in found.splits if name not in train + val + test]:
        sizes = [f"{name!r} ({counted(len(found.splits[name].images), 'image')})" for name in unused]
        if not train:
            raise VlsslError(
                f"{found.where} has no training split, only {some(sizes)}. Name one as train_split."
            )
        ledger.notes.append(f"Did not use these parts of {found.where}: {some(sizes)}.")
    parts = {"val": [found.splits[name] for name in val], "test": [found.splits[name] for name in test]}
    return parts | {"train": ledger.take(found, train)}


def _new_images(pool: list[Part], known: list[Part]) -> list[Part]:
    """The pool without labels, and without the files that already play a role."""
    images = ImageSet.join([part.images for part in known])
    taken = {name for index in range(len(images)) if os.path.isabs(name := images.name(index))}
    fresh = [[i for i in range(len(part.images)) if part.images.name(i) not in taken] for part in pool]
    return [Part(p.images.subset(keep), []).without_labels() for p, keep in zip(pool, fresh, strict=True)]


def _nonempty(found: Found) -> Found:
    if not any(len(part.images) for part in found.splits.values()):
        raise _no_images(found, found.skipped)
    return found


def _first_reason(skipped: list[Skipped]) -> str:
    return f" ({len(skipped):,} skipped, such as {skipped[0].path}: {skipped[0].reason})" if skipped else ""


def _no_images(found: Found, skipped: list[Skipped]) -> VlsslError:
    notes = "".join(f" {note}" for note in found.notes)
    return VlsslError(
        f"Found no images to use in {found.where}{_first_reason(skipped)}.{notes} "
        "Give a folder of class folders, or a table of paths and labels."
    )


def _too_few_classes(found: Found, train: ImageSet, classes: list[str], ledger: _Ledger) -> VlsslError:
    what = f"only the class {classes[0]!r}" if classes else "no classes"
    notes = "".join(f" {note}" for note in ledger.notes)
    if found.groups and found.is_folder:
        notes += f" Folders such as {next(iter(found.groups.values()))!r} were read as groups."
    if words := leading_words(train):
        notes += f" The file names start with {some(words)}. If those are classes, list them in --classes."
    return VlsslError(
        f"Found {counted(len(train), 'image')} and {what} in {found.where}{_first_reason(ledger.skipped)}, "
        f"and a classifier needs two.{notes} "
        "Sort a few images into one folder a class, name the classes with --classes, or add --labels."
    )
