import csv
import json
import multiprocessing
import os
import shutil
import signal
import statistics
import time
from contextlib import suppress
from pathlib import Path
from types import SimpleNamespace

import forks
import pytest
import yaml
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from safetensors.numpy import load_file
from tiny import TIMM_VIT, same_weights

from vlssl import VlsslError
from vlssl.cli import app
from vlssl.data.view_makers import PixelViewMaker
from vlssl.methods import find_method
from vlssl.studies import parallel, run_figures, running
from vlssl.studies.plan import read_study
from vlssl.studies.plots import accuracy_figure, curves_figure
from vlssl.studies.result_tables import latex, markdown, write_tables
from vlssl.studies.results import Results
from vlssl.studies.study_file import StudyFile
from vlssl.training.metrics import read_metrics
from vlssl.training.run import train

STUDY = {
    "recipe": "tiny",
    "seeds": [0, 1],
    "controls": False,
    "settings": {"train.eval_every": 2, "method.threshold": 0.4},
    "axes": {"labels": {"3": {"data.labels_per_class": 1}, "6": {"data.labels_per_class": 2}}},
    "variants": {
        "labels only": {"method.name": "supervised", "guidance": None},
        "taught": {"teacher": "on", "token_edits": "on"},
    },
    "figures": ["confusion", "similarity", "tokens"],
}


