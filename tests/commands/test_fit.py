import csv
import json
import os
import shutil
import sys

import forks
import numpy as np
import pytest
import torch
from PIL import Image
from reading import read_data
from tiny import COLOURS, write_photos

import vlssl
from vlssl import VlsslError
from vlssl.cli import app
from vlssl.commands.fit import steps as fit_steps
from vlssl.commands.fit import student, tune
from vlssl.commands.fit.model_selection import SelectionSplit
from vlssl.evaluation.summary import Choice
from vlssl.inference.exports import model_fingerprint
from vlssl.probe.pipeline import ProbeOptions, fit_probe
from vlssl.project import result_folder
from vlssl.project.pool import choose_pool
from vlssl.training.recipe import read_recipe

# Each process has a cache of its own, as on two machines, and reports how many images it embedded.
LAUNCHED = """
import os, sys
from pathlib import Path
from vlssl.cli import app
from vlssl.features import extractor
if os.environ["RANK"] == "1":
    os.environ["VLSSL_CACHE"] += "-elsewhere"
encode, seen = extractor._encode, []
extractor._encode = lambda spec, views: (seen.extend(views), encode(spec, views))[1]
app(sys.argv[1:], standalone_mode=False)
Path(f"embedded-{os.environ['RANK']}").write_text(str(len(seen)))
"""


def pool_of(folder):
    with (folder / "pool.csv").open(encoding="utf-8") as file:
        return {row.pop("path"): row for row in csv.DictReader(file)}


def colour_of(path):
    return list(COLOURS)[np.asarray(Image.open(path)).mean((0, 1)).argmax()]


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def same_head(a, b):
    return all(map(torch.equal, a.head.state_dict().values(), b.head.state_dict().values()))


def test_the_command_writes_a_model_its_worth_and_every_pool_image(photos, siglip, vit, monkeypatch, capsys):
    monkeypatch.chdir(photos.parent)
    (photos / "train" / "unlabelled" / "empty.jpg").touch()
    app(["fit", "photos", "-o", "out", "--encoder", siglip, "--encoder", vit], standalone_mode=False)
    out, said = photos.parent / "out", capsys.readouterr().out
    assert "9 labelled, 12 unlabelled, 6 test and 1 skipped" in said
    assert all(words in said for words in ("balanced accuracy", "names only", "labels only"))

    model, summary, rows = vlssl.load(out), json.loads((out / "summary.json").read_text()), pool_of(out)
    assert model.info == summary
    assert (summary["test"]["accuracy"], summary["labels_only"]["images"], summary["estimate"]) == (
        1,
        6,
        None,
    )
    predictions = model.predict(photos / "train" / "unlabelled")
    assert len(predictions) == len(rows) == 13
    for prediction in predictions:
        row = rows[prediction.path]
        if prediction.error:
            assert row == {
                "label": "",
                "confidence": "",
                "error": "an empty file",
                "guess": "",
                "confirmed": "",
                "outsider": "",
                "outsider_score": "",
            }
        else:
            assert row["label"] == prediction.label == colour_of(prediction.path)
            assert float(row["confidence"]) == pytest.approx(prediction.confidence, abs=1e-3)

    record = json.loads((out / "run.json").read_text())
    monkeypatch.chdir("/")
    assert read_data(record["project"]["options"]["source"]).fingerprint() == read_data(photos).fingerprint()
    assert record["settings"]["encoders"] == [siglip, vit]


def test_a_second_fit_embeds_only_new_images_and_keeps_the_users_files(photos, vit, embedded, tmp_path):
    out = tmp_path / "out"
    vlssl.fit(photos, encoders=[vit], output=out)
    chosen = next(iter(pool_of(out)))
    (out / "mine.csv").write_text(f"path,label\n{chosen},{colour_of(chosen)}\n")
    (out / "report.html").write_text("of the last model")
    write_photos(photos, train=0, test=0, unlabelled=1, seed=1)
    model = vlssl.fit(photos, encoders=[vit], output=out, labels=out / "mine.csv")
    assert len(embedded) == 27 + 3
    assert (model.info["labelled"], len(pool_of(out))) == (10, 14)
    assert (out / "mine.csv").exists() and chosen not in pool_of(out)
    assert b"of the last model" not in contents(out).values()


def test_a_fit_that_fails_leaves_the_last_result(photos, vit, siglip, tmp_path, monkeypatch):
    out = tmp_path / "out"
    vlssl.fit(photos, encoders=[vit], output=out)
    before = contents(out)

    def full_disk(*arguments, **options):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(result_folder, "write_record", full_disk)
    with pytest.raises(VlsslError, match="No space"):
        vlssl.fit(photos, encoders=[siglip], output=out)
    assert contents(out) == before


