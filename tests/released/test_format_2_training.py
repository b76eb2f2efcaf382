"""The runs and studies of commit 574e570 go on to the results that it went on to."""

import json
import runpy
import shutil
import sys
from pathlib import Path

import pyarrow.parquet
import pytest
import torch
from released.common import (
    STORED,
    assert_probabilities,
    cli,
    expected,
    read_json,
    read_lines,
    read_rows,
    restore,
)
from safetensors.torch import load_file
from torchvision.datasets import ImageFolder

import vlssl
from vlssl.training import build

RUNS = expected("runs")
MARK = 123.0

with_the_releases_python = pytest.mark.skipif(
    sys.version_info[:2] != (3, 11), reason="an object's hash covers its bytecode, which is Python 3.11's"
)


def stopped_run(name):
    """A run that starts afresh ends on the same weights, so a mark on its first step tells the two apart."""
    restore(f"runs/{name}")
    metrics = read_lines(f"runs/{name}/metrics.jsonl")
    metrics[0]["lr"] = MARK
    Path(f"runs/{name}/metrics.jsonl").write_text("".join(json.dumps(row) + "\n" for row in metrics))


def weights(run):
    files = sorted(run.glob("model/**/*.safetensors"))
    assert files
    return {file.relative_to(run).as_posix(): load_file(file) for file in files}


def assert_ended_as_the_release(name):
    run, finished = Path("runs", name), STORED / "finished" / name
    stored_metrics = read_lines(finished / "metrics.jsonl")
    stored_metrics[0]["lr"] = MARK
    for row, stored in zip(read_lines(run / "metrics.jsonl"), stored_metrics, strict=True):
        assert {key: row[key] for key in stored} == pytest.approx(stored, abs=1e-4)
    torch.testing.assert_close(weights(run), weights(finished), atol=1e-5, rtol=0)


def history(run):
    rows = pyarrow.parquet.read_table(Path(run, "history.parquet")).to_pylist()
    return [row | {"path": Path(row["path"]).name} for row in rows]


def draw_the_releases_frozen_weights(name, monkeypatch):
    """A seed's random weights differ by 1e-9 between processors, and a checkpoint holds their exact hash."""
    stored = load_file(next((STORED / "finished" / name).glob("model/encoder_0/*.safetensors")))
    load_encoder = build.load_encoder

    def load_exactly(*arguments, **options):
        encoder = load_encoder(*arguments, **options)
        torch.testing.assert_close(encoder.net.state_dict(), stored, atol=1e-7, rtol=0)
        encoder.net.load_state_dict(stored)
        return encoder

    monkeypatch.setattr(build, "load_encoder", load_exactly)


@pytest.mark.parametrize("name", RUNS)
def test_the_same_command_resumes_a_run(name, monkeypatch):
    """The recipes state little, so a run must keep any default that has changed since."""
    restore("recipe.yaml", "lora.yaml", "plots", "tables")
    stopped_run(name)
    if "encoder.tune=frozen" in RUNS[name]["command"]:
        draw_the_releases_frozen_weights(name, monkeypatch)
    cli(RUNS[name]["command"])
    assert_ended_as_the_release(name)
    assert_probabilities(vlssl.load(f"runs/{name}", "cpu"), RUNS[name])


def test_that_check_fails_for_a_run_that_starts_afresh():
    restore("recipe.yaml")
    stopped_run("flexmatch")
    shutil.rmtree("runs/flexmatch/checkpoints")
    cli(RUNS["flexmatch"]["command"])
    with pytest.raises(AssertionError):
        assert_ended_as_the_release("flexmatch")


def test_a_runs_own_recipe_resumes_it_and_its_history():
    stopped_run("history")
    cli("train runs/history/recipe.yaml")
    assert_ended_as_the_release("history")
    for row, stored in zip(history("runs/history"), history(STORED / "finished/history"), strict=True):
        assert {key: row[key] for key in stored} == pytest.approx(stored, abs=1e-5)
    assert "data:image/" in vlssl.report("runs/history", device="cpu").read_text(encoding="utf-8")


def trained_runs(root):
    """When each of a study's runs last trained."""
    return {file.parent.name: file.stat().st_mtime_ns for file in Path(root).glob("runs/*/metrics.jsonl")}


def assert_only_seed_1_was_trained(root, study, before):
    after = trained_runs(root)
    assert before.items() <= after.items()
    assert len(after) == 2 * len(before)
    runs = read_json(Path(root, study, "results.json"))["runs"]
    assert [run["status"] for run in runs] == ["done"] * len(after)
    stored_runs = read_json(STORED / root / study / "results.json")["runs"]
    for run, stored in zip([run for run in runs if run["seed"] == 0], stored_runs, strict=True):
        assert {key: run[key] for key in stored} == stored


def test_a_study_reuses_its_runs_and_trains_a_further_seed():
    """It states its framing and flip, which were the defaults and so are not in its folders' names."""
    restore("studies", "study.yaml", "recipe.yaml", "margin.py")
    before = trained_runs("studies")
    Path("study.yaml").write_text(Path("study.yaml").read_text().replace("seeds: [0]", "seeds: [0, 1]"))
    cli("study study.yaml -o studies")
    assert_only_seed_1_was_trained("studies", "study", before)


def test_a_studys_results_are_redrawn():
    def accuracies(table):
        return {(row["variant"], row["data.labels_per_class"]): row["accuracy"] for row in read_rows(table)}

    restore("studies")
    cli("study studies/study/results.json -o redrawn")
    assert accuracies("redrawn/study/table.csv") == accuracies(STORED / "studies/study/table.csv")


@pytest.fixture
def objects(workspace):
    restore("objects.py", "python.yaml", "plots")
    return runpy.run_path("objects.py", run_name="objects")


def object_settings(objects):
    return {
        "encoder.name": objects["network"],
        "data.strong": objects["solarise"],
        "data.source": ImageFolder("plots"),
    }


@with_the_releases_python
def test_a_run_with_the_callers_objects_resumes(objects):
    stopped_run("python")
    settings = object_settings(objects) | {"method.name": objects["EveryPart"]}
    vlssl.run_recipe("python.yaml", settings, output="runs/python")
    assert_ended_as_the_release("python")
    assert_probabilities(vlssl.load("runs/python", "cpu", encoder=objects["network"]), expected("python"))


@with_the_releases_python
def test_a_study_with_the_callers_objects_reuses_its_runs(objects):
    restore("python")
    before = trained_runs("python")
    variants = {
        "parts": {"method.name": objects["EveryPart"]},
        "halved": {"method.name": objects["Halved"], "method.base": objects["EveryPart"]},
    }
    study = {"title": "Own", "recipe": "python.yaml", "seeds": [0, 1], "variants": variants}
    # Frozen, since a tuned network may have BatchNorm, which is now scored otherwise and so trained afresh.
    vlssl.run_study(study, object_settings(objects) | {"encoder.tune": "frozen"}, output="python")
    assert_only_seed_1_was_trained("python", "own", before)
