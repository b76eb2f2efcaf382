import json
import os
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

import vlssl
from vlssl import VlsslError
from vlssl.commands.fit import command
from vlssl.data.collection import NONE_OF_THESE
from vlssl.project.labels_file import LabelsFile
from vlssl.project.project import Project
from vlssl.project.state import Answer


@pytest.fixture
def project(put, tmp_path):
    return Project.create(
        tmp_path / "run", put("cat/a.png", "dog/b.png", *(f"unlabelled/{n}.png" for n in "cde"))
    )


@pytest.fixture
def shown(named):
    """The labels by file name, which the quick and the whole reading must agree on."""

    def read(project):
        quick, whole = project.data(), Project(project.folder).read(allow_no_classes=True)
        assert named(quick.train, quick.classes) == named(whole.train, whole.classes)
        return {name[0]: label for name, label in named(quick.train, quick.classes).items() if label}

    return read


def about(project, start, action="label", label=None):
    images = project.data().train
    index = next(i for i in range(len(images)) if Path(images.name(i)).name.startswith(start))
    return Answer(images.digest(index), images.name(index), action, label)


def label(project, **labels):
    return project.record(about(project, start, label=name) for start, name in labels.items())


def table(path, **rows):
    path.write_text("path,label\n" + "".join(f"{file},{name}\n" for name, file in rows.items()))
    return path


def pool(photos):
    return sorted((photos / "train/unlabelled").iterdir())


def labels_of(folder):
    data = Project(folder).read()
    return {Path(data.train.name(i)): data.classes[n] for i, n in enumerate(data.train.labels) if n >= 0}


def test_a_project_starts_with_no_classes(put, tmp_path, shown):
    project = Project.create(tmp_path / "run", put("a.png", "b.png", "c.png"), seed=3, fast=None)
    assert project.classes() == [] and project.options == {"source": str(tmp_path / "photos"), "seed": 3}
    assert [project.add_class(name) for name in (" wren ", "<b>jay")] == ["wren", "<b>jay"]
    label(project, a="<b>jay", b=NONE_OF_THESE)
    assert shown(project) == {"a": "<b>jay", "b": NONE_OF_THESE}
    assert project.data().classes == ["wren", "<b>jay", NONE_OF_THESE] == project.read().classes
    again = Project.create(tmp_path / "run", tmp_path / "photos", fast=True)
    assert (again.options["seed"], again.options["fast"], again.classes()) == (3, True, ["wren", "<b>jay"])
    with pytest.raises(VlsslError, match="is the project of"):
        Project.create(tmp_path / "run", put("z.png", root="other"))


def test_answers_and_their_undoing(project, shown):
    label(project, c="cat")
    changes = label(project, a="dog", c="dog", d="cat")
    project.record([about(project, "b", "clear"), about(project, "e", "skip"), about(project, "c", "skip")])
    assert shown(project) == {"a": "dog", "c": "dog", "d": "cat"}
    assert project.state().skipped == {about(project, "e").digest}
    label(Project(project.folder), d="dog")  # in another tab, so the undo leaves it
    project.rename_class("cat", "lion")
    assert len(project.undo(changes)) == 2
    assert shown(project) == {"a": "lion", "c": "lion", "d": "dog"}
    project.record([about(project, "b", "forget")])
    assert shown(project)["b"] == "dog"


def test_renames_and_merges_reach_the_sources_folders_and_test_images(put, tmp_path, shown, named):
    source = put(
        "train/cat/a.png", "train/dog/b.png", "train/fox/f.png", "train/unlabelled/c.png", "test/Cat/t.png"
    )
    project = Project.create(tmp_path / "run", source, classes={"cat": "purrs", "dog": "barks", "fox": "red"})
    for old, new in [("cat", "x"), ("dog", "cat"), ("x", "dog")]:
        project.rename_class(old, new)
    label(project, c="x")  # from a tab that has not seen the last rename
    assert shown(project) == {"a": "dog", "b": "cat", "c": "dog", "f": "fox"}
    project.merge_classes("dog", "fox")
    project.add_class("dog")
    data = project.data()
    assert shown(project) == {"a": "fox", "b": "cat", "c": "fox", "f": "fox"}
    assert named(data.test, data.classes) == {"t.png": "fox"} and data.classes == ["fox", "cat", "dog"]
    assert data.descriptions == {"fox": "red", "cat": "barks"}
    project.merge_classes("fox", None)
    assert shown(project) == {"b": "cat"} and project.classes() == ["cat", "dog"]


