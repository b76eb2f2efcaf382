"""`vlssl.run_recipe` and `vlssl.run_study`."""

import os
import signal
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from vlssl.commands.research.objects import Objects
from vlssl.commands.research.outcomes import RunResult, StudyResult, StudyRow, StudyRun
from vlssl.commands.study import conduct
from vlssl.commands.train import train_and_report
from vlssl.runtime.defaults import STUDIES
from vlssl.runtime.errors import VlsslError, explaining_memory
from vlssl.runtime.spawning import end_if_trial
from vlssl.runtime.user_objects import lending
from vlssl.storage.files import Place, as_path
from vlssl.studies.result_tables import groups
from vlssl.studies.results import Row
from vlssl.training.recipe import build_recipe
from vlssl.training.recipe.layers import Layer, file_layers, find_file, with_bases

Settings = Mapping[str, Any]


@contextmanager
def _running(objects: Objects) -> Iterator[None]:
    """Ctrl-C saves a checkpoint, and then reaches the caller as it would from any function."""
    end_if_trial()
    try:
        with lending(objects.lent), explaining_memory():
            yield
    except SystemExit as stop:
        raise KeyboardInterrupt if stop.code == 128 + signal.SIGINT else stop from None


def _overrides(objects: Objects, settings: Settings | None) -> Layer:
    if not isinstance(settings, Mapping | None):
        raise VlsslError('settings must be a dict, as in {"train.steps": 100}.')
    return Layer("the settings", objects.settings(settings or {}))


def run_recipe(
    recipe: Place | Settings, settings: Settings | None = None, *, output: Place | None = None
) -> RunResult:
    """Train by a recipe: a file, a shipped one's name or a dict. Called again, it resumes."""
    objects = Objects(by_content=False)
    if isinstance(recipe, Mapping):
        name, layers = "run", with_bases(Layer("the recipe", objects.settings(recipe)))
    else:
        name, layers = (path := find_file(os.path.expanduser(recipe))).stem, file_layers(path)
    layers += [
        _overrides(objects, settings),
        Layer("output", {"output": os.fspath(output)} if output else {}),
    ]
    with _running(objects):
        return RunResult.read(train_and_report(build_recipe(layers, name)).folder, objects.lent)


def run_study(
    study: Place | Settings,
    settings: Settings | None = None,
    *,
    output: Place = STUDIES,
    parallel: int = 1,
    devices: str = "",
) -> StudyResult:
    """Run a study, or read a results.json. A run that fails stops no other, and is marked in `runs`."""
    objects, root = Objects(by_content=True), as_path(output)
    given = (
        Layer("the study", objects.study(study)) if isinstance(study, Mapping) else os.path.expanduser(study)
    )
    overrides = _overrides(objects, settings)
    with _running(objects):
        outcome = conduct(given, overrides, root, False, None, parallel, devices)
    assert outcome

    def one(row: Row) -> StudyRun:
        folder = root / "runs" / row.run
        failure = Path(f"{folder}.error.txt")
        result = RunResult.read(folder, objects.lent) if row.status == "done" and folder.is_dir() else None
        error = (
            failure.read_text("utf-8", "replace") if row.status == "failed" and failure.is_file() else None
        )
        return StudyRun(row.variant, row.cell, row.seed, row.status, result, error)

    rows = [StudyRow.of(group) for group in groups(outcome.results, percent=False)]
    return StudyResult(outcome.folder, rows, [one(row) for row in outcome.results.runs], outcome.results)
