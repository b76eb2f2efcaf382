import base64
import html
import json
import os
import re
import shutil
import subprocess
from dataclasses import replace
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
import torch
from PIL import Image
from safetensors.numpy import save_file
from tiny import write_photos

import vlssl
from vlssl import VlsslError
from vlssl.data.collection import Data, ImageSet, Skipped
from vlssl.data.stores import Memory
from vlssl.evaluation.scores import scores
from vlssl.evaluation.summary import Summary
from vlssl.models.heads import LinearHead
from vlssl.probe.pipeline import ProbeOptions, embed_class_names
from vlssl.probe.solvers.label_errors import LabelError
from vlssl.project.label_errors import label_errors_entry
from vlssl.project.saved_model import (
    SavedModel,
    as_saved_model,
    model_data,
    name_embeddings,
    open_saved_model,
)
from vlssl.readers.reading import read_data
from vlssl.reports import findings, page
from vlssl.reports.figures import confusion_figure, cosines, curve_figure, token_importance
from vlssl.reports.matrix import confusions, matrix_svg


def section(path, name):
    found = re.search(f'<section id="{name}">(.*?)</section>', path.read_text(encoding="utf-8"), re.DOTALL)
    return found and found[1]


def pictured(path, name):
    return [Path(html.unescape(title)) for title in re.findall(r'title="(.*?)"', section(path, name))]


def cells(text):
    rows = re.findall(r"<tr.*?</tr>", text, re.DOTALL)
    return [re.sub(r"<.*?>", " ", row).split() for row in rows]


def test_a_sample_of_everything_keeps_the_order_in_which_suspects_were_noted(fitted):
    data = model_data(open_saved_model(fitted))
    data = replace(data, train=data.train.subset(np.argsort(data.train.labels)))  # the pool comes first
    suspects, whole = [LabelError(3, 1, 0.9)], page.training_sample(data.train, len(data.train))
    assert (
        page.stored_label_errors(label_errors_entry(suspects, data), replace(data, train=whole)) == suspects
    )


def test_a_fit_ends_with_its_report(fitted):
    report, summary = fitted / "report.html", json.loads((fitted / "summary.json").read_text())
    shown = [row[-2] for row in cells(section(report, "accuracy"))[1:]]
    assert shown == [f"{summary[key]['accuracy']:.1%}" for key in ("test", "names_only", "labels_only")]
    rows = {row[0]: row[3:] for row in cells(section(report, "classes"))[1:]}
    assert rows == {"red": ["3", "5", "6"], "green": ["3", "6", "6"], "blue": ["3", "7", "6"]}
    precisions = {row[0]: row[2] for row in cells(section(report, "classes"))[1:]}
    assert precisions == {name: f"{value:.1%}" for name, value in summary["test"]["precision"].items()}
    assert pictured(report, "suspects")[0].name == "wrong.png"
    assert {path.parent.name for path in pictured(report, "outsiders")} == {"unlabelled"}
    pool = [line.split(",") for line in (fitted / "pool.csv").read_text().splitlines()[1:]]
    confidence = {Path(path): float(value) for path, label, value, *_ in pool if label}
    assert [confidence[path] for path in pictured(report, "uncertain")] == sorted(confidence.values())[:12]
    assert "&lt;b&gt;broken.png" in section(report, "skipped")


def test_a_probe_keeps_the_embeddings_of_its_names(fitted, flawed_photos, encoders):
    expected = embed_class_names(read_data(flawed_photos), ProbeOptions(encoders[1::2]))
    model = vlssl.fit(flawed_photos / "train/unlabelled", classes="blue,green,red", encoders=encoders[1::2])
    found = name_embeddings(as_saved_model(model))
    assert found[1] is None
    assert np.diag(cosines(np.vstack([found[0], expected[0]])), 3) == pytest.approx(1, abs=1e-4)