def test_nothing_of_the_users_is_overwritten(photos, vit, tmp_path):
    out = tmp_path / "out"
    with pytest.raises(VlsslError, match="not a run's"):
        vlssl.fit(photos, encoders=[vit], output=photos)
    vlssl.fit(photos, encoders=[vit], output=out)
    with pytest.raises(VlsslError, match="Copy it to another name"):
        vlssl.fit(photos, encoders=[vit], output=out, unlabelled=out / "pool.csv")
    (out / "model" / "notes.txt").write_text("mine")
    with pytest.raises(VlsslError, match=r"notes\.txt"):
        vlssl.fit(photos, encoders=[vit], output=out)


def test_the_guesses_in_the_pool_are_no_labels(photos, vit, tmp_path):
    vlssl.fit(photos, encoders=[vit], output=tmp_path / "out")
    pool = [tmp_path / "out" / "pool.csv"]
    assert read_data(photos, labels=pool).fingerprint() == read_data(photos).fingerprint()
    assert read_data(photos, labels=pool, accept_guesses=True).train.labels.min() == 0


def test_test_images_and_their_labels_never_reach_the_model(photos, siglip, tmp_path):
    alone = vlssl.fit(photos / "train", encoders=[siglip])
    twin = shutil.copy(next((photos / "test" / "red").iterdir()), photos / "train" / "unlabelled")
    shutil.rmtree(photos / "test" / "blue")
    (photos / "test" / "red").rename(photos / "test" / "blue")
    tested = vlssl.fit(photos, encoders=[siglip], output=tmp_path / "out")
    assert same_head(alone, tested)
    assert tested.info["test"]["recall"] == {"blue": 0, "green": 1}
    assert pool_of(tmp_path / "out")[twin]["error"].startswith("a copy of a test image")


def test_without_a_test_set_the_accuracy_is_estimated_or_said_to_be_unknown(photos, vit, tmp_path, capsys):
    estimate = vlssl.fit(photos / "train", encoders=[vit]).info["estimate"]
    assert (estimate["images"], estimate["accuracy"], estimate["names_only"]) == (9, 1, None)
    assert estimate["interval"] == pytest.approx([1 / (1 + (1.3 / 9 + 1 / 100) * 1.96**2), 1], abs=1e-3)
    said = " ".join(capsys.readouterr().out.split())
    assert "between 63% and 100%" in said and "not checked on other images" in said
    assert "of the training images. If you know the shares, give --shares" in said
    few = vlssl.fit(write_photos(tmp_path / "few", train=1, test=0), encoders=[vit])
    assert few.info["estimate"] is None and few.info["calibrated_on"] is None
    said = capsys.readouterr().out
    assert "too few" in said and "no unlabelled images" in said


def test_max_pool_bounds_the_learning_and_labels_the_rest(photos, vit, embedded, tmp_path):
    out = tmp_path / "out"
    for size in (5, 0):
        assert vlssl.fit(photos, encoders=[vit], max_pool=size, output=out).info["unlabelled"] == size
        assert len(embedded) == 9 + 6 + 12
        assert [row["label"] for row in pool_of(out).values()] == [colour_of(path) for path in pool_of(out)]
        assert len(pool_of(out)) == 12


def test_max_pool_bounds_the_embedding_of_a_multi_label_pool(photos, vit, embedded, tmp_path):
    out = tmp_path / "out"
    vlssl.fit(photos, encoders=[vit], multi_label=True, max_pool=5, output=out)
    assert len(embedded) == 9 + 6 + 5
    assert sum("--max-pool" in row["error"] and not row["label"] for row in pool_of(out).values()) == 7
    vlssl.fit(photos, encoders=[vit])
    vlssl.fit(out)
    assert [row["error"] for row in pool_of(out).values()] == [""] * 12


def test_the_sample_of_the_pool_follows_the_seed_and_survives_new_images(photos):
    def sample(seed):
        data = read_data(photos)
        return set(data.train.digests[choose_pool(data, 6, seed)])

    before = sample(0)
    assert sample(1) != before
    Image.new("RGB", (8, 8)).save(photos / "train" / "unlabelled" / "0.png")
    assert len(sample(0) - before) <= 1


