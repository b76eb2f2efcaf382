"""`vlssl threshold`, and everything that applies what it stores."""

import re
import runpy
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
from fastapi.testclient import TestClient
from PIL import Image
from released.common import read_rows, write_rows
from tiny import COLOURS

import vlssl
from vlssl import VlsslError
from vlssl.commands.threshold.cross_fitting import assign_folds, on_scale_of
from vlssl.probe.pipeline import Problem
from vlssl.project.project import Project
from vlssl.web.access import Access
from vlssl.web.serve.app import Limits, service

pytestmark = pytest.mark.usefixtures("common_cache")


@pytest.fixture(scope="module")
def blends(tmp_path_factory):
    """Images from red to blue, whose labels disagree with the model near the middle, in both directions."""
    folder, rng = tmp_path_factory.mktemp("blends"), np.random.default_rng(1)
    for number, share in enumerate(np.linspace(0, 1, 60)):
        colour = share * np.array(COLOURS["red"]) + (1 - share) * np.array(COLOURS["blue"])
        path = folder / ("red" if share > 0.75 or (share > 0.2 and number % 2) else "blue") / f"{number}.png"
        path.parent.mkdir(exist_ok=True)
        Image.fromarray(rng.normal(colour, 40, (32, 32, 3)).clip(0, 255).astype(np.uint8)).save(path)
    return folder


