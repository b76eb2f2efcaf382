"""What `run_recipe` and `run_study` return. Accuracies and other shares run from 0 to 1."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from vlssl.evaluation.scores import Scores
from vlssl.evaluation.summary import TrainSummary
from vlssl.inference.classifier import Classifier, load
from vlssl.runtime.defaults import DEVICE
from vlssl.runtime.errors import VlsslError
from vlssl.runtime.user_objects import UserObjects
from vlssl.storage.run_folder import FORMAT, SUMMARY, read_record
from vlssl.studies.result_tables import markdown
from vlssl.studies.results import Results
from vlssl.studies.table_rows import Group
from vlssl.training.label_history import HISTORY
from vlssl.training.metrics import read_metrics
from vlssl.training.recipe import flat_settings


@dataclass(frozen=True)
class RunResult:
    """A finished run. `load()` gives its model, and `metrics()` what it logged.

    Attributes:
        folder: Where the run is.
        test: The model's scores on the test images, such as `test.accuracy`, or None without any.
        val: The same for the validation images.
        labels_only: With `train.compare`, the test scores of a control trained on the labels alone.
        labels_strong: The same for the control with strong augmentation.
        all_labels: The same for the control that is given the hidden labels too.
        thirds: For a long tail, the mean recall of the head, middle and tail classes.
        precision_by_third: Their mean precision.
        knn_accuracy: The held-out accuracy of k-NN on the model's features, or None.
        linear_accuracy: The same for a linear probe.
        severity: How far its mistakes lie from the truth, from 0 to 1, or None without a text model.
        final: Each metric's mean over the last tenth of the run.
        seconds: How long it trained.
        settings: All that took effect, by dotted key.
    """

    folder: Path
    test: Scores | None
    val: Scores | None
    labels_only: Scores | None
    labels_strong: Scores | None
    all_labels: Scores | None
    thirds: dict[str, float]
    precision_by_third: dict[str, float]
    knn_accuracy: float | None
    linear_accuracy: float | None
    severity: float | None
    final: dict[str, float]
    seconds: float
    settings: dict[str, Any] = field(repr=False)
    _module: Any = field(repr=False, compare=False)  # the caller's encoder, if the run had one

    @staticmethod
    def read(folder: Path, objects: UserObjects) -> "RunResult":
        summary = TrainSummary.read(folder / SUMMARY, FORMAT)
        recorded = flat_settings(read_record(folder)["recipe"])
        settings = {key: value for key, value in recorded.items() if value != {}}
        return RunResult(
            folder=folder.absolute(),
            test=summary.test,
            val=summary.val,
            labels_only=summary.labels_only,
            labels_strong=summary.labels_strong,
            all_labels=summary.all_labels,
            thirds=summary.recall_by_third(),
            precision_by_third=summary.precision_by_third(),
            knn_accuracy=summary.features.knn_accuracy if summary.features else None,
            linear_accuracy=summary.features.linear_accuracy if summary.features else None,
            severity=summary.severity.value if summary.severity else None,
            final=summary.final,
            seconds=summary.seconds,
            settings=settings,
            _module=objects.get(settings["encoder.name"]),
        )

    def load(self, device: str = DEVICE) -> Classifier:
        """The trained model."""
        return load(self.folder, device, encoder=self._module)

    def metrics(self) -> list[dict[str, Any]]:
        """A dict of the logged values for each step, such as `step`, `loss` and `lr`."""
        return list(read_metrics(self.folder))

    def history(self) -> Any:
        """The pseudo-labels, as a pandas DataFrame."""
        import pyarrow.parquet

        if not (self.folder / HISTORY).is_file():
            raise VlsslError(f"The run in {self.folder} kept no history. Train one with history=on.")
        return pyarrow.parquet.read_table(self.folder / HISTORY).to_pandas()


@dataclass(frozen=True)
class SeedStatistics:
    """A figure over seeds. One seed gives no `std` and no `interval`, which is Student's at 95%."""

    values: list[float]
    mean: float
    std: float | None
    interval: tuple[float, float] | None


@dataclass(frozen=True)
class StudyRun:
    variant: str
    cell: dict[str, str]
    seed: int
    status: Literal["done", "failed", "not run"]
    result: RunResult | None = field(repr=False)
    error: str | None


@dataclass(frozen=True)
class StudyRow:
    """A variant at one point of the axes. `figures` has the columns of table.csv that have a value."""

    variant: str
    cell: dict[str, str]
    figures: dict[str, SeedStatistics]

    @staticmethod
    def of(group: Group) -> "StudyRow":
        figures = {}
        for name, values in group.figures.items():
            mean = group.mean(name)
            if mean is not None:
                figures[name] = SeedStatistics(values, mean, group.spread(name), group.interval(name))
        return StudyRow(group.variant, group.cell, figures)


@dataclass(frozen=True)
class StudyContrast:
    """A contrast `at` one value of each axis that it leaves out. `figures` has the score and the metrics."""

    name: str
    at: dict[str, str]
    figures: dict[str, SeedStatistics]


@dataclass(frozen=True)
class StudyResult:
    """A study's outcome. Printed, it is the study's table.

    Attributes:
        folder: Where the tables and plots are.
        rows: One for each variant at each point of the axes. `row(variant)` finds one.
        runs: One for each row and seed, with its `status`, and its `result` or `error`.
    """

    folder: Path
    rows: list[StudyRow] = field(repr=False)
    runs: list[StudyRun] = field(repr=False)
    _results: Results = field(repr=False)

    def row(self, variant: str, cell: dict[str, Any] | None = None) -> StudyRow:
        """The one row of this variant that has these values of the axes."""
        wanted = {axis: str(value) for axis, value in (cell or {}).items()}
        found = [row for row in self.rows if row.variant == variant and wanted.items() <= row.cell.items()]
        if len(found) != 1:
            first = self.rows[0]
            raise VlsslError(
                f"{len(found)} rows match {variant!r} at {wanted}. One is {first.variant!r}, {first.cell}."
            )
        return found[0]

    @property
    def contrasts(self) -> list[StudyContrast]:
        """The study's contrasts, paired by seed. `contrast(name)` finds one."""
        found = []
        for contrast, estimates in self._results.estimates():
            figures = {
                name: SeedStatistics(own.values, own.mean, own.std, own.interval)
                for name, own in estimates.items()
            }
            found.append(StudyContrast(contrast.name, contrast.at, figures))
        return found

    def contrast(self, name: str, at: dict[str, Any] | None = None) -> StudyContrast:
        """The one contrast of this name that has these values of the axes that it leaves out."""
        wanted = {axis: str(value) for axis, value in (at or {}).items()}
        contrasts = self.contrasts
        found = [own for own in contrasts if own.name == name and wanted.items() <= own.at.items()]
        if len(found) != 1:
            known = [*found, *contrasts]
            hint = f"One is {known[0].name!r}, {known[0].at}." if known else "The study states none."
            raise VlsslError(f"{len(found)} contrasts match {name!r} at {wanted}. {hint}")
        return found[0]

    def __str__(self) -> str:
        return markdown(self._results)
