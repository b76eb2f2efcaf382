"""A project's classes, and what `fit` takes from it and leaves there."""

import csv
import json
import os
import shutil
from pathlib import Path

import pytest
from labelling import about, label, shown, table

import vlssl
from vlssl import VlsslError
from vlssl.commands.fit import steps
from vlssl.commands.fit.steps import load
from vlssl.data.collection import NONE_OF_THESE
from vlssl.options.fit import FitOptions
from vlssl.project.project import Project
from vlssl.project.update import ProjectUpdate
from vlssl.storage.run_folder import update_record
from vlssl.web.label.opening import open_session


def pool(photos):
    return sorted((photos / "train/unlabelled").iterdir())


def labels_of(folder):
    data = Project(folder).read()
    return {Path(data.train.name(i)): data.classes[n] for i, n in enumerate(data.train.labels) if n >= 0}


def test_a_project_starts_with_no_classes(put, tmp_path):
    project = Project.create(tmp_path / "run", put("a.png", "b.png", "c.png"), seed=3, fast=None)
    assert project.classes() == [] and project.options.given() == {"seed": 3}
    assert project.add_classes([" wren ", "<b>jay", "WREN"]) == ["wren", "<b>jay", "wren"]
    label(project, a="<b>jay", b=NONE_OF_THESE)
    assert shown(project) == {"a": "<b>jay", "b": NONE_OF_THESE}
    assert project.data().classes == ["wren", "<b>jay", NONE_OF_THESE] == project.read().classes
    again = Project.create(tmp_path / "run", tmp_path / "photos", fast=True)
    assert (again.options.seed, again.options.fast, again.classes()) == (3, True, ["wren", "<b>jay"])
    with pytest.raises(VlsslError, match="is the project of"):
        Project.create(tmp_path / "run", put("z.png", root="other"))


def test_clearing_takes_away_even_a_folders_label_until_it_is_undone(project):
    project.record([about(project, "b", "clear")], "batch")
    assert shown(project) == {"a": "cat"}
    project.undo("batch")
    assert shown(project) == {"a": "cat", "b": "dog"}


def test_renames_and_merges_reach_the_sources_folders_and_test_images(put, tmp_path, named):
    source = put(
        "train/cat/a.png", "train/dog/b.png", "train/fox/f.png", "train/unlabelled/c.png", "test/Cat/t.png"
    )
    project = Project.create(tmp_path / "run", source, classes={"cat": "purrs", "dog": "barks", "fox": "red"})
    for old, new in [("cat", "x"), ("dog", "cat"), ("x", "dog")]:
        project.rename_class(old, new)
    label(project, c="x")  # from a tab that has not seen the last rename
    assert shown(project) == {"a": "dog", "b": "cat", "c": "dog", "f": "fox"}
    project.merge_classes("dog", "fox")
    project.add_classes(["dog"])
    data = project.data()
    assert shown(project) == {"a": "fox", "b": "cat", "c": "fox", "f": "fox"}
    assert named(data.test, data.classes) == {"t.png": "fox"} and data.classes == ["fox", "cat", "dog"]
    assert data.descriptions == {"fox": "red", "cat": "barks"}
    project.remove_class("dog")
    assert project.classes() == ["fox", "cat"] and shown(project)["b"] == "cat"


@pytest.mark.parametrize("name", ["", " ", "x" * 201, "a\0b", "\ud800", "None of these", "unlabelled"])
def test_names_that_cannot_be_classes(project, name):
    for change in (lambda: project.add_classes([name]), lambda: project.rename_class("dog", name)):
        with pytest.raises(VlsslError):
            change()
    with pytest.raises(VlsslError, match="no class"):
        label(project, d="cat", c=name)
    assert not project.state().length


def test_a_file_name_need_not_be_unicode(project, source):
    (source / "unlabelled/c.png").rename(source / os.fsdecode(b"unlabelled/x\xff.png"))
    label(Project(project.folder), x="dog")
    assert shown(project)[os.fsdecode(b"x\xff")] == "dog"


@pytest.fixture
def no_report(monkeypatch):
    monkeypatch.setattr("vlssl.reports.after_run.report_finished_run", lambda *_, **__: None)


