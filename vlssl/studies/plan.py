"""From a study file to its runs. Nothing here downloads or trains."""

import hashlib
import itertools
import json
import math
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field, ValidationError

from vlssl.runtime.defaults import STUDIES
from vlssl.runtime.errors import VlsslError, did_you_mean
from vlssl.studies import control_rows
from vlssl.training.controls import Control
from vlssl.training.recipe import Recipe, build_recipe, flat_settings, resolved
from vlssl.training.recipe.layers import Layer, file_layers, find_file, merge, override_layer, with_bases
from vlssl.training.recipe.settings import Count, Section, Seed
from vlssl.training.record import same_code
from vlssl.training.stored_settings import INCIDENTAL, RESCORING_KEYS

FORMAT = 1
MOST_RUNS = 10_000
Changes = dict[str, Any] | None


class StudyFile(Section):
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
    keep_models: Count = 1


@dataclass(frozen=True)
class Run:
    variant: str
    cell: dict[str, str]  # each axis's value
    recipe: Recipe

    @property
    def title(self) -> str:
        cell = [f"{axis} {value}" for axis, value in self.cell.items()]
        return ", ".join([self.variant, *cell, f"seed {self.recipe.seed}"])


@dataclass(frozen=True)
class Study:
    name: str
    file: StudyFile
    root: Path
    runs: list[Run]
    controls: dict[Control, str]  # the variant that is each control, whether given or added

    @property
    def folder(self) -> Path:
        return self.root / self.name

    @property
    def jobs(self) -> list[Run]:
        """The first run of each distinct recipe."""
        first: dict[str, Run] = {}
        for run in self.runs:
            first.setdefault(run.recipe.output, run)
        return list(first.values())


def placed(recipe: Recipe, root: Path) -> Recipe:
    """`recipe` with an output folder named by its settings, so that equal runs are trained once."""
    settings = {key: value for key, value in flat_settings(resolved(recipe)).items() if key not in INCIDENTAL}
    # Settings at their defaults are left out, so that a key from a later release renames no run.
    given = flat_settings(recipe.model_dump(mode="json", exclude_defaults=True))
    named = {name: value for name, value in settings.items() if name in given or name in RESCORING_KEYS}
    key = json.dumps(named, sort_keys=True)
    method = recipe.method.name.rpartition(":")[2]
    name = f"{method}-seed{recipe.seed}-{hashlib.sha256(key.encode()).hexdigest()[:10]}"
    # A user's method adds a hash of its code. Release 0.1 did not, and its runs serve until the code changes.
    plain = root / "runs" / name
    if (code := recipe.method.code) and not (os.path.isdir(plain) and same_code(plain, recipe)):
        name += f"-{code}"
    return recipe.model_copy(update={"output": str(root / "runs" / name)})


def _read_file(layers: list[Layer]) -> StudyFile:
    path = layers[-1].origin
    values: dict[str, Any] = {}
    for layer in layers:
        values |= layer.values
    try:
        file = StudyFile.model_validate(values)
    except ValidationError as error:
        fault = min(error.errors(), key=lambda fault: fault["type"] == "missing")
        key = str(fault["loc"][0]) if fault["loc"] else "a key"
        unknown = f"is no key of a study. {did_you_mean(key, StudyFile.model_fields)}"
        problem = (
            unknown
            if fault["type"] == "extra_forbidden"
            else f"is wrong: {fault['msg']}. See docs/studies.md."
        )
        raise VlsslError(f"In {path}, {key} {problem}") from error
    if file.baseline is not None and file.baseline not in file.variants:
        raise VlsslError(
            f"In {path}, the baseline is no variant. {did_you_mean(file.baseline, file.variants)}"
        )
    for axis, value in file.axis_baseline.items():
        if axis not in file.axes:
            raise VlsslError(f"In {path}, axis_baseline names no axis. {did_you_mean(axis, file.axes)}")
        if value not in (values := dict(_points(axis, file.axes[axis]))):
            raise VlsslError(f"In {path}, axis_baseline is no value of {axis}. {did_you_mean(value, values)}")
    if len(set(file.seeds)) < len(file.seeds) or not all(file.axes.values()):
        raise VlsslError(f"In {path}, a seed is given twice or an axis has no values. Correct the list.")
    if math.prod(map(len, [file.seeds, file.variants, *file.axes.values()])) > MOST_RUNS:
        raise VlsslError(
            f"In {path}, seeds × variants × axes come to over {MOST_RUNS:,} runs. Split the study up."
        )
    return file


