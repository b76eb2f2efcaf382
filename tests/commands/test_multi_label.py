import csv
import io
import json
import runpy
import shutil
from contextlib import redirect_stdout
from itertools import compress, product
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
from PIL import Image
from released.common import write_rows
from tiny import COLOURS

import vlssl
from vlssl.data.label_sets import format_label_set
from vlssl.evaluation.folds import group_folds
from vlssl.models.task import MultiLabel

CLASSES = sorted(COLOURS)


def rows(path):
    with open(path, newline="") as file:
        return list(csv.DictReader(file))


def truth(path):
    return tuple(compress(CLASSES, map(int, Path(path).stem[-3:])))


@pytest.fixture(scope="module")
def lights(tmp_path_factory):
    """Every mixture of three coloured lights, named by its bits: 3 labelled, 2 not, and 1 to test."""
    folder, rng, lines = tmp_path_factory.mktemp("lights"), np.random.default_rng(0), ["path,tags,split"]
    for number, bits in product(range(6), product((0, 1), repeat=3)):
        name = f"{number}-{''.join(map(str, bits))}.png"
        pixels = rng.normal(60 + 130 * np.array(bits[::-1]), 10, (32, 32, 3))
        Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(folder / name)
        cell = "" if number in (3, 4) else format_label_set(truth(name))
        lines.append(f"{name},{cell},{'test' if number == 5 else ''}")
    (folder / "labels.csv").write_text("\n".join(lines))
    return folder


@pytest.fixture(scope="module")
def fitted(cli, lights, siglip, tmp_path_factory):
    folder = tmp_path_factory.mktemp("tagged")
    with pytest.MonkeyPatch.context() as patch, redirect_stdout(io.StringIO()) as said:
        patch.setenv("VLSSL_CACHE", str(folder / "cache"))
        cli("fit", lights / "labels.csv", "-o", folder / "run", "--multi-label", "--encoder", siglip)
    return folder / "run", " ".join(said.getvalue().split())


def test_fit_says_the_precision_and_labels_the_pool(fitted):
    run, said = fitted
    assert "On 8 test images" in said and "mean average precision 100.0%" in said and "labels only" in said
    pool = rows(run / "pool.csv")
    assert len(pool) == 16 and all(row["label"] == format_label_set(truth(row["path"])) for row in pool)
    assert {row["label"] for row in pool} >= {"none", "blue; green; red"}
    page = (run / "report.html").read_text()
    assert "Mean average precision" in page and "Threshold" in page and "Balanced" not in page
    assert "| This model | 100.0% |" in (run / "model/README.md").read_text()


def test_predict_python_and_the_pool_agree(cli, fitted, lights, tmp_path):
    run, _ = fitted
    (broken := tmp_path / "broken.png").write_text("no picture")
    for _ in range(2):  # an untouched table is replaced
        cli("predict", run, lights, broken, "-o", tmp_path / "p.csv", "--sort-into", tmp_path / "sorted")
    *table, failed = rows(tmp_path / "p.csv")
    assert failed["error"] and failed["probability_red"] == ""
    by_path, model = {row["path"]: row for row in table}, vlssl.load(run)
    for row in rows(run / "pool.csv"):
        (result,) = model.predict(row["path"])
        assert list(row) == list(failed) and result.labels == truth(row["path"])
        assert result.label == by_path[row["path"]]["label"] and result.to_dict()["labels"] == list(
            result.labels
        )
        for source in (row, by_path[row["path"]]):
            scores = [float(source[f"probability_{name}"]) for name in CLASSES]
            assert scores == pytest.approx(result.probabilities, abs=2e-4)
        sure = [
            p if name in result.labels else 1 - p
            for name, p in zip(CLASSES, result.probabilities, strict=True)
        ]
        assert result.confidence == pytest.approx(np.prod(sure))
    sorted_again = vlssl.inspect(tmp_path / "sorted", multi_label=True, accept_guesses=True).images
    assert len(sorted_again) == 48 and all(image.labels == truth(image.path) for image in sorted_again)

    (tmp_path / "p.csv").write_text((tmp_path / "p.csv").read_text().replace(",none,", ",red,", 1))
    with pytest.raises(vlssl.VlsslError, match="may hold your work"):
        cli("predict", run, lights, "-o", tmp_path / "p.csv")