def test_a_refit_remembers_options_and_labels(cli, photos, vit, tmp_path, monkeypatch, no_report, picture):
    monkeypatch.chdir(tmp_path)
    first, second = pool(photos)[:2]
    picture().save(extra := tmp_path / "extra.png")
    options = ["--encoder", vit, "--seed", 3, "--max-pool", 5, "--fast"]
    cli("fit", "photos", "-o", "run", *options, "--labels", table(Path("1.csv"), red=first, blue=second))
    Path("1.csv").unlink()
    (photos / "train/drag/green").mkdir(parents=True)  # sorted copies, inside the source
    shutil.copy(first, photos / "train/drag/green")
    monkeypatch.chdir(photos)
    cli("fit", "../run", "--labels", "train/drag", "--labels", table(tmp_path / "2.csv", red=extra))
    (tmp_path / "2.csv").unlink()
    cli("fit", "../run", "--seed", 0, "--no-fast")
    record, model = json.loads((tmp_path / "run/run.json").read_text()), vlssl.load(tmp_path / "run")
    wanted = {"encoders": [vit], "seed": 0, "max_pool": 5, "fast": False}
    assert record["settings"].items() >= wanted.items()
    assert (model.classes, model.info["labelled"]) == (["blue", "green", "red"], 12)
    assert labels_of(tmp_path / "run").items() >= {first: "green", second: "blue", extra: "red"}.items()

    photos.rename(tmp_path / "moved")
    with pytest.raises(VlsslError, match="--moved-to"):
        vlssl.fit(tmp_path / "run")
    assert (
        vlssl.fit(tmp_path / "run", moved_to=tmp_path / "moved", output=tmp_path / "copy").info["labelled"]
        == 12
    )
    assert len(labels_of(tmp_path / "copy")) == 12


def test_the_long_command_remembers_labels_and_options_until_told_to_forget(photos, vit, tmp_path):
    out, (first, second, third) = tmp_path / "run", pool(photos)[:3]
    source, file = photos / "train", table(tmp_path / "1.csv", red=first, blue=second)
    checked = (photos / "test").rename(source / "checked")
    open_session(str(source), out, "cpu", labels=file, test=checked, encoders=[vit], seed=2).close()
    vlssl.fit(out, labels=table(tmp_path / "2.csv", green=first, red=third))
    for labels in (None, file):
        model = vlssl.fit(source, output=out, labels=labels)
        assert (model.classes, model.info["test"]["images"]) == (["blue", "green", "red"], 6)
        assert [labels_of(out)[path] for path in (first, second, third)] == ["green", "blue", "red"]
    assert Project(out).options.seed == 2
    assert vlssl.fit(source, output=out, forget=["seed", file]).info["labelled"] == 11
    assert Project(out).options.seed == 0 and second not in labels_of(out)


def test_another_sources_model_is_not_replaced(photos, vit, tmp_path, put, picture):
    out, other = tmp_path / "run", put("a/1.png", "b/2.png", root="other")
    vlssl.fit(photos, output=out, encoders=[vit])
    vlssl.fit(other, output=tmp_path / "second", encoders=[vit])
    before = (out / "model/model.json").read_bytes()
    for source in (other, {"a": [picture()], "b": [picture()]}, tmp_path / "second"):
        with pytest.raises(VlsslError, match=r"is the project of .*photos"):
            vlssl.fit(source, output=out)
    with pytest.raises(VlsslError, match="is the project of"):
        open_session(str(other), out, "cpu")
    assert (out / "model/model.json").read_bytes() == before
    vlssl.fit(shutil.copytree(photos, tmp_path / "copy"), output=out)  # the same images in another place
    assert Project(out).remembered.source == str(tmp_path / "copy")


def test_a_copy_is_not_replaced_once_it_has_labels_of_its_own(photos, vit, tmp_path):
    project, copy = Project.create(tmp_path / "run", photos, encoders=[vit]), tmp_path / "copy"
    file = table(tmp_path / "1.csv", red=pool(photos)[0])
    for _ in range(2):
        vlssl.fit(project.folder, output=copy, labels=file)
    label(Project(copy), **{pool(photos)[1].name: "blue"})
    with pytest.raises(VlsslError, match="holds labels that"):
        vlssl.fit(project.folder, output=copy, labels=file)
    assert len(labels_of(project.folder)) == 9 and len(labels_of(copy)) == 11


