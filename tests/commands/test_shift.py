"""A foreign source, from `fit` to every place that speaks of it. Its images are darker, and striped."""

import re

import numpy as np
import pytest
from colours import colour_of, loose_photos, striped_photos
from fastapi.testclient import TestClient
from PIL import Image
from tiny import COLOURS, tiny_vit, write_photos

import vlssl
from vlssl import VlsslError
from vlssl.web.access import Access
from vlssl.web.label.opening import open_session
from vlssl.web.serve.app import Limits, service

pytestmark = pytest.mark.usefixtures("common_cache")


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Holds studio/ with 4 labels a class, phone/ with none, and the project run/."""
    folder = tmp_path_factory.mktemp("shift")
    write_photos(folder / "studio", train=4, test=0, unlabelled=20)
    phone = striped_photos(folder / "phone", 8)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("VLSSL_CACHE", str(folder / "cache"))
        options = {"encoders": tiny_vit(folder / "vit"), "unlabelled": phone, "batches": phone}
        vlssl.fit(folder / "studio", output=folder / "run", **options)
    return folder


def words(text):
    return " ".join(text.split())


def test_the_terminal_the_card_and_the_report_say_what_the_estimate_covers(cli, folder, tmp_path, capsys):
    cli("fit", folder / "run", "-o", tmp_path / "copy")
    shift = vlssl.load(tmp_path / "copy").info["shift"]
    assert (shift["images"], shift["share"], shift["tested"]) == (24, 0.25, 0)
    assert [(source["name"], source["labelled"]) for source in shift["sources"]] == [("phone", 0)]

    report = (tmp_path / "copy/report.html").read_text()
    for text in ("".join(capsys.readouterr()), (tmp_path / "copy/model/README.md").read_text(), report):
        assert "not covering the 24 images from another source" in words(text)
        assert "The estimate speaks only for the other images." in words(text)
    examples = re.findall(r'title="([^"]*)"', report.partition('id="shift"')[2].partition("</section>")[0])
    assert len(examples) == 12 and all("phone" in path for path in examples)
    assert "unlike those that measured it" in report


def test_a_pool_of_one_source_has_no_shift_and_a_wrong_batch_is_refused(folder, capsys):
    options = {"encoders": folder / "vit"}
    model = vlssl.fit(folder / "studio", batches=folder / "studio", **options)
    assert model.info["shift"] is None
    assert "--batch studio is treated like any other" in words(capsys.readouterr().out)
    assert model.predict(folder / "phone").drift().differs
    for batch, cure in (("phone", "--unlabelled too"), ("absent", "Check the path")):
        with pytest.raises(VlsslError, match=cure):
            vlssl.fit(folder / "studio", batches=folder / batch, **options)


def test_predict_and_serve_say_when_a_batch_differs(cli, folder, tmp_path, capsys):
    familiar = loose_photos(tmp_path / "familiar", 8)
    cli("predict", folder / "run", familiar)
    assert "may be much lower" not in words("".join(capsys.readouterr()))
    cli("predict", folder / "run", folder / "phone")
    assert "Of these 24 images, 24 are like the source" in words(capsys.readouterr().err)

    model = vlssl.load(folder / "run")
    client = TestClient(service(model, "run", Access(), Limits()), "http://127.0.0.1")
    assert client.get("/health").json()["drift"]["differs"] is None
    for images, expected in ((familiar, (24, 0, False)), (folder / "phone", (48, 24, True))):
        files = [("files", (file.name, file.read_bytes())) for file in images.iterdir()]
        answers = client.post("/predict", files=files).json()
        assert [row["label"] for row in answers] == [colour_of(row["path"]) for row in answers]
        drift = client.get("/health").json()["drift"]
        assert (drift["images"], drift["shifted"], drift["differs"]) == expected


def test_suggest_and_the_page_ask_about_the_source_first(folder):
    wanted = 2 * len(COLOURS)
    is_phone = ["phone" in pick.path for pick in vlssl.suggest(folder / "run", number=14)]
    assert is_phone == [True] * wanted + [False] * 8

    session = open_session(str(folder / "run"), None, "cpu")
    try:
        session.start()
        session.wait()
        assert session.status().shifted == 24
        assert all(card.file.startswith("phone") for card in session.next()[:wanted])
    finally:
        session.close()


def test_the_export_has_the_experts(folder, tmp_path):
    pytest.importorskip("onnxscript")
    import onnxruntime

    model = vlssl.load(folder / "run")
    vlssl.export(model, onnx=True, output=tmp_path / "onnx")
    files = sorted((folder / "phone").iterdir())
    pixels = np.stack([np.asarray(Image.open(file)) for file in files])
    (exported,) = onnxruntime.InferenceSession(tmp_path / "onnx/model.onnx").run(None, {"pixels": pixels})
    assert exported == pytest.approx(
        np.array([each.probabilities for each in model.predict(files)]), abs=1e-3
    )


def test_a_small_model_is_no_surer_of_the_source_than_its_teacher(folder):
    phone = folder / "phone"
    options = {"encoders": folder / "vit", "student": folder / "vit", "unlabelled": phone, "batches": phone}
    model = vlssl.fit(folder / "studio", small=True, **options)
    answers = model.predict(phone)
    assert answers.drift().shifted == 24
    expected = model.info["shift"]["sources"][0]["expected_accuracy"]
    assert np.mean([answer.confidence for answer in answers]) <= expected + 0.01


def test_a_multi_label_fit_says_what_its_estimate_covers(folder, tmp_path, capsys):
    phone = folder / "phone"
    options = {"encoders": folder / "vit", "unlabelled": phone, "batches": phone, "multi_label": True}
    model = vlssl.fit(folder / "studio", output=tmp_path / "run", **options)
    (source,) = model.info["shift"]["sources"]
    assert (source["images"], source["expected_accuracy"]) == (24, None)
    for text in ("".join(capsys.readouterr()), (tmp_path / "run/model/README.md").read_text()):
        assert "not covering the 24 images from another source" in words(text)
        assert "does not adapt to them" in words(text)
        assert "vlssl suggest" not in words(text)  # which refuses such a model


def test_the_sample_of_a_large_pool_keeps_a_named_batch_and_the_rest_is_counted(folder, tmp_path):
    write_photos(tmp_path / "studio", train=4, test=0, unlabelled=100)
    phone = folder / "phone"
    options = {"encoders": folder / "vit", "unlabelled": phone, "batches": phone, "max_pool": 56}
    shift = vlssl.fit(tmp_path / "studio", **options).info["shift"]
    assert shift["images"] >= 14  # a quarter of the sample, where chance would give 4
    assert shift["images"] + shift["beyond_sample"] == 24
