"""Files that vanish, break or are overwritten while a run is under way."""

import json
import re
import shutil
import signal
from functools import partial
from pathlib import Path

import pytest
from PIL import Image
from tiny import same_weights, tiny_recipe, write_photos

from vlssl import VlsslError, load
from vlssl.data import pixel_cache
from vlssl.data.images import UnreadableImage
from vlssl.readers.reading import read_data
from vlssl.reports.after_run import report_finished_run
from vlssl.training import finish, loop
from vlssl.training.checkpoints import latest_checkpoint
from vlssl.training.hidden_labels import make_split
from vlssl.training.lost_images import checked_pool
from vlssl.training.manifest import MANIFEST
from vlssl.training.metrics import read_metrics
from vlssl.training.run import train

STEPS = 8


def delete(file):
    file.unlink()


def damage(file):
    file.write_bytes(file.read_bytes()[:60])


def overwrite(file):
    Image.new("RGB", (32, 32), "yellow").save(file)


def stop():
    signal.raise_signal(signal.SIGTERM)


@pytest.fixture
def photos(colour_photos, tmp_path):
    return shutil.copytree(colour_photos, tmp_path / "photos")


@pytest.fixture
def run(photos, tmp_path, monkeypatch):
    def run(*overrides, after_step_3=(), name="run", source=photos):
        take_step = loop.take_step

        def eventful(state, *arguments):
            outputs = take_step(state, *arguments)
            for event in after_step_3 if state.step == 3 else ():
                event()
            return outputs

        recipe = tiny_recipe(source, tmp_path / name, f"train.steps={STEPS}", "train.device=cpu", *overrides)
        with monkeypatch.context() as patch:
            patch.setattr(loop, "take_step", eventful)
            return train(recipe)

    return run


@pytest.fixture
def split(photos):
    return make_split(tiny_recipe(photos, "unused").data, 0, read_data(photos))


def files_of(split, label):
    """The labelled training images of a class, or with -1 the unlabelled ones."""
    pool = split.data.train
    return [Path(pool.name(row)) for row in range(len(pool)) if pool.labels[row] == label]


def saved_step(folder):
    return latest_checkpoint(folder / "checkpoints").values["step"]


@pytest.mark.parametrize("accident", [delete, damage])
@pytest.mark.parametrize("part", ["test", "val"])
def test_a_held_out_image_is_scored_without(run, photos, tmp_path, capsys, part, accident):
    val = write_photos(tmp_path / "other", seed=1) / "test"
    settings = [f"data.val={val}", "train.eval_every=2", "train.select=best"]
    victim = min((val if part == "val" else photos / "test").rglob("*.png"))
    result = run(*settings, after_step_3=[partial(accident, victim)])
    assert getattr(result.summary, part).images == 8
    assert result.summary.val.images + result.summary.test.images == 17
    assert load(result.folder).info["lost_images"] == {part: 1}
    assert sum(f"{part}_accuracy" in row for row in read_metrics(result.folder)) == 4
    assert re.search(f"without 1 of 9 .*{victim.name}", capsys.readouterr().err)
    assert run(*settings).summary.as_json() == result.summary.as_json()


def test_the_report_is_written_without_a_lost_image(run, split):
    result = run(after_step_3=[partial(delete, files_of(split, -1)[0])])
    report_finished_run(result.folder, "cpu", data=result.split.data)
    assert "Labelled images" in (result.folder / "report.html").read_text(encoding="utf-8")


def test_an_image_that_vanishes_during_the_scoring(run, photos, monkeypatch):
    measure, victim = finish._measure, min((photos / "test").rglob("*.png"))

    def too_late(model, images):
        if len(images):
            victim.unlink(missing_ok=True)
        return measure(model, images)

    monkeypatch.setattr(finish, "_measure", too_late)
    assert run().summary.test.images == 8


