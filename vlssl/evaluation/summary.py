"""How a model was made and what it is worth: `summary.json`, and `Classifier.info`."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from pydantic import ValidationError

from vlssl.data.collection import counted
from vlssl.evaluation.scores import Scores
from vlssl.storage.stored import Stored

MODEL, TEACHER, NAMES, LABELS = "This model", "The probe that taught it", "Class names alone", "Labels alone"
CONTROL_TITLES = {
    "labels_only": LABELS,
    "labels_strong": "Labels alone, strong augmentation",
    "all_labels": "Every label",
}
_CONTROLS_TRAINED_WITH = {
    "labels_only": "supervised, on the weak views of {labels}",
    "labels_strong": "supervised, on the weak and strong views of {labels}",
    "all_labels": "supervised, on the hidden labels too: a ceiling, and no semi-supervised result",
}


class CrossValidated(Scores):
    interval: tuple[float, float]
    names_only: Scores | None
    labels_only: Scores | None


class Choice(Stored):
    """Which model `fit --tune` kept, "tuned" or "probe", and how both did on the held-out `images`."""

    kept: str
    images: int
    tuned_accuracy: float | None = None
    probe_accuracy: float | None = None
    tuned_test: Scores | None = None  # of a tuned model that was not kept


class Comparison(NamedTuple):
    """Scores on the same images, by classifier. `key` is test, val or estimate."""

    key: str
    title: str
    results: dict[str, Scores]


class Summary(Stored):
    """What any model may say of itself. One that was put together in Python says nothing."""

    format: int | None = None
    kind: str | None = None
    method: str | None = None
    trained_with: str | None = None  # the method and what was added to it, in words
    classes: int | None = None
    labelled: int | None = None
    unlabelled: int | None = None
    steps: int | None = None
    read_hidden_labels: bool = False
    calibrated_on: str | None = None
    val: Scores | None = None
    test: Scores | None = None
    names_only: Scores | None = None  # this and the next three are on the test set
    labels_only: Scores | None = None
    labels_strong: Scores | None = None
    all_labels: Scores | None = None
    estimate: CrossValidated | None = None
    thirds: dict[str, list[str]] | None = None  # the head, middle and tail classes, by their labels
    baseline: str | None = None  # "names" or "labels", where that alone beat the solver and is the model
    shares: dict[str, float] | None = None  # of the classes among the training images, stated or estimated
    other: str | None = None  # the label that meant "none of these"
    probe: "FitSummary | None" = None
    choice: Choice | None = None

    @staticmethod
    def of(info: dict[str, Any]) -> "Summary":
        try:
            return Summary.model_validate(info)
        except ValidationError:  # a user may keep anything in a model's `info`
            return Summary()

    def recall_by_third(self) -> dict[str, float]:
        """The mean recall of the head, middle and tail classes, on the test or else the validation images."""
        recall = scored.recall if (scored := self.test or self.val) else {}
        found = {name: [recall[c] for c in own if c in recall] for name, own in (self.thirds or {}).items()}
        return {name: sum(values) / len(values) for name, values in found.items() if values}

    def training_by_row(self) -> dict[str, str]:
        """What a trained model and its controls were trained with, by their titles in `comparisons`."""
        if self.kind != "train" or self.labelled is None:
            return {}
        labels = counted(self.labelled, "label")
        found = {
            CONTROL_TITLES[key]: text.format(labels=labels) for key, text in _CONTROLS_TRAINED_WITH.items()
        }
        return found | {MODEL: f"{self.trained_with or self.method}; {labels}"}

    def comparisons(self) -> list[Comparison]:
        """Every accuracy beside its baselines, the most trustworthy first."""
        found, teacher = [], None if self.choice and self.choice.kept == "probe" else self.probe
        for key, noun in (("test", "test"), ("val", "validation"), ("estimate", "labelled")):
            results = {MODEL: getattr(self, key), TEACHER: getattr(teacher, key, None)}
            if not (first := results[MODEL] or results[TEACHER]):
                continue
            title = f"On {counted(first.images, f'{noun} image')}"
            if key != "val":
                beside = self if key == "test" else first
                results |= {NAMES: beside.names_only, LABELS: beside.labels_only}
            if key == "test":
                results |= {title: getattr(self, control) for control, title in CONTROL_TITLES.items()}
            if key == "estimate":
                title += ", by cross-validation (95% interval {:.0%} to {:.0%})".format(*first.interval)
            found.append(Comparison(key, title, {name: own for name, own in results.items() if own}))
        return found


class FitSummary(Summary):
    student: str | None = None  # "small" or "tuned", for a model that its `probe` taught
    images_per_second: float | None = None  # these two are measured by --small and --tune
    agreement: float | None = None


class TrainSummary(Summary):
    labelled: int
    unlabelled: int
    label_share: float
    model_step: int
    seconds: float
    # At each evaluation, or else the end: the step and the time in steps so far, in CPU seconds on a CPU.
    cost_at: Sequence[tuple[int, float]] = ()
    lost_images: dict[str, int] | None = None  # how many the run went on without, by part of the data
    device: str
    precision: str
    final: dict[str, float]  # each metric's mean over the last tenth of the run
