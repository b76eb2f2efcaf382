"""Programs that train, compare and extend methods as the docs show."""

import gc
import runpy
import shutil
import sys
from pathlib import Path

import pyarrow.parquet
import pytest
import yaml
from released.common import cli, read_json, read_lines, read_rows, write_rows
from torch import nn
from torchvision import datasets, transforms

import vlssl

EXAMPLES = Path(__file__).with_name("examples")
COLOURS = ["blue", "green", "red"]
# These cut any recipe down to a few steps on the tiny data.
SHORT = {
    "data.source": "photos",
    "data.test": "checked",
    "data.labels_per_class": 2,
    "encoder.image_size": 16,
    "train.steps": 3,
    "train.batch_size": 4,
    "train.precision": "fp32",
    "train.compare": False,
    "train.report": False,
}


def short(changes=None):
    """`SHORT` as overrides on the command line."""
    return " ".join(f"{key}={value}" for key, value in (SHORT | (changes or {})).items())


def test_a_launcher_trains_the_papers_recipe(monkeypatch):
    monkeypatch.setattr(gc, "set_threshold", lambda *_: None)  # which would outlast the test
    recipe = Path(__file__).parents[2] / "recipes" / "food101_404.yaml"
    monkeypatch.setattr(sys, "argv", ["train", str(recipe), *short().split(), "seed=1"])
    with pytest.raises(SystemExit) as stop:
        runpy.run_module("vlssl.train", run_name="__main__")
    assert not stop.value.code
    assert read_lines("runs/food101_404-seed1/metrics.jsonl")[-1]["loss_contrastive"] > 0
    assert vlssl.load("runs/food101_404-seed1").classes == COLOURS


def test_the_demo_writes_a_run_folder_with_its_controls():
    command = "train demo " + short({"train.compare": True, "train.report": True, "train.eval_every": 2})
    cli(command)
    run = Path("runs/demo-seed0")
    for name in ("model/README.md", "run.json", "images.parquet", "text_bank.safetensors", "report.html"):
        assert (run / name).stat().st_size
    assert list(run.glob("checkpoints/*"))
    assert sorted(row["label"] for row in read_rows(run / "labels.csv")) == sorted(COLOURS * 2)
    assert yaml.safe_load((run / "recipe.yaml").read_text())["train"]["steps"] == 3

    metrics = read_lines(run / "metrics.jsonl")
    assert len(metrics) == 3
    terms = [f"loss_{name}" for name in ("labelled", "unlabelled", "fairness", "contrastive", "teds")]
    assert metrics[1]["loss"] == pytest.approx(sum(metrics[1][term] for term in terms), abs=1e-3)
    assert {"loss_plain", "loss_edited", "threshold", "text_cosine", "lr"} <= metrics[1].keys()
    assert {"selected", "selected_accuracy", "pseudo_label_accuracy", "test_accuracy"} <= metrics[1].keys()

    summary = read_json(run / "summary.json")
    assert {"calibrated_on", "cost_at", "final"} <= summary.keys()
    assert summary["test"]["accuracy"] == vlssl.evaluate(run, "checked").accuracy
    for control in ("labels_only", "labels_strong", "all_labels"):
        assert summary[control]["accuracy"] == read_json(run / control / "summary.json")["test"]["accuracy"]

    with pytest.raises(vlssl.VlsslError):
        cli(f"{command} optimizer.lr=0.5")


def test_a_config_of_usb_trains_on_your_own_images():
    config = {"algorithm": "fixmatch", "dataset": "cifar10", "net": "wrn_10_1", "img_size": 8, "seed": 0}
    Path("fixmatch_cifar10_40_0.yaml").write_text(yaml.safe_dump(config | {"batch_size": 4, "uratio": 1}))
    cli(
        "train fixmatch_cifar10_40_0.yaml data.source=photos/ num_classes=3 num_labels=6 num_train_iter=2"
        " train.precision=fp32 train.norm_batches=1 train.report=false"
    )
    (run,) = Path("runs").glob("*/model")
    assert vlssl.load(run).classes == COLOURS
    assert len(read_rows(run.parent / "labels.csv")) == 6


