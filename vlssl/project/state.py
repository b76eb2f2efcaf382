"""What the lines of the log add up to. The fold is pure: it reads no file and no clock."""

import os
from collections.abc import Iterable, Mapping, Sequence
from copy import copy
from dataclasses import dataclass, field, fields, replace
from datetime import datetime
from functools import cached_property
from typing import Literal, NamedTuple

from vlssl.data.collection import NONE_OF_THESE
from vlssl.project.lines import Line
from vlssl.readers.records import Labels


@dataclass(frozen=True, slots=True)
class Answer:
    """What a person says of one image, which is known by `ImageSet.digest` and `ImageSet.name`.

    `label` gives it the class `label`, which may be NONE_OF_THESE. `skip` passes it over, and never takes
    a label away. `clear` leaves it unlabelled even if the source labels it.
    """

    digest: str
    path: str
    action: Literal["label", "skip", "clear"] = "label"
    label: str | None = None


class Decision(NamedTuple):
    """A `label` or `skip` line that has not been taken back, with today's names of its classes."""

    is_skip: bool
    labels: Labels | None
    time: datetime | None
    origin: str
    batch: str

    def is_after(self, time: datetime) -> bool:
        """A line without a time was written by hand, and counts as recent."""
        return self.time is None or self.time > time


class Rename(NamedTuple):
    old: str
    new: str | None  # None removes the class
    time: datetime | None


class Receipt(NamedTuple):
    """What a file or a batch last said of a picture. It outlasts a correction, so a repeat is noticed."""

    labels: Labels | None
    renames_before: int  # how many renames the log held then


def receipt_key(origin: str, batch: str) -> tuple[str, str]:
    """A file is known by its name alone, so that it is recognised after the project has moved."""
    return os.path.basename(origin), batch


def follow_renames(name: str, renames: Iterable[Rename]) -> str:
    """What a class is called after these renames. A removal changes no label, so it changes no name."""
    for old, new, _ in renames:
        if name == old and new:
            name = new
    return name


def follow_all(labels: Labels, renames: Sequence[Rename]) -> Labels:
    return tuple(sorted({follow_renames(name, renames) for name in labels}))


@dataclass(frozen=True, slots=True)
class Picture:
    """All that the log says of one picture, under any of the digests that its file has had.

    Attributes:
        decisions: In the order in which they were made.
        receipts: By `receipt_key`.
        last_line: The position in the log of the last line about it.
        path: Where it was last seen.
        pixels: The hash of its pixels, or empty if that is not known.
        source: What the source said of it then.
        knows_source: False if no line has stated `source`.
        outside_path: Where to read it if the source lacks it.
        group: From a source of labels.
        by_path: See `Line`.
    """

    decisions: tuple[Decision, ...] = ()
    receipts: Mapping[tuple[str, str], Receipt] = field(default_factory=dict)
    last_line: int = 0
    path: str = ""
    pixels: str = ""
    source: Labels | None = None
    knows_source: bool = False
    outside_path: str = ""
    group: str | None = None
    by_path: bool = False

    @property
    def standing(self) -> Decision | None:
        """The decision that gives its label. Without one, the source decides."""
        return next((decision for decision in reversed(self.decisions) if not decision.is_skip), None)

    @property
    def labels(self) -> Labels | None:
        standing = self.standing
        return standing.labels if standing else None

    @property
    def is_skipped(self) -> bool:
        return bool(self.decisions) and self.decisions[-1].is_skip and self.labels is None


_UNKNOWN_PICTURE = Picture()


