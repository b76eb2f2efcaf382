import csv
import json
import shlex
import shutil
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
from PIL import Image
from reading import read_data

import vlssl
from vlssl import VlsslError


def rows_of(path):
    with path.open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def write_rows(path, rows):
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.DictWriter(file, rows[0])
        writer.writeheader()
        writer.writerows(rows)


def gained(source, answers, **options):
    """The labels that `answers` adds, by file. It must add no image and no class."""
    before, after = (read_data(source, labels=labels, **options) for labels in ([], [answers]))
    assert len(after.train) == len(before.train) and after.classes == before.classes
    changed = np.flatnonzero(after.train.labels != before.train.labels)
    return {after.train.name(i): after.classes[after.train.labels[i]] for i in changed}


def test_a_table_goes_round(cli, fitted, flawed_photos, encoders, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    cli("suggest", fitted, "-n", 5)
    rows = rows_of(table := tmp_path / "suggestions.csv")
    guesses = {r["path"]: r["label"] for r in rows_of(fitted / "pool.csv")}
    assert len({r["path"] for r in rows}) == 5 and all(guesses[r["path"]] == r["guess"] for r in rows)
    assert gained(flawed_photos, table) == {}

    write_rows(table, [r | {"label": r["guess"]} for r in rows[:3]] + rows[3:])
    filled = table.read_bytes()
    assert gained(flawed_photos, table) == {r["path"]: r["guess"] for r in rows[:3]}
    with pytest.raises(VlsslError, match="may hold your labels"):
        cli("suggest", fitted, "-o", table)
    cli("fit", flawed_photos, "-o", "again", "--labels", table, *encoders)
    cli("suggest", "again", "-n", 99)
    assert table.read_bytes() == filled
    later = {r["path"] for r in rows_of(tmp_path / "suggestions-2.csv")}
    assert len(later) == 18 - 5 and not later & {r["path"] for r in rows}


@pytest.mark.parametrize(("names", "guessed"), [([], False), (["red,green,blue"], True), (["1,2,3"], False)])
def test_a_folder_without_labels(cli, flawed_photos, encoders, tmp_path, names, guessed):
    pool = shutil.copytree(flawed_photos / "train/unlabelled", tmp_path / "pool")
    shutil.copy(min(pool.iterdir()), pool / "twin.png")
    cli("suggest", pool, "-n", 99, "-o", tmp_path / "s.csv", *encoders, *(f"--classes={n}" for n in names))
    rows = rows_of(tmp_path / "s.csv")
    assert len({Path(r["path"]).read_bytes() for r in rows}) == len(rows) == 18
    assert {bool(r["guess"]) for r in rows} == {guessed} and not any(r["label"] for r in rows)


def test_copies_are_corrected_by_dragging(cli, flawed_photos, encoders, tmp_path):
    pool, classes = flawed_photos / "train/unlabelled", "red,green/yellow,.blue"
    cli("suggest", pool, "-n", 4, "-o", tmp_path / "drag", "--classes", classes, *encoders)
    assert sorted(p.name for p in (tmp_path / "drag").glob("*/")) == ["%2Eblue", "green%2Fyellow", "red"]
    copies = list((tmp_path / "drag").glob("*/*.png"))
    assert not gained(pool, tmp_path / "drag", classes=classes)
    (checked := tmp_path / "drag/green%2Fyellow/checked").mkdir(exist_ok=True)
    for copy in copies:
        copy.rename(checked / copy.name)
    assert gained(pool, tmp_path / "drag", classes=classes) == {
        str(pool / c.name): "green/yellow" for c in copies
    }
    with pytest.raises(VlsslError, match="may hold your labels"):
        cli("suggest", pool, "-o", tmp_path / "drag", *encoders)


def test_right_guesses_are_confirmed_as_the_round_says(cli, fitted, tmp_path, capsys, common_cache):
    project, round_folder = shutil.copytree(fitted, tmp_path / "run"), tmp_path / "round"
    cli("suggest", project, "-n", 6, "-o", round_folder)
    instructions, _, command = capsys.readouterr().out.partition("Then run: vlssl")
    assert "dragging it into `checked`" in instructions
    untouched, *confirmed = sorted(round_folder.glob("*/*.png"))
    for copy in confirmed:
        copy.rename(copy.parent / "checked" / copy.name)
    before = vlssl.inspect(project)
    cli(*shlex.split(command))
    after = vlssl.inspect(project)
    labels = {Path(image.path).name: image.label for image in after.images if "unlabelled" in image.path}
    assert all(labels[copy.name] == copy.parent.name for copy in confirmed) and not labels[untouched.name]
    assert (after.classes, after.unlabelled) == (before.classes, before.unlabelled - 5)


def test_label_studio_tasks(cli, flawed_photos, encoders, tmp_path):
    pool, classes = (
        shutil.copytree(flawed_photos / "train/unlabelled", tmp_path / "far/from/exports/a b"),
        ["red", '<"green">', "$5"],
    )
    noise = np.random.default_rng(0).integers(256, size=(900, 900, 3), dtype=np.uint8)
    Image.fromarray(noise).save(pool / "noise.bmp")  # whose preview would overflow a CSV cell
    command = [
        "suggest",
        pool,
        "-n",
        99,
        "--classes",
        ",".join(classes),
        *encoders,
        "-o",
        tmp_path / "t.json",
    ]
    cli(*command, "--local-files", pool.parent)
    assert json.loads((tmp_path / "t.json").read_text())[0]["data"]["image"].startswith(
        "/data/local-files/?d=a%20b/"
    )
    cli(*command)
    tasks = json.loads((tmp_path / "t.json").read_text(encoding="utf-8"))
    choices = ElementTree.parse(tmp_path / "t.xml").iter("Choice")
    assert [choice.get("alias", choice.get("value")) for choice in choices] == classes
    assert gained(pool, tmp_path / "t.json", classes=classes) == {}

    write_rows(tmp_path / "e.csv", [{"annotation_id": 1, "choice": "$5", **task["data"]} for task in tasks])
    assert list(gained(pool, tmp_path / "e.csv", classes=classes).values()) == ["$5"] * 19
    accepted = {t["data"]["path"]: t["predictions"][0]["result"][0]["value"]["choices"][0] for t in tasks}
    (tmp_path / "t.json").write_text(json.dumps([t | {"annotations": t["predictions"]} for t in tasks]))
    assert gained(pool, tmp_path / "t.json", classes=classes) == accepted
    with pytest.raises(VlsslError, match="may hold your labels"):
        cli(*command)


def test_upload_names_as_label_studio_1_23_spelt_them(flawed_photos, tmp_path):
    uploads = {
        "50% #1 (2).jpg": "544c401a-50_1_2.jpg",
        "a+b & c.jpg": "230287be-ab__c.jpg",
        "café 猫.jpg": "f4fb215c-caf%C3%A9_%E7%8C%AB.jpg",
        "x" * 110 + ".jpg": "80b363ea-" + "x" * 70 + "_S66eJRB.jpg",
    }
    (pool := tmp_path / "pool").mkdir()
    for name, file in zip(
        [*uploads, "x" * 65 + "y.jpg"], sorted((flawed_photos / "test").glob("*/*")), strict=False
    ):
        shutil.copy(file, pool / name)
    rows = [
        {"annotation_id": 1, "choice": "a", "image": f"/data/upload/5/{name}"} for name in uploads.values()
    ]
    export = tmp_path / "exports/export.csv"  # beside the pool, it would label it without being asked
    export.parent.mkdir()
    write_rows(export, rows)
    assert gained(pool, export, classes="a,b") == {str(pool / name): "a" for name in uploads}


def test_a_fast_fit_leaves_nothing_to_embed(cli, flawed_photos, encoders, tmp_path, capsys):
    cli("fit", flawed_photos, "-o", tmp_path / "run", "--fast", *encoders)
    assert capsys.readouterr().out.count("Embedding") == 1
    cli("suggest", tmp_path / "run", "-o", tmp_path / "s.csv")
    assert "Embedding" not in capsys.readouterr().out


def test_options_that_would_do_nothing_are_refused(cli, fitted, flawed_photos, tmp_path):
    for options, message in [
        (["--classes", "a,b"], "cannot change the model"),
        (["--local-files", tmp_path], "FILE.json"),
        (["--data", flawed_photos / "test"], "has a label already"),
        (["-o", tmp_path / "s.xls"], "Cannot write a .xls"),
    ]:
        with pytest.raises(VlsslError, match=message):
            cli("suggest", fitted, "-o", tmp_path / "s.csv", *options)


def test_the_printed_command_keeps_every_round_and_option(
    cli, flawed_photos, encoders, tmp_path, monkeypatch, capsys
):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("vlssl.reports.after_run.report_finished_run", lambda *_, **__: None)
    pool = shutil.copytree(flawed_photos / "train/unlabelled", tmp_path / "my pool")

    def answer(table, *arguments):
        cli("suggest", *arguments, "-n", 3)
        rows = rows_of(tmp_path / table)
        write_rows(tmp_path / table, [r | {"label": r["guess"]} for r in rows[:2]] + rows[2:])
        return shlex.split(capsys.readouterr().out.rpartition("Then run: vlssl")[2])

    first = answer("a b.csv", pool, "--classes", "red,green,blue", *encoders, "--seed", 3, "-o", "a b.csv")
    cli(*first, "--test", flawed_photos / "test", "--prompt", "a {}", "--max-pool", 17)
    before = json.loads(Path("classifier/run.json").read_text())
    assert (before["settings"]["seed"], before["settings"]["encoders"]) == (3, encoders[1::2])
    answer("suggestions.csv", "classifier")  # and no fit follows this round
    cli(*answer("suggestions-2.csv", "classifier/model"))
    after, tables = json.loads(Path("classifier/run.json").read_text()), sorted(tmp_path.glob("*.csv"))
    assert after["settings"] == before["settings"]
    assert after["project"]["options"] == before["project"]["options"]
    assert json.loads(Path("classifier/summary.json").read_text())["labelled"] == 6
    assert len({row["path"] for table in tables for row in rows_of(table)}) == 9


@pytest.mark.parametrize("form", ["semicolons.csv", "tasks.json", "folders"])
def test_an_image_left_blank_is_not_suggested_again(cli, flawed_photos, encoders, tmp_path, form):
    pool, answers = flawed_photos / "train/unlabelled", tmp_path / form
    command = ["suggest", pool, "--classes", "red,green,blue", *encoders]
    cli(*command, "-n", 4, "-o", answers)
    if form == "folders":
        min(answers.glob("*/*.png")).unlink()
    elif form.endswith(".csv"):
        answers.write_text(answers.read_text().replace(",,", ",red,", 1).replace(",", ";"))
    cli(*command, "-n", 99, "--labels", answers, "-o", tmp_path / "next.csv")
    assert len(rows_of(tmp_path / "next.csv")) == 18 - 4


def test_blanks_in_the_users_own_table_are_still_suggested(cli, flawed_photos, encoders, tmp_path):
    pool = flawed_photos / "train/unlabelled"
    paths = sorted(pool.glob("[!<]*"))
    write_rows(tmp_path / "mine.csv", [{"path": p, "label": "red" if p == paths[0] else ""} for p in paths])
    cli("suggest", pool, "-n", 99, "--labels", tmp_path / "mine.csv", *encoders, "-o", tmp_path / "next.csv")
    assert len(rows_of(tmp_path / "next.csv")) == 17


@pytest.mark.parametrize("source", ["folder", "folder and no text tower", "fit"])
def test_a_class_with_no_images_gets_its_folder(cli, photos, encoders, tmp_path, source):
    (photos / "train/pink").mkdir()
    if source == "fit":
        vlssl.fit(photos, encoders=encoders[1::2], output=tmp_path / "fit")
    given = [tmp_path / "fit"] if source == "fit" else [photos, *encoders[2 * ("tower" in source) :]]
    cli("suggest", *given, "-n", 2, "-o", tmp_path / "drag")
    assert {path.name for path in (tmp_path / "drag").iterdir()} >= {"pink", "red", "green", "blue"}


@pytest.mark.parametrize(
    "edit", [lambda rows: rows[1:], lambda rows: [row | {"guess": "owl"} for row in rows]]
)
def test_any_edit_to_a_round_is_kept(cli, fitted, tmp_path, monkeypatch, edit):
    monkeypatch.chdir(tmp_path)
    table = tmp_path / "suggestions.csv"
    for _ in range(2):
        cli("suggest", fitted, "-n", 3)
    assert list(tmp_path.glob("*.csv")) == [table]
    write_rows(table, edit(rows_of(table)))
    edited = table.read_bytes()
    with pytest.raises(VlsslError, match="may hold your labels"):
        cli("suggest", fitted, "-o", table)
    cli("suggest", fitted, "-n", 3)
    assert table.read_bytes() == edited and (tmp_path / "suggestions-2.csv").exists()
