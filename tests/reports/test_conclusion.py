"""The top of a fit's report: the verdict, the next steps, and images of none of the classes."""

import csv
import html
import re
import shutil
import subprocess

import numpy as np
import pytest
from PIL import Image
from tiny import write_photos

import vlssl
from vlssl.evaluation.multi_label_scores import multi_label_scores
from vlssl.evaluation.scores import scores
from vlssl.evaluation.summary import Choice, CrossValidated, FitSummary, MultiLabelResults
from vlssl.reports.verdict import verdict
from vlssl.web.server import Endpoint

AWKWARD = "Ann's $HOME  photos & more"


def result(**right_of):
    """Scores in which each class has (right, all) images."""
    labels, predicted = [], []
    for label, (right, total) in enumerate(right_of.values()):
        labels += [label] * total
        predicted += [label] * right + [1 - label] * (total - right)
    return scores(np.array(predicted), np.array(labels), ["a", "b"])


def estimate(interval, **right_of):
    fields = result(**right_of).model_dump()
    return CrossValidated(**fields, interval=interval, names_only=None, labels_only=None)


def tagged(images):
    present = np.eye(2, dtype=bool)[np.arange(images) % 2]
    measured = MultiLabelResults(model=multi_label_scores(present * 1.0, present, present, ["a", "b"]))
    return {"multi_label": {"test": measured}}


GOOD = result(a=(48, 50), b=(47, 50))
LIKELY_GOOD = estimate((0.86, 0.99), a=(48, 50), b=(47, 50))
TUNED = Choice(kept="tuned", images=20, tuned_accuracy=1.0, probe_accuracy=0.8)


@pytest.mark.parametrize(
    ("fields", "trust", "words"),
    [
        ({"labelled": 0}, "no", "No image has a label"),
        ({"labelled": 2}, "no", "with 2 labels too few"),
        ({"test": GOOD}, "yes", "right on 95% of 100 test images"),
        ({"test": GOOD}, "yes", "between 89% and 98%"),  # Wilson's, by hand: 0.888 to 0.978
        ({"test": GOOD, "cautions": ["Some look alike."]}, "partly", "Some look alike."),
        ({"test": result(a=(3, 3), b=(3, 3))}, "partly", "too few images"),
        ({"test": result(a=(95, 95), b=(0, 5))}, "no", "counting equally, it is 50%"),
        ({"test": result(a=(90, 90), b=(6, 10))}, "partly", "weak on b (recall 60%, precision 100%)"),
        ({"test": result(a=(100, 100))}, "partly", "No image measured it on b"),
        ({"test": result(a=(80, 100), b=(80, 100))}, "partly", "mistakes are common"),
        ({"test": GOOD, "names_only": result(a=(50, 50), b=(49, 50))}, "yes", "class names alone, had 99%"),
        ({"test": result(a=(30, 50), b=(30, 50)), "probe": FitSummary(test=GOOD)}, "no", "small model"),
        ({"estimate": LIKELY_GOOD}, "partly", "no test set has confirmed"),
        ({"estimate": estimate((0.7, 0.99), a=(48, 50), b=(47, 50))}, "partly", "too few images"),
        ({"probe": FitSummary(estimate=LIKELY_GOOD), "choice": TUNED}, "partly", "The probe, which taught"),
        (tagged(49), "partly", "too few images"),
        (tagged(50), "yes", "exactly the right classes to 100% of 50 test images"),
    ],
)
def test_the_verdict(fields, trust, words):
    found = verdict(FitSummary(**fields), ["a", "b"])
    assert found.trust == trust
    assert words in " ".join([found.headline, *found.reasons])


def part(report, pattern):
    return re.search(pattern, report.read_text(encoding="utf-8"), re.DOTALL)[1]


def text_of(markup):
    return " ".join(html.unescape(re.sub(r"<.*?>", " ", markup)).split())


def commands_of(report):
    """The words of each command above the heat maps, as a real shell splits them."""
    commands = []
    above = report.read_text(encoding="utf-8").partition('<section id="heatmaps">')[0]
    for command in re.findall(r'class="command">(.*?)</code>', above):
        command = html.unescape(re.sub(r"<.*?>", "", command))
        shown = subprocess.check_output(["sh", "-c", f"printf '%s\\n' {command}"], text=True)
        program, *words = shown.splitlines()
        assert program == "vlssl"
        commands.append(words)
    return commands


@pytest.fixture
def follow(cli, tmp_path, monkeypatch):
    """Takes a report's steps from another folder, and gives the names of its commands."""
    if not shutil.which("sh"):
        pytest.skip("needs a POSIX shell")
    monkeypatch.setattr(Endpoint, "run", lambda *_: None)  # a server then ends once it has started

    def take_steps(report):
        top = part(report, r"<body>(.*?)<dl>")
        commands = commands_of(report)
        if asked := re.search(r"has not seen in (.*?), with a subfolder", top):
            shutil.copytree(write_photos(tmp_path / "new", 0, 2, seed=9) / "test", html.unescape(asked[1]))
        (tmp_path / "elsewhere").mkdir(exist_ok=True)
        monkeypatch.chdir(tmp_path / "elsewhere")
        for words in commands:
            cli(*words, *{"serve": ["--port", 0], "label": ["--port", 0, "--no-browser"]}.get(words[0], []))
        return [words[0] for words in commands]

    return take_steps


