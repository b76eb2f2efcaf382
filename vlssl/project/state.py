"""The lines of the labels file, and what they add up to. docs/projects.md describes each kind of line."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Any, Literal, NamedTuple, Self

from pydantic import BaseModel, Field, model_validator

from vlssl.data.collection import NONE_OF_THESE

Action = Literal["label", "skip", "clear", "forget"]


class Label(NamedTuple):
    path: str
    name: str | None  # None takes away even a label that the source gives


class Line(BaseModel, strict=True):
    do: Literal[Action, "give", "add class", "rename class"]
    digest: str = Field("", pattern="^[0-9a-f]{32}$")
    path: str = ""
    label: str | None = Field(None, min_length=1)
    to: str | None = Field(None, min_length=1)
    outside: bool = False
    group: str | None = None

    @model_validator(mode="after")
    def _is_complete(self) -> Self:
        if not self.digest and not self.do.endswith("class"):
            raise ValueError("it has no digest")
        if not self.label and self.do in ("label", "add class", "rename class"):
            raise ValueError("it has no label")
        return self


@dataclass(frozen=True, slots=True)
class Answer:
    """What a person said of one image, which is known by `ImageSet.digest` and `ImageSet.name`.

    `label` gives it the class `label`, which may be NONE_OF_THESE. `skip` passes it over, and never takes
    a label away. `clear` leaves it unlabelled even if the source labels it. `forget` drops any earlier
    answer, so that the source's label, if it has one, counts again.
    """

    digest: str
    path: str
    action: Action = "label"
    label: str | None = None

    def line(self) -> dict[str, Any]:
        label = {"label": self.label} if self.action == "label" else {}
        return {"do": self.action, **label, "path": self.path, "digest": self.digest}


@dataclass(frozen=True)
class State:
    """The labels file at one moment. It never changes, so any thread may keep it. Keys are digests."""

    answers: dict[str, Answer] = field(default_factory=dict)  # the latest of each image, and never `forget`
    given: dict[str, Label] = field(default_factory=dict)  # by the --labels that came with the source
    outside: dict[str, str] = field(default_factory=dict)  # the paths of images that the source lacks
    added: list[str] = field(default_factory=list)  # classes
    renamed: dict[str, str | None] = field(default_factory=dict)  # from each former name to today's
    renames: list[tuple[str, str | None]] = field(default_factory=list)  # in the order in which they came
    cleared_and_skipped: set[str] = field(default_factory=set)  # whose answer has to remain `clear`
    groups: dict[str, str] = field(default_factory=dict)  # that came with the labels of a file

    @property
    def skipped(self) -> set[str]:
        return {d for d, own in self.answers.items() if own.action == "skip"} | self.cleared_and_skipped

    @property
    def labels(self) -> dict[str, Label]:
        return {d: Label(own.path, own.label) for d, own in self.answers.items() if own.action != "skip"}

    def after(self, lines: Iterable[Line]) -> "State":
        new = State(*(own.copy() for own in vars(self).values()))
        for line in lines:
            new._take(line)
        return new

    def _take(self, line: Line) -> None:
        if line.outside:
            self.outside[line.digest] = line.path
        if line.group:
            self.groups[line.digest] = line.group
        if line.do in ("label", "clear", "forget"):
            self.cleared_and_skipped.discard(line.digest)
        match line.do:
            case "add class":
                if line.label not in self.added:
                    self.added.append(str(line.label))
            case "rename class":
                self._rename(str(line.label), line.to)
            case "give" if line.label:
                self.given[line.digest] = Label(line.path, line.label)
            case "give":
                self.given.pop(line.digest, None)
            case "forget":
                self.answers.pop(line.digest, None)
            case "skip":
                if (
                    self.answers.setdefault(line.digest, Answer(line.digest, line.path, "skip")).action
                    == "clear"
                ):
                    self.cleared_and_skipped.add(line.digest)
            case "label" | "clear":
                label = line.label if line.do == "label" else None
                self.answers[line.digest] = Answer(line.digest, line.path, line.do, label)

    def _rename(self, old: str, new: str | None) -> None:
        self.renames.append((old, new))
        self.renamed.update({name: new for name, now in self.renamed.items() if now == old})
        self.renamed.setdefault(old, new)
        names = (new if name == old else name for name in self.added)
        self.added[:] = dict.fromkeys(name for name in names if name and name != NONE_OF_THESE)
        self.given.update({d: own._replace(name=new) for d, own in self.given.items() if own.name == old})
        for digest, answer in self.answers.items():
            if answer.label == old:
                self.answers[digest] = replace(answer, action="label" if new else "clear", label=new)
