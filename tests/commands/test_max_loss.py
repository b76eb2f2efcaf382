"""`fit --max-loss`, and its cascade in every command."""

import csv
import json
import shutil
from contextlib import redirect_stdout
from importlib.util import module_from_spec, spec_from_file_location
from io import StringIO

import numpy as np
import pytest
from fastapi.testclient import TestClient
from PIL import Image
from tiny import COLOURS
from tiny import write_photos as write_photos_of_colours

import vlssl
from vlssl import VlsslError
from vlssl.models.fast import fast_arithmetic
from vlssl.web.access import Access
from vlssl.web.serve.app import Limits, service

STRIPED = ("across", "down")


def picture(name, rng):
    """A colour, or stripes one pixel wide, which the student cannot see at half the size."""
    pixels = np.full((32, 32, 3), COLOURS.get(name, 128), float)
    if name in STRIPED:
        stripes = np.tile([-120, 120], (32, 16)) * np.hanning(32)  # an edge would survive the resizing
        pixels += (stripes if name == "down" else stripes.T)[..., None]
    return Image.fromarray(rng.normal(pixels, 15).clip(0, 255).astype(np.uint8))


def write_photos(folder):
    """Three quarters of the pool are colours. A file's name begins with its class."""
    rng = np.random.default_rng(0)
    for name in (*COLOURS, *STRIPED):
        counts = {f"train/{name}": 4, f"test/{name}": 3, "train/unlabelled": 15 if name in STRIPED else 30}
        for part, count in counts.items():
            (folder / part).mkdir(parents=True, exist_ok=True)
            for number in range(count):
                picture(name, rng).save(folder / part / f"{name}-{number}.png")
    return folder


def rows_of(table):
    with table.open(encoding="utf-8-sig") as file:
        return {row["path"]: row for row in csv.DictReader(file)}