def test_python_takes_images_from_memory_and_writes_nothing_unasked(photos, vit, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    labelled = {name: [Image.new("RGB", (9, 9), colour)] for name, colour in COLOURS.items()}
    pool = sorted((photos / "train" / "unlabelled").iterdir())
    model = vlssl.fit(labelled, unlabelled=pool, encoders=vit)
    assert sorted(os.listdir()) == ["photos", "vlssl-cache"]
    assert model.predict(Image.new("RGB", (9, 9), COLOURS["green"]))[0].label == "green"
    vlssl.fit(labelled, unlabelled=pool, encoders=vit, output="out")
    assert json.loads((tmp_path / "out" / "run.json").read_text())["images_in_files"] is False


def test_names_are_used_where_they_mean_something(photos, siglip, vit):
    pool = photos / "train" / "unlabelled"
    probe = fit_probe(read_data(pool, classes=["red", "green"]), ProbeOptions([vit, siglip]))
    assert probe.problem.text[0] is None and probe.problem.text[1].shape == (2, 32)
    assert probe.solution.probabilities.shape == (12, 2)
    numbers = read_data(pool, classes=["1", "2"])
    with pytest.raises(VlsslError, match="carry no meaning"):
        fit_probe(numbers, ProbeOptions([siglip]))
    assert fit_probe(numbers, ProbeOptions([siglip], "the digit {}")).problem.text[0] is not None
    (photos / "train" / "pink").mkdir()
    with pytest.raises(VlsslError, match=r"'pink'.*cannot read names"):
        fit_probe(read_data(photos), ProbeOptions([vit]))


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"student": "x"}, "--student has no effect without --tune"),
        ({"max_pool": -1}, "--max-pool cannot be -1"),
        ({"seed": -1}, "--seed"),
        ({"encoders": []}, "encoders is empty"),
        ({"prompt": "a photo"}, "has no {}"),
        ({"device": "abacus"}, "no device"),
        ({"test": "/nowhere/at/all"}, "nothing at"),
        ({"tune": True, "student_size": 30}, "Set --student-size to 32"),
    ],
)
def test_bad_options_fail_before_any_embedding_and_leave_no_folder(photos, vit, embedded, options, words):
    options = {"encoders": [vit], "student": vit if "tune" in options else None} | options
    with pytest.raises(VlsslError, match=words):
        vlssl.fit(photos, output=photos.parent / "out", **options)
    assert not embedded and not (photos.parent / "out").exists()


def test_tune_resumes_and_keeps_the_probe_beside_the_tuned_model(
    photos, siglip, vit, embedded, capsys, monkeypatch
):
    monkeypatch.setattr(
        SelectionSplit, "choose", lambda *_: Choice(kept="tuned", images=0)
    )  # see test_tune.py
    monkeypatch.setattr(student, "seconds_per_image", lambda *_: 0.1)  # timing embeds past the cache
    out = photos.parent / "out"
    options = {"encoders": [siglip], "prompt": "a {}", "tune": True, "student": vit, "student_size": 16}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(result_folder, "write_result", lambda *arguments: sys.exit())
        for steps in (1, 2):  # the second is another run, and takes the place of the first
            with pytest.raises(SystemExit):
                vlssl.fit(photos, output=out, steps=steps, **options)
    assert "already finished" not in capsys.readouterr().out
    tuned = vlssl.fit(photos, output=out, steps=2, **options)
    said = capsys.readouterr().out
    assert "already finished" in said and "images a second" in said
    assert embedded.count(siglip) == 27

    assert [(each.name, each.preprocess.size) for each in vlssl.load(out).encoders] == [(vit, 16)]
    assert vlssl.load(out / "probe").info == tuned.info["probe"]
    assert tuned.info["test"]["images"] == 6 and tuned.info["steps"] == 2
    rows = pool_of(out)
    for prediction in vlssl.load(out).predict(photos / "train" / "unlabelled"):
        assert float(rows[prediction.path]["confidence"]) == pytest.approx(prediction.confidence, abs=1e-3)
    metrics = (out / "tuning" / "metrics.jsonl").read_text()
    assert "loss_contrastive" in metrics and "loss_edited" in metrics

    weights = contents(out / "model").values()
    vlssl.fit(photos, output=out, tune=False)
    assert not (out / "probe").exists() and not (out / "tuning").exists()
    assert sorted(contents(out / "tuned-earlier/model").values()) == sorted(weights)
    assert vlssl.load(out / "tuned-earlier").encoders[0].preprocess.size == 16


