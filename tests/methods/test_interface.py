"""What a method can rely on. tests/training/test_processes.py runs the same methods on two processes."""

import copy
import shutil

import numpy as np
import own_methods
import pytest
import torch
import torch.nn.functional as F
from tiny import TIMM_VIT, same_weights, tiny_recipe

from vlssl import load
from vlssl.data.batches import Batch, Batches
from vlssl.data.viewers import PixelViewer, View, independent
from vlssl.data.views import Augment
from vlssl.features.cached_views import FeatureViewer
from vlssl.methods import Method, Setup
from vlssl.models.encoders import load_encoder
from vlssl.models.heads import LinearHead
from vlssl.models.network import Network
from vlssl.objective.learner import Learner
from vlssl.readers.reading import read_data
from vlssl.training.metrics import read_metrics
from vlssl.training.run import train

SETUP = Setup(3, 6, 10, 6, 16)


@pytest.fixture
def model():
    torch.manual_seed(0)
    return Network([load_encoder(**TIMM_VIT)], LinearHead(16, 3), "abc").train()


@pytest.fixture
def batch():
    views = {name: torch.rand(6, 3, 16, 16) * 255 for name in ("labelled", "weak", "strong")}
    return Batch(0, 0, torch.arange(6) % 3, torch.arange(6), views)


def test_reading_runs_nothing_and_loses_no_gradient(model, batch):
    class Curious(Method):
        def choose_targets(self, probs, step):
            assert list(step.seen) == ["weak"]
            with pytest.raises(KeyError):
                step.seen["labelled"]
            return super().choose_targets(probs, step)

        def further_losses(self, step, targets):
            assert step.seen["labelled"].logits.requires_grad and step.seen["strong"].features.requires_grad
            return {}

    passes = []
    model.encoders[0].register_forward_hook(lambda _, __, out: passes.append(len(out)))
    Learner(model, Curious(SETUP))(batch)
    assert passes == [6, 12]


def test_an_averaged_teacher_labels_with_the_mean_of_the_students(model, batch):
    learner, expected = Learner(model, own_methods.Averaged(SETUP)), copy.deepcopy(model)
    with torch.no_grad():
        model.head.bias[2] += 4
        expected.head.bias[2] += 1
    learner.after_update()
    given = []
    learner.method.select = lambda probs, *rest: given.append(probs) or Method.select(None, probs, *rest)
    learner(batch)
    torch.testing.assert_close(given[0], expected(batch.views["weak"]).softmax(1))
    assert learner.method.updates == 1


def test_a_methods_draws_leave_the_networks_alone(batch):
    losses = []
    for method in (Method, own_methods.Lottery):
        torch.manual_seed(0)
        model = Network([load_encoder(**TIMM_VIT, drop_path=0.5)], LinearHead(16, 3), "abc").train()
        losses.append(Learner(model, method(SETUP))(batch).statistics["loss_labelled"])
    assert losses[0] == losses[1] != F.cross_entropy(model.eval()(batch.views["labelled"]), batch.labels)


def test_views_of_one_kind_are_independent(colour_photos):
    images = read_data(colour_photos).train
    views = {"labelled": View(labelled=True)} | {name: View(strong=name > "c") for name in "abcdef"}
    pixels = PixelViewer(images, load_encoder(**TIMM_VIT).preprocess, Augment(framing="photo"))
    cached = FeatureViewer(np.random.default_rng(0).random((len(images), 6, 5)))
    for viewer in (pixels, cached):
        made = Batches(viewer, images.labels, independent(views), 0, 4, 4)[0].views
        assert len({made[name].numpy().tobytes() for name in "abcdef"}) == 6
        assert not any(torch.equal(*pair) for pair in zip(made["d"], made["e"], strict=True))


@pytest.mark.parametrize("name", ["Lottery", "Averaged", "Contrasted", "Mixed", "Contrary"])
def test_all_of_a_methods_state_resumes(colour_photos, tmp_path, name):
    settings = [f"method.name=own_methods:{name}", "train.save_every=2", "train.device=cpu", "train.ema=0.5"]
    whole = train(tiny_recipe(colour_photos, tmp_path / "whole", *settings)).folder
    broken = shutil.copytree(whole, tmp_path / "broken")
    shutil.rmtree(broken / "model")
    max((broken / "checkpoints").iterdir()).unlink()
    train(tiny_recipe(colour_photos, broken, *settings))
    assert same_weights(whole, broken)
    assert list(read_metrics(whole)) == list(read_metrics(broken))
    if name == "Contrasted":
        assert all(row["loss_views"] > 0 for row in read_metrics(whole))


def test_a_methods_own_head_is_the_one_that_is_saved(colour_photos, tmp_path):
    settings = [
        "method.name=own_methods:Contrary",
        "method.weight=0",
        "train.steps=30",
        "optimizer.head_lr=0.05",
    ]
    model = load(train(tiny_recipe(colour_photos, tmp_path / "run", *settings)).folder)
    assert {p.label for p in model.predict(colour_photos / "test" / "blue")} == {"green"}
    assert model.info["test"]["accuracy"] == 0