@pytest.mark.parametrize(
    ("photos", "options", "opening", "commands"),
    [
        ({"train": 3, "test": 2}, [], "too few images", "fit serve predict"),
        ({"train": 1, "test": 0}, [], "has not been measured", "label fit serve predict"),
        (
            {"train": 0, "test": 0},
            ["--classes", "red,green,blue"],
            "No image has a",
            "label fit serve predict",
        ),
        ({"train": 4, "test": 0}, ["--multi-label"], "mean average precision", "fit serve predict"),
        ({"train": 3, "test": 2}, ["--small"], "This is the small model", "fit serve predict"),
        ({"train": 3, "test": 2}, ["--tune", "--steps", 1], "Tuning was not shown", "fit serve predict"),
    ],
)
def test_a_report_opens_with_commands_that_work_anywhere(
    cli, follow, common_cache, siglip, vit, tmp_path, monkeypatch, photos, options, opening, commands
):
    write_photos(tmp_path / AWKWARD / "photos", unlabelled=4, **photos)
    monkeypatch.chdir(tmp_path / AWKWARD)
    student = ["--student", vit] if {"--small", "--tune"} & set(options) else []
    cli("fit", "photos", "-o", "my run", "--encoder", siglip, *options, *student)
    run = tmp_path / AWKWARD / "my run"
    assert opening in text_of(part(run / "report.html", r"<body>(.*?)<dl>"))
    assert " ".join(follow(run / "report.html")).endswith(commands)
    assert "test images" in text_of(part(run / "report.html", r'<div class="verdict(.*?)</div>'))
    assert len((run / "predictions.csv").read_text(encoding="utf-8").splitlines()) > 12


def test_the_commands_of_a_model_without_its_project(follow, fitted, flawed_photos, tmp_path, monkeypatch):
    shutil.copytree(fitted / "model", tmp_path / AWKWARD / "model")
    monkeypatch.chdir(tmp_path / AWKWARD)
    report = vlssl.report("model", data=flawed_photos, output="page.html", sample=8).absolute()
    assert follow(report) == ["evaluate", "serve", "predict", "report"]
    assert "looks at a sample" not in report.read_text(encoding="utf-8")
    assert commands_of(vlssl.report(vlssl.load(fitted), output=tmp_path / "memory.html")) == []


def test_the_commands_of_a_project_whose_images_have_changed_or_gone(follow, common_cache, vit, tmp_path):
    photos = write_photos(tmp_path / "photos", train=1, test=0, unlabelled=2)
    vlssl.fit(photos, output=tmp_path / "run", encoders=[vit])
    write_photos(photos, train=1, test=0, seed=1)
    assert commands_of(vlssl.report(tmp_path / "run"))[0] == ["fit", str(tmp_path / "run")]
    photos.rename(tmp_path / "archive")
    report = vlssl.report(tmp_path / "run")
    assert "--moved-to" in report.read_text(encoding="utf-8")
    assert follow(report) == ["evaluate", "serve"]


@pytest.mark.parametrize("small", [False, True])
def test_images_of_no_class_are_counted_apart(cli, common_cache, vit, tmp_path, capsys, small):
    photos = write_photos(tmp_path / "photos", train=6, test=0, unlabelled=8)
    rng = np.random.default_rng(0)
    for folder, count in {"unlabelled": 2, "none of these": 3}.items():
        (photos / "train" / folder).mkdir(exist_ok=True)
        for number in range(count):
            pixels = rng.normal((255, 255, 0), 40, (32, 32, 3)).clip(0, 255).astype(np.uint8)
            Image.fromarray(pixels).save(photos / "train" / folder / f"yellow{number}.png")
    cli("fit", photos, "-o", tmp_path / "run", "--encoder", vit, *(["--small", "--student", vit] * small))

    with (tmp_path / "run/pool.csv").open(encoding="utf-8-sig") as table:
        pool = list(csv.DictReader(table))
    flagged = [row["path"] for row in pool if row["outsider"] == "yes"]
    assert len(pool) == 26 and sum("yellow" in path for path in flagged) == 2
    printed = capsys.readouterr().out
    assert "Found 3 classes: 18 labelled, 3 of none of the classes, 26 unlabelled" in printed
    assert f"flags {len(flagged)} of the 26 unlabelled images as none of" in printed

    report = tmp_path / "run/report.html"
    table = part(report, r'id="classes">.*?<table>(.*?)</table>')
    rows = [text_of(row).split() for row in table.split("</tr>")[1:-1]]
    in_class = [row["guess"] for row in pool if row["outsider"] == "no"]
    assert {row[0]: int(row[-1]) for row in rows} == {name: in_class.count(name) for name in set(in_class)}
    apart = text_of(part(report, r'id="set-apart">(.*?)</p>'))
    assert f"flags {len(flagged)} of" in apart and "You labelled 3 as" in apart
    facts = text_of(part(report, r"<dl>(.*?)</dl>"))
    assert "Unlabelled images 26" in facts and "Labelled none of these 3" in facts
    card = (tmp_path / "run/model/README.md").read_text(encoding="utf-8")
    assert "| Unlabelled images | 26 |" in card and "| Labelled none of these | 3 |" in card
    assert "yellow" not in part(report, r'id="confusions">(.*?)<section id="suspects">')
    assert part(report, r'id="outsiders">(.*?)</section>').count("<figcaption>None of the") == len(flagged)