def test_run_recipe_and_its_result():
    settings = {"method.name": "fixmatch", "history": True, "train": {"steps": 3, "report": False}}
    settings |= {"data.max_test": 20, "train.norm_batches": 1}
    run = vlssl.run_recipe("digits_small", settings, output="runs/mine")
    assert isinstance(run, vlssl.RunResult)
    assert run.test.images == 20 and 0 <= run.test.accuracy <= 1
    assert run.val is run.labels_only is run.labels_strong is run.all_labels is None
    assert run.history().groupby("label").correct.mean().max() <= 1
    columns = {"step", "period", "image", "path", "digest", "label", "confidence", "weight"}
    added_since = {"student"}
    assert set(run.history().columns) == columns | {"truth", "correct"} | added_since
    assert [row["step"] for row in run.metrics()] == [1, 2, 3]
    assert run.final["loss"] == pytest.approx(run.metrics()[-1]["loss"], abs=1e-3)
    assert run.folder.samefile("runs/mine")
    assert (run.settings["method.name"], run.settings["train.steps"]) == ("fixmatch", 3)
    assert {"zero", "nine"} <= set(run.load().classes)
    assert run.seconds > 0
    assert vlssl.run_recipe("digits_small", settings, output="runs/mine").seconds == run.seconds


def test_harder_tasks():
    tail = {"data.labels_per_class": 4, "data.label_imbalance": 4}
    run = vlssl.run_recipe("demo", SHORT | tail, output="tail")
    assert [row["label"] for row in read_rows("tail/labels.csv")].count("red") == 1
    assert run.thirds.keys() == {"head", "middle", "tail"}

    run = vlssl.run_recipe("demo", SHORT | {"data.outside_classes": 1}, output="open")
    assert run.load().classes == ["blue", "green"]
    assert any("selected_outside" in row for row in run.metrics())


def test_teachers_from_a_table_and_from_a_transition_matrix():
    shutil.rmtree("photos/unlabelled")  # a transition matrix needs every true label
    write_rows("table.csv", [{"path": path, "label": "green"} for path in Path("photos").rglob("*.png")])
    Path("transition.csv").write_text("true,blue,green,red\nblue,0,9,0\ngreen,0,9,0\nred,0,9,0\n")
    for kind in ("table", "transition"):
        teacher = f"method.name=fixmatch teacher.kind={kind} teacher.path={kind}.csv"
        cli(f"train demo {short()} {teacher} history=on output={kind}")
        history = pyarrow.parquet.read_table(f"{kind}/history.parquet").to_pylist()
        assert {row["label"] for row in history if row["truth"]} == {"green"}


def network():
    return nn.Sequential(nn.Conv2d(3, 32, 3), nn.ReLU(), nn.Conv2d(32, 64, 3), nn.ReLU())


def test_your_own_objects():
    shutil.rmtree("photos/unlabelled")
    recipe = {
        "data": {
            "source": datasets.ImageFolder("photos"),
            "test": datasets.ImageFolder("checked"),
            "labels_per_class": 2,
            "strong": transforms.TrivialAugmentWide(),
        },
        "encoder": {"name": network, "image_size": 16},
        "optimizer": {"lr": 0.003},
        "train": {"steps": 3, "batch_size": 8, "precision": "fp32", "report": False},
    }
    run = vlssl.run_recipe(recipe, output="runs/own")
    model = vlssl.load("runs/own", encoder=network)
    assert vlssl.evaluate(model, "checked").recall == run.test.recall
    with pytest.raises(vlssl.VlsslError):
        vlssl.load("runs/own")


def train_example(file, overrides):
    shutil.copy(EXAMPLES / file, file)
    cli(f"train demo {short()} {overrides} output=run")
    return read_lines("run/metrics.jsonl")


def test_a_method_that_selects():
    metrics = train_example("margin.py", "method.name=margin.py:Margin method.factor=0.8")
    assert 0 < metrics[0]["usual_margin"] < metrics[-1]["usual_margin"]
    assert metrics[0]["loss_edited"] > 0


def test_a_method_with_a_projection_and_a_memory_bank():
    metrics = train_example("comatch.py", "method.name=comatch.py:CoMatch method.queue_batches=1")
    assert all(row["loss_graph"] > 0 for row in metrics)


