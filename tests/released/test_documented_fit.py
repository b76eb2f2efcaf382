"""Programs that fit, label and keep a project as the docs show."""

import hashlib
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from released.common import (
    cli,
    labels_of,
    page_counts,
    read_json,
    read_lines,
    read_rows,
    serving,
    write_rows,
)

import vlssl

COLOURS = ["blue", "green", "red"]
COLUMNS = {"path", "label", "confidence", "guess", "error", "confirmed", "outsider", "outsider_score"}


def added_labels(project):
    """The labels of the images that have none from their folder."""
    from_folders = labels_of(vlssl.inspect("photos"))
    labels = labels_of(vlssl.inspect(project))
    return {name: label for name, label in labels.items() if name not in from_folders}


def test_the_first_commands_of_the_readme(capsys):
    cli("inspect photos/")
    printed = capsys.readouterr().out
    assert all(name in printed for name in COLOURS)

    cli("fit photos/ -o colours/")
    for name in ("model/README.md", "report.html", "summary.json", "run.json"):
        assert Path("colours", name).stat().st_size
    pool = read_rows("colours/pool.csv")
    assert pool[0].keys() == COLUMNS
    assert len(pool) == 22
    summary = read_json("colours/summary.json")
    assert sum(summary["shares"][name] for name in COLOURS) == pytest.approx(1, abs=0.01)
    low, high = summary["estimate"]["interval"]
    assert low <= summary["estimate"]["accuracy"] <= high

    cli("predict colours/ more/ -o predictions.csv")
    assert [row["label"] for row in read_rows("predictions.csv")] == COLOURS


def test_fit_from_the_names_alone():
    model = vlssl.fit("photos/unlabelled", classes="red,green,blue", details=False)
    assert model.classes == ["red", "green", "blue"]
    assert all(prediction.label in COLOURS for prediction in model.predict("more/"))


def test_fit_on_images_in_memory_writes_only_when_saved():
    before = set(Path().iterdir())
    labelled = {"red": ["photos/red/r0.png", "photos/red/r1.png"], "blue": [Image.open("photos/blue/b0.png")]}
    model = vlssl.fit(labelled, unlabelled="photos/unlabelled/", details=False)
    assert set(Path().iterdir()) == before
    model.save("saved/")
    assert model.predict(["more/more-r.png"])[0].label == "red"
    assert vlssl.load("saved/").predict(["more/more-b.png"])[0].label == "blue"


def test_the_options_of_fit_take_effect_and_are_remembered():
    shutil.copytree("photos/unlabelled", "photos/junk", ignore=shutil.ignore_patterns("[!n]*"))
    for name in ("n0.png", "n1.png"):
        Path("photos/unlabelled", name).unlink()
    cli(
        "fit photos/ -o colours/ --unlabelled more --test checked --classes red,green,blue --other junk"
        " --shares red=60%,green=30% --prompt 'a {} photo' --encoder siglip --encoder vit --no-details"
        " --max-pool 10 --device cpu --seed 1"
    )
    first = vlssl.load("colours/").predict("more/")
    for model in (vlssl.load("colours/model"), vlssl.fit("colours/")):
        assert model.classes == ["red", "green", "blue"]
        assert model.info["shares"] == pytest.approx({"red": 0.6, "green": 0.3, "blue": 0.1})
        assert (model.info["labelled"], model.info["test"]["images"]) == (12, 6)
        assert {"names_only", "labels_only"} <= model.info.keys()
        assert model.info["unlabelled"] == 10 + 2  # the examples of junk have no class either
        assert model.predict("more/")[0].confidence == pytest.approx(first[0].confidence, abs=1e-4)
    assert vlssl.fit("colours/", shares="equal").info["shares"]["red"] == pytest.approx(1 / 3, abs=0.01)


@pytest.mark.parametrize("option", ["details", "fast"])
def test_other_features_give_other_scores_for_the_same_answers(option):
    without, with_it = (
        vlssl.fit("checked/", **{"details": False, option: is_on}).predict("more/") for is_on in (False, True)
    )
    assert [prediction.label for prediction in with_it] == COLOURS
    assert with_it[0].confidence != without[0].confidence


