"""Programs that use a saved model as the docs show: predict, evaluate, report, export and serve."""

import csv
import gc
import json
import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from released.common import TOKEN, cli, read_json, read_rows, serving, write_rows

import vlssl

pytestmark = pytest.mark.usefixtures("model")

COLOURS = ["blue", "green", "red"]
COLUMNS = ["path", "label", "confidence", "guess", "error", "confirmed", "outsider", "outsider_score"]
FILES = ["more/more-b.png", "more/more-g.png", "more/more-r.png"]


def test_the_table_of_predictions(capsys):
    Path("more/z-broken.png").write_text("not a picture")
    capsys.readouterr()
    cli("predict colours/ more/")
    *rows, broken = csv.DictReader(capsys.readouterr().out.splitlines())
    assert list(broken) == COLUMNS
    assert [row["path"] for row in rows] == FILES
    for row, colour in zip(rows, COLOURS, strict=True):
        assert (row["label"], row["guess"], row["error"], row["confirmed"]) == (colour, colour, "", "no")
        assert 1 / 3 < float(row["confidence"]) <= 1
        assert row["outsider"] == ("yes" if float(row["outsider_score"]) > 2.5 else "no")
    assert broken["error"] and not broken["label"]


def test_top_k_and_min_confidence():
    cli("predict colours/model more/ -o predictions.csv --top-k 2 --min-confidence 1 --sort-into sorted")
    for row, colour in zip(read_rows("predictions.csv"), COLOURS, strict=True):
        assert (row["label"], row["guess"]) == ("", colour)
        assert row["guess_2"] in set(COLOURS) - {colour}
        assert float(row["confidence_2"]) < float(row["confidence"])
    assert len(list(Path("sorted/unlabelled").glob("*.png"))) == 3


@pytest.mark.parametrize("option", ["", "--link"])
def test_sorting_into_folders(option):
    cli(f"predict colours/ more/ --sort-into sorted {option}")
    for file, colour in zip(map(Path, FILES), COLOURS, strict=True):
        copy = Path("sorted", colour, file.name)
        assert copy.read_bytes() == file.read_bytes()
        assert copy.is_symlink() == bool(option)


def test_python_m_vlssl_is_the_command(monkeypatch):
    monkeypatch.setattr(gc, "set_threshold", lambda *_: None)  # which would outlast the test
    monkeypatch.setattr(sys, "argv", ["vlssl", "predict", "colours/", "more/", "-o", "predictions.csv"])
    with pytest.raises(SystemExit) as stop:
        runpy.run_module("vlssl", run_name="__main__")
    assert not stop.value.code
    assert [row["label"] for row in read_rows("predictions.csv")] == COLOURS


def test_predictions_in_python():
    model = vlssl.load("colours/")
    for result, file, colour in zip(model.stream("more/"), FILES, COLOURS, strict=True):
        assert isinstance(result, vlssl.Prediction)
        assert (result.path, result.label, result.error) == (file, colour, None)
        assert result.confidence == pytest.approx(result.probabilities[model.classes.index(colour)])
        assert result.outsider is (result.outsider_score > 2.5)
        assert list(result.to_dict()) == COLUMNS

    predictions = model.predict("more/")
    table = predictions.to_frame(top_k=2, probabilities=True)
    assert list(table.label) == COLOURS
    assert {*COLUMNS, "guess_2", "confidence_2", "probability_red"} <= set(table.columns)
    assert table.outsider.tolist() == [prediction.outsider for prediction in predictions]
    entry = json.loads(predictions.to_json(min_confidence=1, probabilities=True))[0]
    assert (entry["label"], entry["guess"], list(entry["probabilities"])) == (None, "blue", COLOURS)


def test_evaluate():
    labels = ["blue", "green", "green"]
    write_rows(
        "truth.csv", [{"path": file, "label": label} for file, label in zip(FILES, labels, strict=True)]
    )
    scores = vlssl.evaluate("colours/", "truth.csv")
    assert (scores.images, scores.accuracy, scores.balanced_accuracy) == pytest.approx((3, 2 / 3, 0.75))
    assert (scores.recall, scores.counts) == ({"blue": 1, "green": 0.5}, {"blue": 1, "green": 2})
    assert [tuple(confusion) for confusion in scores.confusions] == [("green", "red", 1)]

    cli("evaluate colours/ truth.csv -o scores.json")
    for figures in (read_json("scores.json"), scores.as_json()):
        assert {"images", "accuracy", "balanced_accuracy", "counts", "confusions"} <= figures.keys()
        assert figures["recall"] == scores.recall


