"""What a session is told, and what it answers. An image's `id` is the digest of its content."""

from dataclasses import dataclass
from typing import Literal

from vlssl.runtime.errors import VlsslError

PileKind = Literal["guessed", "between", "labelled", "none", "skip"]


class Unknown(VlsslError):
    """The project has no such image or class, so asking again would not help."""


@dataclass(frozen=True)
class Mark:
    """An image has the class `name`, belongs to none, was skipped, or is open."""

    kind: Literal["class", "none", "skip", "open"]
    name: str | None = None


@dataclass(frozen=True)
class Marking:
    """A person's answer for one image, or the undoing of one."""

    id: str
    mark: Mark  # in an undo, only what the page expects to come back
    undoes: str | None = None  # the key of the batch to take back
    checked: bool = False  # given in the knowledge of the model's doubt, which is then not raised again


@dataclass(frozen=True)
class Delivery:
    """How a batch of answers reached the server."""

    key: str = ""  # names the batch, so that it is saved once and can be undone
    tab: str = ""  # names the page that sent it
    waited: float = 0  # seconds from the person's answer until the page sent it


@dataclass(frozen=True)
class Guess:
    name: str
    confidence: float


@dataclass(frozen=True)
class Card:
    id: str
    file: str
    mark: Mark
    guesses: list[Guess]  # the likeliest first
    outsider: bool  # whether it looks like none of the classes


@dataclass(frozen=True)
class Pile:
    """Images as columns, the least sure first. A guess indexes `classes`, and is -1 if there is none."""

    classes: list[str]
    ids: list[str]
    guesses: list[int]
    confidences: list[float]
    outsiders: int  # the first so many look like none of the classes


@dataclass(frozen=True)
class Dispute:
    id: str
    file: str
    label: str
    likelier: str


@dataclass(frozen=True)
class Pair:
    first: str
    second: str
    mistakes: int  # in both directions
    examples: list[Dispute]


@dataclass(frozen=True)
class Doubts:
    suspects: list[Dispute]
    pairs: list[Pair]


@dataclass(frozen=True)
class Accuracy:
    """With this many `labels`, of which `tested` were held out in turn. The interval is one of 95%."""

    labels: int
    tested: int
    accuracy: float
    low: float
    high: float


@dataclass(frozen=True)
class ClassCounts:
    name: str
    labels: int
    guesses: int
    held_out: int
    right: int


@dataclass(frozen=True)
class Need:
    name: str
    reason: str


@dataclass(frozen=True)
class Embedding:
    loading: bool = True
    done: int = 0
    seconds_left: int | None = None


@dataclass(frozen=True)
class Finish:
    stage: Literal["idle", "embedding", "fitting", "reporting", "done"] = "idle"
    fault: str | None = None
    is_current: bool = False  # whether the saved model has had every label
    accuracy: float | None = None
    measured: str | None = None  # on what, in words
    has_report: bool = False


@dataclass(frozen=True)
class Status:
    """`revision`, `guessed`, `picked` and `judged` change with the answers, guesses, queue and doubts."""

    project: str  # tells this folder from any other
    name: str
    folder: str
    commands: dict[str, str]
    remarks: list[str]
    revision: str
    guessed: float  # these three are times, and 0 before the first
    picked: float
    judged: float
    images: int
    labelled: int
    learnt_from: int  # the labels that the guesses have had
    none: int
    skipped: int
    classes: list[ClassCounts]
    needs: list[Need]
    estimate: Accuracy | None
    history: list[Accuracy]
    doubts: int
    embedding: Embedding | None
    refitting: bool  # whether the guesses are behind the labels
    judging: bool  # and whether the estimate is
    waiting: str | None  # what new guesses wait for
    fault: str | None
    finish: Finish
