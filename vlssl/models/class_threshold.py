"""A threshold on one class's probability, with the promise that it keeps and the evidence for that."""

from typing import Any, Literal

from pydantic import AwareDatetime, BaseModel, Field

# What an export or a client needs of a threshold. The rest may name the user's files.
_RULE_FIELDS = {"name", "measure", "target", "confidence", "threshold"}


class Outcome(BaseModel, frozen=True):
    """What a class gets on a sample. The first two are None if no image bears on them.

    Attributes:
        precision: Of the images that are labelled with the class, the share that are right.
        recall: Of the class's images, the share that are labelled with it.
        review: The share of all images that are marked for review.
    """

    precision: float | None
    recall: float | None
    review: float


class Evidence(BaseModel, frozen=True):
    """Where a threshold's sample is, so that it can be chosen again for a new model.

    Attributes:
        kind: An audit, the test set of the model's project or run, or other labelled images.
        place: The audit's name, or the images' path. It is None for the test set and for images in memory.
        reading: The options with which those images were read.
        for_pool: Whether images that the model learnt from without a label count as they are.
        fast: Whether they were embedded in the cheaper arithmetic of --fast.
    """

    kind: Literal["audit", "test", "images"]
    place: str | None = None
    reading: dict[str, Any] = {}
    for_pool: bool = False
    fast: bool = False

    def __str__(self) -> str:
        return self.place or ("the test set" if self.kind == "test" else "images in memory")


class ClassThreshold(BaseModel, frozen=True):
    """With probability `confidence`, the class `name` has at least the `target` precision or recall.

    Attributes:
        threshold: On the class's probability. It is None if it has lapsed, because the model has changed.
        evidence: The sample that it was chosen on.
        images: How many that had.
        is_cross_fitted: Whether some were of the model's pool, and were scored by refits that left them out.
        before: What the class got there without any threshold.
        after: What it got with this one alone.
        chosen: When that was.
    """

    name: str
    measure: Literal["precision", "recall"]
    target: float = Field(gt=0, lt=1)
    confidence: float = Field(gt=0, lt=1)
    threshold: float | None = Field(ge=0, le=1)
    evidence: Evidence
    images: int
    is_cross_fitted: bool = False
    before: Outcome
    after: Outcome
    chosen: AwareDatetime

    @property
    def goal(self) -> str:
        return f"{100 * self.target:g}% {self.measure} for {self.name!r}"

    def rule(self) -> dict[str, Any]:
        """As `decide` takes it."""
        return self.model_dump(include=_RULE_FIELDS)

    def lapsed(self) -> "ClassThreshold":
        return self.model_copy(update={"threshold": None})

    def lapse_warning(self) -> str:
        affected = "any other class" if self.measure == "recall" else "that class"
        return (
            f"The threshold of {self.goal} has lapsed, because the model has changed. "
            f"Every guess of {affected} is marked for review until you run `vlssl threshold` with --renew, "
            "a new target or --remove."
        )