@pytest.fixture
def project(fitted, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return shutil.copytree(fitted, tmp_path / "parts")


def truth(path):
    return Path(path).parent.name


def test_a_recall_threshold_finds_more_at_the_stated_cost(cli, project, blends, capsys):
    plain = vlssl.load(project).predict(blends)
    cli("threshold", project, blends, "--class", "RED", "--recall", "88%")
    assert "At least 88% recall for 'red', with 95% confidence." in capsys.readouterr().out
    (stored,) = vlssl.threshold(project)
    answers = vlssl.load(project).predict(blends)
    for predictions, outcome in [(plain, stored.before), (answers, stored.after)]:
        found = [truth(each.path) for each in predictions if each.label == "red"]
        assert outcome.recall == pytest.approx(found.count("red") / len(list(blends.glob("red/*"))))
        assert outcome.precision == pytest.approx(found.count("red") / len(found))
    assert stored.before.recall < stored.after.recall == 1
    overruled = next(new for old, new in zip(plain, answers, strict=True) if old.label != new.label)
    row = overruled.to_dict(top_k=2)
    assert (row["label"], row["guess"], row["guess_2"], row["review"]) == ("red", "red", "blue", False)
    assert row["confidence"] < row["confidence_2"]
    assert vlssl.load(project).heatmaps_of(overruled.path, prediction=overruled)[0].label == "red"
    assert vlssl.load(project).heatmap(overruled.path).label == "red"
    cli("threshold", project, "--remove", "--class", "red")
    assert vlssl.load(project).predict(blends) == plain


def test_predict_serve_and_the_exports_leave_the_same_images_for_review(
    cli, project, blends, capsys, monkeypatch
):
    pytest.importorskip("onnxscript", reason="needs the onnx extra")
    vlssl.threshold(project, blends, class_name="red", recall=0.85, precision=0.7, confidence=0.9)
    cli("predict", project, blends, "-o", "table.csv", "--sort-into", "sorted")
    rows = read_rows(Path("table.csv"))
    labels = {row["path"]: row["label"] or None for row in rows}
    assert set(labels.values()) >= {"red", "blue", None}
    assert all((row["review"] == "yes") == (not row["label"]) and row["guess"] for row in rows)
    assert len(list(Path("sorted/unlabelled").glob("*.png"))) == list(labels.values()).count(None)

    with TestClient(service(vlssl.load(project), "parts", Access(), Limits()), "http://127.0.0.1") as client:
        served = client.post("/predict", files=[("files", Path(path).read_bytes()) for path in labels]).json()
        assert [rule["measure"] for rule in client.get("/health").json()["thresholds"]] == [
            "recall",
            "precision",
        ]
    assert [(row["label"], row["review"]) for row in served] == [
        (label, not label) for label in labels.values()
    ]

    exported = vlssl.export(project, onnx=True, arrays="arrays.npz", data=blends)
    arrays = np.load("arrays.npz")
    names = np.array([*arrays["classes"], None])[arrays["predictions"]]
    assert dict(zip(arrays["paths"], names, strict=True)) == labels
    assert (arrays["review"] == (arrays["predictions"] < 0)).all()
    capsys.readouterr()
    monkeypatch.setattr(sys, "argv", ["classify.py", str(blends)])
    assert runpy.run_path(str(exported.onnx.script))["main"]() == 0
    lines = [line.split("\t") for line in capsys.readouterr().out.splitlines()]
    assert {path: label or None for path, label, *_ in lines} == labels
    assert all((line[-1] == "review") == (not line[1]) for line in lines)
    script = runpy.run_path(str(exported.onnx.script))
    graph = script["Classifier"](exported.onnx.graph.parent)
    images = [script["read"](path, graph.description["decode_side"], graph.conversion) for path in labels]
    pixels = {
        wanted["name"]: np.stack([script["frame"](image, wanted) for image in images])
        for wanted in graph.description["inputs"]
    }
    predictions, review = graph.session.run(graph.description["outputs"][-2:], pixels)
    assert np.array([*graph.classes, None])[predictions].tolist() == list(labels.values())
    assert (review == (predictions < 0)).all()
    assert str(blends) not in exported.onnx.graph.with_name("classifier.json").read_text()

    vlssl.threshold(project, remove=True)
    assert not exported.onnx.graph.exists() and (project / "model-onnx-stale").is_dir()

    # A label that a person writes for an image to review counts, even if it agrees with the guess.
    chosen = max((row for row in rows if not row["label"]), key=lambda row: float(row["confidence"]))
    write_rows(Path("table.csv"), [row | {"label": row["guess"]} if row is chosen else row for row in rows])
    Project.create(project, project, labels=["table.csv"])
    assert list(Project(project).state().labels.values()) == [(chosen["guess"],)]


def test_a_small_sample_says_what_it_would_take_and_stores_nothing(project, blends):
    with pytest.raises(VlsslError, match="even a flawless model needs 299") as refusal:
        vlssl.threshold(project, blends, class_name="red", recall="99%")
    n_red = len(list(blends.glob("red/*")))
    assert refusal.value.images_needed == pytest.approx(60 * 299 / n_red, rel=0.05)
    assert vlssl.threshold(project, blends, class_name="red", recall=refusal.value.best_target, save=False)
    assert vlssl.threshold(project) == []


def test_a_few_sure_guesses_do_not_promise_that_more_labels_will_help(project, blends):
    guessed_red = [each for each in vlssl.load(project).predict(blends) if each.label == "red"]
    surest_first = sorted(guessed_red, key=lambda each: -each.confidence)
    pairs = [(each.path, "red" if rank < 2 else "blue") for rank, each in enumerate(surest_first)]
    with pytest.raises(VlsslError, match="No useful threshold reaches 70% precision") as refusal:
        vlssl.threshold(project, pairs, class_name="red", precision=0.7)
    assert refusal.value.images_needed is None


def test_an_audit_of_a_batch_measures_what_predict_answers(project, blends):
    (chosen,) = vlssl.threshold(project, blends, class_name="red", recall=0.88)
    audit = vlssl.audit(project, blends)
    audit.record({item.id: truth(item.path) for item in audit.items()})
    results = audit.results()
    assert chosen.before.recall < results["red"].recall.value == chosen.after.recall
    assert "follow the thresholds of 88% recall for 'red'" in results.notes[0]


def test_a_refit_chooses_again_or_else_sends_images_to_review(project, blends, capsys):
    vlssl.fit(project)  # from this test's cache, since features from other batches differ by rounding
    audit = vlssl.audit(project, blends)
    audit.record({item.id: truth(item.path) for item in audit.items()})
    (first,) = vlssl.threshold(project, class_name="red", recall=0.85)
    assert vlssl.fit(project).class_thresholds == [first]  # the same model again

    Project(project).rename_class("red", "crimson")
    (second,) = vlssl.fit(project, max_pool=5).class_thresholds
    assert (second.name, second.evidence.place) == ("crimson", "audit-1")
    assert second.threshold not in (None, first.threshold) and vlssl.threshold(project) == [second]

    audit.release()
    (third,) = vlssl.fit(project).class_thresholds
    assert (
        third.threshold is None and "has learnt labels from the images of audit-1" in capsys.readouterr().err
    )
    assert {each.label for each in vlssl.load(project).predict(blends)} == {"crimson", None}


def test_thresholds_travel_with_their_weights_and_lapse_beside_others(project, blends):
    model = vlssl.load(project)
    (chosen,) = vlssl.threshold(model, blends, class_name="red", recall=0.8)
    assert vlssl.threshold(project) == []
    model.save("copy")
    model.save("copy")
    assert vlssl.load("copy").class_thresholds == [chosen]
    vlssl.fit(project, max_pool=5).save(other := "other")
    shutil.copy("copy/thresholds.json", other)
    assert vlssl.threshold(other) == [chosen.lapsed()]
    assert vlssl.threshold(other, renew=True)[0].threshold is not None


def test_a_sample_of_the_pool_is_scored_by_refits_that_lack_it(project, monkeypatch):
    audit = vlssl.audit(project)
    audit.record({id: audit.classes[guess] for id, guess in enumerate(audit.batch.guesses)})
    (for_pool,) = vlssl.threshold(project, class_name="red", recall=0.3, for_pool=True)
    assert for_pool.evidence.for_pool and not for_pool.is_cross_fitted

    problems, solve = [], Problem.solve
    monkeypatch.setattr(Problem, "solve", lambda problem: problems.append(problem) or solve(problem))
    (chosen,) = vlssl.threshold(project, class_name="red", recall=0.3)
    assert chosen.evidence.place == "audit-1" and chosen.is_cross_fitted
    assert chosen.threshold <= for_pool.threshold
    is_learnt = [np.isin(audit.batch.digests, problem.data.train.digests) for problem in problems]
    assert len(problems) == 3 and (np.sum(is_learnt, 0) == 2).all()  # the pool is half of the images
    assert all((problem.labels >= 0).sum() == 18 for problem in problems)


def test_a_student_is_not_refitted_so_its_pool_speaks_only_for_itself(project):
    shutil.copytree(project / "model", project / "probe")
    audit = vlssl.audit(project)
    audit.record({id: audit.classes[guess] for id, guess in enumerate(audit.batch.guesses)})
    with pytest.raises(VlsslError, match="--for-pool"):
        vlssl.threshold(project, class_name="red", recall=0.3, audit="audit-1")
    assert vlssl.threshold(project, class_name="red", recall=0.3)[0].evidence.kind == "test"


def test_folds_keep_groups_whole_and_a_refit_takes_the_models_scale():
    groups = np.arange(100) // 2
    folds = assign_folds(groups, np.arange(100) % 4 == 0, seed=0).reshape(50, 2)
    assert (folds[:, 0] == folds[:, 1]).all() and (folds[1::2] == -1).all()
    assert np.bincount(folds[::2, 0]).tolist() == [9, 8, 8]
    own = np.random.default_rng(0).normal(size=(20, 3))
    rescaled = on_scale_of(own, 3 * own + [1, 5, 2] + own[:, :1], np.arange(20) < 10)
    assert rescaled == pytest.approx(own - own.mean(1, keepdims=True))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"class_name": "red", "recall": 95}, "give 95% or 0.95"),
        ({"class_name": "red", "recall": "100%"}, "less than 1"),
        ({"recall": 0.9}, "with --class"),
        ({"class_name": "rde", "recall": 0.9}, "no class 'rde'"),
        ({"class_name": "red", "recall": 0.9}, "the test set, is too small"),
        ({"class_name": "red", "remove": True}, "has no threshold"),
    ],
)
def test_a_wrong_request_names_the_cure(fitted, options, message):
    with pytest.raises(VlsslError, match=message):
        vlssl.threshold(fitted, **options)


def test_the_examples_of_the_docs_run(project, blends, capsys):
    page = (Path(__file__).parents[2] / "docs/audit.md").read_text(encoding="utf-8")
    for name in ("today", "test"):
        shutil.copytree(blends, name)
    for code in re.findall(r"```python\n(.*?)```", page, re.DOTALL):
        exec(code.replace('"crack"', '"red"'), {"ask_a_person": truth})
    n_red = len(list(blends.glob("red/*")))
    assert f"{n_red} ({n_red} to {n_red})" in capsys.readouterr().out
    assert vlssl.threshold(project)[0].target == 0.8