@pytest.mark.parametrize("name", ["", " ", "x" * 201, "a\0b", "\ud800", "CAT", "None of these", "unlabelled"])
def test_names_that_cannot_be_classes(project, name):
    for change in (lambda: project.add_class(name), lambda: project.rename_class("dog", name)):
        with pytest.raises(VlsslError):
            change()
    with pytest.raises(VlsslError, match="no class"):
        label(project, d="cat", c=name)
    assert not project.stamp()


def test_labels_follow_images_that_are_moved_or_edited(project, shown, tmp_path):
    label(project, c="cat", d="dog", e="cat")
    (tmp_path / "photos/unlabelled/c.png").rename(tmp_path / os.fsdecode(b"photos/unlabelled/x\xff.png"))
    Image.new("RGB", (9, 9)).save(tmp_path / "photos/unlabelled/d.png")
    (tmp_path / "photos/unlabelled/e.png").unlink()
    (tmp_path / "new").mkdir()
    for name in ("photos", "run"):
        (tmp_path / name).rename(tmp_path / "new" / name)
    moved = Project(tmp_path / "new/run")
    assert shown(moved) == {"a": "cat", "b": "dog", "x": "cat"}
    label(moved, x="dog")
    for name in ("photos", "run"):
        (tmp_path / "new" / name).rename(tmp_path / name)
    back = Project(tmp_path / "run")
    assert shown(back) == {"a": "cat", "b": "dog", "x": "dog", "d": "dog"}
    notes = " ".join(back.read().notes)
    assert "have changed since" in notes and "keeps 1 label whose image" in notes


def test_a_crash_at_any_byte_loses_no_saved_label(project):
    label(project, c="cat")
    file = project.folder / "labels.jsonl"
    saved, later = file.read_bytes(), about(project, "e", label="cat")
    project.add_class("é")
    whole = file.read_bytes()
    for length in range(len(saved), len(whole)):
        file.write_bytes(whole[:length])
        project.record([later])
        state = LabelsFile(project.folder).state()
        assert len(state.answers) == 2 and state.added == ["é"] * (length == len(whole) - 1)


def test_a_full_disk_saves_none_of_a_batch(project, shown, monkeypatch):
    label(project, c="cat")
    with monkeypatch.context() as patch, pytest.raises(VlsslError, match="No space"):
        patch.setattr(os, "fsync", lambda _: (_ for _ in ()).throw(OSError(28, "No space left on device")))
        label(project, d="cat", e="dog")
    assert shown(project) == {"a": "cat", "b": "dog", "c": "cat"}


def test_several_writers_lose_nothing(project):
    stamp, tabs = project.stamp(), [project, project, Project(project.folder), Project(project.folder)]
    with ThreadPoolExecutor(4) as threads:
        list(threads.map(lambda n: tabs[n % 4].record([Answer(f"{n:032x}", "x", label="cat")]), range(40)))
    assert [len(tab.state().answers) for tab in tabs] == [40] * 4 and project.stamp() != stamp


def test_a_file_that_was_edited_by_hand(project, shown):
    label(project, c="cat", d="dog")
    file = project.folder / "labels.jsonl"
    text = file.read_text()
    file.write_bytes(text.replace("\n", "\r\n\r\n").rstrip().encode("utf-8-sig"))
    label(project, e="dog")
    assert shown(project) == {"a": "cat", "b": "dog", "c": "cat", "d": "dog", "e": "dog"}
    for old, new, words in [
        ('"format": 1', '"format": 2', "Upgrade vlssl"),
        ('"label": "dog"', '"label": dog', "Line 3 .* not JSON"),
        ('"label": "cat", ', "", "Line 2 .* no label"),
        ('"do": "label"', '"do": "lable"', "Line 2 .*do: "),
    ]:
        file.write_text(text.replace(old, new))
        with pytest.raises(VlsslError, match=words):
            label(project, e="cat")
        assert file.read_text() == text.replace(old, new)