def test_examples_are_the_pairs_own_mistakes(cli, encoders, tmp_path):
    flawed_photos = write_photos(tmp_path / "photos", train=3, unlabelled=4)
    shutil.move(min((flawed_photos / "test/red").iterdir()), flawed_photos / "test/green/really-red.png")
    cli("fit", flawed_photos, "-o", tmp_path / "run", "--max-pool", 5, *encoders)
    report = tmp_path / "run/report.html"
    assert "1 of 4 images" in section(report, "confusions")
    assert pictured(report, "confusions")[0].name == "really-red.png"
    flagged = re.search(r"flags (\d+) of", section(report, "classes"))
    assert len(pictured(report, "uncertain")) == 5 - int(flagged[1] if flagged else 0)  # those of the sample


def test_a_training_report_shows_only_the_given_labels(trained):
    report = trained / "report.html"
    titles = set(re.findall(r'alt="(.*?)"', section(report, "training")))
    assert titles >= {"Loss", "Confidence threshold", "Share of the unlabelled batch used", "Token maps"}
    assert titles >= {"Pseudo-label accuracy", "Class texts, after the projector"}
    rows = cells(section(report, "classes"))[1:]
    assert [row[-2] for row in rows] == ["2"] * 3 and sum(int(row[-1]) for row in rows) == 18


def test_changed_data_and_a_method_that_names_code(cli, trained, tmp_path):
    copy = shutil.copytree(trained.parent, tmp_path / "copy")
    write_photos(copy / "photos", train=20, test=0, seed=1)
    record = json.loads((copy / "run/run.json").read_text())
    record["recipe"]["method"]["name"] = "no_such_module:Method"
    (copy / "run/run.json").write_text(json.dumps(record | {"started_in": str(copy)}))
    train = model_data(open_saved_model(copy / "run/model")).train
    given = {line.split(",")[2] for line in (trained / "labels.csv").read_text().splitlines()[1:]}
    assert len(train) == 84 and {train.digest(i) for i in np.flatnonzero(train.labels >= 0)} == given
    cli("report", copy / "run", "--sample", 16)
    text = (copy / "run/report.html").read_text(encoding="utf-8")
    assert (
        "10 of the 78 unlabelled and 6 of the 6 labelled" in text and "6 labelled and 18 unlabelled" in text
    )


def test_a_moved_model_shows_what_it_can(cli, fitted, flawed_photos, tmp_path):
    moved = shutil.copytree(fitted / "model", tmp_path / "moved")
    cli("report", moved)
    assert section(moved / "report.html", "accuracy") == section(fitted / "report.html", "accuracy")
    assert section(moved / "report.html", "suspects") is None
    cli("report", moved, "--data", flawed_photos)
    assert pictured(moved / "report.html", "suspects")[0].name == "wrong.png"
    vlssl.load(moved).save(moved)
    assert not (moved / "report.html").exists()

    (tmp_path / "mine.html").write_text("<p>mine")
    with pytest.raises(VlsslError, match="not a report"):
        cli("report", moved, "-o", tmp_path / "mine.html")


