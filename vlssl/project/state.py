"""What the lines of the log add up to. The fold is pure: it reads no file and no clock."""

from collections.abc import Container, Iterable, Mapping
from copy import copy
from dataclasses import dataclass, field, fields, replace
from datetime import datetime
from functools import cached_property
from typing import Literal, NamedTuple

from vlssl.project.class_history import ClassHistory, Rename, follow_all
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


class Sender(NamedTuple):
    """Where a label came from: a source of labels, a batch of answers, or one version of pool.csv."""

    origin: str
    batch: str


class Statement(NamedTuple):
    """What a sender last said of a picture. It is kept after a correction, so that a repeat is noticed."""

    labels: Labels | None
    n_earlier_renames: int
    path: str  # where the picture lay then
    line_number: int


@dataclass(frozen=True, slots=True)
class Picture:
    """All that the log says of one picture, under any of the digests that its file has had.

    Attributes:
        decisions: Its labels and skips, in the order in which they were made.
        statements: What each sender last said of it, the latest last.
        last_line: The position in the log of the last line about it.
        path: Where it was last seen.
        pixels: The hash of its pixels, or empty if that is not known.
        source_labels: The classes that the source gave it when it was last seen.
        source_reading: The `SourceImages.reading` under which the source gave those. It is None if no line
            has said what the source gives.
        outside_path: Where to read it if the source lacks it.
        group: The group that a source of labels put it in.
        by_path: Whether it may be recognised by its path, because the hash of its pixels was not recorded.
    """

    decisions: tuple[Decision, ...] = ()
    statements: Mapping[Sender, Statement] = field(default_factory=dict)
    last_line: int = 0
    path: str = ""
    pixels: str = ""
    source_labels: Labels | None = None
    source_reading: str | None = None
    outside_path: str = ""
    group: str | None = None
    by_path: bool = False

    @property
    def last_label(self) -> Decision | None:
        """The latest decision that is no skip. It labels the picture, and without one the source does."""
        return next((decision for decision in reversed(self.decisions) if not decision.is_skip), None)

    @property
    def labels(self) -> Labels | None:
        """The classes that the log gives it."""
        last_label = self.last_label
        return last_label.labels if last_label else None

    @property
    def is_skipped(self) -> bool:
        return bool(self.decisions) and self.decisions[-1].is_skip and self.labels is None


_UNKNOWN_PICTURE = Picture()


@dataclass
class State:
    """The log at one moment. It never changes once `after` has returned it, so threads may share it.

    Attributes:
        pictures: Each by its key, which is the first digest that the log has for it.
        keys: The key for each digest.
        last_at_path: For each path, the key of the picture that was last seen there.
        classes: The classes that were added and renamed.
        length: The number of lines.
    """

    pictures: dict[str, Picture] = field(default_factory=dict)
    keys: dict[str, str] = field(default_factory=dict)
    last_at_path: dict[str, str] = field(default_factory=dict)
    classes: ClassHistory = field(default_factory=ClassHistory)
    length: int = 0

    def picture(self, digest: str) -> Picture:
        """What the log says of an image. It is an empty `Picture` if the log does not know it."""
        return self.pictures.get(self.keys.get(digest, ""), _UNKNOWN_PICTURE)

    @cached_property
    def labels(self) -> dict[str, Labels | None]:
        """By digest, the labels that override the source's. None leaves an image unlabelled."""
        last_labels = {digest: self.pictures[key].last_label for digest, key in self.keys.items()}
        return {digest: decision.labels for digest, decision in last_labels.items() if decision}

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

    def present_keys(self, digests: Container[str]) -> set[str]:
        """The keys of the pictures that have one of these digests."""
        return {key for digest, key in self.keys.items() if digest in digests}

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
            picture = _with_decision(picture, line, len(self.classes.renames))
            for name in line.labels or ():
                self.classes.revive(name)
        self.pictures[key] = picture

    def _take_class_line(self, line: Line) -> None:
        name = str(line.label)
        self.classes.pin_source_classes(line.source_classes)
        if line.do == "add class":
            self.classes.add(name, line.origin)
            return
        rename = Rename(name, line.to, line.time)
        self.classes.rename(rename)
        for key, picture in self.pictures.items():
            if any(name in (decision.labels or ()) for decision in picture.decisions):
                decisions = tuple(_renamed_decision(decision, rename) for decision in picture.decisions)
                self.pictures[key] = replace(picture, decisions=decisions)


def _renamed_decision(decision: Decision, rename: Rename) -> Decision:
    return decision._replace(labels=follow_all(decision.labels, [rename])) if decision.labels else decision


def _with_facts(picture: Picture, line: Line, position: int) -> Picture:
    """The picture with what any line may say of its file and of the source."""
    if line.states("source"):
        source_labels = None if line.source is None else tuple(line.source)
        picture = replace(picture, source_labels=source_labels, source_reading=line.reading)
    return replace(
        picture,
        last_line=position,
        path=line.path or picture.path,
        pixels=line.pixels or picture.pixels,
        outside_path=line.path if line.outside else picture.outside_path,
        group=line.group or picture.group,
        by_path=picture.by_path or line.by_path,
    )


def _with_decision(picture: Picture, line: Line, n_earlier_renames: int) -> Picture:
    """A line that arrived late goes beneath the decisions that were made after it."""
    decisions = list(picture.decisions)
    position = len(decisions)
    if line.late and line.time:
        while position > 0 and decisions[position - 1].is_after(line.time):
            position -= 1
    decisions.insert(position, Decision(line.do == "skip", line.labels, line.time, line.origin, line.batch))

    statements = dict(picture.statements)
    if line.origin or line.batch:
        sender = Sender(line.origin, line.batch)
        statements.pop(sender, None)  # so that the new one comes last
        statements[sender] = Statement(line.labels, n_earlier_renames, line.path, picture.last_line)
    return replace(picture, decisions=tuple(decisions), statements=statements)


def _without_decisions(picture: Picture, only: str) -> Picture:
    """Take back the decisions of one batch or one source of labels, or all of them if `only` is empty."""
    if not only:
        return replace(picture, decisions=())
    kept = tuple(decision for decision in picture.decisions if only not in (decision.batch, decision.origin))
    # A file that was forgotten can be given anew. A batch that was undone must not be saved again.
    statements = dict(picture.statements)
    statements.pop(Sender(origin=only, batch=""), None)
    return replace(picture, decisions=kept, statements=statements)
