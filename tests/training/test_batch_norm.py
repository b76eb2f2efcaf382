"""BatchNorm's statistics fit the weights that are scored and saved, and training does not notice."""

import pytest
import torch
from tiny import tiny_recipe, weights_of, write_photos

import vlssl
from vlssl.training.build import build_trainer
from vlssl.training.checkpoints import latest_checkpoint
from vlssl.training.metrics import read_metrics
from vlssl.training.run import train

WIDE = ["encoder.name=wrn-10-1", "encoder.image_size=16", "optimizer.lr=0.03"]


@pytest.fixture
def recipe(colour_photos, tmp_path):
    return lambda name, *overrides: tiny_recipe(colour_photos, tmp_path / name, *WIDE, *overrides)


@pytest.mark.parametrize(
    ("settings", "views"),
    [
        (["train.ema=0"], ["labelled", "weak", "strong"]),
        (["train.ema=0.9"], ["labelled", "weak", "strong"]),
        (["method.name=supervised"], ["labelled"]),
        (["method.name=pseudo_label"], ["labelled"]),
        (["method.name=supervised_strong"], ["labelled", "strong"]),
    ],
)
def test_the_saved_statistics_are_those_of_the_saved_weights(recipe, tmp_path, settings, views):
    own = recipe("run", "train.norm_batches=3", *settings)
    result = train(own)
    batches = build_trainer(own, result.split, tmp_path, torch.device("cpu"), False, lambda: None).batches
    encoder = vlssl.load(result.folder, "cpu").encoders[0]
    maps = []
    for step in range(3):
        pixels = torch.cat([batches[step].views[name] for name in views])
        maps.append(encoder.net.stem((pixels - encoder.mean) / encoder.std).detach())
    first = encoder.net.get_submodule("stages.0.0.before.0")
    torch.testing.assert_close(first.running_mean, sum(own.mean((0, 2, 3)) for own in maps) / 3)
    torch.testing.assert_close(first.running_var, sum(own.var((0, 2, 3)) for own in maps) / 3)


def test_recomputing_changes_neither_the_steps_nor_the_checkpoint(recipe):
    plain = train(recipe("plain", "train.norm_batches=0", "train.ema=0.5")).folder
    refitted = train(recipe("refitted", "train.eval_every=1", "train.ema=0.5")).folder
    before, after = (latest_checkpoint(run / "checkpoints").tensors for run in (plain, refitted))
    torch.testing.assert_close(after, before, atol=0, rtol=0)
    before, after = weights_of(plain), weights_of(refitted)
    changed = {key.rpartition(".")[2] for key in before if not torch.equal(before[key], after[key])}
    assert changed == {"running_mean", "running_var", "num_batches_tracked"}


def test_the_best_model_keeps_the_statistics_that_it_was_chosen_with(recipe, tmp_path):
    val = write_photos(tmp_path / "other", seed=1) / "test"
    common = [f"data.val={val}", "train.eval_every=1", "train.select=best"]
    result = train(recipe("run", *common))
    curve = [row["val_accuracy"] for row in read_metrics(result.folder)]
    assert result.summary.val.accuracy == pytest.approx(max(curve))
    counts = {int(value) for key, value in weights_of(result.folder).items() if key.endswith("tracked")}
    assert counts == {16}


def test_frozen_layers_keep_their_statistics(recipe):
    weights = weights_of(train(recipe("run", "encoder.tune=last_blocks", "encoder.blocks=1")).folder)
    assert not weights["encoder_0/stages.0.0.before.0.running_mean"].any()
    assert weights["encoder_0/stages.2.0.before.0.running_mean"].any()


def test_channels_last_gives_the_same_weights(recipe):
    runs = [
        train(recipe(layout, "train.precision=fp64", f"train.channels_last={layout}")).folder
        for layout in ("true", "false")
    ]
    torch.testing.assert_close(*map(weights_of, runs), atol=1e-6, rtol=0)


def test_a_hybrid_named_like_a_vit_may_set_its_statistics(colour_photos):
    overrides = ["encoder.name=timm:tiny_vit_5m_224", "encoder.options={}", "train.norm_batches=4"]
    assert tiny_recipe(colour_photos, "run", *overrides).train.norm_batches == 4