@pytest.mark.parametrize("command_name", ["fit", "label"])
def test_corrections_in_the_pool_are_labels_and_its_other_edits_are_not(photos, vit, tmp_path, command_name):
    out = tmp_path / "run"
    vlssl.fit(photos, output=out, encoders=[vit])
    page = Project(out)
    page.data()
    with (out / "pool.csv").open() as file:
        rows = list(csv.DictReader(file))
    corrected, confirmed, overruled, guess_edited = rows[:4]
    wrong = next(name for name in ("red", "blue") if name != corrected["guess"])
    corrected["label"], confirmed["confirmed"], overruled["confirmed"] = wrong, "yes", "yes"
    guess_edited["guess"] = "owl"
    with (out / "pool.csv").open("w", newline="") as file:
        writer = csv.DictWriter(file, rows[0])
        writer.writeheader()
        writer.writerows(rows)
    label(page, **{Path(overruled["path"]).name: NONE_OF_THESE})

    if command_name == "label":
        open_session(str(out), device="cpu").close()
    else:
        assert vlssl.fit(out).info["labelled"] == 11
    (out / "pool.csv").unlink()
    added = [labels_of(out).get(Path(row["path"])) for row in rows[:5]]
    assert added == [wrong, confirmed["label"], NONE_OF_THESE, None, None]


def test_labelling_during_a_fit_and_a_fit_that_fails(photos, vit, tmp_path, monkeypatch):
    project, (first, second) = Project.create(tmp_path / "run", photos, encoders=[vit]), pool(photos)[:2]
    file, load = table(tmp_path / "1.csv", red=first, blue=second), steps.embed
    with pytest.raises(VlsslError):
        vlssl.fit(project.folder, labels=file, encoders=[tmp_path])
    assert not project.state().length and project.options.encoders == (vit,)

    def meanwhile(*arguments, **options):
        label(project, **{first.name: "green"})
        project.rename_class("blue", "navy")
        return load(*arguments, **options)

    monkeypatch.setattr(steps, "embed", meanwhile)
    vlssl.fit(project.folder, labels=file)
    assert [labels_of(project.folder)[path] for path in (first, second)] == ["green", "navy"]


def test_inspect_shows_a_project_that_lies_among_its_images(put, tmp_path):
    source = put("a.png", "b.png", "c.png")
    project = Project.create(source / "run", source, classes="cat,dog")
    label(project, a="cat")
    saved = (project.folder / "labels.jsonl").read_bytes()
    found = vlssl.inspect(project.folder, labels=table(tmp_path / "1.csv", dog=source / "c.png"))
    assert [image.label for image in found.images] == ["cat", None, "dog"]
    assert "Ignored" not in " ".join(found.notes) and (project.folder / "labels.jsonl").read_bytes() == saved
    with pytest.raises(VlsslError, match="a project's own"):
        vlssl.inspect(source, labels=project.folder / "labels.jsonl")


def test_a_run_from_before_gains_its_project(photos, vit, tmp_path):
    out, (first, second) = tmp_path / "run", pool(photos)[:2]
    vlssl.fit(
        photos, output=out, encoders=[vit], labels=(file := table(tmp_path / "1.csv", red=first)), seed=4
    )
    record = json.loads((out / "run.json").read_text())
    del record["project"], record["images_in_files"]
    unset = dict.fromkeys(["unlabelled", "val", "test", "classes", "path_column", "label_column"])
    record["inputs"] = {"source": str(photos), "labels": [str(file)], **unset}  # as release 0.1 wrote it
    (out / "run.json").write_text(json.dumps(record))
    (out / "labels.jsonl").unlink()
    assert labels_of(out)[first] == "red"
    assert vlssl.fit(out, labels=table(tmp_path / "2.csv", blue=second)).info["labelled"] == 11
    file.unlink()
    assert len(labels_of(out)) == 11 and Project(out).options.seed == 4


