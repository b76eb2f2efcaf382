"""The JSON that the labelling page and its server exchange. An image's `id` is the digest of its content."""

from dataclasses import dataclass
from typing import Literal

from vlssl.runtime.errors import VlsslError

# The images that the screen "By class" can show. `listing.subset` says what each kind holds.
SubsetKind = Literal["guessed", "between", "labelled", "flagged", "none", "skip"]
FinishStage = Literal["idle", "embedding", "fitting", "reporting", "done"]


class NotFound(VlsslError):
    """The project has no such image or class, so sending the request again would not help."""


# What the page sends. Browsers store unsent answers in this form, so these fields must not be renamed.


@dataclass(frozen=True)
class Mark:
    """An image's state: it has the class `name`, is none of these, was skipped, or has no answer (`open`)."""

    kind: Literal["class", "none", "skip", "open"]
    name: str | None = None


@dataclass(frozen=True)
class PageAnswer:
    """A person's answer for one image, or the undoing of one."""

    id: str
    mark: Mark  # in an undo, this is only what the page expects to come back
    undoes: str | None = None  # the key of the batch to take back
    checked: bool = False  # whether it settles a likely label error, which is then not shown again


@dataclass(frozen=True)
class Delivery:
    """How a batch of answers reached the server."""

    key: str = ""  # names the batch, so that it is saved once and can be undone
    tab: str = ""  # names the page that sent it
    waited: float = 0  # seconds from the person's answer until the page sent it


@dataclass(frozen=True)
class Receipt:
    """The server's reply to a batch of answers."""

    marks: dict[str, Mark]  # by id, where an image's state is now other than the page expects
    not_undone: int  # how many undos changed nothing, because another answer stands


# Images to label.


@dataclass(frozen=True)
class Guess:
    """A class, and the model's probability for it."""

    name: str
    confidence: float


@dataclass(frozen=True)
class ImageCard:
    """One image as the screen "Next" shows it."""

    id: str
    file: str
    mark: Mark
    guesses: list[Guess]  # the likeliest first
    outsider: bool  # whether it is flagged as out of distribution


@dataclass(frozen=True)
class Subset:
    """Many images as parallel lists, the least certain first."""

    classes: list[str]
    ids: list[str]
    guesses: list[int]  # indices into `classes`, or -1 for an image without a guess
    confidences: list[float]
    outsiders: list[bool]  # whether each is flagged as out of distribution


@dataclass(frozen=True)
class SearchResults:
    """The unanswered images that best fit a query, as parallel lists, the best first."""

    ids: list[str]
    files: list[str]
    searched: int  # how many images of the pool were compared
    estimated: int = 0  # how many of those by an estimate, since only the small encoder has seen them


# What cross-validation says of the labels.


@dataclass(frozen=True)
class Disagreement:
    """A labelled image for which the model, without that label, prefers another class."""

    id: str
    file: str
    label: str
    likelier: str


@dataclass(frozen=True)
class ConfusedPair:
    """Two classes that the model mistakes for each other."""

    first: str
    second: str
    mistakes: int  # in both directions
    examples: list[Disagreement]  # those that nobody has checked, apart from the likely label errors


@dataclass(frozen=True)
class Review:
    """The content of the screen "Doubts"."""

    label_errors: list[Disagreement]
    confused_pairs: list[ConfusedPair]


@dataclass(frozen=True)
class Accuracy:
    """A cross-validated accuracy. labelling.json stores these fields by name."""

    labels: int  # how many there were
    tested: int  # how many of those were held out in some fold
    accuracy: float
    low: float  # the ends of its 95% interval
    high: float


@dataclass(frozen=True)
class ClassCounts:
    """One row of the screen "Classes"."""

    name: str
    labels: int
    guesses: int  # unanswered images that the model gives this class, and does not flag
    cross_validated: int  # labelled images that have a prediction from a fold without them
    correct: int  # those of them whose prediction is this class
    precision: float | None = None  # of those predictions, weighted to the classes' shares of all images


@dataclass(frozen=True)
class ClassInNeed:
    """A class that needs more labels, and the reason in a few words."""

    name: str
    reason: str


# Audits. Nothing here tells what the model guesses for any one image.


@dataclass(frozen=True)
class AuditSample:
    """An audit's images as parallel lists, in the order in which they must be asked about."""

    classes: list[str]  # the audited model's, which later changes to the project's leave as they are
    ids: list[str]  # not the ids that the same images have on other screens
    marks: list[Mark]


@dataclass(frozen=True)
class AuditSummary:
    """How far an audit is."""

    name: str
    source: str | None  # the batch, or None for the pool
    batch_size: int
    size: int  # of the sample
    answered: int  # with the skips
    is_released: bool
    is_older_than_model: bool  # whether the model has been saved again since the draw
    revision: str  # changes with any answer


@dataclass(frozen=True)
class AuditsStatus:
    """The project's audits, the oldest first."""

    audits: list[AuditSummary]
    default_size: int  # of a new sample
    is_drawing: bool
    fault: str | None  # why an audit could not be drawn or read


# The state of the whole session.


@dataclass(frozen=True)
class EmbeddingProgress:
    """How far the images have been embedded."""

    loading: bool = True  # whether the encoders are still being loaded
    done: int = 0
    total: int = 0  # the images that the model learns from
    seconds_left: int | None = None


@dataclass(frozen=True)
class SearchStatus:
    """How much of the pool can be searched."""

    is_started: bool  # nothing is indexed until a page has opened the screen "Search"
    is_indexing: bool
    indexed: int  # how many images a search covers
    indexed_for_text: int  # how many of them a text is compared with exactly
    seconds_left: int | None  # until the first of those that is short of the pool reaches it
    no_text: str | None  # why there is no search by text


@dataclass(frozen=True)
class FinishStatus:
    """The progress of the button "Finish", which runs `fit`, and the model that the project has saved."""

    stage: FinishStage = "idle"  # "done" if there is a saved model, and no fit is under way
    fault: str | None = None  # why it failed
    is_current: bool = False  # whether the saved model has learnt from every label
    accuracy: float | None = None
    measured: str | None = None  # what the accuracy was measured on, in words
    has_report: bool = False


@dataclass(frozen=True)
class Status:
    """What the page polls for. It fetches a list again when `revision` or one of the times has changed."""

    project: str  # a key that tells this folder from any other
    name: str
    folder: str
    commands: dict[str, str]
    remarks: list[str]  # the reader's notes
    revision: str  # changes with any answer or class
    guessed_at: float  # when the guesses were last updated, or 0
    picked_at: float  # likewise for the queue of images to label
    validated_at: float  # likewise for cross-validation
    images: int
    labelled: int
    learnt_from: int  # how many labels the guesses have learnt from
    none_of_these: int
    flagged: int  # unanswered images that look like none of the classes
    skipped: int
    held: int  # unlabelled images that only an open audit may ask about
    classes: list[ClassCounts]
    renamed: list[tuple[str, str]]  # each name that no class has any more, and the class that it became
    classes_in_need: list[ClassInNeed]
    estimate: Accuracy | None
    shifted: int  # images of a source that lacks labels, which the estimate does not cover
    history: list[Accuracy]
    label_errors: int
    embedding: EmbeddingProgress | None  # None once every image is embedded
    refitting: bool  # whether the guesses are behind the labels
    validating: bool  # whether the estimate is
    waiting: str | None  # what the user must do before there can be guesses
    fault: str | None  # why the model has stopped
    finish: FinishStatus
    search: SearchStatus
    audits: AuditsStatus