def test_the_model_is_saved_before_it_is_scored(run, tmp_path, monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(finish, "_score", lambda *_: 1 / 0)
        run()
    assert same_weights(tmp_path / "run", run(name="whole").folder)
    assert run().summary.test.images == 9


@pytest.mark.parametrize("accident", [delete, damage, overwrite])
def test_a_stopped_run_resumes_without_a_pool_image(run, split, photos, tmp_path, monkeypatch, accident):
    monkeypatch.setattr(pixel_cache, "BUDGET", 0)
    victim = files_of(split, -1)[0]
    content = victim.read_bytes()
    unbroken = run("data.max_test=5", after_step_3=[partial(accident, victim)], name="unbroken")
    victim.write_bytes(content)
    with pytest.raises(SystemExit, match="143"):
        run("data.max_test=5", after_step_3=[partial(accident, victim), stop])
    resumed = run("data.max_test=5", source=photos.rename(tmp_path / "moved"))
    assert resumed.split.data.fingerprint() == unbroken.split.data.fingerprint()
    assert same_weights(resumed.folder, unbroken.folder)
    assert json.loads((resumed.folder / "lost_images.json").read_text())["images"][0]["path"] == str(victim)


def test_images_damaged_between_sittings_keep_the_split_for_the_controls_too(run, split, tmp_path):
    outside = write_photos(tmp_path / "other", seed=1) / "test/red"
    settings = [f"data.outside={outside}", "head.init=fitted", "train.compare=true"]
    with pytest.raises(SystemExit):
        run(*settings, after_step_3=[stop])
    for file in (files_of(split, 0)[0], min(outside.iterdir())):
        damage(file)
    folder = run(*settings).folder
    assert (folder / "labels_only/labels.csv").read_text() == (folder / "labels.csv").read_text()


def test_a_real_change_of_data_names_the_files(run, split, photos):
    with pytest.raises(SystemExit):
        run(after_step_3=[stop])
    missing, replaced, moved = files_of(split, -1)[:3]
    delete(missing)
    overwrite(replaced)
    moved.rename(photos / "train" / ("red" if moved.parent.name != "red" else "blue") / moved.name)
    overwrite(photos / "test/red/new.png")
    with pytest.raises(VlsslError, match="has changed") as refusal:
        run()
    found = {"Missing": missing.name, "Overwritten": replaced.name, "Relabelled": moved.name}
    for how, name in found.items():
        assert re.search(rf"{how}, 1 training image: \S+{name}\.", str(refusal.value))
    assert re.search(r"Added, 1 test image: \S+new\.png", str(refusal.value))


def test_an_empty_file_excuses_a_missing_one(run, split):
    with pytest.raises(SystemExit):
        run(after_step_3=[stop])
    delete(victim := files_of(split, -1)[0])
    with pytest.raises(VlsslError, match="put an empty file"):
        run()
    victim.touch()
    assert run().summary.steps == STEPS


def test_a_damaged_manifest_can_be_deleted(run, tmp_path):
    with pytest.raises(SystemExit):
        run(after_step_3=[stop])
    damage(tmp_path / "run" / MANIFEST)
    with pytest.raises(VlsslError, match=f"{MANIFEST} is damaged. Delete it"):
        run()
    delete(tmp_path / "run" / MANIFEST)
    assert (run().folder / MANIFEST).exists()


@pytest.mark.parametrize(
    ("accident", "budget", "settings"),
    [
        (delete, 2**30, []),
        (overwrite, 2**30, ["train.save_every=5"]),
        (delete, 0, ["train.accumulate=2"]),
        (overwrite, 0, []),
    ],
)
def test_losing_a_class_stops_the_run_unharmed(run, split, tmp_path, monkeypatch, accident, budget, settings):
    monkeypatch.setattr(pixel_cache, "BUDGET", budget)
    contents = {file: file.read_bytes() for file in files_of(split, split.data.classes.index("red"))}
    with pytest.raises(VlsslError, match="'red' has lost 2 of its 2 labelled images") as stopped:
        run(*settings, after_step_3=[partial(accident, file) for file in contents])
    assert saved_step(tmp_path / "run") >= 3 and not (tmp_path / "run/summary.json").exists()
    with pytest.raises(VlsslError, match="has changed") as refusal:
        run(*settings)
    for file, content in contents.items():
        assert file.name in str(stopped.value) and file.name in str(refusal.value)
        file.write_bytes(content)
    assert same_weights(run(*settings).folder, run(*settings, name="whole").folder)


@pytest.mark.parametrize(("settings", "step"), [([], STEPS), (["train.eval_every=2"], 3)])
def test_overwritten_test_images_stop_the_run(run, photos, tmp_path, settings, step):
    victim = min((photos / "test").rglob("*.png"))
    content = victim.read_bytes()
    with pytest.raises(VlsslError, match=f"replaced 1 test image.*{victim.name}"):
        run(*settings, after_step_3=[partial(overwrite, victim)])
    assert saved_step(tmp_path / "run") == step
    victim.write_bytes(content)
    assert list(read_metrics(run(*settings).folder)) == list(
        read_metrics(run(*settings, name="whole").folder)
    )


def test_losing_most_of_the_test_set_stops_the_run(run, photos, tmp_path):
    with pytest.raises(VlsslError, match="9 of 9 test images are lost"):
        run(after_step_3=[partial(shutil.rmtree, photos / "test")])
    assert saved_step(tmp_path / "run") == STEPS


def test_a_pool_lost_just_before_batch_norm_is_refitted_leaves_a_checkpoint(
    run, split, tmp_path, monkeypatch
):
    monkeypatch.setattr(pixel_cache, "BUDGET", 0)
    wide = ["encoder.name=wrn-10-1", "encoder.image_size=8"]
    settings = [*wide, "train.eval_every=3", "data.labelled_in_pool=false"]
    contents = {file: file.read_bytes() for file in files_of(split, -1)}
    with pytest.raises(VlsslError, match="in a row cannot be read"):
        run(*settings, after_step_3=[partial(delete, file) for file in contents])
    assert saved_step(tmp_path / "run") == 3
    for file, content in contents.items():
        file.write_bytes(content)
    assert same_weights(run(*settings).folder, run(*settings, name="whole").folder)


def test_the_loader_never_reads_another_picture_under_the_old_label(split):
    pool, row = checked_pool(split.data), split.labelled[0]
    overwrite(Path(pool.name(row)))
    with pytest.raises(UnreadableImage, match="changed while in use"):
        pool.open(row)
