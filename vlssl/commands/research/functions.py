"""`vlssl.run_recipe` and `vlssl.run_study`."""

import os
import signal
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from vlssl.commands.research.objects import ObjectNamer
from vlssl.commands.research.results import RunResult, StudyResult, StudyRow, StudyRun
from vlssl.commands.study import run_and_publish
from vlssl.commands.train import train_and_report
from vlssl.runtime.defaults import STUDIES
from vlssl.runtime.errors import VlsslError, explaining_memory
from vlssl.runtime.spawning import end_if_trial
from vlssl.storage.files import Place, as_path
from vlssl.studies.results import ResultRow
from vlssl.studies.table_rows import groups
from vlssl.training.recipe import build_recipe
from vlssl.training.recipe.layers import Layer, file_layers, find_file, with_bases

Settings = Mapping[str, Any]


@contextmanager
def _running() -> Iterator[None]:
    """Ctrl-C saves a checkpoint, and then reaches the caller as it would from any function."""
    end_if_trial()
    try:
        with explaining_memory():
            yield
    except SystemExit as stop:
        raise KeyboardInterrupt if stop.code == 128 + signal.SIGINT else stop from None


def _overrides(namer: ObjectNamer, settings: Settings | None) -> Layer:
    """The layer that every run gets. So it carries all of the caller's objects, wherever they were given."""
    if not isinstance(settings, Mapping | None):
        raise VlsslError('settings must be a dict, as in {"train.steps": 100}.')
    return Layer("the settings", namer.settings(settings or {}), namer.by_name)


def run_recipe(
    recipe: Place | Settings, settings: Settings | None = None, *, output: Place | None = None
) -> RunResult:
    """Train by a recipe, as `vlssl train` does. Called again, it resumes the run or returns its result.

    Args:
        recipe: A recipe file, a shipped recipe's name such as "demo", or a dict with a file's keys.
        settings: Overrides by dotted key, as in {"train.steps": 100}. A value may be a Python object: a
            data set for `data.source`, a module or its factory for `encoder.name`, a `Method` subclass for
            `method.name`, or a function of a PIL image for `data.weak` and `data.strong`.
        output: The run's folder. By default it is runs/NAME-seedSEED.

    Returns:
        The finished run, with its scores. Its `load()` gives the model.

    Raises:
        VlsslError: If the settings are wrong, or the folder holds a run with other settings or inputs.

    Example:
        recipe = {
            "data": {"source": "photos", "labels_per_class": 4},  # photos/train/CLASS and photos/test/CLASS
            "encoder": {"name": "facebook/dinov2-small"},
            "method": {"name": "fixmatch"},
        }
        run = vlssl.run_recipe(recipe, {"train.steps": 200}, output="runs/first")
        print(run.test.accuracy, run.load().predict("new.jpg")[0].label)

    A recipe needs `data.source` and `encoder.name`. Its other sections are `head`, `method`, `text`,
    `guidance`, `token_edits`, `teacher`, `probe`, `history`, `optimizer` and `train`. docs/recipes.md
    lists their keys, and `run.settings` holds all that took effect.
    """
    namer = ObjectNamer(by_content=False)
    if isinstance(recipe, Mapping):
        name = "run"
        layers = with_bases(Layer("the recipe", namer.settings(recipe), namer.by_name))
    else:
        path = find_file(os.path.expanduser(recipe))
        name = path.stem
        layers = file_layers(path)
    layers += [
        _overrides(namer, settings),
        Layer("output", {"output": os.fspath(output)} if output else {}),
    ]
    with _running():
        return RunResult.read(train_and_report(build_recipe(layers, name)).folder, namer.by_name)


def run_study(
    study: Place | Settings,
    settings: Settings | None = None,
    *,
    output: Place = STUDIES,
    parallel: int = 1,
    devices: str = "",
) -> StudyResult:
    """Compare variants of a recipe over axes and seeds, as `vlssl study` does.

    A stored run is reused if its settings and inputs are unchanged. A run that fails stops no other.

    Args:
        study: A study file, a shipped study's name, a dict with a file's keys, or a results.json to read.
        settings: Overrides for every run, as for `run_recipe`.
        output: The folder for the runs, tables and plots.
        parallel: How many runs to train at once on each device.
        devices: The devices to spread the runs over, as in "cuda:0,cuda:1" or "all".

    Returns:
        The table's `rows`, any `contrasts`, and the `runs`, each with its status.

    Raises:
        VlsslError: If the study or its settings are wrong. A failed run raises nothing: see its `error`.

    Example:
        study = {
            "recipe": "digits_small",
            "seeds": [0, 1, 2],
            "axes": {"data.labels_per_class": [2, 4]},
            "variants": {"without text": {"guidance": None}, "with text": {}},
        }
        result = vlssl.run_study(study, {"train.steps": 50})
        print(result)  # the table
        gain = result.row("with text", {"data.labels_per_class": 4}).figures["difference"]
        print(gain.mean, gain.interval)

    Each variant holds overrides of the `recipe`, and is trained at every point of the `axes` with every seed.
    Differences are from the first variant, unless `baseline` names another. docs/studies.md lists all keys.
    """
    namer = ObjectNamer(by_content=True)
    root = as_path(output)
    given: str | Layer
    if isinstance(study, Mapping):
        given = Layer("the study", namer.study(study))
    else:
        given = os.path.expanduser(study)
    overrides = _overrides(namer, settings)
    with _running():
        published = run_and_publish(given, overrides, root, False, None, parallel, devices)
    assert published

    def study_run(row: ResultRow) -> StudyRun:
        folder = root / "runs" / row.run
        failure = Path(f"{folder}.error.txt")
        result = error = None
        if row.status == "done" and folder.is_dir():
            result = RunResult.read(folder, namer.by_name)
        if row.status == "failed" and failure.is_file():
            error = failure.read_text("utf-8", "replace")
        return StudyRun(row.variant, row.cell, row.seed, row.status, result, error)

    rows = [StudyRow.of(group) for group in groups(published.results, percent=False)]
    runs = [study_run(row) for row in published.results.runs]
    return StudyResult(published.folder, rows, runs, published.results)
