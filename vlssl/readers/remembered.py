"""What a project remembers beyond its source, and how that changes the data as it is read."""

import os
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from vlssl.data.collection import DIGEST, NONE_OF_THESE, UNLABELLED, ImageSet, counted, some
from vlssl.data.stores import Files
from vlssl.readers.checks import check
from vlssl.readers.class_lists import Listed
from vlssl.readers.classes import ClassList
from vlssl.readers.parts import Found, Part


class Label(NamedTuple):
    path: str
    name: str | None  # None takes away even a label that the source gives


class Taken(NamedTuple):
    """A label that a file of --labels gave."""

    path: str
    name: str
    origin: str
    outside: bool  # whether the source lacks the image


def overlay(images: ImageSet, classes: Sequence[str], labels: Mapping[str, Label]) -> ImageSet:
    """`images` with `labels`, which are by digest. Where no image has that content, the path decides."""
    if not labels:
        return images
    if images.tags is not None:  # under --multi-label, an answer names the image's only class
        unasked = len(classes) + 1
        single = replace(images, labels=np.full(len(images), unasked), tags=None)
        answered = overlay(single, [*classes, NONE_OF_THESE], labels)
        stays = answered.labels == unasked
        tags = np.where(stays[:, None], images.present(len(classes)), answered.present(len(classes)))
        return replace(images, labels=np.where(stays, images.labels, answered.labels.clip(max=0)), tags=tags)
    number = {None: UNLABELLED} | {name: position for position, name in enumerate(classes)}
    digests, result = images.digests.astype(str).tolist(), images.labels.copy()
    edited = {labels[digest].path: labels[digest] for digest in labels.keys() - set(digests)}
    for index, digest in enumerate(digests):
        if label := labels.get(digest) or (edited and edited.get(images.name(index))):
            result[index] = number[label.name]
    return images.with_labels(result)


@dataclass
class Remembered:
    """Given to one call of `read_data`, which fills in `taken` and `unmatched`.

    The source's labels are overridden by `given`, and those by `answers`. The files of that call's `labels`
    override all three, unless they lie `beneath` the answers.
    """

    where: str = ""
    renamed: Mapping[str, str | None] = field(default_factory=dict)  # None for a class that was removed
    classes: Sequence[str] = ()
    given: Mapping[str, Label] = field(default_factory=dict)
    answers: Mapping[str, Label] = field(default_factory=dict)
    outside: Mapping[str, str] = field(default_factory=dict)  # the paths of images that came with a label
    files: Collection[str] = ()  # its own and earlier --labels, which are no part of a source around them
    beneath: bool = False
    lenient: bool = False  # whether to leave out held-out images of classes that nobody has named yet
    taken: dict[str, Taken] = field(default_factory=dict)
    unmatched: set[str] = field(default_factory=set)  # the digests of labels whose image is not there
    has_held_out: bool = False
    _from_source: int = 0

    def _now(self, name: str) -> str | None:
        return self.renamed.get(name, name)

    def apply(
        self, listed: Listed, old: ClassList, train: ImageSet, parts: dict[str, list[Part]], notes: list[str]
    ) -> tuple[Listed, ClassList, ImageSet]:
        """The source as it is now. The classes of the held-out `parts` are renamed in place."""
        own = Part(train, old.names).renamed([self._now(name) for name in old.names])
        labels = {**self.given, **self.answers}
        used = sorted({label.name for label in labels.values() if label.name})
        used = [name for name in used if name != NONE_OF_THESE or train.tags is None]
        catalogue = ClassList(dict.fromkeys([*own.names, *self.classes, *used]))

        def held_out(name: str) -> str | None:
            now = self._now(name if (position := old.index(name)) is None else old.names[position])
            return None if now is None or (self.lenient and catalogue.index(now) is None) else now

        reserved = ImageSet.join([part.images for kind in ("val", "test") for part in parts[kind]])
        for kind in ("val", "test"):
            parts[kind] = [part.renamed([*map(held_out, part.names)]) for part in parts[kind]]
        catalogue.respelt, self.has_held_out, self._from_source = old.respelt, len(reserved) > 0, len(train)

        train = ImageSet.join([own.images, self._from_outside(train, reserved)])
        train = overlay(overlay(train, catalogue.names, self.given), catalogue.names, self.answers)
        self._account(train, {digest: label for digest, label in labels.items() if label.name}, notes)
        names = dict.fromkeys(filter(None, map(self._now, listed.names)))
        # Of two merged classes, the description is that of the one whose name stays.
        texts = {now: text for name, text in listed.descriptions.items() if (now := self._now(name))}
        texts |= {name: text for name, text in listed.descriptions.items() if self._now(name) == name}
        return replace(listed, names=list(names), descriptions=texts), catalogue, train

    def _from_outside(self, train: ImageSet, reserved: ImageSet) -> ImageSet:
        wanted = np.array(list(self.outside), DIGEST)
        if not len(wanted := wanted[~np.isin(wanted, train.digests)]):
            return train.subset([])
        images, _ = check(ImageSet.of(Files(self.outside[digest] for digest in wanted.astype(str))))
        return images.subset(~np.isin(images.digests, [*train.digests, *check(reserved)[0].digests]))

    def _account(self, train: ImageSet, labels: dict[str, Label], notes: list[str]) -> None:
        self.unmatched = labels.keys() - set(train.digests.astype(str).tolist())
        paths = set(map(train.name, range(len(train)))) if self.unmatched else set()
        absent = sorted(labels[digest].path for digest in self.unmatched)
        gone = [path for path in absent if path not in paths]
        if len(labels) > len(gone):
            notes.append(f"Took {counted(len(labels) - len(gone), 'label')} from {self.where}.")
        if edited := [path for path in absent if path in paths]:
            notes.append(f"These images have changed since they were labelled: {some(edited)}.")
        if gone:
            notes.append(
                f"{self.where} keeps {counted(len(gone), 'label')} whose image is not among the training "
                f"images now: {some([os.path.basename(path) for path in gone])}."
            )

    def rename(self, added: Found, catalogue: ClassList) -> None:
        """A file of labels may still call a class by its old name."""
        for split, part in added.splits.items():
            is_old = [self.beneath or catalogue.index(name) is None for name in part.names]
            names = [self._now(name) if old else name for name, old in zip(part.names, is_old, strict=True)]
            added.splits[split] = part.renamed(names)

    def take(self, train: ImageSet, added: Found, catalogue: ClassList) -> ImageSet:
        """Note the labels that `added` has just put into `train`."""
        given = catalogue.relabel(added.splits.values())
        given = given.subset(given.labels >= 0)
        verdicts: dict[bytes, set[int]] = {}
        for digest, label in zip(given.digests.tolist(), given.labels.tolist(), strict=True):
            verdicts.setdefault(digest, set()).add(label)
        for index in np.flatnonzero(np.isin(train.digests, given.digests))[::-1].tolist():
            if verdicts[train.digests[index]] == {label := int(train.labels[index])}:
                self.taken[train.digest(index)] = Taken(
                    train.name(index), catalogue.names[label], added.where, index >= self._from_source
                )
        return overlay(train, catalogue.names, self.answers) if self.beneath else train