@settings(max_examples=60, derandomize=True, deadline=None, database=None)
@given(
    st.binary(max_size=20)
    | st.dictionaries(
        st.sampled_from(["do", "label", "to", "digest", "path", "outside"]),
        st.sampled_from(["label", "give", "rename class", "skip", "0" * 32, "", None, 1, True, []]),
    ).map(lambda line: json.dumps(line).encode())
)
def test_any_line_is_read_or_refused_by_its_number(tmp_path_factory, line):
    folder = tmp_path_factory.getbasetemp()
    (folder / "labels.jsonl").write_bytes(b'{"format": 1}\n' + line + b"\n")
    try:
        assert len(LabelsFile(folder).state().answers) <= 1
    except VlsslError as error:
        assert str(error).startswith("Line ")
    finally:
        (folder / "labels.jsonl").unlink()


@pytest.fixture
def no_report(monkeypatch):
    monkeypatch.setattr("vlssl.reports.ending.report_finished_run", lambda *_, **__: None)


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


def test_the_long_command_states_its_own_labels_anew_and_keeps_those_added(
    photos, vit, tmp_path, capsys, put
):
    out, (first, second, third) = tmp_path / "run", pool(photos)[:3]
    file = table(tmp_path / "1.csv", red=first, blue=second)
    vlssl.fit(photos, output=out, encoders=[vit], labels=file, seed=2)
    vlssl.fit(out, labels=table(tmp_path / "2.csv", green=first, red=third))
    model = vlssl.fit(photos, output=out, encoders=[vit], labels=table(file, red=first))
    assert model.info["labelled"] == 11 and "does without 1 label" in capsys.readouterr().err
    assert [labels_of(out).get(path) for path in (first, second, third)] == ["green", None, "red"]
    assert "seed" not in Project(out).options
    with pytest.raises(VlsslError, match="labels of other images"):
        vlssl.fit(put("a/1.png", "b/2.png", root="other"), output=out, encoders=[vit])


def test_labelling_during_a_fit_and_a_fit_that_fails(photos, vit, tmp_path, monkeypatch):
    project, (first, second) = Project.create(tmp_path / "run", photos, encoders=[vit]), pool(photos)[:2]
    file, load = table(tmp_path / "1.csv", red=first, blue=second), command.embed
    with pytest.raises(VlsslError):
        vlssl.fit(project.folder, labels=file, encoders=[tmp_path])
    assert not project.stamp() and project.options["encoders"] == [vit]

    def meanwhile(*arguments, **options):
        label(project, **{first.name: "green"})
        project.rename_class("blue", "navy")
        return load(*arguments, **options)

    monkeypatch.setattr(command, "embed", meanwhile)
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


def test_format_1_of_the_labels_file_reads_as_it_always_did(project, shown):
    a, b, c, d, e = (about(project, name).digest for name in "abcde")
    (project.folder / "labels.jsonl").write_text(f"""{{"format": 1, "kind": "vlssl labels"}}
{{"do": "add class", "label": "wren", "time": "2026-05-04T09:12:01+00:00"}}
{{"do": "label", "label": "wren", "path": "/a", "digest": "{a}"}}
{{"do": "forget", "path": "/a", "digest": "{a}"}}
{{"do": "clear", "path": "/b", "digest": "{b}"}}
{{"do": "label", "label": "wren", "path": "/c", "digest": "{c}"}}
{{"do": "give", "label": "dog", "path": "/c", "digest": "{c}", "from": "/1.csv"}}
{{"do": "give", "label": "dog", "path": "/d", "digest": "{d}", "from": "/1.csv"}}
{{"do": "give", "label": "dog", "path": "/e", "digest": "{e}", "from": "/1.csv", "outside": true}}
{{"do": "give", "label": null, "path": "/e", "digest": "{e}"}}
{{"do": "skip", "path": "/e", "digest": "{e}"}}
{{"do": "rename class", "label": "cat", "to": "lion"}}
""")
    assert shown(project) == {"a": "lion", "c": "wren", "d": "dog"} and project.state().skipped == {e}


def test_a_run_from_before_gains_its_project(photos, vit, tmp_path):
    out, (first, second) = tmp_path / "run", pool(photos)[:2]
    vlssl.fit(
        photos, output=out, encoders=[vit], labels=(file := table(tmp_path / "1.csv", red=first)), seed=4
    )
    record = json.loads((out / "run.json").read_text())
    del record["project"]
    (out / "run.json").write_text(json.dumps(record))
    (out / "labels.jsonl").unlink()
    assert labels_of(out)[first] == "red"
    assert vlssl.fit(out, labels=table(tmp_path / "2.csv", blue=second)).info["labelled"] == 11
    file.unlink()
    assert len(labels_of(out)) == 11 and Project(out).options["seed"] == 4
