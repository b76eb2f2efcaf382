"""A study's results file: small, and enough to rebuild its tables and plots."""

import json
import math
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from vlssl.data.harder import THIRDS
from vlssl.runtime.console import warn
from vlssl.runtime.files import read_json, write_text
from vlssl.runtime.overwriting import Folder, guard
from vlssl.runtime.stored import Stored
from vlssl.training.metrics import read_metrics
from vlssl.workflows.studies.plan import Run, Study
from vlssl.workflows.studies.running import failure_file, finished, summary_of

FORMAT = 1
RESULTS = "results.json"
Figure = Annotated[float, Field(strict=True, gt=-1e100, lt=1e100)]


class Row(Stored):
    """One run. Its figures, such as `accuracy`, are stored beside these fields under their own names."""

    __pydantic_extra__: dict[str, Figure] = Field(init=False)

    variant: str
    cell: dict[str, str]
    seed: int
    run: str = ""
    status: Literal["done", "failed", "not run"]
    scale: str = ""
    read_hidden_labels: bool = False
    curve: Sequence[tuple[Annotated[int, Field(ge=0, lt=2**63)], Figure]] = ()

    @property
    def figures(self) -> dict[str, float]:
        return self.model_extra or {}


class Results(Stored):
    format: int = FORMAT
    title: str
    baseline: str
    axis_baseline: dict[str, str] = Field(default_factory=dict, max_length=1)
    score: Literal["accuracy", "balanced_accuracy"] = "accuracy"
    metrics: list[str]
    runs: Annotated[list[Row], Field(min_length=1)]

    @model_validator(mode="after")
    def _is_a_grid(self) -> Self:
        paired = {tuple(run.cell.items()) for run in self.runs if run.variant == self.baseline}
        if any(tuple(r.cell.items()) not in paired or [*r.cell] != [*self.runs[0].cell] for r in self.runs):
            raise ValueError("every run needs the same axes, and a run of the baseline beside it")
        return self


def _row(run: Run, metrics: list[str]) -> Row:
    recipe, folder = run.recipe, Path(run.recipe.output)
    row = partial(Row, variant=run.variant, cell=run.cell, seed=recipe.seed, run=folder.name)
    if not finished(recipe):
        return row(status="failed" if failure_file(recipe).exists() else "not run")
    summary = summary_of(recipe)
    scored = summary.test or summary.val
    names = ["selected", "selected_accuracy", "selected_outside", *metrics]
    figures = {name: summary.final.get(name) for name in names if name not in Row.model_fields}
    if scored:
        figures |= {"accuracy": scored.accuracy, "balanced_accuracy": scored.balanced_accuracy}
    figures |= summary.recall_by_third()
    curve = [(r["step"], round(r["test_accuracy"], 4)) for r in read_metrics(folder) if "test_accuracy" in r]
    scale = (
        f"{recipe.encoder.name} ({'cached' if recipe.encoder.cached_views else recipe.encoder.tune}), "
        f"{summary.steps:,} steps, {summary.labelled + summary.unlabelled:,} training and "
        f"{scored.images if scored else 0:,} {'test' if summary.test else 'validation'} images, "
        f"{summary.device} in {summary.precision}"
    )
    known: Any = {
        name: float(f"{value:.5g}")
        for name, value in figures.items()
        if value is not None and math.isfinite(value)
    }
    return row(
        status="done", scale=scale, read_hidden_labels=summary.read_hidden_labels, curve=curve, **known
    )


def collect_results(study: Study) -> Results:
    file = study.file
    rows = [_row(run, file.metrics) for run in study.runs]
    for name in file.metrics if all(row.status == "done" for row in rows) else ():
        if not any(name in row.figures for row in rows):
            warn(f"No run logged the metric {name!r}. docs/training.md lists the names.")
    title, baseline = file.title or study.name, file.baseline or next(iter(file.variants))
    present = [name for name in (*THIRDS, "selected_outside") if any(name in row.figures for row in rows)]
    balanced = ["balanced_accuracy"] * ("head" in present or file.score == "balanced_accuracy")
    metrics = list(dict.fromkeys([*file.metrics, *balanced, *present]))
    pairing = file.model_dump(include={"axis_baseline", "score"}, exclude_defaults=True)
    return Results(format=FORMAT, title=title, baseline=baseline, **pairing, metrics=metrics, runs=rows)


def check_folder(folder: Path) -> None:
    """Tables and plots replace only those of an earlier study."""
    guard(folder, Folder(RESULTS, harmless=r"\..*"), "a study's", "Choose another --output.")
    if (folder / RESULTS).exists():
        read_json(folder / RESULTS, FORMAT)


def write_results(results: Results, path: Path) -> None:
    """A line a run, so that the file suits version control."""
    head = results.as_json()
    rows = ",\n".join(map(json.dumps, head.pop("runs")))
    write_text(path, f'{json.dumps(head)[:-1]}, "runs": [\n{rows}\n]}}\n')
