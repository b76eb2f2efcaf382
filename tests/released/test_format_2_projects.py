"""The projects, models and tables of commit 574e570 open, predict as they did and can be fitted again."""

import os
import shutil
from pathlib import Path

import numpy as np
import pytest
from released.common import (
    STORED,
    assert_probabilities,
    cli,
    expected,
    labels_of,
    page_counts,
    read_json,
    read_rows,
    restore,
    serving,
)

import vlssl

MODELS = expected("models")
PROJECTS = expected("projects")
NEW_IMAGES = [STORED / "new" / f"{colour}.png" for colour in ("red", "green", "blue")]


@pytest.fixture(autouse=True)
def inputs(workspace):
    restore("outside", "plots", "tables", "classes.txt", "dos.zip", "given.csv", "later.csv")


def project(name):
    restore(f"projects/{name}")
    return f"projects/{name}"


def short_path(path):
    return "/".join(Path(path).parts[-2:])


def assert_holds_the_stored_labels(folder, name):
    found = vlssl.inspect(folder)
    images = {short_path(image.path): [image.split, image.label, image.group] for image in found.images}
    assert images == PROJECTS[name]["images"]
    assert len(found.images) == len(images)
    assert found.classes == PROJECTS[name]["classes"]


@pytest.mark.parametrize("folder", MODELS)
def test_a_model_predicts_as_it_did(folder):
    """Among the images are a 16-bit one and two on a transparent ground."""
    stored = MODELS[folder]
    model = vlssl.load(STORED / folder, "cpu")
    predictions = assert_probabilities(model, stored)
    assert [prediction.label for prediction in predictions] == stored["labels"]
    assert [prediction.outsider for prediction in predictions] == stored["outsiders"]
    scores = [prediction.outsider_score for prediction in predictions]
    assert scores == pytest.approx(stored["outsider_scores"], abs=0.02)
    assert model.multi_label == (stored["thresholds"] is not None)
    if model.multi_label:
        assert list(model.thresholds) == pytest.approx(stored["thresholds"])


@pytest.mark.parametrize("name", ["details", "tags"])
def test_a_model_that_is_saved_again_predicts_as_it_did(name):
    vlssl.load(STORED / "projects" / name, "cpu").save("again")
    assert_probabilities(vlssl.load("again", "cpu"), MODELS[f"projects/{name}"])


@pytest.mark.parametrize("name", PROJECTS)
def test_a_project_is_fitted_again_with_its_labels_and_options(name):
    folder, stored = project(name), PROJECTS[name]["refit"]
    options = read_json(f"{folder}/run.json")["project"]["options"]
    assert_holds_the_stored_labels(folder, name)

    vlssl.fit(folder, device="cpu")

    assert_holds_the_stored_labels(folder, name)
    model = vlssl.load(folder, "cpu")
    assert model.classes == stored["classes"]
    assert (model.info["labelled"], model.info["unlabelled"]) == (stored["labelled"], stored["unlabelled"])
    # A refit uses today's solver, so only the answers that the release was sure of must stay.
    wanted = np.array(stored["probabilities"])
    found = np.array([prediction.probabilities.tolist() for prediction in model.predict(NEW_IMAGES)])
    if model.multi_label:  # whose solver is the release's
        assert found == pytest.approx(wanted, abs=1e-3)
    was_sure = wanted.max(1) > 0.9
    assert was_sure.any() and found[was_sure] == pytest.approx(wanted[was_sure], abs=0.1)

    # Some options, such as `fast` and `steps`, hardly move the scores. Files of labels may move into the log.
    remembered = read_json(f"{folder}/run.json")["project"]["options"]
    for key in options.keys() - {"labels", "accept_guesses"}:
        assert remembered[key] == options[key]


def test_a_project_with_more_classes_than_todays_limit_opens_whole(monkeypatch):
    monkeypatch.setattr("vlssl.readers.classes.limit.MAX_CLASSES", 2)
    folder = project("page")
    assert_holds_the_stored_labels(folder, "page")
    vlssl.fit(folder, device="cpu")  # which stores the project in today's format
    with serving(f"label {folder} --no-browser --device cpu") as client:
        assert page_counts(client) == PROJECTS["page"]["page"]


def test_a_project_needs_no_file_whose_labels_it_has_taken_in():
    folder = project("page")
    Path("given.csv").unlink()
    Path("later.csv").unlink()
    assert_holds_the_stored_labels(folder, "page")


