"""A study's results file: small, and enough to rebuild its tables and plots."""

import json
import math
from collections.abc import Iterable, Sequence
from functools import partial
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from vlssl.data.collection import counted
from vlssl.evaluation.summary import TrainSummary
from vlssl.runtime.console import warn
from vlssl.runtime.errors import VlsslError
from vlssl.storage.files import read_json, write_text
from vlssl.storage.migrations.runs import migrate_result_row
from vlssl.storage.overwriting import Folder, guard
from vlssl.storage.stored import Stored
from vlssl.studies.columns import BY_THIRD, FEATURE_SCORES, PRECISION_OF, SEVERITY, scale_of
from vlssl.studies.contrasts import VARIANT, Contrast
from vlssl.studies.estimates import Estimate, paired_sums
from vlssl.studies.plan import RESULTS, PlannedRun, Study
from vlssl.studies.run_store import RunStore, failure_file, is_finished, summary_of
from vlssl.studies.severity import severity_in_study, severity_model
from vlssl.studies.study_file import Pivot, PlotFormat, table_figures
from vlssl.training.description import describe_training
from vlssl.training.metrics import read_metrics
from vlssl.training.recipe import Recipe, resolved

FORMAT = 1
Figure = Annotated[float, Field(strict=True, gt=-1e100, lt=1e100)]
Seconds = Annotated[float, Field(ge=0, lt=1e100)]
Clock = Literal["CPU", "wall"]


class ResultRow(Stored):
    """One run. Its figures, such as `accuracy`, are stored beside these fields under their own names."""

    __pydantic_extra__: dict[str, Figure] = Field(init=False)

    variant: str
    cell: dict[str, str]
    seed: int
    run: str = ""
    status: Literal["done", "failed", "not run"]
    scale: str = ""
    trained_with: str = ""
    read_hidden_labels: bool = False
    all_labels: bool = False  # it was given them, as opposed to its teacher reading them
    features_on_hidden_labels: bool = False  # whether k-NN and the linear probe were fitted on them
    cost: Seconds | None = None  # the time in training steps, with a supervised teacher's
    clock: Clock = "wall"
    scored_on: Literal["test", "validation"] = "test"
    curve: Sequence[tuple[Annotated[int, Field(ge=0, lt=2**63)], Figure]] = ()  # step and accuracy
    curve_costs: Sequence[Seconds] = ()  # the cost up to each point of the curve

    @model_validator(mode="before")
    @classmethod
    def _migrate(cls, stored: Any) -> Any:
        return migrate_result_row(stored) if isinstance(stored, dict) else stored

    @property
    def figures(self) -> dict[str, float]:
        return self.model_extra or {}


def by_seed(runs: Iterable[ResultRow], metric: str) -> dict[int, float]:
    """The `metric` of those `runs` that have it."""
    return {run.seed: run.figures[metric] for run in runs if metric in run.figures}


class Results(Stored):
    """The content of results.json."""

    format: int = FORMAT
    title: str
    baseline: str
    controls: dict[str, str] = Field(default_factory=dict)  # the variant that is each control
    axis_baseline: dict[str, str] = Field(default_factory=dict, max_length=1)
    score: Literal["accuracy", "balanced_accuracy"] = "accuracy"
    metrics: list[str]
    severity_model: str | None = None  # the text model that ranks the classes for every row
    pivot: Pivot | None = None
    plot_formats: Annotated[Sequence[PlotFormat], Field(min_length=1)] = ("png",)
    contrasts: Sequence[Contrast] = ()
    runs: Annotated[list[ResultRow], Field(min_length=1)]

    @model_validator(mode="after")
    def _is_a_grid(self) -> Self:
        axes = list(self.runs[0].cell)
        baseline_cells = {tuple(run.cell.items()) for run in self.runs if run.variant == self.baseline}
        for run in self.runs:
            if list(run.cell) != axes or tuple(run.cell.items()) not in baseline_cells:
                raise ValueError("every run needs the same axes, and a run of the baseline beside it")
        figures = table_figures(self.score, self.metrics, bool(self.axis_baseline))
        if self.pivot and (problem := self.pivot.problem([*axes, VARIANT], figures)):
            raise ValueError(f"under pivot, {problem.rstrip('.')}")
        return self

    @property
    def contrasted_metrics(self) -> list[str]:
        return list(dict.fromkeys([self.score, *self.metrics]))

    def estimates(self, percent: bool = False) -> list[tuple[Contrast, dict[str, Estimate]]]:
        """Each contrast, with its estimate in each metric that all of its rows have for some seed.

        With `percent`, shares are from 0 to 100.
        """
        runs_by_row: dict[tuple[str, frozenset], list[ResultRow]] = {}
        for run in self.runs:
            runs_by_row.setdefault((run.variant, frozenset(run.cell.items())), []).append(run)
        found = []
        for contrast in self.contrasts:
            rows = [
                (term.weight, runs_by_row.get((term.variant, frozenset(term.cell.items())), []))
                for term in contrast.terms
            ]
            estimates = {}
            for metric in self.contrasted_metrics:
                sums = paired_sums([(weight, by_seed(runs, metric)) for weight, runs in rows])
                if sums:
                    estimates[metric] = Estimate.of(sums, scale_of(metric) if percent else 1)
            found.append((contrast, estimates))
        return found


