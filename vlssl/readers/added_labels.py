"""Labels that arrive later, in a table, a Label Studio export or a folder of sorted copies."""

import operator
import os
import unicodedata
from collections import defaultdict
from functools import cached_property
from itertools import takewhile
from pathlib import PurePosixPath

import numpy as np

from vlssl.data.collection import ImageSet, counted, some
from vlssl.data.stores import Files
from vlssl.readers import label_studio
from vlssl.readers.checks import check
from vlssl.readers.classes import ClassList
from vlssl.readers.finding import Source, find, is_path
from vlssl.readers.guesses import CONFIRMED
from vlssl.readers.locating import stem
from vlssl.readers.parts import Found, Options, Part
from vlssl.readers.sorted_copies import class_name
from vlssl.readers.splits import HELD_OUT
from vlssl.readers.tables import Row, Table, is_table, read_table
from vlssl.readers.tag_sets import as_combinations, from_combinations, merge_copies
from vlssl.runtime.errors import VlsslError


class Pool:
    """Finds the image that a row means when the row's path does not lead to a file."""

    def __init__(self, images: ImageSet) -> None:
        self.images = images

    @cached_property
    def _by_file_name(self) -> dict[str, list[int]]:
        found = defaultdict(list)
        for index in range(len(self.images)):
            found[label_studio.upload_name(_steps(self.images.name(index))[0])].append(index)
        return found

    @cached_property
    def _by_stem(self) -> dict[str, list[str]]:
        found = defaultdict(list)
        for name in self._by_file_name:
            found[stem(name)].append(name)
        return found

    def candidates(self, reference: str, *, whole: bool) -> list[int]:
        """The images whose paths end most like this one: the folder may have moved, or an upload lost it."""
        steps = _steps(label_studio.local_path(reference))
        shared = {}
        names = label_studio.names_behind(label_studio.upload_name(steps[0]), self._by_file_name)
        names = names or self._by_stem.get(label_studio.upload_name(steps[0]), [])
        for index in (index for name in names for index in self._by_file_name[name]):
            agree = map(operator.eq, steps[1:], _steps(self.images.name(index))[1:])
            shared[index] = 1 + sum(takewhile(bool, agree))
        longest = len(steps) if whole else max(shared.values(), default=0)
        return [index for index, count in shared.items() if count == longest]


def _steps(path: str) -> list[str]:
    """A path's names from the file upwards."""
    return list(PurePosixPath(unicodedata.normalize("NFC", path.replace("\\", "/"))).parts[::-1]) or [""]


def _from_table(table: Table, pool: Pool) -> Found:
    """The labelled rows, each as a file or as an image of the pool."""
    files: list[tuple[str, Row]] = []
    members: list[tuple[int, Row]] = []
    missing = []
    rows = [row for row in table.rows if row.label]
    if held_out := sum(row.split in HELD_OUT for row in rows):
        table.notes.append(f"Left out {counted(held_out, 'validation or test row')} of {table.where}.")
    for row in (row for row in rows if row.split not in HELD_OUT):
        if os.path.lexists(file := table.finder.direct(row.reference)):
            files.append((file, row))
        # Where the row's folder is still there, a namesake in another folder is another image.
        elif not (matches := pool.candidates(row.reference, whole=os.path.isdir(os.path.dirname(file)))):
            missing.append(row)
        elif len({pool.images.digest(index) for index in matches}) > 1:
            raise VlsslError(
                f"{table.where}, row {row.number}: {row.reference} could be any of "
                f"{some([pool.images.name(index) for index in matches])}. Give more of its path."
            )
        else:
            members.append((matches[0], row))
    if missing:
        raise table.missing(missing)
    store = Files(file for file, _ in files)
    images = ImageSet.join([ImageSet.of(store), pool.images.subset([index for index, _ in members])])
    labels = [str(row.label) for _, row in [*files, *members]]
    names = sorted(set(labels))
    index = {name: position for position, name in enumerate(names)}
    part = Part(images.with_labels([index[label] for label in labels]), names)
    groups = {table.finder.direct(row.reference): row.group for row in table.rows if row.group}
    groups |= {pool.images.name(index): row.group for index, row in members if row.group}
    return Found(table.where, {"train": part}, table.notes, groups=groups or None, columns=table.columns)