@pytest.fixture(scope="module", autouse=True)
def tiny_encoders():
    """Their arithmetic would cost less than decoding, and every picture of a class would pass for a burst."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("vlssl.features.timing.OVERHEAD_OPERATIONS", 0)
        patch.setattr(
            "vlssl.probe.solvers.single_label.find_groups",
            lambda _, points, __: (np.arange(len(points)), False),
        )
        yield


@pytest.fixture(scope="module")
def fitted_cascade(tmp_path_factory, cli, vit):
    folder = tmp_path_factory.mktemp("cascade")
    options = ["--encoder", vit, "--max-loss", 1.5, "--student", vit, "--student-size", 16]
    with pytest.MonkeyPatch.context() as patch, redirect_stdout(StringIO()) as said:
        patch.setenv("VLSSL_CACHE", str(folder / "cache"))
        cli("fit", write_photos(folder / "photos"), "-o", folder / "run", *options)
    return folder, " ".join(said.getvalue().split())


@pytest.fixture
def run(fitted_cascade, monkeypatch):
    monkeypatch.setenv("VLSSL_CACHE", str(fitted_cascade[0] / "cache"))
    return fitted_cascade[0] / "run"


def test_fit_says_what_it_chose_and_what_that_gains_and_costs(fitted_cascade, run):
    said, model = fitted_cascade[1], vlssl.load(run)
    chosen = model.info["fast"]
    assert [(stage["image_sizes"], stage["is_probe"]) for stage in chosen["stages"]] == [
        ([16], False),
        ([32], True),
    ]
    assert 0.5 <= chosen["stages"][0]["share"] <= 0.8 and chosen["expected_loss"] <= 1.5
    for words in (
        "within 1.5 points of the probe is a cascade",
        "120 held-out images",
        "times as fast",
        "Each candidate on its own",
    ):
        assert words in said
    for file in ("report.html", "model/README.md"):
        assert "is a cascade" in (run / file).read_text(encoding="utf-8")
    is_cheap = fast_arithmetic(model.encoders[0]) is not None
    assert [stage.fast for stage in model.stages] == [is_cheap] * 2 and not vlssl.load(run / "probe").fast


def test_only_the_hard_images_reach_the_probe(run, embedded):
    model, files = vlssl.load(run), sorted((run.parent / "photos/test").rglob("*.png"))
    predictions = model.predict([Image.open(file) for file in files])
    assert [each.label for each in predictions] == [file.parent.name for file in files]
    stages = np.array([each.stage for each in predictions])
    is_striped = np.array([file.parent.name in STRIPED for file in files])
    assert stages[is_striped].mean() > 0.8 and stages[~is_striped].mean() < 0.4
    assert len(embedded) == len(files) + stages.sum()

    alone = model.stages[1].predict(files)
    for each, by_probe in zip(predictions, alone, strict=True):
        assert np.allclose(each.probabilities, by_probe.probabilities, atol=1e-5) or each.stage == 0
    noise = np.random.default_rng(0).integers(2, size=(32, 32, 1), dtype=np.uint8) * np.uint8([255, 0, 255])
    missing, outsider = model.predict([run / "missing.png", noise])
    assert missing.error and outsider.stage == 1


def test_every_command_gives_the_same_answers(run, cli, embedded, tmp_path):
    photos, model = run.parent / "photos", vlssl.load(run)
    cli("predict", run, photos / "train/unlabelled", "-o", tmp_path / "table.csv")
    predicted, pool = rows_of(tmp_path / "table.csv"), rows_of(run / "pool.csv")
    assert len(pool) == 120 and predicted.keys() == pool.keys()
    for path, row in pool.items():
        assert predicted[path]["label"] == row["label"]
        assert float(predicted[path]["confidence"]) == pytest.approx(float(row["confidence"]), abs=1e-3)
    assert vlssl.evaluate(run, photos / "test").accuracy == model.info["test"]["accuracy"] == 1
    assert len(vlssl.suggest(run, number=3)) == 3
    vlssl.export(run, arrays=tmp_path / "arrays.npz")
    arrays = np.load(tmp_path / "arrays.npz")
    is_test = arrays["splits"] == "test"
    assert (arrays["probabilities"].argmax(1) == arrays["labels"])[is_test].all()
    assert not embedded  # as the fit has left every stage's features in the cache

    photo = photos / "test/down/down-0.png"
    (expected,) = model.predict(photo)
    with TestClient(service(model, "fast", Access(), Limits()), "http://127.0.0.1") as client:
        (served,) = client.post("/predict", files={"files": photo.read_bytes()}).json()
    assert expected.stage == 1 and served["confidence"] == pytest.approx(expected.confidence, abs=1e-4)
    np.testing.assert_array_equal(model.heatmap(photo).values, model.stages[1].heatmap(photo).values)


def test_the_export_is_one_graph_that_passes_images_on(run, tmp_path):
    pytest.importorskip("onnxscript", reason="needs the onnx extra")
    model = vlssl.load(run, "cpu")
    vlssl.threshold(model, run.parent / "photos/test", class_name=model.classes[0], recall=0.3)
    exported = vlssl.export(model, onnx=True, output=tmp_path / "onnx").onnx
    spec = spec_from_file_location("classify", exported.script)
    script = module_from_spec(spec)
    spec.loader.exec_module(script)
    classifier = script.Classifier(tmp_path / "onnx")
    outputs = [output.name for output in classifier.session.get_outputs()]
    assert outputs == ["probabilities", "predictions", "review"]

    for stage in model.stages:
        stage.fast = False  # the graph is in float32
    files = sorted((run.parent / "photos/test").rglob("*.png"))
    predictions = model.predict(files)
    for stages in ({0}, {1}, {0, 1}):
        chosen = [each for each in predictions if each.stage in stages]
        found = classifier.probabilities([each.path for each in chosen])
        np.testing.assert_allclose(found, [each.probabilities for each in chosen], atol=1e-3)


def test_a_project_remembers_it_and_a_refit_rewrites_no_weights(run, tmp_path):
    project = tmp_path / "run"
    shutil.copytree(run, project)
    weights = [f"{folder}/encoder_0/model.safetensors" for folder in ("model", "model/fallback", "probe")]
    vlssl.fit(project)
    before = [(project / name).stat().st_ino for name in weights]
    assert len(vlssl.fit(project).stages) == 2
    assert [(project / name).stat().st_ino for name in weights] == before and len(set(before)) == 3

    assert "fast" not in vlssl.fit(project, max_loss=0).info
    assert not (project / "probe").exists() and not (project / "model/fallback").exists()


def test_without_a_test_set_the_cascade_is_cross_validated(run, vit):
    options = {"encoders": vit, "max_loss": 1.5, "student": vit, "student_size": 16}
    cascade = vlssl.fit(run.parent / "photos/train", **options)
    small = vlssl.fit(run.parent / "photos/train", **options | {"max_loss": 30})
    assert (len(cascade.stages), len(small.stages)) == (2, 1)
    assert cascade.info["estimate"]["accuracy"] >= 0.95 > small.info["estimate"]["accuracy"]


def test_easy_images_get_a_still_smaller_size_and_the_probe_answers_by_name(
    siglip, tiny_student, cli, capsys, tmp_path
):
    photos = write_photos_of_colours(tmp_path / "photos", train=4, test=2, unlabelled=30)
    model = vlssl.fit(photos, encoders=siglip, max_loss=5, output=tmp_path / "run")
    judged = model.info["fast"]["candidates"]
    assert [(each["image_sizes"][0], each["is_aligned"]) for each in judged[:-1]] == [
        (8, False),
        (16, False),
        (16, True),
    ]
    assert [stage.encoders[0].preprocess.size for stage in model.stages] == [8]
    assert model.info["test"]["accuracy"] == 1 and "text-aligned" in capsys.readouterr().out

    for name in ("run", "run/probe"):
        cli(
            "predict",
            tmp_path / name,
            photos / "test",
            "--classes",
            "red,pink",
            "-o",
            tmp_path / f"{name}.csv",
        )
    assert rows_of(tmp_path / "run.csv") == rows_of(tmp_path / "run/probe.csv")
    assert "the slower probe" in " ".join(capsys.readouterr().err.split())


def test_a_cascades_last_stage_is_asked_by_name(run, siglip, vit):
    photos = run.parent / "photos"
    model = vlssl.fit(photos, encoders=siglip, max_loss=1.5, student=vit, student_size=16)
    assert len(model.stages) == 2
    last, files = model.stages[1], photos / "test/red"
    np.testing.assert_array_equal(model.embed(files), last.embed(files))
    np.testing.assert_array_equal(model.embed_text("pink"), last.embed_text("pink"))
    found, expected = (each.predict(files, classes="red,pink")[0] for each in (model, last))
    np.testing.assert_array_equal(found.probabilities, expected.probabilities)


def test_a_few_images_prove_no_student(photos, vit):
    model = vlssl.fit(photos, encoders=vit, max_loss=1, student=vit, student_size=16)
    assert [stage["is_probe"] for stage in model.info["fast"]["stages"]] == [True] and not model.fallback


@pytest.mark.parametrize("damage", ["folder", "threshold", "classes"])
def test_a_damaged_cascade_is_refused(run, tmp_path, damage):
    folder = shutil.copytree(run / "model", tmp_path / "model")
    manifest = json.loads((folder / "model.json").read_text())
    if damage == "folder":
        shutil.rmtree(folder / "fallback")
    changes = {"threshold": {"fallback": {"threshold": 7}}, "classes": {"classes": list("abcde")}}
    (folder / "model.json").write_text(json.dumps(manifest | changes.get(damage, {})))
    with pytest.raises(VlsslError, match="is damaged"):
        vlssl.load(folder)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"small": True}, "--no-small or --max-loss 0"),
        ({"tune": True}, "--no-tune or --max-loss 0"),
        ({"multi_label": True}, "--max-loss needs one class for each image"),
        ({"max_loss": -1}, "--max-loss cannot be -1"),
        ({"max_loss": float("nan")}, "--max-loss cannot be nan"),
    ],
)
def test_bad_options_fail_before_any_embedding(photos, vit, embedded, options, words):
    with pytest.raises(VlsslError, match=words):
        vlssl.fit(photos, encoders=vit, **{"max_loss": 1} | options)
    assert not embedded
