"""The defaults that follow USB or the encoder's start, easing in, and EPASS's heads."""

import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from tiny import TIMM_VIT, same_weights, tiny_recipe
from torch import nn

from vlssl.methods import METHODS, Projection, Setup
from vlssl.models.encoders import load_encoder
from vlssl.objective.loss import Objective
from vlssl.objective.seeding import seed_host
from vlssl.training.recipe import resolved
from vlssl.training.recipe.method_defaults import EASE_IN_STEPS
from vlssl.training.run import train

SETUP = Setup(3, 6, 10, 6, 16, 6, (0, 1, 2, 0, 1, 2))
EASED = {
    "adamatch": {"threshold": 0.3},
    "defixmatch": {"threshold": 0.3},
    "mixmatch": {"ramp": 0},
    "remixmatch": {"ramp": 0},
    "vat": {"ramp": 0},
}
PRETRAINED = "encoder.weights=pretrained"
OWN_METHODS = """
from vlssl.methods import OnTop
from vlssl.methods.iomatch import IOMatch

class Top(OnTop): ...
class Open(IOMatch): ...
"""


def method_of(*overrides):
    return resolved(tiny_recipe("photos", "run", *overrides))["method"]


def loss_at(step, name, model, batch, **options):
    torch.manual_seed(0)
    seed_host(0)
    batch = replace(batch, step=step)
    return Objective(model, METHODS[name](SETUP, **EASED[name], **options))(batch).loss


@pytest.mark.parametrize("name", EASED)
def test_easing_goes_from_the_labels_alone_to_the_method_itself(model, batch, name):
    plain = F.cross_entropy(model(batch.views["labelled"]), batch.labels)
    assert not torch.isclose(loss_at(0, name, model, batch), plain)
    torch.testing.assert_close(loss_at(0, name, model, batch, ease_in=40), plain)
    assert not torch.isclose(loss_at(20, name, model, batch, ease_in=40), loss_at(20, name, model, batch))
    torch.testing.assert_close(loss_at(40, name, model, batch, ease_in=40), loss_at(40, name, model, batch))


@pytest.mark.parametrize("name", EASED)
def test_only_a_pretrained_encoder_that_is_tuned_is_eased(name):
    method = f"method.name={name}"
    assert method_of(method, PRETRAINED)["ease_in"] == EASE_IN_STEPS
    assert method_of("method.name=abc", f"method.base={name}", PRETRAINED)["ease_in"] == EASE_IN_STEPS
    for other in ([], [PRETRAINED, "encoder.tune=frozen"], [PRETRAINED, "method.ease_in=null"]):
        assert method_of(method, *other)["ease_in"] is None


def test_training_from_scratch_takes_the_values_of_usbs_classic_configs():
    assert method_of("method.name=mixmatch")["weight"] == 100
    assert method_of("method.name=mixmatch", "method.weight=3")["weight"] == 3
    assert method_of("method.name=mixmatch", PRETRAINED)["weight"] is None
    assert method_of("method.name=comatch")["queue_batches"] == 5
    assert method_of("method.name=comatch", PRETRAINED)["queue_batches"] == 32


@pytest.mark.parametrize(("classes", "aligns"), [(6, False), (20, True)])
def test_iomatch_aligns_only_many_classes(classes, aligns):
    method = METHODS["iomatch"](Setup(classes, 6, 10, 6, 16))
    assert isinstance(method.align, nn.Identity) != aligns


def test_flexmatch_does_not_wait_for_images_that_are_never_drawn():
    method = METHODS["flexmatch"](Setup(2, 6, 10, 2, never_drawn=4))
    method.select(torch.tensor([[1.0, 0], [1, 0]]), torch.arange(2), 0)
    assert method.progress().tolist() == [1, 0]


def test_three_projection_heads_give_the_embeddings_of_usbs_epass():
    projection, rng = Projection(4, 2, heads=3), np.random.RandomState(0)
    for parameter in projection.parameters():
        parameter.data = torch.tensor(rng.normal(0, 1, parameter.shape))
    usbs = torch.tensor([[-0.5787199, 0.8155264], [-0.5755889, 0.8177392]])
    torch.testing.assert_close(projection(torch.tensor(rng.normal(0, 1, (2, 4)))).float(), usbs)


@pytest.mark.parametrize("name", ["comatch", "simmatch"])
def test_every_projection_head_learns(model, batch, name):
    method = METHODS[name](SETUP, projection_heads=3)
    objective = Objective(model, method)
    objective(batch)  # fills the bank
    batch = replace(batch, step=5)
    objective(batch).loss.backward()
    assert [bool(parameter.grad.any()) for parameter in method.project.parameters()] == [True] * 12


@pytest.mark.parametrize(
    ("settings", "earlier", "absent", "pretrained"),
    [
        (["method.name=mixmatch"], ["method.weight=null"], ["ease_in"], False),
        (["method.name=comatch"], ["method.queue_batches=32"], ["projection_heads", "warmup"], False),
        (["method.name=iomatch"], ["method.align_batches=128"], [], False),
        (
            ["method.name=darp", "method.base=remixmatch"],
            ["method.darp_warmup=0.4", "method.ease_in=null"],
            ["ease_in"],
            True,
        ),
        (["method.name=mine.py:Top", "method.base=mixmatch"], ["method.weight=null"], ["ease_in"], False),
        (["method.name=mine.py:Top", "method.base=vat"], ["method.ease_in=null"], ["ease_in"], True),
        (["method.name=mine.py:Open"], ["method.align_batches=128"], [], False),
    ],
)
def test_a_run_from_before_these_defaults_resumes_with_its_own(
    colour_photos, tmp_path, monkeypatch, settings, earlier, absent, pretrained
):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "mine.py").write_text(OWN_METHODS)
    settings = [*settings, "train.save_every=2"]
    if pretrained:
        torch.save(load_encoder(**TIMM_VIT).net.state_dict(), tmp_path / "vit.pt")
        settings.append(f"encoder.weights={tmp_path / 'vit.pt'}")
    whole = train(tiny_recipe(colour_photos, tmp_path / "whole", *settings, *earlier)).folder
    stopped = shutil.copytree(whole, tmp_path / "stopped")
    shutil.rmtree(stopped / "model")
    max((stopped / "checkpoints").iterdir()).unlink()
    record = json.loads((stopped / "run.json").read_text())
    del record["recipe"]["data"]["all_labels"], record["settings_revision"]
    for key in absent:
        del record["recipe"]["method"][key]
    (stopped / "run.json").write_text(json.dumps(record))
    train(tiny_recipe(colour_photos, stopped, *settings))
    assert same_weights(whole, stopped)