def test_evaluate_gives_the_figures_of_the_fit(cli, fitted, lights, tmp_path, capsys):
    run, _ = fitted
    for _ in range(2):
        cli("evaluate", run, lights / "labels.csv", "-o", tmp_path / "s.json")
    assert "Mean average precision 100.0% on 8 images" in capsys.readouterr().out
    stored = json.loads((run / "summary.json").read_text())["multi_label"]["test"]["model"]
    assert json.loads((tmp_path / "s.json").read_text()) == {"format": 1, **stored}


def test_corrections_in_the_pool_come_back_as_labels(fitted, lights, siglip, tmp_path):
    first, second, *others = rows(fitted[0] / "pool.csv")
    with open(tmp_path / "checked.csv", "w", newline="") as file:
        writer = csv.DictWriter(file, first)
        writer.writeheader()
        writer.writerows([first | {"confirmed": "yes"}, second | {"label": "red; blue"}, *others])
    found = vlssl.inspect(lights / "labels.csv", multi_label=True, labels=[tmp_path / "checked.csv"])
    labels = {image.path: image.labels for image in found.images}
    assert (labels[first["path"]], labels[second["path"]], found.unlabelled) == ((), ("blue", "red"), 14)

    shutil.copytree(fitted[0], tmp_path / "run")
    again = vlssl.fit(tmp_path / "run", labels=tmp_path / "checked.csv")
    assert again.multi_label and again.info["labelled"] == 26


def test_without_a_test_set_the_precision_is_cross_validated(lights, vit, capsys):
    pairs = [(path, truth(path)) for path in sorted(lights.glob("[01]*.png"))]
    estimate = vlssl.fit(pairs, multi_label=True, encoders=[vit]).info["multi_label"]["estimate"]
    assert estimate["model"]["images"] == 16 and estimate["names_only"] is None
    assert estimate["interval"][0] <= estimate["model"]["mean_average_precision"] <= estimate["interval"][1]
    assert "by cross-validation" in capsys.readouterr().out


def test_the_estimate_keeps_the_users_groups_together(lights, vit, tmp_path):
    lines = [
        f"{path},{format_label_set(truth(path))},{path.stem[-3:]}"
        for path in sorted(lights.glob("[01]*.png"))
    ]
    (tmp_path / "t.csv").write_text("\n".join(["path,tags,mixture", *lines]))
    with mock.patch("vlssl.probe.solvers.multi_label.group_folds", wraps=group_folds) as spy:
        vlssl.fit(tmp_path / "t.csv", multi_label=True, group_column="mixture", encoders=[vit])
    parts = list(group_folds(*spy.call_args.args))
    assert len(parts) == 5 and not any(set(kept % 8) & set(held % 8) for kept, held in parts)


def test_the_service_gives_the_labels(fitted, lights):
    from fastapi.testclient import TestClient

    from vlssl.web.access import Access
    from vlssl.web.serve.app import Limits, service

    with TestClient(service(vlssl.load(fitted[0]), "run", Access(), Limits()), "http://127.0.0.1") as client:
        files = [("files", ("a.png", (lights / "5-101.png").read_bytes())), ("files", ("b.png", b"text"))]
        good, bad = client.post("/predict", files=files).json()
    assert (good["labels"], bad["labels"]) == (["blue", "red"], None) and list(good) == list(bad)


def test_test_labels_do_not_reach_the_model(fitted, lights, siglip):
    tested = [(path, ["red"]) for path in sorted(lights.glob("5*.png"))]
    other = vlssl.fit(lights / "labels.csv", test=tested, multi_label=True, encoders=[siglip])
    model, image = vlssl.load(fitted[0]), tested[3][0]
    assert other.thresholds == model.thresholds
    assert other.predict(image)[0].probabilities == pytest.approx(
        model.predict(image)[0].probabilities, abs=1e-4
    )


