import shutil

import pytest
from tiny import tiny_recipe

from vlssl.readers.reading import read_data
from vlssl.storage.run_folder import update_record
from vlssl.training import hidden_labels
from vlssl.training.hidden_labels import make_split
from vlssl.training.run import train


def chosen(split):
    return sorted(split.data.train.digests[split.labelled].tolist())


@pytest.mark.parametrize("budget", ["data.labels_per_class=2", "data.label_share=0.3"])
def test_a_copy_of_any_picture_leaves_the_choice_alone(colour_photos, tmp_path, budget):
    photos = shutil.copytree(colour_photos, tmp_path / "photos")
    settings = tiny_recipe(photos, tmp_path / "run", budget).data
    before = chosen(make_split(settings, 0, read_data(photos)))
    for file in sorted((photos / "train/red").iterdir()):
        shutil.copy(file, file.with_stem(f"copy of {file.stem}"))
        assert chosen(make_split(settings, 0, read_data(photos))) == before


def test_a_run_that_drew_among_copies_resumes_with_its_labels(colour_photos, tmp_path, monkeypatch):
    photos = shutil.copytree(colour_photos, tmp_path / "photos")
    for file in sorted((photos / "train/red").iterdir()):
        shutil.copy(file, file.with_stem(f"copy of {file.stem}"))
    recipe, choose = tiny_recipe(photos, tmp_path / "run", "train.steps=1"), hidden_labels.choose_labels
    with monkeypatch.context() as patch:
        patch.setattr(hidden_labels, "choose_labels", lambda *a, digests, **k: choose(*a, **k))
        had = chosen(train(recipe).split)
    (tmp_path / "run/summary.json").unlink()
    update_record(tmp_path / "run", settings_revision=1)
    assert chosen(train(recipe).split) == had != chosen(make_split(recipe.data, 0, read_data(photos)))
