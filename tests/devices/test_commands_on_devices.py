"""Every command beside `train`, on the simulated devices."""

import json

import numpy as np
import pytest
from colours import loose_photos, teach
from fastapi.testclient import TestClient
from tiny import COLOURS, TIMM_VIT, write_photos

import vlssl
from vlssl.cli import app
from vlssl.web.access import Access
from vlssl.web.label.opening import open_session
from vlssl.web.serve.app import Limits, service


def command(*arguments):
    app([str(argument) for argument in arguments], standalone_mode=False)


def assert_predicts_as_on_the_cpu(device, folder, images):
    model = vlssl.load(folder)
    assert model.device == device.device
    found, expected = (
        [p.probabilities for p in own.predict(images)] for own in (model, vlssl.load(folder, "cpu"))
    )
    np.testing.assert_allclose(found, expected, atol=1e-4)


def test_the_commands_on_a_fitted_model(device, photos, siglip, vit, tmp_path):
    run = tmp_path / "run"
    command("fit", photos, "-o", run, "--encoder", siglip, "--encoder", vit)
    assert (run / "report.html").is_file()
    write_photos(photos, train=0, test=0, unlabelled=1, seed=1)
    assert vlssl.fit(run).device == device.device  # which builds its encoders for the new images
    assert_predicts_as_on_the_cpu(device, run, photos / "test")
    command("predict", run, photos / "test", "-o", tmp_path / "predictions.csv")
    assert len((tmp_path / "predictions.csv").read_text().splitlines()) == 1 + 6
    assert vlssl.evaluate(run, photos / "test").accuracy == 1
    assert len(vlssl.suggest(run, number=3)) == 3
    assert vlssl.export(run, arrays=tmp_path / "arrays.npz").images == 30
    program = TestClient(service(vlssl.load(run), "run", Access(), Limits()), "http://127.0.0.1")
    red = min((photos / "test/red").iterdir()).read_bytes()
    assert program.post("/predict", files={"files": ("a.png", red)}).json()[0]["label"] == "red"


@pytest.mark.parametrize("option", ["fast", "details", "small", "max_loss", "tune", "other", "multi_label"])
def test_each_kind_of_fit(device, photos, siglip, vit, tmp_path, option):
    options = {
        "details": {"encoders": [siglip, f"details:{vit}"]},
        "small": {"small": True, "student": vit, "student_size": 16},
        "max_loss": {"max_loss": 50, "student": vit, "student_size": 16},
        "tune": {"tune": True, "steps": 2},
        "other": {"other": "blue"},
    }.get(option, {option: True})
    vlssl.fit(photos, output=tmp_path / "run", **{"encoders": [siglip]} | options)
    assert_predicts_as_on_the_cpu(device, tmp_path / "run", photos / "test")
    if option == "multi_label":  # which has a report of its own, and no suggestions
        assert vlssl.report(tmp_path / "run").is_file()
    else:
        assert len(vlssl.suggest(tmp_path / "run", number=2)) == 2


def test_the_commands_on_a_trained_model(device, colour_photos, text_model, tmp_path):
    recipe = {"data": {"source": str(colour_photos), "labels_per_class": 2}, "encoder": TIMM_VIT}
    recipe |= {"guidance": "on", "text.model": text_model, "token_edits": "on", "history": "on"}
    recipe |= {"train": {"steps": 3, "batch_size": 4, "report": False}}
    run = vlssl.run_recipe(recipe, output=tmp_path / "run").folder
    assert vlssl.report(run).is_file()
    assert len(vlssl.suggest(run, number=3)) == 3
    assert_predicts_as_on_the_cpu(device, run, colour_photos / "test")


def test_export_leaves_the_callers_model_on_its_device(device, photos, vit, tmp_path):
    pytest.importorskip("onnxscript", reason="needs the onnx extra")
    model = vlssl.fit(photos, encoders=[vit])
    assert vlssl.export(model, onnx=True, output=tmp_path / "onnx").onnx.graph.is_file()
    assert {tensor.device for tensor in model.state_dict().values()} == {device.device}


def test_a_study(device, colour_photos, text_model, tmp_path, capsys):
    recipe = {"data": {"source": str(colour_photos), "labels_per_class": 2}, "encoder": TIMM_VIT}
    recipe |= {"text": {"model": text_model}, "train": {"steps": 2, "batch_size": 4, "workers": 0}}
    (tmp_path / "tiny.yaml").write_text(json.dumps(recipe))
    variants = {"labels only": {"method.name": "supervised"}, "taught": {"teacher": "on", "guidance": "on"}}
    study = {"recipe": str(tmp_path / "tiny.yaml"), "seeds": [0], "variants": variants}
    result = vlssl.run_study(study | {"figures": ["confusion", "similarity", "tokens"]}, output=tmp_path)
    assert {run.status for run in result.runs} == {"done"}
    assert "could not be drawn" not in capsys.readouterr().err


def test_a_labelling_session_learns_and_finishes(device, vit, tmp_path):
    session = open_session(str(loose_photos(tmp_path / "loose", 6)), tmp_path / "run", "auto", encoders=[vit])
    try:
        session.start()
        session.wait()
        session.add_classes(list(COLOURS))
        teach(session, 3)
        assert session.next()
        session.review()
        session.finish()
        session.wait()
        finish = session.status().finish
    finally:
        session.close()
    assert (finish.stage, finish.has_report) == ("done", True)
    assert vlssl.evaluate(tmp_path / "run", write_photos(tmp_path / "new") / "test").accuracy == 1