def _cost_and_clock(summary: TrainSummary) -> tuple[float, Clock]:
    """A run that did not note its cost has only its wall time."""
    if not summary.cost_at:
        return summary.seconds, "wall"
    return summary.cost_at[-1][1], "CPU" if summary.device == "cpu" else "wall"


def _costs(recipe: Recipe, summary: TrainSummary, store: RunStore, steps: list[int]) -> dict[str, Any]:
    """A row's fields on time. A shared teacher counts in full for each run that it teaches."""
    cost, clock = _cost_and_clock(summary)
    head_start = 0.0
    teacher = store.teacher_of(recipe)
    if teacher:
        if not is_finished(teacher):  # its folder has been deleted since
            return {}
        teacher_summary = summary_of(teacher)
        head_start, teacher_clock = _cost_and_clock(teacher_summary)
        if teacher_clock != clock:
            return {"cost": round(teacher_summary.seconds + summary.seconds, 2), "clock": "wall"}
    fields: dict[str, Any] = {"cost": round(head_start + cost, 2), "clock": clock}
    cost_at = dict(summary.cost_at)
    if steps and cost_at.keys() >= set(steps):
        fields["curve_costs"] = [round(head_start + cost_at[step], 2) for step in steps]
    return fields


def _curve(recipe: Recipe, metric: str) -> list[tuple[int, float]]:
    """The table does not need it, so a missing or damaged file costs only this run's curve."""
    try:
        rows = read_metrics(Path(recipe.output))
        return [(row["step"], round(row[metric], 4)) for row in rows if metric in row]
    except VlsslError as error:
        warn(f"The plots leave out one run's curve. {error}")
        return []


def _row(run: PlannedRun, study: Study) -> ResultRow:
    recipe = run.recipe
    row = partial(
        ResultRow, variant=run.variant, cell=run.cell, seed=recipe.seed, run=Path(recipe.output).name
    )
    if not is_finished(recipe):
        return row(status="failed" if failure_file(recipe).exists() else "not run")
    try:
        if not study.store.is_current(recipe):
            warn(f"The table leaves out {run.title}, whose inputs changed during the study. Run it again.")
            return row(status="not run")
        return row(status="done", **_outcome(recipe, study))
    except VlsslError as error:
        warn(f"The table counts {run.title} as failed. {error}")
        return row(status="failed")


def _outcome(recipe: Recipe, study: Study) -> dict[str, Any]:
    """The fields and figures of a finished run's row."""
    summary = summary_of(recipe)
    scored = summary.test or summary.val
    scored_on = "test" if summary.test else "validation"
    names = ["selected", "selected_accuracy", "selected_outside", *study.file.metrics]
    figures = {name: summary.final.get(name) for name in names if name not in ResultRow.model_fields}
    if scored:
        figures |= {"accuracy": scored.accuracy, "balanced_accuracy": scored.balanced_accuracy}
    figures |= summary.recall_by_third()
    figures |= {PRECISION_OF[third]: mean for third, mean in summary.precision_by_third().items()}
    about_features = {}
    if summary.features:
        figures |= summary.features.model_dump(include=set(FEATURE_SCORES))
        about_features = {"features_on_hidden_labels": True} if summary.features.read_hidden_labels else {}
    curve = _curve(recipe, "test_accuracy" if summary.test else "val_accuracy")
    scale = (
        f"{recipe.encoder.name} ({'cached' if recipe.encoder.cached_views else recipe.encoder.tune}), "
        f"{summary.steps:,} steps, {summary.labelled + summary.unlabelled:,} training and "
        f"{scored.images if scored else 0:,} {scored_on} images, "
        f"{summary.device} in {summary.precision}"
    )
    known = {
        name: float(f"{value:.5g}")
        for name, value in figures.items()
        if value is not None and math.isfinite(value)
    }
    return {
        "scale": scale,
        "trained_with": f"{describe_training(resolved(recipe))}; {counted(summary.labelled, 'label')}",
        "read_hidden_labels": summary.read_hidden_labels,
        "all_labels": recipe.data.all_labels,
        "scored_on": scored_on,
        "curve": curve,
        **_costs(recipe, summary, study.store, [step for step, _ in curve]),
        **about_features,
        **known,
    }