@pytest.fixture
def study(colour_photos, text_model, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    recipe = {"data": {"source": str(colour_photos)}, "encoder": TIMM_VIT, "method": {"name": "fixmatch"}}
    recipe |= {"guidance": "on", "text": {"model": text_model}}
    recipe |= {"train": {"steps": 4, "batch_size": 4, "workers": 0}}
    (tmp_path / "tiny.yaml").write_text(yaml.safe_dump(recipe))
    trained, train = [], running.train

    def noting(recipe, *shared):
        if not running.is_finished(recipe):
            trained.append(recipe)
        return train(recipe, *shared)

    monkeypatch.setattr(running, "train", noting)

    def study(*arguments, **changes):
        trained.clear()
        (tmp_path / "s.yaml").write_text(yaml.safe_dump(STUDY | changes, sort_keys=False))
        app(["study", "s.yaml", "-o", "out", *arguments], standalone_mode=False)
        return list(trained)

    return study


def test_a_study_shares_teachers_skips_finished_runs_and_redraws(study, tmp_path, capsys):
    assert study("--dry-run") == []
    assert "8 jobs" in capsys.readouterr().out
    assert not (tmp_path / "out").exists()
    assert [recipe.method.name for recipe in study("--index", "1")] == ["supervised", "fixmatch"]
    assert "0 of 2" in (tmp_path / "out/s/table.md").read_text()
    assert len(study()) == 6  # each teacher is the labels-only variant's run
    assert study() == []

    runs = json.loads((tmp_path / "out/s/results.json").read_text())["runs"]
    labels = [(tmp_path / "out/runs" / run["run"] / "labels.csv").read_text() for run in runs]
    assert labels[0] == labels[1] != labels[4]
    with (tmp_path / "out/s/table.csv").open(encoding="utf-8-sig") as file:
        taught = list(csv.DictReader(file))[1]
    differences = [100 * (runs[i + 1]["accuracy"] - runs[i]["accuracy"]) for i in (0, 4)]
    assert float(taught["difference"]) == pytest.approx(statistics.mean(differences))
    drawn = {path.stem for path in (tmp_path / "out/s").glob("*.png")}
    assert drawn >= {"accuracy", "curves", "time", "similarity", "tokens-taught-3", "confusion-labels-only-6"}

    app(["study", "out/s/results.json", "-o", "again"], standalone_mode=False)
    assert (tmp_path / "again/s/table.tex").read_text() == (tmp_path / "out/s/table.tex").read_text()


def untimed(path):
    results = json.loads(path.read_text())
    for run in results["runs"]:
        if run["status"] == "done":
            del run["cost"], run["curve_costs"]
    return results


def test_runs_in_parallel_give_the_same_results_and_a_failure_stops_no_other(
    study, tmp_path, capfd, monkeypatch
):
    warm = SimpleNamespace(
        Process=forks.process, SimpleQueue=multiprocessing.get_context("spawn").SimpleQueue
    )
    monkeypatch.setattr(parallel, "multiprocessing", SimpleNamespace(get_context={"spawn": warm}.get))
    small = {
        "axes": {},
        "figures": [],
        "variants": STUDY["variants"] | {"greedy": {"data.labels_per_class": 99}},
    }
    with pytest.raises(VlsslError, match="2 of the runs failed"):
        study("train.device=cpu", **small)
    alone = (tmp_path / "out").rename(tmp_path / "alone")
    with pytest.raises(VlsslError, match="2 of the runs failed"):
        study("--devices", "cpu", "--parallel", "2", **small)
    assert "Training 2 at a time" in capfd.readouterr().out
    logs = [log.read_text(encoding="utf-8") for log in (tmp_path / "out/logs").iterdir()]
    assert len(logs) == 2 and "".join(logs).count("Training timm") == 4
    assert untimed(tmp_path / "out/s/results.json") == untimed(alone / "s/results.json")
    with pytest.raises(VlsslError, match="no device 'cuda:99'"):
        study("--devices", "cpu, cuda:99")


def test_a_comparison_trains_its_controls_and_counts_the_teachers_time(study, tmp_path, capsys):
    small = {"controls": None, "axes": {}, "seeds": [0], "figures": []}
    trained = study("data.labels_per_class=2", **small)
    assert [own.method.name for own in trained] == [
        "supervised",
        "fixmatch",
        "supervised_strong",
        "supervised",
    ]
    alone, taught, strong, ceiling = json.loads((tmp_path / "out/s/results.json").read_text())["runs"]
    assert taught["trained_with"] == (
        "fixmatch, text guidance with TEDS, token edits, frozen teacher trained on the labels; 6 labels"
    )
    assert ceiling["trained_with"] == "supervised, hidden labels revealed; 24 labels"
    teachers, students = (dict(running.summary_of(recipe).cost_at) for recipe in trained[:2])
    assert alone["cost"] == teachers[4] > 0 and taught["clock"] == "CPU"
    assert taught["curve_costs"] == pytest.approx([teachers[4] + students[2], teachers[4] + students[4]])
    assert taught["cost"] == taught["curve_costs"][-1]
    table = (tmp_path / "out/s/table.md").read_text(encoding="utf-8")
    assert "| less labels only | less labels only, strong augmentation |" in table
    assert "| CPU seconds | trained with |" in table and "are a ceiling" in table and "synthetic" not in table

    (tmp_path / "out/runs" / strong["run"] / "metrics.jsonl").unlink()
    assert study("data.labels_per_class=2", **small) == []
    assert "metrics.jsonl" in capsys.readouterr().err
    assert (tmp_path / "out/s/table.md").read_text(encoding="utf-8") == table
    (tmp_path / "out/runs" / strong["run"] / "summary.json").write_text("{")
    study("data.labels_per_class=2", **small)
    assert "| 0 of 1, 1 failed |" in (tmp_path / "out/s/table.md").read_text(encoding="utf-8")


def test_curves_without_a_test_set_and_each_text_models_bank(
    study, colour_photos, text_model, siglip, tmp_path, monkeypatch
):
    drawn, draw = {}, run_figures.similarity_figure
    monkeypatch.setattr(run_figures, "similarity_figure", lambda *own: drawn.update(own[0]) or draw(*own))
    for part in ("train", "test"):
        shutil.copytree(colour_photos / part, tmp_path / "photos" / part.replace("test", "val"))
    axes = {"bank": {"CLIP": {"text.model": text_model}, "SigLIP": {"text.model": siglip}}}
    variants = {"a": {"data.labels_per_class": 1}}
    trained = study("data.source=photos", variants=variants, axes=axes, seeds=[0], figures=["similarity"])
    for name, recipe in zip(axes["bank"], trained, strict=True):
        bank = load_file(Path(recipe.output) / "text_bank.safetensors")["rows"]
        assert (drawn[f"a, {name}\nas embedded"] == bank).all() and f"a, {name}\nafter the projector" in drawn
    (axes, _) = curves_figure(Results.read(tmp_path / "out/s/results.json", 1)).axes
    logged = [row["val_accuracy"] for row in read_metrics(Path(trained[0].output)) if "val_accuracy" in row]
    assert axes.get_ylabel() == "validation accuracy (%)"
    assert list(axes.lines[0].get_ydata()) == pytest.approx([100 * share for share in logged], abs=0.01)


@pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals")
@pytest.mark.parametrize(
    ("name", "start"), [("SIGUSR1", "fork"), ("SIGHUP", "fork"), ("SIGKILL", "fork"), ("SIGKILL", "spawn")]
)
def test_workers_save_and_stop_with_their_parent(study, tmp_path, name, start):
    endless = {"train.steps": 10**6, "train.save_every": 10**6, "guidance": None}
    study("--dry-run", variants={"a": {"data.labels_per_class": 1}}, settings=endless, axes={}, figures=[])
    parent = forks.process(exec, (IN_PARALLEL, {"start": start}))
    parent.start()
    try:
        wait_until(
            lambda: sum(bool(log.stat().st_size) for log in tmp_path.glob("out/runs/*/metrics.jsonl")) == 2
        )
        os.kill(parent.pid, getattr(signal, name))
        parent.join(120)
        assert parent.exitcode == (-signal.SIGKILL if name == "SIGKILL" else 128 + getattr(signal, name))
        logs = list(tmp_path.glob("out/logs/*.log"))
        wait_until(lambda: sum("Stopped and saved" in log.read_text("utf-8") for log in logs) == 2)
        assert len(list(tmp_path.glob("out/runs/*/checkpoints/step-*"))) == 2
    finally:
        with suppress(ProcessLookupError):
            os.killpg(parent.pid, signal.SIGKILL)


# A study spawns its workers. Forking them instead spares their imports.
IN_PARALLEL = """
import multiprocessing, os
from types import SimpleNamespace
from vlssl.cli import app
from vlssl.studies import parallel
os.setpgrp()
parallel.multiprocessing = SimpleNamespace(get_context=lambda _: multiprocessing.get_context(start))
app(["study", "s.yaml", "-o", "out", "--parallel", "2"])
"""


def wait_until(condition):
    for _ in range(3000):
        if condition():
            return
        time.sleep(0.1)
    pytest.fail("It never happened.")


def test_a_failed_run_does_not_stop_the_others(study, tmp_path):
    variants = {"greedy": {"data.labels_per_class": 99}, "fine": {"data.labels_per_class": 1}}
    with pytest.raises(VlsslError, match="1 of the runs failed"):
        study(variants=variants, axes={}, seeds=[0], figures=[])
    runs = json.loads((tmp_path / "out/s/results.json").read_text())["runs"]
    assert [run["status"] for run in runs] == ["failed", "done"]


@pytest.mark.parametrize(
    ("arguments", "changes", "message"),
    [
        ([], {"varaints": {}}, "Did you mean 'variants'"),
        ([], {"baseline": "tought"}, "Did you mean 'taught'"),
        (["method.treshold=0.5"], {}, r"method\.treshold has no effect on any run"),
        ([], {"axes": {"encoder.lora_rank": [2, 4]}}, r"encoder\.lora_rank has no effect on any run"),
        (["data.labels_per_class=3"], {}, "set again by the study"),
        ([], {"axis_baseline": {"label": "3"}}, "Did you mean 'labels'"),
        ([], {"axis_baseline": {"labels": "4"}}, "The choices are: 3, 6"),
        (["seed=3"], {}, "Use `seeds`"),
        (["--index", "8"], {}, "from 0 to 7"),
    ],
)
def test_bad_studies_are_refused(study, arguments, changes, message):
    with pytest.raises(VlsslError, match=message):
        study(*arguments, **changes)


def test_tables_by_hand():
    def run(variant, seed, accuracy):
        return {"variant": variant, "cell": {}, "seed": seed, "status": "done", "accuracy": accuracy}

    runs = [run("a", 0, 0.5), run("a", 1, 0.7), run("<b>|5%", 1, 0.73), run("<b>|5%", 0, 0.51)]
    results = Results(title="t", baseline="a", metrics=[], runs=runs)
    assert "| a | 2 | 60.0 ± 14.1 |  |" in markdown(results)
    assert r"| \<b\>\|5% | 2 | 62.0 ± 15.6 | +2.0 ± 1.4 (-10.7 to +14.7) |" in markdown(results)
    assert r"5\% & 2 & 62.0 $\pm$ 15.6" in latex(results)


def test_differences_along_an_axis_and_in_balanced_accuracy_by_hand(tmp_path):
    scores = {("a", "off"): [50, 60, 70], ("a", "on"): [51, 62, 73], ("b", "off"): [40, 50, 60]}
    runs = [
        {"variant": variant, "cell": {"text": text}, "seed": seed, "status": "done"}
        | {"accuracy": 0.9, "balanced_accuracy": score / 100}
        for (variant, text), own in scores.items()
        for seed, score in enumerate(own)
    ]
    pairing = {"axis_baseline": {"text": "off"}, "score": "balanced_accuracy"}
    write_tables(results := Results(title="t", baseline="a", metrics=[], runs=runs, **pairing), tmp_path)
    table = (tmp_path / "table.md").read_text(encoding="utf-8")
    assert "| less a | less text off |" in table
    assert "| on | a | 3 | 90.0 ± 0.0 |  | +2.0 ± 1.0 (-0.5 to +4.5) |" in table  # t is 4.303
    assert "| off | b | 3 | 90.0 ± 0.0 | -10.0 ± 0.0 (-10.0 to -10.0) |  |" in table
    row = list(csv.DictReader((tmp_path / "table.csv").read_text().splitlines()))[2]  # cell by cell
    assert float(row["axis_difference_high"]) == pytest.approx(2 + 4.303 / 3**0.5, abs=1e-3)
    (axes,) = accuracy_figure(results).axes
    assert axes.get_ylabel() == "balanced accuracy (%)"
    assert list(axes.lines[0].get_ydata()) == pytest.approx([60, 62])


def test_variants_share_their_views_and_learn_as_they_would_alone(study, tmp_path, monkeypatch):
    rendered, call = [], PixelViewMaker.__call__
    monkeypatch.setattr(PixelViewMaker, "__call__", lambda *own: rendered.extend(own[2]) or call(*own))
    variants = {name: {"method.name": name} for name in ("supervised", "pi_model", "fixmatch", "freematch")}
    tail = {"data.labels_per_class": 4, "data.label_imbalance": 4, "guidance": None, "train.steps": 2}
    axes = {"data.flip": ["true", "false"]}
    trained = study(variants=variants, settings=tail, axes=axes, seeds=[0], figures=[])
    assert len(rendered) == 2 * 2 * 4 * 4  # flips × steps × images × (labelled, two weak and one strong view)
    alone = train(trained[-1].model_copy(update={"output": "alone"}))
    assert same_weights("alone", trained[-1].output)
    row = list(csv.DictReader((tmp_path / "out/s/table.csv").read_text().splitlines()))[-1]
    recalls = [100 * alone.summary.test.recall[name] for name in ("blue", "green", "red")]
    assert [float(row[third]) for third in ("head", "middle", "tail")] == pytest.approx(recalls, abs=0.01)
    precisions = [100 * alone.summary.test.precision.get(name, 0) for name in ("blue", "green", "red")]
    columns = ("head_precision", "middle_precision", "tail_precision")
    assert [float(row[column]) for column in columns] == pytest.approx(precisions, abs=0.01)
    assert float(row["balanced_accuracy"]) == pytest.approx(statistics.mean(recalls), abs=0.01)


def test_every_shipped_study_passes_a_dry_run():
    from vlssl.storage.files import shipped

    files = sorted((shipped("recipes") / "studies").rglob("*.yaml"))
    assert len(files) > 20
    for path in files:
        assert "passes of an image" in running.describe_plan(read_study(str(path)))


def test_a_users_folder_and_a_recipes_typo_are_refused(study, tmp_path):
    (tmp_path / "out/s").mkdir(parents=True)
    (tmp_path / "out/s/table.csv").write_text("mine")
    with pytest.raises(VlsslError, match="not a study's"):
        study()
    (tmp_path / "typo.yaml").write_text("base: tiny\nmethod: {treshold: 0.5}")
    with pytest.raises(VlsslError, match=r"Did you mean 'method\.threshold'"):
        study(recipe="typo")


def test_a_study_can_extend_a_shipped_one_and_the_command_line_its_settings(tmp_path):
    (tmp_path / "mine.yaml").write_text("base: fixmatch_f\nseeds: [7]")
    runs = read_study(str(tmp_path / "mine.yaml"), ["method.threshold=0.5"]).runs
    assert (len(runs), runs[1].recipe.seed, runs[1].recipe.method.options) == (10, 7, {"threshold": 0.5})


METHOD = "from vlssl.methods.fixmatch import FixMatch\nclass Mine(FixMatch):\n    edition = {}\n"


@pytest.mark.parametrize("released", [False, True])
def test_runs_of_an_edited_method_are_stale(study, tmp_path, released):
    def run():
        variants = {"mine": {"method.name": "mine.py:Mine", "guidance": None}}
        return study(variants=variants, axes={}, seeds=[0], figures=[], settings={})

    (tmp_path / "mine.py").write_text(METHOD.format(1))
    folder = tmp_path / run()[0].output
    if released:  # with no hash of the code, in the record
        record = json.loads((folder / "run.json").read_text())
        record["data"] = {"classes": record.pop("fingerprint")["classes"]}
        (folder / "run.json").write_text(json.dumps(record))
    assert run() == []
    (tmp_path / "mine.py").write_text(METHOD.format(2))
    assert [find_method(recipe.method.name).edition for recipe in run()] == [2]
    (tmp_path / "mine.py").write_text(METHOD.format(1))
    assert run() == []


def test_a_study_of_millions_of_runs_is_refused_before_any_is_planned(study):
    axes = {key: list(range(1, 101)) for key in ("train.steps", "train.batch_size", "head.adapter")}
    with pytest.raises(VlsslError, match=r"s\.yaml, seeds × variants × axes come to over 10,000 runs"):
        study(axes=axes, seeds=[0, 1, 2], variants={"a": {}})


KEYS = [*StudyFile.model_fields, "base", "train.steps", "method.name", "train", "data.classes", "a.b.c", ""]
WORDS = st.sampled_from([None, "", "0", "2", "²", "1e999", "demo", "fixmatch", "x" * 300, "a\0"])
VALUES = st.recursive(
    WORDS,
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(KEYS), inner, max_size=2),
    max_leaves=4,
)
POINTS = st.dictionaries(st.sampled_from(KEYS), VALUES, min_size=1, max_size=1)


@settings(derandomize=True, max_examples=250, deadline=None, suppress_health_check=list(HealthCheck))
@given(
    POINTS
    | POINTS.map(lambda own: {"settings": own})
    | POINTS.map(lambda own: {"axes": own})
    | POINTS.map(lambda own: {"axes": {"axis": {"point": own}}})
    | POINTS.map(lambda own: {"variants": {"a": own}})
)
def test_any_study_gives_a_plan_or_our_error(tmp_path, changes):
    (tmp_path / "s.yaml").write_text(
        yaml.safe_dump({"recipe": "demo", "seeds": [0], "variants": {"a": {}}} | changes)
    )
    try:
        plan = running.describe_plan(read_study(str(tmp_path / "s.yaml"), root=tmp_path))
    except VlsslError as error:
        assert "\n" not in str(error)
    else:
        assert "passes of an image" in plan
