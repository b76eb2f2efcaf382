import csv
import json

import numpy as np
import pytest
import torch
from fastapi.testclient import TestClient
from safetensors.torch import load_file
from tiny import VISION, save_model, write_photos

import vlssl
from vlssl import VlsslError
from vlssl.commands.fit import lessons, small
from vlssl.models.encoders import load_encoder
from vlssl.models.encoders.compact import compacted
from vlssl.web.access import Access
from vlssl.web.serve.app import Limits, service


def tiny_dinov2(folder):
    from transformers import Dinov2Config, Dinov2Model

    return save_model(folder, Dinov2Model, Dinov2Config(**VISION, layerscale_value=0.7))


@pytest.fixture(scope="module")
def run(tmp_path_factory, cli, siglip, vit):
    folder = tmp_path_factory.mktemp("small")
    write_photos(folder / "photos", train=3, test=2, unlabelled=6)
    options = ["--encoder", siglip, "--small", "--student", vit, "--student-size", 16]
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("VLSSL_CACHE", str(folder / "cache"))
        cli("fit", folder / "photos", "-o", folder / "run", *options)
    return folder / "run"


@pytest.mark.parametrize("kind", ["vit", "dinov2"])
def test_a_compact_encoder_gives_the_librarys_own_feature(kind, vit, tmp_path):
    original = load_encoder(vit if kind == "vit" else tiny_dinov2(tmp_path), image_size=24)
    pixels = torch.randint(256, (3, 3, 24, 24), generator=torch.Generator().manual_seed(1))
    features = compacted(original)(pixels)
    assert features.shape == (3, 4 * original.width)
    torch.testing.assert_close(features[:, : original.width], original(pixels), atol=5e-3, rtol=0)


def test_the_small_model_is_saved_in_halves_beside_its_probe_and_labels_the_pool(run, vit):
    model, weights = vlssl.load(run), load_file(run / "model/encoder_0/model.safetensors")
    assert [(each.name, each.preprocess.size) for each in model.encoders] == [(vit, 16)]
    assert {each.dtype for each in weights.values()} == {torch.float16}
    assert json.loads((run / "model/model.json").read_text())["format"] == 3
    assert vlssl.load(run / "probe").info == model.info["probe"]
    assert "The probe that taught it" in (run / "report.html").read_text(encoding="utf-8")
    with (run / "pool.csv").open(encoding="utf-8") as file:
        rows = {row["path"]: row for row in csv.DictReader(file)}
    predictions = model.predict(run.parent / "photos/train/unlabelled")
    assert len(predictions) == len(rows) == 18
    for each in predictions:
        assert each.label == rows[each.path]["label"]
        assert each.confidence == pytest.approx(float(rows[each.path]["confidence"]), abs=1e-3)
    assert vlssl.evaluate(run, run.parent / "photos/test").accuracy == model.info["test"]["accuracy"] == 1


def test_it_is_served_and_exported(run, tmp_path):
    model, photo = vlssl.load(run, "cpu"), min((run.parent / "photos/test/red").iterdir())
    (expected,) = model.predict(photo)
    with TestClient(service(model, "small", Access(), Limits()), "http://127.0.0.1") as client:
        (served,) = client.post("/predict", files={"files": photo.read_bytes()}).json()
    assert served["label"] == "red" and served["confidence"] == pytest.approx(expected.confidence, abs=1e-4)
    pytest.importorskip("onnxscript", reason="needs the onnx extra")
    from vlssl.commands.export.graph import export_onnx

    assert export_onnx(model, tmp_path / "onnx").difference < 1e-4


def test_without_a_test_set_the_cost_comes_from_images_that_nothing_learnt_from(
    tmp_path, vit, monkeypatch, capsys
):
    photos, taught = write_photos(tmp_path / "photos", train=4, test=0, unlabelled=20), []

    def distil(features, parts, chances, labels, inside, learner):
        taught.append((int((labels[inside] >= 0).sum()), int(inside.sum())))
        return original(features, parts, chances, labels, inside, learner)

    original = lessons.distil
    monkeypatch.setattr(lessons, "distil", distil)
    monkeypatch.setattr(
        "vlssl.probe.solvers.single_label.find_groups", lambda _, points, __: (np.arange(len(points)), False)
    )
    info = vlssl.fit(photos, encoders=[vit], small=True, student=vit, student_size=16).info
    whole, of_pool, folds = taught[0], taught[1:6], taught[6:]
    assert whole[0] == 12 and [labels for labels, _ in of_pool] == [12] * 5
    assert (
        sum(whole[1] - images for _, images in of_pool) == whole[1] - 12
    )  # each pool image is held out once
    assert [labels for labels, _ in folds] == [9] * 4
    assert info["estimate"]["images"] == info["probe"]["estimate"]["images"] == 12 and info["agreement"] == 1
    said = " ".join(capsys.readouterr().out.split())
    assert "keeps the accuracy on the 12 held-out labelled images" in said and "probe for 0%" in said


def test_a_project_remembers_it_until_it_is_turned_off(photos, vit, embedded, tmp_path, monkeypatch):
    out = tmp_path / "out"
    monkeypatch.setattr(small, "images_per_second", lambda *_: 1.0)  # which embeds a few images, to time them
    vlssl.fit(photos, output=out, encoders=[vit], small=True, student=vit, student_size=16)
    count = len(embedded)
    assert vlssl.fit(out).info["student"] == "small" and len(embedded) == count
    assert "student" not in vlssl.fit(out, small=False).info and not (out / "probe").exists()


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"tune": True}, "--no-small or --no-tune"),
        ({"steps": 3}, "--steps has no effect without --tune"),
        ({"multi_label": True}, "--small needs one class for each image"),
        ({"student_size": 30}, "Set --student-size to 32"),
        ({"student": "siglip"}, "is neither. Choose another --student"),
    ],
)
def test_bad_options_fail_before_any_embedding(photos, siglip, vit, embedded, options, words):
    options = options | {"student": siglip if "student" in options else vit}
    with pytest.raises(VlsslError, match=words):
        vlssl.fit(photos, encoders=[vit], small=True, **options)
    assert not embedded