def test_the_report_is_one_page_without_a_script():
    assert vlssl.report("colours/").resolve() == Path("colours/report.html").resolve()
    cli("report colours/model -o elsewhere.html --data photos --sample 20")
    for file in ("colours/report.html", "elsewhere.html"):
        page = Path(file).read_text(encoding="utf-8")
        assert "data:image/" in page
        assert "<script" not in page


def test_arrays(model):
    cli("export colours/ --arrays colours.npz")
    arrays = np.load("colours.npz")
    given = arrays["labels"] >= 0
    folders = [Path(path).parent.name for path in arrays["paths"][given]]
    assert arrays["classes"][arrays["labels"][given]].tolist() == folders
    assert (given.sum(), set(arrays["splits"]), arrays["format"]) == (12, {"train"}, 1)
    assert np.square(arrays["features"]).sum(1) == pytest.approx([1] * 34, abs=0.01)
    wanted = model.predict([str(arrays["paths"][0])])[0].probabilities
    assert arrays["probabilities"][0] == pytest.approx(wanted, abs=1e-3)

    result = vlssl.export(model, arrays="more.npz", data="more/")
    assert (result.arrays.name, result.images, result.onnx) == ("more.npz", 3, None)


def test_onnx(model):
    onnxruntime = pytest.importorskip("onnxruntime")
    exported = vlssl.export("colours/", onnx=True).onnx
    assert exported.difference < 0.001

    folder = Path("colours/model/onnx")
    description = json.loads((folder / "classifier.json").read_text())
    image, pixels = Image.open(FILES[2]).convert("RGB"), {}
    for wanted in description["inputs"]:
        size, short = wanted["size"], wanted["resize"]  # without a short side, squash
        width, height = [short * side // min(image.size) for side in image.size] if short else (size, size)
        resized = image.resize((width, height), Image.Resampling[wanted["interpolation"].upper()])
        left, top = (width - size) // 2, (height - size) // 2
        pixels[wanted["name"]] = np.asarray(resized.crop((left, top, left + size, top + size)))[None]
    (probabilities,) = onnxruntime.InferenceSession(folder / "model.onnx").run(["probabilities"], pixels)[0]
    assert description["classes"] == COLOURS
    assert probabilities == pytest.approx(model.predict(FILES[2:])[0].probabilities, abs=1e-3)

    assert exported.graph.samefile(folder / "model.onnx")
    assert exported.script.samefile(folder / "classify.py")
    assert "red" in subprocess.check_output([sys.executable, exported.script, FILES[2]], text=True).split()


def test_the_service(model):
    uploads = [("files", (Path(file).name, Path(file).read_bytes())) for file in FILES]
    with serving("serve colours/ --max-megabytes 1 --max-megapixels 5 --max-waiting 8", token=None) as client:
        answer = client.post("/predict", files=[*uploads, ("files", ("broken.png", b"not a picture"))])
        *entries, broken = answer.raise_for_status().json()
        assert list(broken) == COLUMNS
        assert broken["error"] and broken["label"] is None
        for entry, prediction in zip(entries, model.predict(FILES), strict=True):
            assert (entry["path"], entry["label"]) == (Path(prediction.path).name, prediction.label)
            assert entry["confidence"] == pytest.approx(prediction.confidence, abs=1e-3)
            assert entry["outsider"] is prediction.outsider

        entry = client.post("/predict?top_k=2&min_confidence=1&probabilities=true", files=uploads).json()[0]
        assert (entry["label"], entry["guess"], list(entry["probabilities"])) == (None, "blue", COLOURS)
        assert "guess_2" in entry

        health = client.get("/health").json()
        assert {"status", "version", "model", "limits"} <= health.keys()
        assert (health["classes"], health["waiting"]) == (COLOURS, 0)
        assert client.get("/").headers["content-type"].startswith("text/html")
        assert client.get("/openapi.json").json()["openapi"].startswith("3.1")

        too_large = client.post("/predict", files=[("files", ("large.png", bytes(1_100_000)))])
        assert (too_large.status_code, list(too_large.json())) == (413, ["error"])


def test_the_service_asks_for_its_token():
    with serving("serve colours/", token=TOKEN) as client:
        assert client.get("/health").status_code == 200
        del client.headers["Authorization"]
        assert client.get("/health").status_code == 401
