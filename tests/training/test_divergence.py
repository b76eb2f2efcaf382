"""A run that diverged fails and saves no model, and a model that gives NaN says so."""

import math

import pytest
import torch
from safetensors.torch import load_file, save_file
from tiny import tiny_recipe

from vlssl import VlsslError, evaluate, load
from vlssl.objective.loss import Objective
from vlssl.training.divergence import check_converged
from vlssl.training.metrics import read_metrics
from vlssl.training.run import train
from vlssl.training.state import TrainState

LABELS = torch.arange(40) % 10
UNTRAINED, FITTED = torch.zeros(40, 10), 9 * torch.eye(10)[LABELS]


@pytest.mark.parametrize(
    "overrides",
    [
        [],
        ["train.steps=1"],
        ["optimizer.name=sgd", "train.steps=12"],
        ["train.ema=0.9"],
        ["optimizer.name=soap", "train.steps=12"],
    ],
    ids=str,
)
def test_a_huge_learning_rate_fails_the_run(colour_photos, tmp_path, overrides):
    recipe = tiny_recipe(colour_photos, tmp_path / "run", "optimizer.lr=1e3", *overrides)
    for _ in range(2):  # and running it again does not pass it off as finished
        with pytest.raises(VlsslError, match=r"The run diverged.*lower optimizer\.lr"):
            train(recipe)
        assert not (tmp_path / "run/model").exists() and not (tmp_path / "run/summary.json").exists()


def test_finite_weights_whose_outputs_are_nan_are_not_saved(colour_photos, tmp_path, monkeypatch):
    monkeypatch.setattr(
        TrainState, "adopt_result", lambda self: [p.data.fill_(1e38) for p in self.parameters]
    )
    with pytest.raises(VlsslError, match=r"The run diverged.*outputs are NaN at step 4"):
        train(tiny_recipe(colour_photos, tmp_path / "run"))
    assert not (tmp_path / "run/model").exists()


def test_a_passing_spike_fails_no_run(colour_photos, tmp_path, monkeypatch):
    forward = Objective.forward

    def spiking(self, batch):
        scale = 1e7 if batch.step == 1 else 1
        with self.model.head.register_forward_hook(lambda head, features, logits: scale * logits):
            return forward(self, batch)

    monkeypatch.setattr(Objective, "forward", spiking)
    folder = train(tiny_recipe(colour_photos, tmp_path / "run")).folder
    assert max(row["loss_labelled"] for row in read_metrics(folder)) > 1e4


@pytest.mark.parametrize(
    ("losses", "logits", "has_diverged"),
    [
        ([2.3, 2.4, 2.3], UNTRAINED, False),
        ([2.3, 1e7, 2.3], UNTRAINED, False),
        ([2.3, *[1e7] * 50, 0.1], FITTED, False),
        ([300, 250, 200], 200 * FITTED.roll(1, 1) / 9, False),  # it began that high
        ([2.3, *[1e7] * 5, *[math.log(10)] * 50], UNTRAINED, True),  # and its units are dead
        ([2.3, 1e7], 1e7 * torch.cat([FITTED[:30], FITTED[30:].roll(1, 1)]), True),
    ],
    ids=range(6),
)
def test_which_losses_count(losses, logits, has_diverged):
    if has_diverged:
        with pytest.raises(VlsslError, match="diverged"):
            check_converged(len(losses), losses, logits, LABELS)
    else:
        check_converged(len(losses), losses, logits, LABELS)


def test_a_stored_model_that_gives_nan_is_an_error(colour_photos, tmp_path):
    folder = train(tiny_recipe(colour_photos, tmp_path / "run", "train.steps=1")).folder
    head = folder / "model/head.safetensors"
    save_file({name: torch.full_like(own, torch.nan) for name, own in load_file(head).items()}, head)
    with pytest.raises(VlsslError, match=r"output for .*\.png is NaN"):
        load(folder).predict(colour_photos / "test")
    with pytest.raises(VlsslError, match="is NaN"):
        evaluate(folder, colour_photos)