def _add_severity(rows: list[ResultRow], study: Study, model: str) -> None:
    """Give each finished run's row its severity. A text model that fails must not cost the table."""
    try:
        for row, run in zip(rows, study.runs, strict=True):
            summary = summary_of(run.recipe) if row.status == "done" else None
            scored = summary and (summary.test or summary.val)
            severity = severity_in_study(study, run.recipe, scored, model) if scored else None
            if severity is not None:
                setattr(row, SEVERITY, round(severity, 5))
    except VlsslError as error:
        warn(f"The table lacks the severity of the mistakes. Set diagnostics.text_model. {error}")


def _warn_of_missing_metrics(rows: list[ResultRow], metrics: list[str]) -> None:
    done = [row for row in rows if row.status == "done"]
    for name in metrics:
        lacking = sum(name not in row.figures for row in done)
        if lacking and name in FEATURE_SCORES:
            warn(
                f"{name} is missing for {counted(lacking, 'run')}. An earlier vlssl did not measure it, and "
                "diagnostics.features=null turns it off. To train them afresh, give another --output."
            )
        elif lacking == len(rows) and name != SEVERITY:
            warn(f"No run logged the metric {name!r}. docs/training.md lists the names.")


def collect_results(study: Study) -> Results:
    """A row for each of the study's runs, whether or not it has finished."""
    file = study.file
    rows = [_row(run, study) for run in study.runs]
    text_model = severity_model(study)
    if text_model:
        _add_severity(rows, study, text_model)
    _warn_of_missing_metrics(rows, file.metrics)
    logged = {name for row in rows for name in row.figures}
    title = file.title or study.name
    baseline = file.baseline or next(iter(file.variants))
    metrics = list(file.metrics)
    if "head" in logged or file.score == "balanced_accuracy":
        metrics.append("balanced_accuracy")
    metrics += [name for name in (*BY_THIRD, "selected_outside") if name in logged]
    metrics = list(dict.fromkeys(metrics))
    stated = file.model_dump(
        include={"axis_baseline", "score", "pivot", "plot_formats"}, exclude_defaults=True
    )
    stated |= {"controls": study.controls} if study.controls else {}
    stated |= {"contrasts": study.contrasts} if study.contrasts else {}
    stated |= {"severity_model": text_model} if text_model else {}
    return Results(format=FORMAT, title=title, baseline=baseline, **stated, metrics=metrics, runs=rows)


def check_folder(folder: Path) -> None:
    """Tables and plots replace only those of an earlier study."""
    guard(folder, Folder(RESULTS, harmless=r"\..*"), "a study's", "Choose another --output.")
    if (folder / RESULTS).exists():
        read_json(folder / RESULTS, FORMAT)


def write_results(results: Results, path: Path) -> None:
    """A line a run and a contrast, so that the file suits version control.

    The contrasts' estimates are for other programs to read. vlssl always computes them from the runs.
    """
    head = results.as_json()
    lists = {name: head.pop(name) for name in ("contrasts", "runs") if name in head}
    for contrast, (_, estimates) in zip(lists.get("contrasts", []), results.estimates(), strict=True):
        contrast["estimates"] = {metric: estimate.as_json() for metric, estimate in estimates.items()}
    parts = [json.dumps(head)[:-1]]
    for name, entries in lists.items():
        lines = ",\n".join(map(json.dumps, entries))
        parts.append(f'"{name}": [\n{lines}\n]')
    write_text(path, ", ".join(parts) + "}\n")
