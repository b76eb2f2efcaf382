"""The keys of a study file, and the checks that need no recipe."""

import math
from collections.abc import Sequence
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, ValidationError

from vlssl.runtime.errors import VlsslError, did_you_mean
from vlssl.studies.columns import COST, IN_EVERY_TABLE
from vlssl.studies.contrasts import VARIANT, StatedContrast
from vlssl.training.recipe.layers import Layer
from vlssl.training.recipe.settings import Count, Section, Seed

FORMAT = 1
MOST_RUNS = 10_000  # more are taken for a mistake
Changes = dict[str, Any] | None  # the settings of a variant, or of a point of an axis
PlotFormat = Literal["png", "pdf", "svg"]


def _as_list(value: Any) -> Any:
    return [value] if isinstance(value, str) else value


OneOrMore = BeforeValidator(_as_list)


class Pivot(Section):
    """The factors down the side and across the top of a table, and the figures in it."""

    rows: Annotated[list[str], OneOrMore] = []
    columns: Annotated[list[str], Field(min_length=1), OneOrMore]
    values: Annotated[list[str], OneOrMore] = []

    def problem(self, factors: Sequence[str], figures: Sequence[str]) -> str | None:
        """Why it does not suit a study with these factors, whose table has these figures."""
        placed = [*self.rows, *self.columns]
        for factor in placed:
            if factor not in factors:
                return f"{factor} is neither an axis nor `variant`. {did_you_mean(factor, factors)}"
            if placed.count(factor) > 1:
                return f"{factor} is given twice. Put it in either the rows or the columns."
        for name in self.values:
            if name not in figures:
                return (
                    f"{name} is not in the study's table. Add it to `metrics`. {did_you_mean(name, figures)}"
                )
        return None


def table_figures(score: str, metrics: Sequence[str], has_axis_baseline: bool) -> list[str]:
    """The figures that a pivot may show."""
    along_axis = ["axis_difference"] if has_axis_baseline else []
    return list(dict.fromkeys([*IN_EVERY_TABLE, "strong_difference", *along_axis, score, *metrics, COST]))


class StudyFile(Section):
    """The keys of a study. docs/studies.md says what each means."""

    format: Annotated[int, Field(ge=1, le=FORMAT)] = FORMAT
    title: str = ""
    recipe: str
    settings: dict[str, Any] = {}
    seeds: Annotated[list[Seed], Field(min_length=1)] = [0, 1, 2]
    axes: dict[str, list[str | None] | dict[str, Changes]] = {}
    variants: Annotated[dict[str, Changes], Field(min_length=1)]
    baseline: str | None = None
    controls: bool | None = None  # by default, where the labels alone stand beside a semi-supervised variant
    axis_baseline: Annotated[dict[str, str], Field(max_length=1)] = {}
    score: Literal["accuracy", "balanced_accuracy"] = "accuracy"
    metrics: list[str] = []
    figures: list[Literal["confusion", "similarity", "tokens"]] = []
    contrasts: dict[str, StatedContrast] = {}
    pivot: Pivot | None = None
    plot_formats: Annotated[list[PlotFormat], Field(min_length=1), OneOrMore] = ["png"]
    keep_models: Count = 1


def read_study_file(layers: list[Layer]) -> StudyFile:
    """The study that a file and its bases state. A later layer replaces whole top-level keys."""
    path = layers[-1].origin
    values: dict[str, Any] = {}
    for layer in layers:
        values |= layer.values
    try:
        file = StudyFile.model_validate(values)
    except ValidationError as error:
        fault = min(error.errors(), key=lambda fault: fault["type"] == "missing")  # a typo is likelier
        key = str(fault["loc"][0]) if fault["loc"] else "a key"
        if fault["type"] == "extra_forbidden" and key == "pivot":
            inner = str(fault["loc"][-1])
            problem = f"has no key {inner}. {did_you_mean(inner, Pivot.model_fields)}"
        elif fault["type"] == "missing" and key == "pivot":
            problem = "needs `columns`: the axes, or `variant`, to put across the top."
        elif key == "contrasts":
            problem = (
                "is wrong. Give each contrast a name, and under it lines such as `variant: b - a` or "
                "`variant: {b: 1, a: -1}`. See docs/studies.md."
            )
        elif fault["type"] == "extra_forbidden":
            problem = f"is no key of a study. {did_you_mean(key, StudyFile.model_fields)}"
        else:
            problem = f"is wrong: {fault['msg']}. See docs/studies.md."
        raise VlsslError(f"In {path}, {key} {problem}") from error
    if file.baseline is not None and file.baseline not in file.variants:
        raise VlsslError(
            f"In {path}, the baseline is no variant. {did_you_mean(file.baseline, file.variants)}"
        )
    for axis, value in file.axis_baseline.items():
        if axis not in file.axes:
            raise VlsslError(f"In {path}, axis_baseline names no axis. {did_you_mean(axis, file.axes)}")
        points = dict(points_of(axis, file.axes[axis]))
        if value not in points:
            raise VlsslError(f"In {path}, axis_baseline is no value of {axis}. {did_you_mean(value, points)}")
    if len(set(file.seeds)) < len(file.seeds) or not all(file.axes.values()):
        raise VlsslError(f"In {path}, a seed is given twice or an axis has no values. Correct the list.")
    if math.prod(map(len, [file.seeds, file.variants, *file.axes.values()])) > MOST_RUNS:
        raise VlsslError(
            f"In {path}, seeds × variants × axes come to over {MOST_RUNS:,} runs. Split the study up."
        )
    if (file.pivot or file.contrasts) and VARIANT in file.axes:
        raise VlsslError(f"In {path}, an axis is called {VARIANT}, which stands for the variants. Rename it.")
    figures = table_figures(file.score, file.metrics, bool(file.axis_baseline))
    if file.pivot and (mistake := file.pivot.problem([*file.axes, VARIANT], figures)):
        raise VlsslError(f"In {path}, under pivot, {mistake}")
    return file


def points_of(axis: str, values: list[str | None] | dict[str, Changes]) -> list[tuple[str, dict[str, Any]]]:
    """The name and the settings of each point of an axis. An axis given as a list is itself a setting."""
    if isinstance(values, list):
        return [(value or "null", {axis: value}) for value in values]
    return [(name, changes or {}) for name, changes in values.items()]
