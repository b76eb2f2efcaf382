import csv
import io
import itertools
import re
import shutil
import socket
from contextlib import nullcontext

import forks
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from tiny import tiny_recipe

import vlssl
from vlssl import Prediction, VlsslError
from vlssl.commands.predict import classify
from vlssl.inference.table import Schema
from vlssl.readers.common.walking import is_clutter
from vlssl.readers.sorted_copies import class_name, folder_name
from vlssl.storage.tables import csv_cells
from vlssl.training.recipe import to_yaml


def rows_of(path):
    return list(csv.DictReader(io.StringIO(path.read_text(encoding="utf-8"))))


def contents(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_a_row_by_hand():
    def row(prediction, top_k, min_confidence):
        return csv_cells(
            prediction.to_dict(top_k=top_k, min_confidence=min_confidence), schema.columns(top_k)
        )

    schema = Schema(tuple("abc"))
    result = Prediction("a.jpg", "b", 0.5, np.array([0.2, 0.5, 0.3]), schema=schema)
    assert schema.columns(2) == [
        "path",
        "label",
        "confidence",
        "guess",
        "guess_2",
        "confidence_2",
        "error",
        "confirmed",
    ]
    assert row(result, 2, 0.5) == ["a.jpg", "b", 0.5, "b", "c", 0.3, "", "no"]
    assert row(result, 1, 0.6) == ["a.jpg", "", 0.5, "b", "", ""]
    assert row(Prediction("x", None, None, error="why", schema=schema), 2, 0) == [
        "x",
        "",
        "",
        "",
        "",
        "",
        "why",
        "",
    ]


def test_every_file_has_a_row_and_stdout_is_the_same_table(cli, fitted, flawed_photos, tmp_path, capsys):
    pool = flawed_photos / "train/unlabelled"
    cli("predict", fitted, pool, "--top-k", 9)
    printed = list(csv.DictReader(io.StringIO(capsys.readouterr().out)))
    cli("predict", fitted, pool, "--top-k", 9, "-o", tmp_path / "p.csv")
    assert printed == rows_of(tmp_path / "p.csv")
    assert [r["path"] for r in printed] == sorted(map(str, pool.iterdir()))
    assert [r["error"] for r in printed if not r["label"]] == ["not an image in a known format"]
    learnt = {r["path"]: r["label"] for r in rows_of(fitted / "pool.csv")}
    assert {r["path"]: r["label"] for r in printed} == learnt
    assert list(rows_of(fitted / "pool.csv")[0]) == [
        column for column in printed[0] if not column[-1].isdigit()
    ]
    assert sum(float(printed[0][f"confidence{k}"]) for k in ("", "_2", "_3")) == pytest.approx(1, abs=2e-4)


def test_an_endless_folder_streams(fitted, flawed_photos):
    endless = itertools.repeat(("a", next((flawed_photos / "test/red").iterdir())))
    assert next(classify(vlssl.load(fitted), endless))[1].label == "red"


@pytest.mark.parametrize(
    ("edit", "is_refused"),
    [
        (lambda text: text.replace(",red,", ",blue,", 1), True),  # label
        (lambda text: text.replace(",red,,", ",blue,,", 1), True),  # guess
        (lambda text: text.replace(",,no,", ",,yes,", 1), True),  # confirmed
        (lambda text: text.replace(",,no,", ",,,", 1), True),  # a label that was filled in
        (lambda text: "path,label,guess,confidence\na,red,red,0.9\n", True),
        (lambda text: "my notes", True),
        (lambda text: text.replace(",red,,", ",red,blurred,", 1), False),  # error
        (lambda text: text.replace(",no,no,", ",no,yes,", 1), False),  # outsider
        (lambda text: "".join(text.splitlines(True)[:-1]), False),
    ],
)
def test_any_edit_to_the_table_is_kept(cli, fitted, flawed_photos, tmp_path, common_cache, edit, is_refused):
    output = tmp_path / "p.csv"
    output.touch()
    for images, count in (("test/red", 3), ("test", 9)):
        cli("predict", fitted, flawed_photos / images, "-o", output)
        assert len(rows_of(output)) == count and list(tmp_path.glob("*.csv")) == [output]
    edited = edit(output.read_bytes().decode()).encode()
    output.write_bytes(edited)
    with pytest.raises(VlsslError, match="another file name") if is_refused else nullcontext():
        cli("predict", fitted, flawed_photos / "test", "-o", output)
    assert (output if is_refused else tmp_path / "p-edited.csv").read_bytes() == edited


def test_it_fails_where_no_file_is_readable_and_keeps_the_last_table(cli, fitted, flawed_photos, tmp_path):
    cli("predict", fitted, flawed_photos / "test", "-o", tmp_path / "p.csv")
    (tmp_path / "broken.png").write_text("no picture")
    for output in ([], ["-o", tmp_path / "p.csv"]):
        with pytest.raises(VlsslError, match=r"could read none.*broken\.png: not an image"):
            cli("predict", fitted, tmp_path / "broken.png", *output)
    assert len(rows_of(tmp_path / "p.csv")) == 9


def test_no_images_is_an_error_before_the_model_is_read(cli, tmp_path):
    with pytest.raises(VlsslError, match="nothing at"):
        cli("predict", "no-model", tmp_path / "typo")
    with pytest.raises(VlsslError, match="no images"):
        cli("predict", "no-model", tmp_path)


def test_sorting_stays_inside_and_loses_nothing(cli, fitted, flawed_photos, tmp_path):
    model = vlssl.load(fitted)
    model.classes = [{"red": "../up", "green": "..", "blue": "/abs"}[name] for name in model.classes]
    model.save(tmp_path / "model")
    new, into = tmp_path / "new", tmp_path / "new/zz/sorted"  # the walk reaches it after the first copies
    for number in range(70):
        (new / str(number)).mkdir(parents=True)
        shutil.copy(sorted((flawed_photos / "test").glob("*/*"))[number % 9], new / f"{number}/same.png")
    (into / "%2E.%2Fup").mkdir(parents=True)
    (into / "%2E.%2Fup/same.png").write_text("mine")
    before = contents(tmp_path / "new")
    for _ in range(2):
        cli("predict", tmp_path / "model", new, "--sort-into", into, "-o", tmp_path / "p.csv")
        assert len(rows_of(tmp_path / "p.csv")) == 70
        assert before.items() <= contents(new).items()
        assert len(contents(new)) == len(before) + 13  # the copies, their manifest, and one for each class
        assert {class_name(p.name): len(list(p.glob("[!.]*"))) for p in into.glob("*/")} == {
            "../up": 4,
            "..": 3,
            "/abs": 3,
        }


def test_unsure_images_are_linked_apart(cli, trained, flawed_photos, tmp_path):
    cli(
        "predict",
        trained,
        flawed_photos / "test/red",
        "--sort-into",
        tmp_path / "s",
        "--link",
        "--min-confidence",
        1,
    )
    links = sorted((tmp_path / "s/unlabelled").iterdir())
    assert [link.readlink() for link in links] == sorted((flawed_photos / "test/red").iterdir())


@settings(derandomize=True, max_examples=300, deadline=None)
@given(st.text("./\\%2Ff :*a猫\n_", min_size=1) | st.sampled_from(["__MACOSX", "Thumbs.db"]))
def test_a_folder_name_is_one_visible_step_that_reads_back(label):
    name = folder_name(label)
    assert not set(name) & set("/\\:*\n") and not is_clutter(name) and name[-1] not in ". "
    assert class_name(name) == label


# Two processes as a launcher would set them up, forked after the imports to pay for those once.
LAUNCH = """
import os, sys
from vlssl.cli import app
second = os.fork()
os.environ["RANK"] = os.environ["LOCAL_RANK"] = "0" if second else "1"
model, images, recipe = sys.argv[1:]
app(["predict", model, images, images, images, images], standalone_mode=False)
app(["train", recipe], standalone_mode=False)
sys.exit(second and os.waitstatus_to_exitcode(os.wait()[1]))
"""


def test_a_launch_predicts_each_row_once_and_reports_once(
    cli, trained, flawed_photos, tmp_path, capsys, monkeypatch
):
    (tmp_path / "r.yaml").write_text(
        to_yaml(tiny_recipe(flawed_photos, tmp_path / "run", "train.report=true"))
    )
    with socket.create_server(("127.0.0.1", 0)) as free:
        launch = {"WORLD_SIZE": "2", "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(free.getsockname()[1])}
    launch |= {"ACCELERATE_USE_CPU": "true", "OMP_NUM_THREADS": "1"}
    done = forks.python("-c", LAUNCH, trained, flawed_photos, tmp_path / "r.yaml", env=launch)
    assert done.returncode == 0, done.stderr
    table, _, training = done.stdout.partition("Found 3 classes")
    assert training.count("The report is in") == 1, done.stderr
    assert training.index("The report is in") < training.index("Test: accuracy")

    cli("predict", trained, *[flawed_photos] * 4)
    one, two = ([r[:2] for r in csv.reader(text.splitlines())] for text in (capsys.readouterr().out, table))
    assert len(one) == 1 + 4 * 46 and two == one
    monkeypatch.setenv("VLSSL_CACHE", str(tmp_path / "fresh-cache"))
    cli("report", tmp_path / "run", "-o", tmp_path / "alone.html", "--heatmaps", 0)  # as after training
    pages = [(tmp_path / name).read_text(encoding="utf-8") for name in ("alone.html", "run/report.html")]
    assert re.findall('title=".*?"', pages[0]) == re.findall('title=".*?"', pages[1]) != []