def test_a_small_model_keeps_its_probe(model):
    cli("fit colours/ --small --student vit --student-size 16")
    small, probe = (vlssl.load(folder).predict("more/") for folder in ("colours/", "colours/probe"))
    assert [prediction.label for prediction in small] == COLOURS
    assert probe[0].confidence == pytest.approx(model.predict("more/")[0].confidence, abs=1e-4)
    assert small[0].confidence != probe[0].confidence


def test_tuning_a_copy_leaves_the_project_as_it_is(model):
    before = Path("colours/run.json").read_bytes()
    cli("fit colours/ --tune --student facebook/dinov2-small --student-size 16 --steps 2 -o colours-tuned/")
    assert Path("colours/run.json").read_bytes() == before
    assert len(read_lines("colours-tuned/tuning/metrics.jsonl")) == 2
    assert vlssl.load("colours-tuned/").classes == COLOURS


def test_a_project_remembers_labels_and_follows_its_images(model):
    image = Path("photos/unlabelled/r4.png")
    digest = hashlib.sha256(image.read_bytes()).hexdigest()[:32]
    write_rows("round-1.csv", [{"path": image, "label": "red"}])
    Path("colours/notes.txt").write_text("mine")
    vlssl.fit("colours/", labels="round-1.csv")
    heading, *lines = read_lines("colours/labels.jsonl")
    assert (heading["kind"], "format" in heading) == ("vlssl labels", True)
    (line,) = [line for line in lines if line["do"] == "label"]
    assert (line["label"], line["digest"]) == ("red", digest)
    assert (Path(line["path"]).name, Path(line["from"]).name) == ("r4.png", "round-1.csv")
    assert "time" in line

    Path("round-1.csv").unlink()
    image.rename(image.with_name("renamed.png"))
    shutil.move("photos", "elsewhere/pictures")
    cli("fit colours/ --moved-to elsewhere/pictures/")
    assert labels_of(vlssl.inspect("colours/"))["renamed.png"] == "red"
    assert Path("colours/notes.txt").read_text() == "mine"


def test_a_folder_of_other_files_is_refused():
    Path("mine").mkdir()
    Path("mine/notes.txt").write_text("mine")
    with pytest.raises(vlssl.VlsslError):
        vlssl.fit("photos/", output="mine")


def test_a_guess_is_a_label_only_if_changed_confirmed_or_accepted(model):
    rows = [row for row in read_rows("colours/pool.csv") if row["label"]][:3]
    rows[0]["label"] = "red" if rows[0]["guess"] != "red" else "blue"
    rows[1]["confirmed"] = "yes"
    write_rows("corrected.csv", rows)
    labels = [(Path(row["path"]).name, row["label"]) for row in rows]
    vlssl.fit("colours/", labels="corrected.csv")
    assert added_labels("colours/") == dict(labels[:2])
    vlssl.fit("colours/", labels="corrected.csv", accept_guesses=True)
    assert added_labels("colours/") == dict(labels)


def fill_in(table):
    """Answers the first two rows, and leaves the rest blank."""
    rows = read_rows(table)
    rows[0]["label"], rows[1]["label"] = "red", "green"
    write_rows(table, rows)
    return {Path(row["path"]).name: row["label"] for row in rows[:2]}


def test_two_rounds_of_suggestions():
    cli("suggest photos/ --classes red,green,blue -n 4")
    first = read_rows("suggestions.csv")
    assert list(first[0]) == ["path", "label", "guess", "confidence"]
    assert [row["label"] for row in first] == [""] * 4
    answers = fill_in("suggestions.csv")
    vlssl.fit(
        "photos/", classes="red,green,blue", labels=["suggestions.csv"], output="colours/", details=False
    )

    cli("suggest colours/ -n 4")
    second = read_rows("suggestions-2.csv")
    assert len({row["path"] for row in first + second}) == 8
    answers |= fill_in("suggestions-2.csv")
    cli("fit colours/ --labels suggestions-2.csv")
    assert added_labels("colours/") == answers


def test_suggestions_as_folders_count_once_they_are_moved(model):
    cli("suggest colours/ -n 1 -o round")
    assert set(COLOURS) <= {folder.name for folder in Path("round").iterdir()}
    (copy,) = Path("round").glob("*/*.png")
    label = "red" if copy.parent.name != "red" else "blue"
    copy.rename(Path("round", label, "any-name.png"))
    vlssl.fit("colours/", labels="round")
    assert list(added_labels("colours/").values()) == [label]


