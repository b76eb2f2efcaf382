"""Whenever a command dies, or its disk fills, the old result or the new one is there, whole."""

import errno
import os
import shutil
import signal
from functools import cache
from pathlib import Path

import pytest
import yaml
from disk import contents, full_after, listening, remains
from tiny import TIMM_VIT

import vlssl
from vlssl import VlsslError
from vlssl.commands.export import graph
from vlssl.inference.model_folder import model_folder
from vlssl.project import result_folder
from vlssl.storage.atomic import COMMIT
from vlssl.storage.overwriting import is_free


@pytest.fixture
def out(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "out").mkdir()
    return tmp_path / "out"


@pytest.fixture
def survives(out, tmp_path):
    """Checks `work`, which writes under out/. `result` reads a copy of that as the next command would."""

    def check(work, result):
        old = shutil.copytree(out, tmp_path / "old")
        copies, files = remains(work, out, tmp_path / "kills")
        whole = [result(old), result(out)]
        assert whole[0] != whole[1] and len(copies) > 3
        assert [copy.name for copy in copies if result(copy) not in whole] == []

        out.rename(new := tmp_path / "new")
        shutil.copytree(old, out)
        with full_after(files // 2, out), pytest.raises(VlsslError, match="No space left"):
            work()
        assert result(out) == whole[0]
        return new

    return check


def written(*names):
    def result(folder):
        for name in names:
            is_free(folder / name, bool)
        return contents(folder)

    return result


def fit_result(folder):
    model_folder(folder / "fit")
    return {name: own for name, own in contents(folder).items() if result_folder.UNFINISHED not in name}


@pytest.mark.parametrize("tune", [False, True])
def test_fit(survives, fitted, photos, vit, out, tune):
    shutil.copytree(fitted, out / "fit")
    (out / "fit/mine.txt").write_text("mine")
    options = {"tune": True, "student": vit, "student_size": 16, "steps": 1} if tune else {}
    new = survives(lambda: vlssl.fit("out/fit", moved_to=photos, encoders=[vit], **options), fit_result)
    assert (new / "fit/mine.txt").read_text() == "mine" and (new / "fit/tuning/run.json").exists() == tune


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.parametrize("name", ["SIGKILL", "SIGTERM"])
def test_real_signals_at_each_rename_of_a_refit(fitted, trained, out, name):
    number, model, outcomes = getattr(signal, name), vlssl.load(trained, "cpu"), []
    record = {
        "inputs": None,
        "settings": {"encoders": [], "prompt": "", "seed": 0, "fast": False, "max_pool": 0},
    }
    for step in range(99):
        folder, renames = shutil.copytree(fitted, out / str(step)), iter(range(99))

        def kill(event, arguments, renames=renames, step=step):
            if event == "os.rename" and COMMIT in f"{arguments}" and next(renames) == step:
                os.kill(os.getpid(), number)

        if not (child := os.fork()):
            try:
                with listening(kill):
                    result_folder.write_result(folder, model, model, [], record)
            finally:
                os._exit(0)
        killed = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == -number
        assert name == "SIGKILL" or not (folder / COMMIT).exists()
        vlssl.load(folder / "model", "cpu")
        outcomes.append(contents(folder))
        if not killed:
            break
    assert step > 8 and all(own in (contents(fitted), outcomes[-1]) for own in outcomes)
    assert outcomes[-1]["summary.json"] != contents(fitted)["summary.json"]


@pytest.mark.parametrize(
    ("command", "name"),
    [
        ("predict {model} {photos}/test -o", "p.csv"),
        ("evaluate {model} {photos} -o", "scores.json"),
        ("suggest {model} -n 3 -o", "s.csv"),
        ("suggest {model} -n 3 -o", "s.json"),
        ("export {model} --arrays", "a.npz"),
        ("report {model} -o", "r.html"),
    ],
)
def test_a_file(survives, cli, fitted, trained, flawed_photos, command, name):
    def run(model):
        cli(*(word.format(model=model, photos=flawed_photos) for word in command.split()), f"out/{name}")

    if name in ("r.html", "scores.json"):
        Path("out", name).touch()
    else:
        run(trained)
    survives(lambda: run(fitted), written(name, "s.xml"))


@pytest.mark.parametrize("exists", [False, True])
def test_folders_of_suggestions(survives, cli, fitted, out, exists):
    if exists:
        (out / "drag").mkdir()
    survives(lambda: cli("suggest", fitted, "-n", 3, "-o", "out/drag"), written("drag"))


def test_sorted_copies_are_each_whole(cli, fitted, flawed_photos, out, tmp_path):
    images = flawed_photos / "test/red"
    copies, _ = remains(lambda: cli("predict", fitted, images, "--sort-into", out), out, tmp_path / "kills")
    assert {own for copy in copies for own in contents(copy).values()} == {False, *contents(images).values()}


def test_onnx(survives, cli, trained, out, monkeypatch):
    pytest.importorskip("onnxscript", reason="needs the onnx extra")
    convert, graphs = graph._convert, []
    once = cache(lambda: convert(graphs[0]))
    monkeypatch.setattr(graph, "_convert", lambda own: graphs.append(own) or once())
    (out / "onnx").mkdir()
    for name in (graph.GRAPH, graph.DESCRIPTION):
        (out / "onnx" / name).write_text("of the last export")
    survives(lambda: cli("export", trained, "--onnx", "-o", "out/onnx"), written("onnx"))


@pytest.fixture
def study(cli, colour_photos, out):
    recipe = {"data": {"source": str(colour_photos), "labels_per_class": 1}, "encoder": TIMM_VIT}
    Path("tiny.yaml").write_text(yaml.safe_dump(recipe | {"train": {"steps": 1, "batch_size": 4}}))

    def study(*seeds):
        Path("s.yaml").write_text(
            yaml.safe_dump({"recipe": "tiny", "seeds": [*seeds], "variants": {"a": {}}})
        )
        cli("study", "s.yaml", "-o", "out")

    study(0)
    return study


def test_study(survives, study, out):
    finished = contents(out / "runs")

    def result(folder):
        runs = contents(folder / "runs")
        assert runs.items() >= finished.items()
        is_free(folder / "s", bool)
        return contents(folder / "s")

    survives(lambda: study(0, 1), result)


@pytest.mark.parametrize("number", [errno.ENOSPC, errno.EROFS])
def test_a_study_on_a_disk_that_takes_nothing_says_so_once(study, out, capsys, number):
    before = contents(out)
    with full_after(0, out, number), pytest.raises(VlsslError, match=os.strerror(number)):
        study(0, 1, 2)
    assert contents(out).items() >= before.items() and "failed" not in capsys.readouterr().err
