"""From a study file to its runs. Nothing here trains, and data is read only to check stored runs."""

import itertools
import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, ValidationError

from vlssl.runtime.console import say
from vlssl.runtime.defaults import STUDIES
from vlssl.runtime.errors import VlsslError, did_you_mean
from vlssl.studies import control_rows
from vlssl.studies.columns import COST, IN_EVERY_TABLE
from vlssl.studies.contrasts import VARIANT, Contrast, StatedContrast, expand
from vlssl.studies.run_store import RunStore, with_defaults
from vlssl.training.controls import Control
from vlssl.training.recipe import Recipe, build_recipe, flat_settings, resolved
from vlssl.training.recipe.layers import Layer, file_layers, find_file, merge, override_layer, with_bases
from vlssl.training.recipe.settings import Count, Section, Seed
from vlssl.training.stored_settings import as_overrides

FORMAT = 1
RESULTS = "results.json"
MOST_RUNS = 10_000  # more are taken for a mistake
LONGEST_NAME = 60  # characters of a title that name the study's folder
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


@dataclass(frozen=True)
class PlannedRun:
    """One variant at one point of the axes, with one seed."""

    variant: str
    cell: dict[str, str]  # each axis's value
    recipe: Recipe

    @property
    def title(self) -> str:
        cell = [f"{axis} {value}" for axis, value in self.cell.items()]
        return ", ".join([self.variant, *cell, f"seed {self.recipe.seed}"])


@dataclass(frozen=True)
class Study:
    """A planned study. Each of its `runs` has its folder in `store`."""

    name: str
    file: StudyFile
    root: Path
    store: RunStore
    runs: list[PlannedRun]
    controls: dict[Control, str]  # the variant that is each control, whether given or added
    contrasts: list[Contrast]

    @property
    def folder(self) -> Path:
        return self.root / self.name

    @property
    def jobs(self) -> list[PlannedRun]:
        """The first run of each distinct recipe."""
        first: dict[str, PlannedRun] = {}
        for run in self.runs:
            first.setdefault(run.recipe.output, run)
        return list(first.values())


def _read_file(layers: list[Layer]) -> StudyFile:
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
        points = dict(_points(axis, file.axes[axis]))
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


def _contrasts(path: Path, file: StudyFile, control_runs: list[PlannedRun]) -> list[Contrast]:
    levels = {axis: list(dict(_points(axis, values))) for axis, values in file.axes.items()}
    levels[VARIANT] = list(file.variants)
    added = list(dict.fromkeys(run.variant for run in control_runs))
    contrasts = []
    for name, stated in file.contrasts.items():
        try:
            contrasts += expand(name, stated, levels, added)
        except VlsslError as error:
            raise VlsslError(f"In {path}, under the contrast {name!r}, {error}") from error
    return contrasts


def _points(axis: str, values: list[str | None] | dict[str, Changes]) -> list[tuple[str, dict[str, Any]]]:
    """The name and the settings of each point of an axis. An axis given as a list is itself a setting."""
    if isinstance(values, list):
        return [(value or "null", {axis: value}) for value in values]
    return [(name, changes or {}) for name, changes in values.items()]


def read_study(given: str | Layer, overrides: Sequence[str] | Layer = (), root: Path = STUDIES) -> Study:
    """Plan a study.

    Args:
        given: A file, a shipped study's name, or a file's keys from Python, whose title then names the study.
        overrides: Settings for every run.
        root: The folder for the runs and the study's results.
    """
    if isinstance(given, Layer):
        path = Path(given.origin)
        file = _read_file(with_bases(given, folder="studies"))
        name = re.sub(r"\W+", "-", file.title.lower())[:LONGEST_NAME].strip("-") or "study"
    else:
        path = find_file(given, folder="studies")
        file = _read_file(file_layers(path, folder="studies"))
        name = path.stem
    if not isinstance(overrides, Layer):
        overrides = override_layer(list(overrides))

    runs = _with_paired_teachers(_grid_of_runs(path, file, overrides))
    store = RunStore(root)
    earlier = store.earlier_settings(root / name / RESULTS, [run.recipe for run in runs])
    if earlier:
        say(f"The study began under an earlier vlssl, and keeps its settings: {as_overrides(earlier)}.")
        runs = [replace(run, recipe=with_defaults(run.recipe, earlier)) for run in runs]
    control_runs, controls = _controls(file, runs)
    contrasts = _contrasts(path, file, control_runs)
    if store.adopt_earlier_rules([run.recipe for run in runs + control_runs]):
        say(
            "The study reuses runs of an earlier vlssl, so all of its runs read the data as those did. "
            "To train them afresh by today's rules, give another --output."
        )
    # The controls come last, so that they change no job's --index.
    placed = [replace(run, recipe=store.place(run.recipe)) for run in runs + control_runs]
    return Study(name, file, root, store, placed, controls, contrasts)


