"""The supervised controls, and the pool without its labelled images."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from tiny import same_weights, tiny_recipe

from vlssl import VlsslError
from vlssl.data.pixel_cache import PixelCache
from vlssl.training.build import build_trainer
from vlssl.training.controls import control_recipe
from vlssl.training.hidden_labels import make_split
from vlssl.training.run import train
from vlssl.training.run_data import read_run_data


def assembled(recipe, folder, cache=None):
    split = make_split(recipe.data, recipe.seed, read_run_data(recipe.data))
    return split, build_trainer(recipe, split, folder, torch.device("cpu"), False, lambda: None, cache)


def test_the_strong_control_adds_the_strong_views_cross_entropy(colour_photos, tmp_path):
    _, parts = assembled(tiny_recipe(colour_photos, tmp_path, "method.name=supervised_strong"), tmp_path)
    batch, objective = parts.batches[0], parts.state.objective
    assert len(batch.index) == 0 and not torch.equal(batch.views["labelled"], batch.views["strong"])
    terms = [F.cross_entropy(objective.model(view), batch.labels) for view in batch.views.values()]
    assert len(terms) == 2
    torch.testing.assert_close(objective(batch).loss, sum(terms))


def test_a_comparison_trains_the_three_controls(colour_photos, tmp_path):
    compared = train(tiny_recipe(colour_photos, tmp_path / "run", "train.compare=true"))
    by_hand = {
        "labels_only": ["method.name=supervised"],
        "labels_strong": ["method.name=supervised_strong"],
        "all_labels": ["method.name=supervised", "data.labels_per_class=null", "train.batch_size=8"],
    }
    for control, overrides in by_hand.items():
        alone = train(tiny_recipe(colour_photos, tmp_path / control, *overrides))
        assert same_weights(compared.folder / control, alone.folder)
        assert getattr(compared.summary, control) == alone.summary.test
    assert not compared.summary.read_hidden_labels


def test_without_hidden_labels_there_is_no_control_on_every_label(photos, tmp_path):
    overrides = ["data.labels_per_class=null", "train.compare=true"]
    summary = train(tiny_recipe(photos, tmp_path / "run", *overrides)).summary
    assert summary.labels_only and summary.labels_strong and summary.all_labels is None


def test_every_label_means_those_of_the_same_pool_and_is_declared(colour_photos, tmp_path):
    recipe = tiny_recipe(colour_photos, tmp_path, "data.pool_imbalance=3", "data.outside_classes=1")
    split = make_split(recipe.data, 0, read_run_data(recipe.data))
    ceiling = train(control_recipe(recipe, "all_labels", tmp_path / "all"))
    assert np.array_equal(ceiling.split.rows, split.rows)
    assert np.array_equal(ceiling.split.data.train.labels, np.maximum(split.truth, -1))
    assert (split.truth < 0).any() and ceiling.summary.read_hidden_labels


@pytest.mark.parametrize("included", [True, False])
def test_the_pool_may_leave_the_labelled_images_out(colour_photos, tmp_path, included):
    recipe = tiny_recipe(colour_photos, tmp_path, f"data.labelled_in_pool={included}")
    split, parts = assembled(recipe, tmp_path)
    drawn = {index for step in range(6) for index in parts.batches[step].index.tolist()}
    assert drawn == set(range(24)) - (set() if included else set(split.labelled.tolist()))


def test_a_studys_kept_views_do_not_bring_the_labelled_images_back(colour_photos, tmp_path):
    cache = PixelCache(keeps_views=True)
    for included in (True, False):
        recipe = tiny_recipe(colour_photos, tmp_path, f"data.labelled_in_pool={included}")
        _, parts = assembled(recipe, tmp_path)
        served = assembled(recipe, tmp_path, cache)[1].batches
        for step in range(6):
            assert torch.equal(served[step].index, parts.batches[step].index)


def test_a_pool_left_empty_is_refused(colour_photos, tmp_path):
    overrides = ["data.labelled_in_pool=false", "data.labels_per_class=null"]
    with pytest.raises(VlsslError, match="leaves the pool empty"):
        train(tiny_recipe(colour_photos, tmp_path / "run", *overrides))