@dataclass
class State:
    """The log at one moment. Only `after` changes a state, and only its own copy, so any thread may keep one.

    Attributes:
        pictures: Each by its key, which is the first digest that the log has for it.
        keys: The key for each digest.
        last_at_path: For each path, the key of the picture that was last seen there.
        added: The classes that were added, each with the source of labels that brought it, if one did.
        renames: In order.
        renamed: What became of the first class that had each name. Options such as --classes use that name.
        former: What became of the last class that had each name, for names that no class has now.
        source_classes: The class that a name in the source means for good. See `Line`.
        length: The number of lines.
    """

    pictures: dict[str, Picture] = field(default_factory=dict)
    keys: dict[str, str] = field(default_factory=dict)
    last_at_path: dict[str, str] = field(default_factory=dict)
    added: dict[str, str] = field(default_factory=dict)
    renames: list[Rename] = field(default_factory=list)
    renamed: dict[str, str | None] = field(default_factory=dict)
    former: dict[str, str | None] = field(default_factory=dict)
    source_classes: dict[str, str] = field(default_factory=dict)
    length: int = 0

    def picture(self, digest: str) -> Picture:
        """An empty one if the log does not know the image."""
        return self.pictures.get(self.keys.get(digest, ""), _UNKNOWN_PICTURE)

    @cached_property
    def labels(self) -> dict[str, Labels | None]:
        """By digest, the labels that override the source's. None leaves an image unlabelled."""
        standing = {digest: self.pictures[key].standing for digest, key in self.keys.items()}
        return {digest: decision.labels for digest, decision in standing.items() if decision}

    @cached_property
    def skipped(self) -> set[str]:
        """The digests of the images not to ask about again."""
        return {digest for digest, key in self.keys.items() if self.pictures[key].is_skipped}

    @cached_property
    def classes_in_use(self) -> set[str]:
        """The classes of `labels`, whether or not their images are present."""
        return {name for labels in self.labels.values() for name in labels or ()}

    @cached_property
    def origins(self) -> set[str]:
        """The paths of the sources of labels that have given a decision."""
        decisions = (decision for picture in self.pictures.values() for decision in picture.decisions)
        return {decision.origin for decision in decisions if decision.origin}

    def current_name(self, name: str) -> str:
        """The class that a new label means by `name`."""
        return self.former.get(name) or name

    def source_name(self, name: str) -> str:
        """The class that the source means by `name`."""
        return self.source_classes.get(name) or self.current_name(name)

    def renames_after(self, time: datetime) -> list[Rename]:
        return [rename for rename in self.renames if rename.time and rename.time > time]

    def after(self, lines: Iterable[Line]) -> "State":
        """The state once these further lines are in the log."""
        state = State(**{entry.name: copy(getattr(self, entry.name)) for entry in fields(self)})
        for line in lines:
            state.length += 1
            if line.is_about_a_class:
                state._take_class_line(line)
            else:
                state._take_image_line(line)
        return state

    def _take_image_line(self, line: Line) -> None:
        key = self.keys.setdefault(line.digest, self.keys.get(line.was, line.digest))
        picture = _with_facts(self.pictures.get(key, _UNKNOWN_PICTURE), line, self.length)
        if line.path:
            self.last_at_path[line.path] = key
        if line.do == "forget":
            picture = _without_decisions(picture, line.only)
        elif line.do != "found":
            picture = _with_decision(picture, line, len(self.renames))
            for name in line.labels or ():
                self.former.pop(name, None)
        self.pictures[key] = picture

    def _take_class_line(self, line: Line) -> None:
        name = str(line.label)
        for source_class in line.source_classes:
            self.source_classes[source_class] = self.source_name(source_class)
        if line.do == "add class":
            self.added.setdefault(name, line.origin)
            self.former.pop(name, None)
        else:
            self._rename(Rename(name, line.to, line.time))

    def _rename(self, rename: Rename) -> None:
        old, new, _ = rename

        def renamed(name: str | None) -> str | None:
            return new if name == old else name

        self.renames.append(rename)
        self.renamed = {old: new} | {name: renamed(now) for name, now in self.renamed.items()}
        self.former = {name: renamed(now) for name, now in self.former.items() if name != new} | {old: new}

        source_classes, self.source_classes = self.source_classes, {}
        for name, meaning in source_classes.items():
            if new_meaning := renamed(meaning):
                self.source_classes[name] = new_meaning

        added, self.added = self.added, {}
        for name, origin in added.items():
            new_name = renamed(name)
            if new_name and new_name != NONE_OF_THESE:
                self.added.setdefault(new_name, origin)

        for key, picture in self.pictures.items():
            if any(old in (decision.labels or ()) for decision in picture.decisions):
                decisions = tuple(_renamed_decision(decision, rename) for decision in picture.decisions)
                self.pictures[key] = replace(picture, decisions=decisions)


def _renamed_decision(decision: Decision, rename: Rename) -> Decision:
    return decision._replace(labels=follow_all(decision.labels, [rename])) if decision.labels else decision


def _with_facts(picture: Picture, line: Line, position: int) -> Picture:
    source = picture.source
    if line.states("source"):
        source = None if line.source is None else tuple(line.source)
    return replace(
        picture,
        last_line=position,
        path=line.path or picture.path,
        pixels=line.pixels or picture.pixels,
        source=source,
        knows_source=picture.knows_source or line.states("source"),
        outside_path=line.path if line.outside else picture.outside_path,
        group=line.group or picture.group,
        by_path=picture.by_path or line.by_path,
    )


def _with_decision(picture: Picture, line: Line, renames_before: int) -> Picture:
    decision = Decision(line.do == "skip", line.labels, line.time, line.origin, line.batch)
    decisions = list(picture.decisions)
    position = len(decisions)
    while line.late and line.time and position and decisions[position - 1].is_after(line.time):
        position -= 1
    decisions.insert(position, decision)

    receipts = dict(picture.receipts)
    if line.origin or line.batch:
        receipts[receipt_key(line.origin, line.batch)] = Receipt(line.labels, renames_before)
    return replace(picture, decisions=tuple(decisions), receipts=receipts)


def _without_decisions(picture: Picture, only: str) -> Picture:
    if not only:
        return replace(picture, decisions=())
    kept = tuple(decision for decision in picture.decisions if only not in (decision.batch, decision.origin))
    # A file that was forgotten can be given anew. A batch that was undone must not be saved again.
    receipts = {key: receipt for key, receipt in picture.receipts.items() if key != receipt_key(only, "")}
    return replace(picture, decisions=kept, receipts=receipts)