@pytest.mark.parametrize("name", ["page", "unfitted", "groups", "tags"])
def test_a_project_that_moved_with_its_images_keeps_its_labels(name):
    folder, home = project(name), Path.cwd()
    os.chdir(home.rename(home.with_name("moved")))
    shutil.copytree("outside", home / "outside")  # an image outside the source is read from where it was
    assert_holds_the_stored_labels(folder, name)


@pytest.mark.parametrize(
    ("name", "header", "row", "label"),
    [
        ("page", "path,label", "photos/unlabelled/r8.png,crimson", "crimson"),
        ("unfitted", "path,label", "photos/unlabelled/r8.png,lime", "lime"),
        ("groups", "scan,finding,visit", "photos/unlabelled/r8.png,red,r-4", "red"),
        ("tags", "path,label", "photos/unlabelled/r8.png,blue; red", "blue; red"),
    ],
)
def test_a_new_label_joins_the_stored_ones(name, header, row, label):
    folder = project(name)
    before = labels_of(vlssl.inspect(folder))
    Path("round.csv").write_text(f"{header}\n{row}\n")
    vlssl.fit(folder, labels="round.csv", device="cpu")
    assert labels_of(vlssl.inspect(folder)) == before | {"r8.png": label}


@pytest.mark.parametrize("name", [name for name, stored in PROJECTS.items() if "page" in stored])
def test_the_labelling_page_opens_a_project(name):
    folder = project(name)
    with serving(f"label {folder} --no-browser --device cpu") as client:
        assert page_counts(client) == PROJECTS[name]["page"]
    assert_holds_the_stored_labels(folder, name)
    if name == "page":
        before, after = (read_json(Path(root, folder, "labelling.json")) for root in (STORED, "."))
        assert after["checked"] == before["checked"]
        assert after["history"][:3] == before["history"][:3]


@pytest.mark.parametrize("name", ["page", "tags", "western", "tuned"])
def test_a_project_is_reported_on(name):
    """`page` holds the release's report, which has to be recognised as one and replaced."""
    report = Path(project(name), "report.html")
    if report.exists():
        os.utime(report, (0, 0))
    cli(f"report {report.parent} --device cpu")
    assert report.stat().st_mtime > 0
    page = report.read_text(encoding="utf-8")
    assert all(class_name in page for class_name in MODELS[f"projects/{name}"]["classes"])
    assert "data:image/" in page


@pytest.mark.parametrize("table", ["suggestions.csv", "corrected.csv"])
def test_only_the_rows_that_a_person_answered_become_labels(table):
    folder = project("details")
    restore(table)
    before = labels_of(vlssl.inspect(folder))
    answers = {Path(path).name: label for path, label in expected("rounds")[table].items()}
    vlssl.fit(folder, labels=table, device="cpu")
    assert labels_of(vlssl.inspect(folder)) == before | answers


def test_a_stored_round_is_not_suggested_again():
    folder = project("details")
    restore("suggestions.csv")
    first_round = read_rows("suggestions.csv")
    cli(f"suggest {folder} -n 22 --device cpu")
    asked = {Path(row["path"]).name for row in first_round}
    offered = {Path(row["path"]).name for row in read_rows("suggestions-2.csv")}
    assert offered == set(os.listdir("photos/unlabelled")) - asked
    assert read_rows("suggestions.csv") == first_round


def test_stored_predictions_and_scores_are_replaced_by_the_same_figures():
    folder = project("details")
    restore("predictions.csv", "scores.json")
    cli(f"predict {folder} more --top-k 2 -o predictions.csv --device cpu")
    cli(f"evaluate {folder} checked -o scores.json --device cpu")
    for row, stored in zip(read_rows("predictions.csv"), read_rows(STORED / "predictions.csv"), strict=True):
        for column in ("path", "label", "guess", "guess_2", "confirmed", "outsider"):
            assert row[column] == stored[column]
        assert float(row["confidence"]) == pytest.approx(float(stored["confidence"]), abs=2e-4)
    assert read_json(STORED / "scores.json").items() <= read_json("scores.json").items()


def test_a_corrected_table_is_not_overwritten():
    folder = project("details")
    restore("corrected.csv")
    with pytest.raises(vlssl.VlsslError):
        cli(f"predict {folder} more --top-k 2 -o corrected.csv --device cpu")
    assert read_rows("corrected.csv") == read_rows(STORED / "corrected.csv")