def test_a_text_loss_on_top_of_another_method():
    hinged = train_example(
        "hinge.py", "guidance=on method.name=hinge.py:Hinge method.base=softmatch method.gap=4"
    )
    plain = vlssl.run_recipe("demo", SHORT | {"method.name": "softmatch"}, output="plain").metrics()
    assert hinged[0]["loss_unlabelled"] == pytest.approx(plain[0]["loss_unlabelled"], abs=1e-4)
    assert hinged[0]["loss_contrastive"] > plain[0]["loss_contrastive"]


def test_a_method_is_given_all_that_the_guide_lists():
    metrics = train_example("every_hook.py", "method.name=every_hook.py:EveryHook token_edits=null")
    assert [row["updates"] for row in metrics] == [0, 1, 2]
    assert all(row["loss_size"] > 0 and row["loss_mixed"] > 0 for row in metrics)


STUDY = """
title: Does guidance help?
recipe: food101_cached
settings: {train.steps: 2, train.batch_size: 4, train.eval_every: 1, encoder.cached_views: 1}
seeds: [0]
axes:
  method.name: [fixmatch]
  labels:
    3: {data.labels_per_class: 1}
    6: {data.labels_per_class: 2}
variants:
  alone: {guidance: null}
  with guidance: {}
baseline: alone
axis_baseline: {labels: 3}
controls: off
score: balanced_accuracy
metrics: [loss_labelled]
keep_models: 1
format: 1
"""


def test_a_study_from_a_file():
    Path("guidance.yaml").write_text(STUDY)
    command = "study guidance.yaml data.source=photos data.test=checked"
    cli(f"{command} --dry-run")
    assert not list(Path().glob("runs/studies/runs/*/summary.json"))
    cli(command)
    assert len(list(Path().glob("runs/studies/runs/*/summary.json"))) == 4

    folder = Path("runs/studies/guidance")
    for name in ("table.md", "table.tex", "accuracy.png", "curves.png", "time.png", "results.json"):
        assert (folder / name).stat().st_size
    rows = {(row["variant"], row["labels"]): row for row in read_rows(folder / "table.csv")}
    assert rows.keys() == {(variant, labels) for variant in ("alone", "with guidance") for labels in "36"}
    alone, guided = rows["alone", "6"], rows["with guidance", "6"]
    difference = float(guided["balanced_accuracy"]) - float(alone["balanced_accuracy"])
    assert float(guided["difference"]) == pytest.approx(difference, abs=0.01)
    assert float(guided["loss_labelled"]) > 0


@pytest.mark.parametrize("study", ["fixmatch_f", "cpu/fixmatch_f", "food21", "cpu/food21"])
def test_a_shipped_study_is_planned_by_its_name(study, capsys):
    cli(f"study {study} data.source=photos --dry-run")
    assert capsys.readouterr().out
    assert not list(Path().glob("runs/studies/runs/*/summary.json"))


def test_run_study_and_its_result():
    variants = {"alone": {"guidance": None}, "with text": {}}
    settings = SHORT | {"encoder.image_size": 8, "train.norm_batches": 1}
    del settings["train.compare"], settings["train.report"]
    study = vlssl.run_study(
        {"title": "Text", "recipe": "digits_small", "variants": variants, "seeds": [0, 1]}, settings
    )
    assert isinstance(study, vlssl.StudyResult)
    assert "with text" in str(study)
    assert [(row.variant, row.cell) for row in study.rows] == [("alone", {}), ("with text", {})]
    assert (study.folder / "table.csv").is_file()

    runs = [run for run in study.runs if run.variant == "with text"]
    outcomes = [(run.seed, run.cell, run.status, run.error) for run in runs]
    assert outcomes == [(0, {}, "done", None), (1, {}, "done", None)]
    figures = study.row("with text").figures
    accuracies = [run.result.test.accuracy for run in runs]
    assert figures["accuracy"].values == pytest.approx(accuracies, abs=1e-4)
    low, high = figures["difference"].interval
    assert low <= figures["difference"].mean <= high
    assert figures["difference"].std >= 0
