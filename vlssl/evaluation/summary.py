"""How a model was made and what it is worth: `summary.json`, and `Classifier.info`."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from pydantic import ValidationError, model_validator

from vlssl.data.collection import counted
from vlssl.data.overlap import OverlapCounts
from vlssl.evaluation.fast_model import FastModel
from vlssl.evaluation.multi_label_scores import MultiLabelScores, RankingScores
from vlssl.evaluation.scores import Scores
from vlssl.evaluation.shares import describe_shares
from vlssl.evaluation.shift import Shift
from vlssl.storage.stored import Stored

# The titles of the classifiers in a comparison.
MODEL = "This model"
TEACHER = "The probe that taught it"
NAMES = "Class names alone"
LABELS = "Labels alone"
# The keys of the images on which a model is measured, the most trustworthy first, and the word for each.
_MEASURED_ON = {"test": "test", "val": "validation", "estimate": "labelled"}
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
    """The scores of held-out predictions, with a 95% interval for the accuracy, and the baselines' scores."""

    interval: tuple[float, float]
    names_only: Scores | None
    labels_only: Scores | None

    def _precision_from_confusions(self) -> dict[str, float]:
        return {}  # it would hold for the labels' mix of classes, and not for the pool's

    def remark(self) -> str | None:
        if not self.precision:
            return None
        return "Precision is weighted to the classes' shares of all the images, and not of the labels."


class MultiLabelResults(Stored):
    """A multi-label model and its baselines on the same images."""

    model: MultiLabelScores
    names_only: RankingScores | None = None
    labels_only: RankingScores | None = None
    interval: tuple[float, float] | None = None  # of a cross-validated mean average precision


class Choice(Stored):
    """Which model `fit --tune` kept, "tuned" or "probe", and how both did on the held-out `images`."""

    kept: str
    images: int
    tuned_accuracy: float | None = None
    probe_accuracy: float | None = None
    tuned_test: Scores | None = None  # of a tuned model that was not kept


class PatchUse(Stored):
    """How a probe uses the patch model."""

    resolution: int
    whole_image_weight: float  # of the whole-image model's logits, from 0 to 1


class Switch(Stored):
    """The cross-validated accuracies for which a baseline took the place of the semi-supervised model."""

    images: int
    baseline_accuracy: float
    semi_supervised_accuracy: float


class FeatureScores(Stored):
    """The held-out accuracies of two simple classifiers on a trained network's features."""

    knn_accuracy: float
    linear_accuracy: float
    fitted_images: int
    read_hidden_labels: bool  # to fit those two, and not to train the network


class Severity(Stored):
    """`mistake_severity` on the held-out images, and the text model that ranked the classes."""

    value: float
    text_model: str


class Comparison(NamedTuple):
    """Each classifier's `Metrics` on the same images, by its title. `key` is test, val or estimate."""

    key: str
    title: str
    results: dict[str, Any]

    @classmethod
    def of(cls, key: str, results: dict[str, Any], interval: tuple[float, float] | None) -> "Comparison":
        """Classifiers without a result are left out. At least one must have one."""
        results = {name: result for name, result in results.items() if result}
        first = next(iter(results.values()))
        title = f"On {counted(first.images, f'{_MEASURED_ON[key]} image')}"
        if interval:
            title += f", by cross-validation (95% interval {interval[0]:.0%} to {interval[1]:.0%})"
        return cls(key, title, results)

    @property
    def first(self) -> Any:
        """The model's result or, where it has none, its teacher's."""
        return next(iter(self.results.values()))


