"""A run reads its data as it did when it began, and a recipe's bare Hub id is no leak."""

import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from reading import read_data
from tiny import tiny_recipe, write_photos

from vlssl import VlsslError
from vlssl.storage.run_folder import update_record
from vlssl.training import migration, run_data
from vlssl.training.precomputed import text_side
from vlssl.training.run import train


@pytest.fixture
def photos(colour_photos, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return Path(shutil.copytree(colour_photos, "photos"))


def begin_as_a_release(data):
    """A finished run on `data`, which is how a release read the photos."""
    recipe = tiny_recipe("photos", "run", "train.steps=1", "data.labels_per_class=null")
    train(recipe, data)
    with pytest.raises(VlsslError, match=r"data of the run.*has changed"):
        train(recipe)
    update_record(Path("run"), settings_revision=3)
    return recipe


def test_a_releases_run_keeps_its_class_called_unsorted(photos):
    for part in ("train", "test"):
        (photos / part / "red").rename(photos / part / "unsorted")
    recipe = begin_as_a_release(read_data(photos, classes=["blue", "green", "unsorted"]))
    assert train(recipe).split.data.classes == ["blue", "green", "unsorted"]


def test_a_releases_run_keeps_both_labels_of_a_copy_but_notices_a_real_change(photos):
    original = min((photos / "train/red").iterdir())
    shutil.copy(original, photos / "train/blue/copy.png")
    data = read_data(photos)
    assert (data.train.labels < 0).sum() == 2
    folders = [Path(data.train.name(row)).parent.name for row in range(len(data.train))]
    labels = np.array([data.classes.index(folder) for folder in folders])
    recipe = begin_as_a_release(replace(data, train=data.train.with_labels(labels)))
    assert train(recipe).split.label_share == 1
    max((photos / "train/red").iterdir()).rename(photos / "train/green/moved.png")
    with pytest.raises(VlsslError, match="Relabelled"):
        train(recipe)


@pytest.mark.parametrize("key", ["source", "outside"])
def test_a_new_recipes_bare_id_is_refused_even_if_that_data_set_was_downloaded(photos, monkeypatch, key):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", "hub")
    Path("hub/datasets--someone--birds/snapshots").mkdir(parents=True)
    with pytest.raises(VlsslError, match="write hf://someone/birds"):
        train(tiny_recipe("photos", "run", f"data.{key}=someone/birds"))


def test_a_releases_run_resumes_with_its_bare_ids(photos, tmp_path, monkeypatch):
    on_the_hub = {"hf://someone/birds": photos, "hf://someone/else": write_photos(tmp_path / "else", seed=1)}
    for module, name in ((run_data, "read_data"), (migration, "read_source")):
        monkeypatch.setattr(module, name, from_stand_ins(getattr(module, name), on_the_hub))
    began = train(tiny_recipe("hf://someone/birds", "run", "data.outside=hf://someone/else", "train.steps=1"))
    update_record(Path("run"), settings_revision=3)
    resumed = train(tiny_recipe("someone/birds", "run", "data.outside=someone/else", "train.steps=1"))
    assert resumed.split.data.fingerprint() == began.split.data.fingerprint()


def test_only_a_releases_run_reads_descriptions_in_the_code_page_of_windows(photos):
    Path("texts.txt").write_text("red: rosé\ngreen: vert\nblue: bleu\n", encoding="cp1252")
    recipe = tiny_recipe(photos, "run", "guidance=on", "text.descriptions=texts.txt")
    data = read_data(photos)
    assert text_side(recipe, replace(data, read_by_earlier_rules=True)).descriptions["red"] == "rosé"
    with pytest.raises(VlsslError, match="encoding"):
        text_side(recipe, data)


def from_stand_ins(read, folders):
    return lambda source, *arguments, **options: read(folders[source], *arguments, **options)