@pytest.mark.parametrize(
    ("option", "address"), [("", "data:image/"), ("--local-files .", "/data/local-files/?d=photos/")]
)
def test_suggestions_go_through_label_studio(model, option, address):
    cli(f"suggest colours/ -n 2 -o tasks.json {option}")
    assert '<Choice value="red"' in Path("tasks.xml").read_text()
    task, _ = read_json("tasks.json")
    assert task["data"]["image"].startswith(address)
    (guess,) = task["predictions"][0]["result"]
    assert guess["value"]["choices"][0] in COLOURS

    answer = guess | {"value": {"choices": ["green"]}}
    Path("export.json").write_text(json.dumps([task | {"id": 1, "annotations": [{"result": [answer]}]}]))
    vlssl.fit("colours/", labels="export.json")
    assert added_labels("colours/") == {Path(task["data"]["path"]).name: "green"}


def test_the_loop_of_the_python_page(model):
    suggestions = vlssl.suggest("colours/", number=5)
    path, guess, confidence = suggestions[0]
    assert Path(path).is_file() and guess in COLOURS and 0 < confidence <= 1
    picks = suggestions.to_frame()
    picks["label"] = ["red", "green", None, "red", "blue"]
    model = vlssl.fit("colours/", labels=picks)
    assert sorted(added_labels("colours/").values()) == ["blue", "green", "red", "red"]
    assert vlssl.evaluate(model, "checked/").images == 6


def test_label_starts_a_project_that_fit_takes_up():
    with serving(
        "label photos/ -o colours/ --classes red,green,blue,yellow --no-details --no-browser"
    ) as client:
        assert client.get("/").headers["content-type"].startswith("text/html")
        assert page_counts(client)["labels"] == {"red": 4, "green": 4, "blue": 4, "yellow": 0}
    assert vlssl.fit("colours/").classes == ["red", "green", "blue", "yellow"]


def test_several_labels_an_image():
    cells = {"r0": "red", "r1": "red; green", "r2": "red", "g0": "green", "g1": "green; blue", "g2": "green"}
    cells |= {"b0": "blue", "b1": "blue; red", "b2": "blue", "n0": "none", "r4": "", "g4": "", "b4": ""}
    files = {path.stem: path for path in Path("photos").rglob("*.png")}
    write_rows("photos.csv", [{"path": files[name], "label": cell} for name, cell in cells.items()])
    labels = [image.labels for image in vlssl.inspect("photos.csv", multi_label=True).images]
    assert (set(labels[1]), len(labels[9]), labels[10]) == ({"red", "green"}, 0, None)

    cli("fit photos.csv --multi-label -o tags/")
    estimate = read_json("tags/summary.json")["multi_label"]["estimate"]
    assert {"model", "names_only", "labels_only", "interval"} <= estimate.keys()

    cli("predict tags/ more/ -o predictions.csv --sort-into sorted")
    model, rows = vlssl.load("tags/"), read_rows("predictions.csv")
    assert model.multi_label
    columns = ["path", "label", "confidence", "guess", "error", "confirmed"]
    assert list(rows[0]) == columns + [f"probability_{name}" for name in COLOURS]
    assert list(read_rows("tags/pool.csv")[0]) == list(rows[0])
    for row, prediction in zip(rows, model.predict("more/"), strict=True):
        reached = prediction.probabilities >= np.array(model.thresholds)
        chosen = {name for name, is_reached in zip(model.classes, reached, strict=True) if is_reached}
        assert set(prediction.labels) == chosen
        folders = {copy.parent.name for copy in Path("sorted").glob(f"*/{Path(row['path']).name}")}
        assert set(row["label"].split("; ")) == folders == (chosen or {"none"})

    scores = vlssl.evaluate("tags/", "checked/")
    assert (scores.images, scores.counts) == (6, dict.fromkeys(COLOURS, 2))
    assert scores.mean_average_precision == pytest.approx(np.mean(list(scores.average_precision.values())))
    for share in (scores.macro_f1, scores.micro_f1, scores.exact, *scores.precision.values()):
        assert 0 <= share <= 1
    assert scores.recall.keys() == set(COLOURS)

    vlssl.export("tags/", arrays="tags.npz")
    matrix = np.load("tags.npz")["labels"]
    assert (matrix[1].tolist(), matrix[9].tolist(), matrix[10].tolist()) == ([0, 1, 1], [0] * 3, [-1] * 3)