def _without_guesses(table: Table) -> Table:
    if count := sum(bool(row.label and row.is_guess) for row in table.rows):
        cure = (
            f"write yes in a column called {CONFIRMED} for those that you checked, or give --accept-guesses."
        )
        if not table.shows_edits:
            raise VlsslError(
                f"{table.where} holds a model's guesses, and does not show which of them you changed. "
                f"To use them, {cure}"
            )
        table.rows = [row for row in table.rows if not row.is_guess]
        table.notes.append(
            f"Left out {counted(count, 'unchanged guess')} in {table.where}. To use them, {cure}"
        )
    return table


def read_labels(source: Source, options: Options, known: ImageSet, accept_guesses: bool) -> Found:
    """One source of labels, with its images checked. `known` holds every image read so far."""
    if is_table(given := os.path.expanduser(source) if is_path(source) else source):
        table = read_table(given, options)
        found = _from_table(table if accept_guesses else _without_guesses(table), Pool(known))
    else:
        found = find(source, options, "labels")
    if unused := [
        repr(name) for name in found.splits if name not in found.best("train") + found.names_for("unlabelled")
    ]:
        found.notes.append(f"Took no labels from these parts of {found.where}: {some(unused)}.")
    splits = {}
    for name in found.best("train"):
        part = found.splits[name]
        images, skipped = check(part.images.subset(part.images.labels >= 0))
        found.skipped += skipped
        splits[name] = Part(images, [*map(class_name, part.names)] if found.is_folder else part.names)
    found.splits = splits
    return found


def apply_labels(
    train: ImageSet, held_out: ImageSet, found: Found, classes: ClassList, notes: list[str]
) -> ImageSet:
    """Label every copy of each picture in `train`, and add the pictures that it lacks."""
    given = classes.relabel(found.splits.values())
    if given.tags is None and train.tags is None:
        return _apply(train, held_out, given, classes.names, found.where, notes)
    both, names, table = as_combinations(ImageSet.join([train, merge_copies(given)[0]]), classes.names)
    is_old = np.arange(len(both)) < len(train)
    labelled = _apply(both.subset(is_old), held_out, both.subset(~is_old), names, found.where, notes)
    return from_combinations(labelled, table)


def _apply(
    train: ImageSet, held_out: ImageSet, given: ImageSet, classes: list[str], where: str, notes: list[str]
) -> ImageSet:
    places = defaultdict(list)
    for index, digest in enumerate(train.digests.tolist()):
        places[digest].append(index)
    reserved = set(held_out.digests.tolist())
    verdicts: dict[bytes, list[int]] = defaultdict(list)
    for index, digest in enumerate(given.digests.tolist()):
        verdicts[digest].append(index)

    labels = train.labels.copy()
    new, corrected, refused, torn = [], [], [], []
    for digest, indices in verdicts.items():
        label, name = given.labels[indices[0]], given.name(indices[0])
        if len(set(given.labels[indices])) > 1:
            torn.append(" and ".join(f"{given.name(i)} as {classes[given.labels[i]]!r}" for i in indices))
        elif digest in places:
            corrected += [
                f"{train.name(index)} from {classes[labels[index]]!r} to {classes[label]!r}"
                for index in places[digest]
                if labels[index] not in (-1, label)
            ]
            labels[places[digest]] = label
        elif digest in reserved:
            refused.append(name)
        else:
            new.append(indices[0])

    gained = np.count_nonzero((train.labels < 0) & (labels >= 0))
    added = f", and added {counted(len(new), 'new image')}" if new else ""
    notes.append(f"{where} labelled {counted(int(gained), 'unlabelled image')}{added}.")
    if corrected:
        notes.append(f"{where} corrected {counted(len(corrected), 'label')}: {some(corrected)}.")
    if refused:
        notes.append(f"{where} labels validation or test images, which stay as they are: {some(refused)}.")
    if torn:
        notes.append(f"{where} gives one picture two labels, so neither is used: {some(torn)}.")
    return ImageSet.join([train.with_labels(labels), given.subset(new)])