def test_a_failed_report_does_not_fail_the_run(cli, flawed_photos, encoders, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(findings, "class_rows", lambda *_: 1 / 0)
    cli("fit", flawed_photos, "-o", tmp_path / "run", *encoders)
    assert "its report is not" in capsys.readouterr().err
    assert vlssl.load(tmp_path / "run").classes == ["blue", "green", "red"]


def test_figures_by_hand():
    result = scores(np.array([0, 1, 1, 1, 0]), np.array([0, 0, 0, 1, 2]), "abcd")
    shares = confusion_figure(result, "abcd").axes[0].images[0].get_array()
    np.testing.assert_allclose(shares, [[1 / 3, 2 / 3, 0, 0], [0, 1, 0, 0], [1, 0, 0, 0], [0, 0, 0, 0]])
    (line,) = curve_figure("", {"a": (range(400), [0, 1] * 200)}).axes[0].lines
    assert line.get_ydata().tolist() == [0.5] * 200


def test_the_pages_matrix_has_each_count_in_its_cell_and_names_as_text():
    names = ["<b>&", "a\0\udcff", "c"]
    result = scores(np.array([0, 1, 1, 1, 0]), np.array([0, 0, 0, 1, 2]), names)
    svg = ElementTree.fromstring(matrix_svg(confusions(result, names)).encode())
    texts = [
        (element.text, *re.findall(r"[\d.]+", element.get("transform"))[:2])
        for element in svg
        if element.text
    ]
    rows, columns = {y: name for name, _, y in texts[2:8:2]}, {x: name for name, x, _ in texts[3:8:2]}
    assert [(rows[y], columns[x], count) for count, x, y in texts[8:]] == [
        ("<b>&", "<b>&", "1"),
        ("<b>&", "a ?", "2"),
        ("a ?", "a ?", "1"),
        ("c", "<b>&", "1"),
    ]
    assert re.findall(r'opacity="(.*?)"', ElementTree.tostring(svg, "unicode")) == [
        "0.333",
        "0.667",
        "1.000",
        "1.000",
    ]


def test_token_importance_is_the_gradient_of_the_loss(trained, flawed_photos):
    model, images = vlssl.load(trained, "cpu"), read_data(flawed_photos).test.subset([0, 4])
    found = token_importance(model, images, share=0.25)
    tokens = (
        model.encoders[0].tokens(torch.from_numpy(found.pixels).permute(0, 3, 1, 2)).detach().requires_grad_()
    )
    logits = model.logits(model.encoders[0].from_tokens(tokens))
    torch.nn.functional.cross_entropy(logits, logits.argmax(1)).backward()
    lengths = tokens.grad.norm(dim=3).numpy()
    np.testing.assert_allclose(found.importance, lengths / lengths.max((1, 2), keepdims=True), rtol=1e-3)
    for importance, masked in zip(found.importance, found.masked, strict=True):
        assert masked.sum() == 4 and importance[masked].min() >= importance[~masked].max()


@pytest.fixture(scope="module")
def large(trained, tmp_path_factory):
    """The report of a run with 500 awkward names, a model that is always wrong and 5,000 skipped files."""
    folder, rng = shutil.copytree(trained, tmp_path_factory.mktemp("large") / "run"), np.random.default_rng(0)
    save_file({"rows": rng.standard_normal((500, 24), np.float32)}, folder / "text_bank.safetensors")
    classes = [f"{n} <script>document.title='run'</script> $\\x$ 猫 {'long' * 12}" for n in range(500)]
    small = open_saved_model(folder, "cpu")
    model = vlssl.Classifier(small.model.encoders, LinearHead(small.model.encoders[0].width, 500), classes)
    noise = [Image.fromarray(rng.integers(256, size=(192, 192, 3), dtype=np.uint8)) for _ in range(40)]
    images = ImageSet.of(Memory(noise, "noise")).subset(np.arange(1100) % 40)
    train = images.with_labels([*range(500), *range(500), *[-1] * 100])
    test = images.subset(range(500)).with_labels(range(500))
    skipped = [Skipped(f"/{'deep/' * 30}{n}\udcff.jpg", "an empty file") for n in range(5000)]
    summary = Summary(test=scores(rng.integers(500, size=500), test.labels, classes))
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("VLSSL_CACHE", str(folder / "cache"))
        patch.setattr(page, "stored_label_errors", lambda *_: [LabelError(n, 0, 1.0) for n in range(1000)])
        data = Data(classes, {}, train, test.subset([]), test, skipped)
        page.write_report(SavedModel(model, folder, small.record, summary), data=data, sample=1100)
    return folder / "report.html"


def test_500_classes_fit_in_10_mb(large):
    assert large.stat().st_size < 10**7
    assert len(cells(section(large, "classes"))) == 500 + 2
    matrix = re.search(r'class="matrix" src=".*?,(.*?)"', section(large, "confusions"))[1]
    assert base64.b64decode(matrix).decode().count("long</text>") == 2 * 20


MEASURE = """<body>{frames}<pre id="found"></pre><script>
onload = () => found.textContent = JSON.stringify([...document.querySelectorAll("iframe")].map(frame => {{
  const page = frame.contentDocument, pictures = [...page.images];
  page.querySelectorAll("details").forEach(details => details.open = true);
  return {{
    pictures: pictures.length,
    faults: [
      page.documentElement.scrollWidth > page.documentElement.clientWidth && "scrolls sideways",
      pictures.some(image => !image.naturalWidth) && "a picture is broken",
      pictures.some(image => !image.src.startsWith("data:")) && "a picture is outside the file",
      page.scripts.length && "a name became a script",
      [...page.links].some(link => !page.querySelector(link.hash)) && "a link leads nowhere",
    ].filter(Boolean),
  }};
}}));
</script>"""


def test_in_chromium_at_desktop_and_phone_width(fitted, trained, large, flawed_photos, vit, tmp_path):
    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("needs Chromium on PATH: apt-get install chromium")
    vlssl.fit(flawed_photos, output=tmp_path / "tags", multi_label=True, encoders=[vit])
    reports = [fitted / "report.html", trained / "report.html", large, vlssl.report(tmp_path / "tags")]
    frames = [
        f'<iframe width="{w}" src="{report.as_uri()}"></iframe>' for report in reports for w in (360, 1280)
    ]
    (tmp_path / "frames.html").write_text(MEASURE.format(frames="".join(frames)))
    flags = [
        "--headless",
        "--disable-gpu",
        "--disable-quic",
        "--no-first-run",
        "--disable-sync",
        "--dump-dom",
    ]
    flags += [
        "--disable-background-networking",
        "--disable-component-update",
        "--allow-file-access-from-files",
    ]
    flags += ["--no-sandbox"] if hasattr(os, "geteuid") and os.geteuid() == 0 else []
    command = [
        chromium,
        *flags,
        f"--user-data-dir={tmp_path / 'profile'}",
        (tmp_path / "frames.html").as_uri(),
    ]
    dom = subprocess.run(command, capture_output=True, text=True, timeout=300, check=True).stdout
    found = json.loads(re.search(r'id="found">(.*?)</pre>', dom)[1])
    assert [frame["faults"] for frame in found] == [[]] * 8
    assert all(frame["pictures"] > least for frame, least in zip(found, [20] * 6 + [11] * 2, strict=True))


@pytest.mark.skipif(os.name != "posix", reason="needs file modes")
def test_thumbnails_of_private_photos_are_private(fitted, photos, tmp_path):
    photos.chmod(0o700)
    vlssl.report(fitted, data=photos, output=tmp_path / "report.html")
    vlssl.suggest(fitted, data=photos, number=2, output=tmp_path / "tasks.json")
    assert [(tmp_path / name).stat().st_mode & 0o077 for name in ("report.html", "tasks.json")] == [0, 0]


def test_a_report_that_solves_again_uses_the_seed_and_the_prior_of_the_fit(
    photos, vit, tmp_path, monkeypatch
):
    vlssl.fit(photos, output=tmp_path / "run", encoders=[vit], seed=7, shares="blue=50%")
    problems, make_problem = [], page.Problem

    def record_problem(*arguments):
        problems.append(make_problem(*arguments))
        return problems[-1]

    monkeypatch.setattr(page, "stored_label_errors", lambda *_: None)
    monkeypatch.setattr(page, "Problem", record_problem)
    vlssl.report(tmp_path / "run")
    assert [(problem.seed, problem.class_prior.tolist()) for problem in problems] == [(7, [0.5, 0.25, 0.25])]
