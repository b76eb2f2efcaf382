"""From a study file to its runs. Nothing here trains, and data is read only to check stored runs."""

import itertools
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from vlssl.runtime.console import say
from vlssl.runtime.defaults import STUDIES
from vlssl.runtime.errors import VlsslError
from vlssl.studies import control_rows
from vlssl.studies.contrasts import VARIANT, Contrast, expand
from vlssl.studies.run_store import RunStore, with_defaults
from vlssl.studies.study_file import StudyFile, points_of, read_study_file
from vlssl.training.controls import Control
from vlssl.training.recipe import Recipe, build_recipe, flat_settings, resolved
from vlssl.training.recipe.layers import Layer, file_layers, find_file, merge, override_layer, with_bases
from vlssl.training.stored_settings import as_overrides

RESULTS = "results.json"
LONGEST_NAME = 60  # characters of a title that name the study's folder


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


def _contrasts(path: Path, file: StudyFile, control_runs: list[PlannedRun]) -> list[Contrast]:
    levels = {axis: list(dict(points_of(axis, values))) for axis, values in file.axes.items()}
    levels[VARIANT] = list(file.variants)
    added = list(dict.fromkeys(run.variant for run in control_runs))
    contrasts = []
    for name, stated in file.contrasts.items():
        try:
            contrasts += expand(name, stated, levels, added)
        except VlsslError as error:
            raise VlsslError(f"In {path}, under the contrast {name!r}, {error}") from error
    return contrasts


def read_study(given: str | Layer, overrides: Sequence[str] | Layer = (), root: Path = STUDIES) -> Study:
    """Plan a study.

    Args:
        given: A file, a shipped study's name, or a file's keys from Python, whose title then names the study.
        overrides: Settings for every run.
        root: The folder for the runs and the study's results.
    """
    if isinstance(given, Layer):
        path = Path(given.origin)
        file = read_study_file(with_bases(given, folder="studies"))
        name = re.sub(r"\W+", "-", file.title.lower())[:LONGEST_NAME].strip("-") or "study"
    else:
        path = find_file(given, folder="studies")
        file = read_study_file(file_layers(path, folder="studies"))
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
    cells = list(itertools.product(*itertools.starmap(points_of, file.axes.items())))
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