def test_two_processes_share_the_embedding_and_give_the_same_result(
    photos, vit, embedded, tmp_path, monkeypatch
):
    vlssl.fit(photos / "test", encoders=[vit])  # leaves 21 images to embed
    monkeypatch.chdir(tmp_path)
    launch = [
        "--nproc-per-node=2",
        "--rdzv-backend=c10d",
        "--rdzv-endpoint=127.0.0.1:0",
        "--local-addr=127.0.0.1",
    ]
    command = ["fit", photos, "-o", "two", "--encoder", vit, "--device", "cpu"]
    done = forks.python(*forks.torchrun(launch, "-c", LAUNCHED, *command))
    assert done.returncode == 0, done.stderr
    assert done.stdout.count("Found 3 classes") == 1
    assert sorted(int((tmp_path / f"embedded-{rank}").read_text()) for rank in (0, 1)) == [10, 11]

    vlssl.fit(photos, encoders=[vit], device="cpu", output=tmp_path / "one")
    assert len(embedded) == 6
    assert pool_of(tmp_path / "one") == pool_of(tmp_path / "two")
    assert all(row["label"] == colour_of(path) for path, row in pool_of(tmp_path / "two").items())


def test_the_recipe_for_a_gpu_builds_both_ways():
    names = ["head.init=names", "teacher=null", "method.threshold=0.8", "method.debias=0.4"]
    assert read_recipe("food101_404_vlm").teacher.kind == "probe"
    assert not read_recipe("food101_404_vlm", names).needs_probe


def test_a_refit_keeps_an_edited_pool_and_names_it(photos, vit, tmp_path, capsys):
    out = tmp_path / "out"
    for _ in range(2):
        vlssl.fit(photos, encoders=[vit], output=out)
    assert not list(out.glob("pool-*")) and not capsys.readouterr().err
    for kept in ("pool-edited.csv", "pool-edited-2.csv"):
        edited = (out / "pool.csv").read_text().replace(",red,,", f",red,{kept},")
        (out / "pool.csv").write_text(edited)
        vlssl.fit(photos, encoders=[vit], output=out)
        said = capsys.readouterr().out
        assert (out / kept).read_text() == edited != (out / "pool.csv").read_text()
        assert str(out / kept) in said


@pytest.mark.parametrize(
    "edit", [(",no,no,", ",no,yes,"), (",red,,", ",red,blurred,"), (",red,,", ",blue,,"), None]
)
def test_any_edit_to_the_pool_is_kept(fitted, tmp_path, common_cache, edit):
    """To `outsider`, `error` or `guess`, or a deleted row."""
    out = shutil.copytree(fitted, tmp_path / "out")
    written = (out / "pool.csv").read_bytes().decode()
    edited = written.replace(*edit, 1) if edit else "".join(written.splitlines(True)[:-1])
    assert edited != written
    (out / "pool.csv").write_bytes(edited.encode())
    assert vlssl.fit(out).info["labelled"] == 18
    assert (out / "pool-edited.csv").read_bytes() == edited.encode()


def test_an_export_stays_inside_only_the_model_that_it_came_from(photos, vit, tmp_path, capsys):
    out = tmp_path / "out"
    description = json.dumps(
        {"model_fingerprint": model_fingerprint(vlssl.fit(photos, encoders=[vit], output=out))}
    )
    shutil.copytree(out / "model", out / "probe")
    for name in ("model", "probe"):
        (out / name / "onnx").mkdir()
        (out / name / "onnx/classifier.json").write_text(description)
        (out / name / "onnx/mine.txt").write_text(name)
    vlssl.fit(out)  # which gives the same model, and no probe beside it
    assert (out / "model/onnx/mine.txt").exists() and (
        out / "probe-onnx-stale/mine.txt"
    ).read_text() == "probe"

    shutil.move(min((photos / "train/red").iterdir()), photos / "train/blue")
    vlssl.fit(out)
    assert not (out / "model/onnx").exists() and (out / "model-onnx-stale/mine.txt").read_text() == "model"
    assert str(out / "model-onnx-stale") in capsys.readouterr().err


@pytest.mark.parametrize("during", ["embedding", "tuning"])
def test_images_that_vanish_during_a_fit_are_skipped_and_named(photos, vit, monkeypatch, capsys, during):
    gone = [min((photos / "train" / name).iterdir()) for name in ("unlabelled", "red")]
    module, name = (fit_steps, "embed") if during == "embedding" else (tune, "train")
    original = getattr(module, name)
    monkeypatch.setattr(
        module, name, lambda *given, **named: ([path.unlink() for path in gone], original(*given, **named))[1]
    )
    options = {"tune": True, "student": vit, "student_size": 16, "steps": 1} if during == "tuning" else {}
    vlssl.fit(photos, encoders=[vit], output=photos.parent / "out", **options)
    rows, said = pool_of(photos.parent / "out"), capsys.readouterr().err
    assert all("no such file" in rows.pop(str(path))["error"] and str(path) in said for path in gone)
    assert len(rows) == 11 and all(row["label"] for row in rows.values())
    assert during == "tuning" or all(row["label"] == colour_of(path) for path, row in rows.items())