class Summary(Stored):
    """How a model was made and how well it did. Every field is optional, as a hand-made model has none."""

    format: int | None = None
    kind: str | None = None
    task: str = "single-label"  # or "multi-label", whose figures are under `multi_label`
    method: str | None = None
    trained_with: str | None = None  # the method and what was added to it, in words
    classes: int | None = None
    labelled: int | None = None
    unlabelled: int | None = None
    none_of_these: int | None = None  # how many of `unlabelled` have no class because a person said so
    steps: int | None = None
    read_hidden_labels: bool = False
    calibrated_on: str | None = None  # what the temperature was fitted to, which is no check of the result
    val: Scores | None = None
    test: Scores | None = None
    names_only: Scores | None = None  # this and the next three are on the test set
    labels_only: Scores | None = None
    labels_strong: Scores | None = None
    all_labels: Scores | None = None
    estimate: CrossValidated | None = None
    overlap: OverlapCounts | None = None  # of the training images with the test and validation images
    cautions: list[str] | None = None  # sentences on why a figure may still be too high
    features: FeatureScores | None = None
    severity: Severity | None = None
    thirds: dict[str, list[str]] | None = None  # the head, middle and tail classes, by their labels
    baseline: str | None = None  # "names" or "labels", where that alone beat the solver and is the model
    switch: Switch | None = None  # the figures on which that was decided
    patches: PatchUse | None = None  # if the model scores patches
    shares: dict[str, float] | None = None  # of the classes among the training images, stated or estimated
    shares_are_estimated: bool = False  # and neither stated nor counted from the labels of every image
    share_ranges: dict[str, tuple[float, float]] | None = None  # 95%, if held-out labels checked each class
    shift: Shift | None = None  # the training images of sources that the labels do not represent
    other: str | None = None  # the label that meant "none of these"
    probe: "FitSummary | None" = None
    choice: Choice | None = None
    fast: FastModel | None = None  # what --max-loss chose
    multi_label: dict[str, MultiLabelResults] | None = None  # under test, val or estimate

    @model_validator(mode="before")
    @classmethod
    def _migrate(cls, stored: Any) -> Any:
        """Summaries from before tasks were stored show theirs only by where their figures lie."""
        if isinstance(stored, dict) and stored.get("multi_label") is not None:
            return {"task": "multi-label"} | stored
        return stored

    @staticmethod
    def of(info: dict[str, Any]) -> "Summary":
        try:
            return Summary.model_validate(info)
        except ValidationError:  # a user may keep anything in a model's `info`
            return Summary()

    @property
    def pool_size(self) -> int | None:
        """The unlabelled images, without those that a person labelled "none of these"."""
        return self.unlabelled and self.unlabelled - (self.none_of_these or 0)

    def shift_remark(self) -> str | None:
        """The finding of `shift` in words, which goes wherever a figure is shown."""
        if not self.shift:
            return None
        keys = [comparison.key for comparison in self.comparisons()]
        return " ".join(self.shift.sentences(has_estimate="estimate" in keys, has_test="test" in keys))

    def overlap_remarks(self) -> list[str]:
        """The sentences on overlap that go with the figures, in the model card and the report."""
        return [*(self.overlap.sentences() if self.overlap else []), *(self.cautions or [])]

    def shares_remark(self) -> str | None:
        """What is worth saying of the estimated class prior, and of its uncertainty."""
        if not self.shares or not self.shares_are_estimated:
            return None
        return describe_shares(self.shares, self.share_ranges)

    def calibration(self) -> tuple[bool | None, str]:
        """Whether the confidence passed its check, or None if it had none, and a phrase that says so.

        Fitting a temperature is no check. The validation set is one only if no training has used it.
        """
        is_validation_unseen = self.kind == "fit" and not (self.choice and self.choice.kept == "tuned")
        for key in ("test", "val") if is_validation_unseen else ("test",):
            scored: Scores | None = getattr(self, key)
            if scored and scored.calibration:
                return scored.calibration.passed, scored.calibration.describe(_MEASURED_ON[key])
        if self.calibrated_on:
            return None, f"fitted to the {self.calibrated_on}, but not checked on other images"
        return None, "not checked, and it can be far too high"

    def recall_by_third(self) -> dict[str, float]:
        """The mean recall of the head, middle and tail classes, on the test or else the validation images."""
        scored = self.test or self.val
        return self._means_by_third(scored.recall if scored else {})

    def precision_by_third(self) -> dict[str, float]:
        """Likewise. A class that was never predicted counts as 0, or giving it up would raise the mean."""
        scored = self.test or self.val
        if not scored or not scored.precision:
            return {}
        return self._means_by_third({name: scored.precision.get(name, 0) for name in scored.recall})

    def _means_by_third(self, by_class: dict[str, float]) -> dict[str, float]:
        means = {}
        for third, classes in (self.thirds or {}).items():
            values = [by_class[name] for name in classes if name in by_class]
            if values:
                means[third] = sum(values) / len(values)
        return means

    def thirds_remark(self) -> str | None:
        """Those two figures in words."""
        sentences = []
        for title, means in (("recall", self.recall_by_third()), ("precision", self.precision_by_third())):
            if means:
                listed = ", ".join(f"{third} {mean:.1%}" for third, mean in means.items())
                sentences.append(f"Mean {title} of the classes, by their number of labels: {listed}.")
        return " ".join(sentences) or None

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
        """Every measurement of the model beside its baselines, the most trustworthy first."""
        compare = (
            self._multi_label_comparison if self.task == "multi-label" else self._single_label_comparison
        )
        return [comparison for comparison in map(compare, _MEASURED_ON) if comparison]

    def _multi_label_comparison(self, key: str) -> Comparison | None:
        measured = (self.multi_label or {}).get(key)
        if measured is None:
            return None
        results = {MODEL: measured.model, NAMES: measured.names_only, LABELS: measured.labels_only}
        return self._with_exception(Comparison.of(key, results, measured.interval))

    def _with_exception(self, comparison: Comparison) -> Comparison:
        """An estimate's title says which images it does not cover."""
        if comparison.key != "estimate" or not self.shift:
            return comparison
        return comparison._replace(title=f"{comparison.title}, {self.shift.exception()}")

    def _single_label_comparison(self, key: str) -> Comparison | None:
        is_the_probe = self.choice is not None and self.choice.kept == "probe"
        teacher = None if is_the_probe else self.probe
        results = {MODEL: getattr(self, key), TEACHER: getattr(teacher, key, None)}
        first = results[MODEL] or results[TEACHER]
        if not first:
            return None
        if key == "estimate":
            results |= {NAMES: first.names_only, LABELS: first.labels_only}
            return self._with_exception(Comparison.of(key, results, first.interval))
        if key == "test":
            results[NAMES] = self.names_only
            results |= {title: getattr(self, control) for control, title in CONTROL_TITLES.items()}
        return Comparison.of(key, results, None)


class FitSummary(Summary):
    """The summary.json of `fit`."""

    student: str | None = None  # "fast", "small" or "tuned", for a model that its `probe` taught
    images_per_second: float | None = None  # these two are measured for a student
    agreement: float | None = None


class TrainSummary(Summary):
    """The summary.json of a training run."""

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