def _grid_of_runs(path: Path, file: StudyFile, overrides: Layer) -> list[PlannedRun]:
    """Seeds × cells × variants, as yet without their folders."""
    runs = []
    has_effect: dict[tuple[str, str], bool] = {}  # by the origin and key of each setting that runs share
    cells = list(itertools.product(*itertools.starmap(_points, file.axes.items())))
    for seed, points, (variant, changes) in itertools.product(file.seeds, cells, file.variants.items()):
        axis_layers = [Layer(f"{path} (at {point})", dict(settings)) for point, settings in points]
        base: Any = file.recipe
        for layer in axis_layers:
            base = layer.values.pop("recipe", base)
        if not isinstance(base, str):
            raise VlsslError(f"In {path}, an axis's `recipe` must be one file or the name of a shipped one.")
        base_layers = file_layers(find_file(base, path.parent))
        variant_layer = Layer(f"{path} (variant {variant})", {**(changes or {}), "seed": seed})
        layers = [*base_layers, Layer(str(path), file.settings), overrides, *axis_layers, variant_layer]
        shared = range(len(base_layers), len(layers) - 1)
        recipe = build_recipe(layers, shared=shared)
        for setting, takes_effect in _effects(layers, shared, recipe):
            has_effect[setting] = has_effect.get(setting, False) or takes_effect
        cell = {axis: point for axis, (point, _) in zip(file.axes, points, strict=True)}
        runs.append(PlannedRun(variant, cell, recipe))

    for (origin, key), takes_effect in has_effect.items():
        if not takes_effect:
            raise VlsslError(
                f"In {origin}, {key} has no effect on any run: it is misspelt, unused, or set again by the "
                "study's axes or variants. Remove it, or edit a copy of the study."
            )
    return runs


def _effects(layers: list[Layer], shared: range, recipe: Recipe) -> Iterator[tuple[tuple[str, str], bool]]:
    """The origin and key of each setting of the `shared` layers, and whether it takes effect in `recipe`."""
    merged = merge(layers)
    effective = flat_settings(resolved(recipe))
    command_line = shared[1]  # which may replace the file's settings outright
    for number in shared:
        for key, value in flat_settings(layers[number].values).items():
            if key in ("seed", "output"):
                raise VlsslError(f"A study sets each run's {key}. Use `seeds` in the file, and --output.")
            is_last_word = key in merged and merged[key].layer in (number, max(number, command_line))
            turns_something_off = not value
            yield (layers[number].origin, key), turns_something_off or (key in effective and is_last_word)


def _with_paired_teachers(runs: list[PlannedRun]) -> list[PlannedRun]:
    """Teachers that go by the names all use the first one's text model, so their students stay paired."""
    paired = []
    text_model = None
    for run in runs:
        recipe, teacher = run.recipe, run.recipe.teacher
        if teacher and teacher.errs_by_names and not teacher.text_model:
            text_model = text_model or recipe.text.model
            if recipe.text.model != text_model:
                teacher = teacher.model_copy(update={"text_model": text_model})
                recipe = recipe.model_copy(update={"teacher": teacher})
        paired.append(replace(run, recipe=recipe))
    return paired


def _controls(file: StudyFile, runs: list[PlannedRun]) -> tuple[list[PlannedRun], dict[Control, str]]:
    """The runs of the controls that the variants lack, and the variant that is each control."""
    width = len(file.variants)
    blocks = [runs[start : start + width] for start in range(0, len(runs), width)]
    cells = [{run.variant: run.recipe for run in block} for block in blocks]
    wanted = control_rows.compares_with_labels_alone(cells) if file.controls is None else file.controls
    missing = control_rows.missing_controls(cells) if wanted else {}
    added = []
    for block, cell in zip(blocks, cells, strict=True):
        for variant, recipe in control_rows.control_recipes(cell, missing):
            added.append(PlannedRun(variant, block[0].cell, recipe))
    added_variants = {run.variant for run in added}
    added_controls = {control: variant for control, variant in missing.items() if variant in added_variants}
    return added, control_rows.given_controls(cells) | added_controls