def test_exports(cli, fitted, lights, tmp_path, capsys, monkeypatch):
    run, _ = fitted
    cli("export", run, "--onnx", "-o", tmp_path / "onnx", "--arrays", tmp_path / "a.npz")
    capsys.readouterr()
    paths = [str(lights / name) for name in ("5-000.png", "5-101.png")]
    monkeypatch.setattr("sys.argv", ["classify.py", *paths])
    script = runpy.run_path(str(tmp_path / "onnx/classify.py"))
    assert script["main"]() == 0
    assert [line.split("\t")[1::2] for line in capsys.readouterr().out.splitlines()] == [[], ["blue", "red"]]
    expected = [result.probabilities for result in vlssl.load(run).predict(paths)]
    np.testing.assert_allclose(script["Classifier"]().probabilities(paths), expected, atol=1e-4)
    arrays = np.load(tmp_path / "a.npz")
    labels = {
        Path(path).stem: row.tolist() for path, row in zip(arrays["paths"], arrays["labels"], strict=True)
    }
    assert [labels[name] for name in ("0-101", "0-000", "3-101")] == [[1, 0, 1], [0, 0, 0], [-1, -1, -1]]


def test_the_task_is_stored_and_must_fit_the_classes(fitted, tmp_path):
    model, manifest = vlssl.load(fitted[0]), json.loads((fitted[0] / "model/model.json").read_text())
    assert manifest["task"] == {"kind": "multi-label", "thresholds": model.thresholds}
    assert model.info["task"] == "multi-label"
    model.task = MultiLabel((0.5,))
    model.save(tmp_path / "odd")
    with pytest.raises(vlssl.VlsslError, match="thresholds do not fit"):
        vlssl.load(tmp_path / "odd")


def test_what_cannot_serve_several_labels_says_so(cli, fitted, lights):
    with pytest.raises(vlssl.VlsslError, match="cannot go with --multi-label"):
        vlssl.fit(lights, multi_label=True, tune=True)
    with pytest.raises(vlssl.VlsslError, match="this model gives several"):
        vlssl.suggest(fitted[0])
    with pytest.raises(vlssl.VlsslError, match="Leave out --top-k"):
        cli("predict", fitted[0], lights, "--top-k", 2)


def test_an_audit_takes_several_classes_an_image(cli, fitted, tmp_path, capsys):
    run = shutil.copytree(fitted[0], tmp_path / "run")
    cli("audit", run, "-n", 8)
    assert "with ; between: blue, green, red" in " ".join(capsys.readouterr().out.split())
    audit, sheet = vlssl.audit(run), run / "audits/audit-1/sheet.csv"
    cells = [format_label_set(truth(item.path)) for item in audit.items()]
    cells[:4] = [cell.upper().replace(";", ",") for cell in cells[:4]]
    write_rows(
        sheet, [row | {"label": cell} for row, cell in zip(rows(sheet), ["skip", *cells[1:]], strict=True)]
    )
    cli("audit", run, "--width", "5%")
    assert [item.label for item in audit.items()] == [None, *(truth(each.path) for each in audit.items()[1:])]

    audit.enlarge(8)
    audit.record({item.id: list(truth(item.path)) for item in audit.items()})
    red = next(item for item in audit.items() if item.label == ("red",))
    audit.record({red.id: "none"})
    assert audit.read_sheet(audit.to_frame()) == 0
    results = audit.results()
    assert [row.count.high for row in results.classes] == [8, 8, 7] and results.accuracy.low == 15 / 16
    assert (results["red"].precision.value, results["red"].recall.value) == (7 / 8, 1)
    assert vlssl.threshold(run, class_name="red", recall=0.5, save=False)[0].evidence.place == "audit-1"
    assert audit.release() == 16 and vlssl.fit(run).info["labelled"] == 24 + 16


def test_a_threshold_leaves_an_images_classes_for_review(fitted, lights, tmp_path):
    pytest.importorskip("onnxscript", reason="needs the onnx extra")
    run = shutil.copytree(fitted[0], tmp_path / "run")
    (chosen,) = vlssl.threshold(run, class_name="red", precision=0.4)
    assert chosen.evidence.kind == "test" and chosen.after.precision == 1
    model = vlssl.load(run)
    model.class_thresholds = [chosen.lapsed()]
    predictions = model.predict(sorted(lights.glob("5-*.png")))
    for each in predictions:
        classes = truth(each.path)
        assert (each.review, each.guess) == ("red" in classes, format_label_set(classes))
        assert each.labels == (None if each.review else classes)
    script = vlssl.export(model, onnx=True, output=tmp_path / "onnx").onnx.script
    exported = runpy.run_path(str(script))["Classifier"](script.parent)
    for each, row in zip(
        predictions, exported.probabilities([each.path for each in predictions]), strict=True
    ):
        assert exported.needs_review(row) == each.review
        assert tuple(CLASSES[index] for index in exported.chosen(row)) == (each.labels or ())