def test_a_corrected_pool_is_read_as_utf_8_whatever_the_projects_encoding(put, tmp_path):
    source = put("кот/a.png", "пёс/b.png", "unlabelled/c.png")
    project = Project.create(tmp_path / "run", source, encoding="cp1251")
    update_record(project.folder, pool_digest="0" * 64)
    rows = f"path,label,confidence,guess\n{source}/unlabelled/c.png,кот,0.5,пёс\n"
    (project.folder / "pool.csv").write_text(rows, encoding="utf-8")
    assert shown(project)["c"] == "кот"


def test_a_correction_of_a_deleted_image_is_a_note(project, source):
    update_record(project.folder, pool_digest="0" * 64)
    rows = [f"{source}/unlabelled/{name}.png,cat,0.5,dog\n" for name in "cd"]
    (project.folder / "pool.csv").write_text("path,label,confidence,guess\n" + "".join(rows))
    (source / "unlabelled/c.png").unlink()
    assert shown(project) == {"a": "cat", "b": "dog", "d": "cat"}
    assert "whose image is gone" in " ".join(project.read().notes)


def test_a_release_s_file_of_labels_that_is_gone_names_the_cure(project, tmp_path):
    gone = str(tmp_path / "gone.csv")
    update_record(
        project.folder, project={"options": {"source": project.remembered.source, "labels": [gone]}}
    )
    with pytest.raises(VlsslError, match=r"run takes labels from .*--forget \S*gone.csv"):
        project.read()
    assert shown(Project.create(project.folder, project.folder, forget="gone.csv")) == {
        "a": "cat",
        "b": "dog",
    }


@pytest.mark.parametrize("answer", ["red", "gren"])
def test_a_correction_that_is_saved_during_a_fit(photos, vit, tmp_path, monkeypatch, capsys, answer):
    out, image, embed = tmp_path / "run", pool(photos)[0], steps.embed
    vlssl.fit(photos, output=out, encoders=[vit])

    def correct_meanwhile(*arguments):
        (out / "pool.csv").write_text(f"path,label,confidence,guess\n{image},{answer},0.5,blue\n")
        return embed(*arguments)

    monkeypatch.setattr(steps, "embed", correct_meanwhile)
    assert vlssl.fit(out).info["labelled"] == 9
    assert labels_of(out).get(image) == ("red" if answer == "red" else None)
    assert ("Fit again" if answer == "red" else "Could not take") in "".join(capsys.readouterr())
    assert answer in (out / "pool-edited.csv").read_text()


def test_shares_follow_a_swap_of_names_until_they_are_given_again(source, tmp_path):
    def prior(**options):
        update = ProjectUpdate(project.folder, FitOptions.of(**options))
        loaded = load(update)
        update.save()
        return dict(zip(loaded.data.classes, loaded.class_prior.tolist(), strict=True))

    project = Project.create(tmp_path / "run", source, shares="cat=75%,dog=25%")
    for old, new in [("cat", "x"), ("dog", "cat"), ("x", "dog")]:
        project.rename_class(old, new)
    assert prior() == prior() == {"dog": 0.75, "cat": 0.25}
    assert prior(shares="cat=75%,dog=25%") == prior() == {"cat": 0.75, "dog": 0.25}
    project.merge_classes("dog", "cat")
    project.add_classes(["dog"])
    with pytest.raises(VlsslError, match="leaves nothing for dog"):
        prior()


def test_the_other_class_follows_a_swap_of_names(source, put, tmp_path):
    put("junk/j.png")
    project = Project.create(tmp_path / "run", source, other="Junk")
    for old, new in [("junk", "x"), ("cat", "junk"), ("x", "cat")]:
        project.rename_class(old, new)
    for _ in range(2):
        update = ProjectUpdate(project.folder, FitOptions())
        data = load(update).data
        update.save()
        assert data.classes == ["junk", "dog"] and update.options.other == project.other_class() == "cat"
        assert Path(data.train.subset(data.others(data.train)).name(0)).name == "j.png"
    with pytest.raises(VlsslError, match="--forget other"):
        project.merge_classes("cat", "dog")