def _points(axis: str, values: list[str | None] | dict[str, Changes]) -> list[tuple[str, dict[str, Any]]]:
    if isinstance(values, list):
        return [(value or "null", {axis: value}) for value in values]
    return [(name, changes or {}) for name, changes in values.items()]


def read_study(given: str | Layer, overrides: Sequence[str] | Layer = (), root: Path = STUDIES) -> Study:
    """A file by its name, or the same keys from Python, in which case the title names the study."""
    if isinstance(given, Layer):
        path, file = Path(given.origin), _read_file(with_bases(given, folder="studies"))
        name = re.sub(r"\W+", "-", file.title.lower())[:60].strip("-") or "study"
    else:
        path = find_file(given, folder="studies")
        name, file = path.stem, _read_file(file_layers(path, folder="studies"))
    overrides = overrides if isinstance(overrides, Layer) else override_layer(list(overrides))
    common = [Layer(str(path), file.settings), overrides]
    runs = []
    unused: dict[tuple[str, str], bool] = {}  # by the origin and key of each shared setting
    cells = list(itertools.product(*itertools.starmap(_points, file.axes.items())))
    for seed, points, (variant, own) in itertools.product(file.seeds, cells, file.variants.items()):
        axes = [Layer(f"{path} (at {value})", dict(changes)) for value, changes in points]
        bases = [file.recipe, *(layer.values.pop("recipe") for layer in axes if "recipe" in layer.values)]
        if not isinstance(bases[-1], str):
            raise VlsslError(f"In {path}, an axis's `recipe` must be one file or the name of a shipped one.")
        below = file_layers(find_file(bases[-1], path.parent))
        layers = [*below, *common, *axes, Layer(f"{path} (variant {variant})", {**(own or {}), "seed": seed})]
        shared = range(len(below), len(layers) - 1)
        recipe = build_recipe(layers, shared=shared)
        merged, effective = merge(layers), flat_settings(resolved(recipe))
        for number in shared:
            for key, value in flat_settings(layers[number].values).items():
                if key in ("seed", "output"):
                    raise VlsslError(f"A study sets each run's {key}. Use `seeds` in the file, and --output.")
                # The command line may replace the file's settings outright.
                won = (
                    key in effective
                    and merged.get(key)
                    and merged[key].layer in (number, max(number, shared[1]))
                )
                place = layers[number].origin, key
                unused[place] = unused.get(place, True) and bool(value) and not won
        cell = {axis: value for axis, (value, _) in zip(file.axes, points, strict=True)}
        runs.append(Run(variant, cell, placed(recipe, root)))
    for origin, key in [place for place, idle in unused.items() if idle]:
        raise VlsslError(
            f"In {origin}, {key} has no effect on any run: it is misspelt, idle, or set again by the study's "
            "axes or variants. Remove it, or edit a copy of the study."
        )
    return _with_controls(Study(name, file, root, _with_one_nearness(runs, root), {}))


def _with_one_nearness(runs: list[Run], root: Path) -> list[Run]:
    """Teachers with `near` errors all use the first one's text model, so that their students stay paired."""
    paired, first = [], None
    for run in runs:
        recipe, teacher = run.recipe, run.recipe.teacher
        if teacher and teacher.errors == "near" and not teacher.text_model:
            first = first or recipe.text.model
            if recipe.text.model != first:
                teacher = teacher.model_copy(update={"text_model": first})
                recipe = placed(recipe.model_copy(update={"teacher": teacher}), root)
        paired.append(replace(run, recipe=recipe))
    return paired


def _with_controls(study: Study) -> Study:
    """The added runs come last, so that they change no job's --index."""
    width = len(study.file.variants)
    blocks = [study.runs[start : start + width] for start in range(0, len(study.runs), width)]
    cells = [{run.variant: run.recipe for run in block} for block in blocks]
    wanted = study.file.controls
    if wanted is None:
        wanted = control_rows.compares_with_labels_alone(cells)
    missing = control_rows.missing_controls(cells) if wanted else {}
    added = [
        Run(variant, block[0].cell, placed(recipe, study.root))
        for block, cell in zip(blocks, cells, strict=True)
        for variant, recipe in control_rows.control_recipes(cell, missing)
    ]
    names = {run.variant for run in added}
    controls = control_rows.given_controls(cells) | {
        key: name for key, name in missing.items() if name in names
    }
    return replace(study, runs=study.runs + added, controls=controls)
