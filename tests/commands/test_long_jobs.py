"""`predict` on many images: `--fast`, the cache, interruptions, progress and the start."""

import csv
import json
import os
import shutil
import signal
import subprocess
import sys
import threading
from pathlib import Path

import datasets
import forks
import numpy as np
import pytest
import torch
from fastapi.testclient import TestClient
from tiny import write_photos

import vlssl
from vlssl.commands import time_left
from vlssl.commands.found_images import FoundImages
from vlssl.data.collection import DIGEST
from vlssl.features import cache, extractor

x86 = pytest.mark.skipif(
    torch.backends.cpu.get_cpu_capability() not in ("AVX2", "AVX512"), reason="int8 needs an x86 processor"
)
N_IMAGES = 30
# Runs a command, and sends itself a signal when it has embedded so many images. Every batch is saved.
INTERRUPTED = """
import os, sys
from vlssl.cli import main
from vlssl.features import cache, extractor
record, cache.SAVE_SECONDS, done = extractor._Job._record, 0, []
def interrupting(job, batch, results):
    record(job, batch, results)
    done.extend(batch)
    if len(done) == int(sys.argv[2]):
        os.kill(os.getpid(), int(sys.argv[1]))
extractor._Job._record = interrupting
main(sys.argv[3:])
"""
SERVING = """
import json, sys
from fastapi.testclient import TestClient
from vlssl.cli import app
from vlssl.web.server import Endpoint
def ask(endpoint, service):
    client = TestClient(service, base_url=endpoint.address)
    answer = client.post("/predict?heatmaps=true", files={"files": open(sys.argv[2], "rb")})
    print(json.dumps(answer.json()[0]))
Endpoint.run = ask
app(["serve", sys.argv[1], "--port", "0"], standalone_mode=False)
import torch._decomp  # which any later code might import, and which imports the rules in turn
print(json.dumps(hasattr(sys.modules["torch._meta_registrations"], "__file__")))
from vlssl.models.encoders import load_encoder
load_encoder("wrn-10-1", weights="random")
print(json.dumps(hasattr(sys.modules["torch._meta_registrations"], "__file__")))
"""
STARTING = """
import json, sys
from vlssl.cli import app
from vlssl.web.server import Endpoint
Endpoint.run = lambda endpoint, service: None
for command in json.loads(sys.argv[1]):
    app(command, standalone_mode=False)
print(json.dumps(list(sys.modules)))
"""


@pytest.fixture(scope="module")
def new(tmp_path_factory):
    return write_photos(tmp_path_factory.mktemp("new"), train=N_IMAGES // 3, test=0, seed=5) / "train"


def rows_of(file):
    with file.open(newline="") as opened:
        return list(csv.DictReader(opened))


def assert_same_answers(ours, theirs):
    labels = [[(Path(row["path"]).name, row["label"]) for row in rows] for rows in (ours, theirs)]
    assert labels[0] == labels[1]
    confidences = [[float(row["confidence"]) for row in rows] for rows in (ours, theirs)]
    np.testing.assert_allclose(*confidences, atol=2e-4)


def packed(kind, folder, tmp_path):
    """The images of `folder` in another form."""
    files = sorted(folder.rglob("*.png"))
    if kind in ("zip", "tar"):
        return shutil.make_archive(tmp_path / "photos", kind, folder)
    if kind == "table":
        (tmp_path / "paths.csv").write_text("\n".join(map(str, ["path", *files])))
        return tmp_path / "paths.csv"
    if kind == "parquet":
        images = datasets.Dataset.from_dict({"image": [{"bytes": file.read_bytes()} for file in files]})
        images.cast_column("image", datasets.Image()).to_parquet(tmp_path / "photos.parquet")
        return tmp_path / "photos.parquet"
    (tmp_path / "bare").mkdir()
    for file in files:
        shutil.copy(file, tmp_path / "bare" / file.stem)
    return tmp_path / "bare"


@pytest.mark.parametrize("options", [[], pytest.param(["--fast"], marks=x86)])
def test_nothing_is_embedded_twice_by_fit_predict_a_refit_or_a_copy(
    cli, photos, new, siglip, embedded, tmp_path, options
):
    out, table = tmp_path / "out", tmp_path / "p.csv"
    cli("fit", photos, "-o", out, "--encoder", siglip, *options)
    cli("predict", out, photos, new, "-o", table, *options)
    assert len(embedded) == 27 + N_IMAGES
    first = rows_of(table)
    cli("predict", out, photos, new, "-o", table, *options)
    assert rows_of(table) == first
    (tmp_path / "more.csv").write_text(f"path,label\n{min((new / 'red').iterdir())},red\n")
    cli("fit", out, "--labels", tmp_path / "more.csv")
    cli("predict", out, photos, new, "-o", table, *options)
    assert rows_of(table) != first
    cli("predict", shutil.copytree(out / "model", tmp_path / "copy"), photos, new, *options)
    cli("evaluate", out, photos, *options)
    assert len(embedded) == 27 + N_IMAGES


@pytest.mark.parametrize("kind", ["zip", "tar", "table", "parquet", "no suffix"])
def test_images_in_any_form_are_cached_and_counted(cli, trained, new, embedded, tmp_path, kind):
    source = packed(kind, new, tmp_path)
    for name in ("first.csv", "second.csv"):
        cli("predict", trained, source, "-o", tmp_path / name)
        assert len(embedded) == N_IMAGES
    assert rows_of(tmp_path / "first.csv") == rows_of(tmp_path / "second.csv")
    assert FoundImages([Path(source)], None).count() == N_IMAGES


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.parametrize(("name", "kind"), [("SIGINT", "table"), ("SIGKILL", "parquet"), ("SIGTERM", "zip")])
def test_an_interrupted_job_leaves_the_old_table_and_continues(
    cli, trained, new, embedded, tmp_path, monkeypatch, name, kind
):
    source, table, done = packed(kind, new, tmp_path), tmp_path / "p.csv", 11
    with monkeypatch.context() as patch:
        patch.setenv("VLSSL_CACHE", str(tmp_path / "another-cache"))
        cli("predict", trained, source, "-o", tmp_path / "whole.csv")
        cli("predict", trained, new / "red", "-o", table)
    old = table.read_bytes()
    stopped = forks.python(
        "-c", INTERRUPTED, getattr(signal, name).value, done, "predict", trained, source, "-o", table
    )
    assert stopped.returncode and table.read_bytes() == old
    assert ("the same command will continue" in stopped.stderr) == (name == "SIGINT")
    assert "Traceback" not in stopped.stderr
    embedded.clear()
    cli("predict", trained, source, "-o", table)
    assert len(embedded) == N_IMAGES - done
    assert_same_answers(rows_of(table), rows_of(tmp_path / "whole.csv"))


def test_the_first_row_is_printed_before_a_second_image_is_embedded(cli, trained, new, monkeypatch, capsys):
    printed, encode = [], extractor._encode
    monkeypatch.setattr(
        extractor, "_encode", lambda *x: printed.append(capsys.readouterr().out) or encode(*x)
    )
    cli("predict", trained, new)
    assert printed[0].startswith("path,") and printed[1].startswith(str(new)) and printed[1].count("\n") == 1


def test_a_log_gets_the_progress_and_the_time_left_beside_an_untouched_table(
    cli, trained, new, monkeypatch, capsys, embedded
):
    monkeypatch.setattr(time_left, "monotonic", lambda: 10.0 * len(embedded))  # ten seconds an image
    cli("predict", trained, new)
    out, err = capsys.readouterr()
    assert len(out.splitlines()) == 1 + N_IMAGES
    assert err.splitlines() == ["Classified 21 of 30 images: 0.1 a second, about 2 minutes left."]


def test_a_terminal_gets_a_bar_while_the_table_goes_to_a_pipe(cli, trained, new, monkeypatch, capsys):
    monkeypatch.setattr("rich.console.Console.is_terminal", property(lambda console: console.stderr))
    monkeypatch.setenv("TERM", "xterm")
    cli("predict", trained, new)
    out, err = capsys.readouterr()
    assert len(out.splitlines()) == 1 + N_IMAGES and "Classifying" in err and "30/30" in err


def test_the_rate_forgets_the_cached_images_of_a_job_that_resumes():
    rate = time_left.RecentRate()
    for _ in range(500):
        rate.add(64, 0.05)
    assert rate() == pytest.approx(1280)
    rate.add(64, 20)
    rate.add(64, 12)
    assert rate() == pytest.approx(4)


def test_the_cache_lists_its_folder_in_linear_time_and_opens_few_files(monkeypatch):
    monkeypatch.setattr(cache, "LISTED_ALWAYS", 4)
    monkeypatch.setattr(cache, "LISTED_PER_MISS", 2)
    listed, opened, listdir, safe_open = [], [], os.listdir, cache.safe_open
    store = cache.FeatureCache("made-up", 1)

    def listing(path):
        names = listdir(path)
        listed.extend(names if path == store.folder else [])
        return names

    monkeypatch.setattr(os, "listdir", listing)
    monkeypatch.setattr(cache, "safe_open", lambda *given: opened.append(given) or safe_open(*given))
    batches = np.array([f"{number:032x}" for number in range(400)], DIGEST).reshape(-1, 2)
    for number, digests in enumerate(batches):
        assert not store.look_up(digests)[1].any()
        store.add(digests, np.full((2, 1), number, np.float32))
        store.flush()
    assert len(listed) < 5 * len(batches) and not opened  # a listing for each batch would make 19,900

    cache._index_of.cache_clear()  # as in a new process
    listed.clear()
    assert [store.look_up(digests)[0][0, 0] for digests in batches] == list(range(len(batches)))
    assert len(listed) == len(batches) and len(opened) == 2 * len(batches)


@x86
def test_fast_is_close_and_never_stands_in_for_exact(cli, fitted, new, tmp_path, monkeypatch):
    used, encode = [], extractor._encode
    monkeypatch.setattr(extractor, "_encode", lambda spec, x: used.append(spec.arithmetic) or encode(spec, x))
    exact = np.array([each.probabilities for each in vlssl.load(fitted, "cpu").predict(new)])
    model = vlssl.load(fitted, "cpu", fast=True)
    for work in (
        lambda: vlssl.evaluate(fitted, new, fast=True, device="cpu"),
        lambda: model.predict(new, classes=["red", "blue"]),
        lambda: cli("predict", fitted, new, "--fast", "--device", "cpu"),
    ):
        used.clear()
        work()
        assert set(used) == {"int8"}
    fast = np.array([each.probabilities for each in model.predict(new)])
    assert 0 < np.abs(fast - exact).max() < 0.02
    again = np.array([each.probabilities for each in vlssl.load(fitted, "cpu").predict(new)])
    np.testing.assert_array_equal(again, exact)


@pytest.mark.parametrize("options", [[], pytest.param(["--fast"], marks=x86)])
def test_a_service_outlives_its_folder(cli, fitted, new, tmp_path, monkeypatch, options):
    folder, photo = shutil.copytree(fitted / "model", tmp_path / "model"), min(new.rglob("*.png"))
    expected = vlssl.load(folder, "cpu", fast=bool(options)).predict(photo)[0]
    services = []
    monkeypatch.setenv("VLSSL_CACHE", str(tmp_path / "empty-cache"))
    monkeypatch.setattr(
        "vlssl.models.encoders.plain.stored_key", lambda *_: pytest.fail("hashed the weights")
    )
    monkeypatch.setattr("vlssl.web.server.Endpoint.run", lambda endpoint, service: services.append(service))
    monkeypatch.setattr("vlssl.web.serve.command.MAPPED_SECONDS", 0)
    cli("serve", folder, "--port", 0, "--device", "cpu", *options)
    for timer in threading.enumerate():
        if isinstance(timer, threading.Timer) and timer.function.__name__ == "unmap":
            timer.join()
    for file in folder.rglob("*.safetensors"):
        with file.open("r+b") as opened:
            opened.write(bytes(file.stat().st_size))
    files = {"files": (photo.name, photo.read_bytes())}
    client = TestClient(services[0], "http://127.0.0.1")
    answer = client.post("/predict?probabilities=true&heatmaps=true", files=files).json()[0]
    assert answer["probabilities"] == expected.to_dict(probabilities=True)["probabilities"]
    assert answer["heatmaps"]


def test_predict_and_serve_import_no_model_library_even_with_an_empty_cache(fitted, new):
    commands = [["predict", fitted, new / "red"], ["predict", fitted, new / "red", "--fast"]]
    commands.append(["serve", fitted, "--port", "0"])
    arguments = [sys.executable, "-c", STARTING, json.dumps(commands, default=str)]
    done = subprocess.run(arguments, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    heavy = {
        "transformers",
        "timm",
        "torchvision",
        "torch._dynamo",
        "sympy",
        "scipy",
        "pandas",
        "huggingface_hub",
    }
    assert not heavy & set(json.loads(done.stdout.splitlines()[-1]))


def test_a_service_answers_without_torchs_rules_of_shapes_until_a_library_needs_them(fitted, new):
    image = min(new.rglob("*.png"))
    done = subprocess.run([sys.executable, "-c", SERVING, fitted, image], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    answer, before, after = map(json.loads, done.stdout.splitlines()[-3:])
    assert answer["label"] == image.parent.name and answer["heatmaps"]
    assert (before, after) == (False, True)
