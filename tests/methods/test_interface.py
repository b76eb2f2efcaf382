"""What a method can rely on. tests/training/test_processes.py runs the same methods on two processes."""

import copy
import dataclasses
import re
import shutil
from pathlib import Path

import numpy as np
import own_methods
import pytest
import torch
import torch.nn.functional as F
from tiny import TIMM_VIT, same_weights, tiny_recipe, weights_of

from vlssl import load
from vlssl.data.batches import Batches
from vlssl.data.view_makers import PixelViewMaker, View, independent
from vlssl.data.views import Augment
from vlssl.features.cached_views import CachedViewMaker
from vlssl.methods import METHODS, Method, Setup, Use, code_digest, find_method
from vlssl.methods.stacking import recipe_keys
from vlssl.models.encoders import load_encoder
from vlssl.models.heads import LinearHead
from vlssl.models.network import Network
from vlssl.objective.loss import Objective
from vlssl.objective.terms.text_guidance import Guidance
from vlssl.readers.reading import read_data
from vlssl.training.metrics import read_metrics
from vlssl.training.run import train

SETUP = Setup(3, 6, 10, 6, 16, 6, (0, 1, 2) * 2, 5)
CNN = {"name": "wrn-10-1", "weights": "random", "image_size": 16}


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
    Objective(model, Curious(SETUP))(batch)
    assert passes == [6, 12]


def test_an_averaged_teacher_labels_with_the_mean_of_the_students(model, batch):
    objective, expected = Objective(model, own_methods.Averaged(SETUP)), copy.deepcopy(model)
    with torch.no_grad():
        model.head.bias[2] += 4
        expected.head.bias[2] += 1
    objective.after_update()
    given = []
    objective.method.select = lambda probs, *rest: given.append(probs) or Method.select(None, probs, *rest)
    objective(batch)
    torch.testing.assert_close(given[0], expected(batch.views["weak"]).softmax(1))
    assert objective.method.updates == 1


def test_a_methods_draws_leave_the_networks_alone(batch):
    losses = []
    for method in (Method, own_methods.Lottery):
        torch.manual_seed(0)
        model = Network([load_encoder(**TIMM_VIT, drop_path=0.5)], LinearHead(16, 3), "abc").train()
        losses.append(Objective(model, method(SETUP))(batch).statistics["loss_labelled"])
    assert losses[0] == losses[1] != F.cross_entropy(model.eval()(batch.views["labelled"]), batch.labels)


def test_views_of_one_kind_are_independent(colour_photos):
    images = read_data(colour_photos).train
    views = {"labelled": View(labelled=True)} | {name: View(strong=name > "c") for name in "abcdef"}
    pixels = PixelViewMaker(images, load_encoder(**TIMM_VIT).preprocess, Augment(framing="photo"))
    cached = CachedViewMaker(np.random.default_rng(0).random((len(images), 6, 5)))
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


def test_a_new_head_starts_as_the_models_own(colour_photos, tmp_path):
    settings = ["head.init=fitted", "optimizer.lr=1e-12", "train.steps=1"]
    runs = [
        weights_of(
            train(tiny_recipe(colour_photos, tmp_path / name, f"method.name={name}", *settings)).folder
        )
        for name in ("abc", "fixmatch")
    ]
    torch.testing.assert_close(*runs)


@pytest.mark.parametrize("model", [TIMM_VIT, CNN], indirect=True)
def test_a_teachers_view_has_no_gradient_even_where_its_pass_has_one(model, batch):
    class Curious(Method):
        def choose_targets(self, probs, step):
            assert list(step.seen) == ["weak"] and "strong" not in step.seen
            return super().choose_targets(probs, step)

        def further_losses(self, step, targets):
            return {"leak": torch.tensor(float(step.seen["weak"].features.requires_grad))}

    guidance = Guidance(torch.randn(3, 5), model.encoders[0].width, weak_rows=True)
    assert Objective(model, Curious(SETUP), guidance=guidance)(batch).statistics["loss_leak"] == 0


def test_an_early_view_keeps_its_gradient_when_nothing_is_selected(model, batch):
    class Entropy(METHODS["fixmatch"]):
        views = {"weak": View(Use.EARLY)}
        student_view = None

        def further_losses(self, step, targets):
            return {"labelled": step.seen["weak"].logits.square().mean()}

    first = next(model.parameters())
    ours = Objective(model, Entropy(SETUP, threshold=1))(batch).loss
    expected = model(batch.views["weak"]).square().mean()
    torch.testing.assert_close(*(torch.autograd.grad(loss, first) for loss in (ours, expected)))


@pytest.mark.parametrize(
    ("name", "view"),
    [
        *((name, None) for name in ("mean_teacher", "vat")),
        ("mixmatch", "weak"),
        *(
            (name, "strong")
            for name in ("uda", "remixmatch", "adamatch", "defixmatch", "comatch", "simmatch")
        ),
        *((name, "strong") for name in ("abc", "darp", "iomatch")),
    ],
)
def test_guidance_pulls_on_the_labelled_and_the_pseudo_labelled_images(model, batch, name, view):
    """What it adds to the encoder's gradient is that of its loss over those rows."""
    kind, guidance = find_method(name), Guidance(torch.randn(3, 5), 16)
    method = kind(SETUP, **({"threshold": 0.3} if "threshold" in recipe_keys(kind) else {}))
    if name == "iomatch":
        method.binary.weight.data = (
            100 * torch.tensor([-1] * 3 + [1] * 3)[:, None] * method.project[2].bias.data
        )
    plain, guided = (Objective(model, copy.deepcopy(method), guidance=own)(batch) for own in (None, guidance))
    pixels, labels, weights = batch.views["labelled"], batch.labels, torch.ones(6)
    if view:
        assert guided.targets.weights.any()
        pixels, labels = torch.cat([pixels, batch.views[view]]), torch.cat([labels, guided.targets.labels])
        weights = torch.cat([weights, guided.targets.weights])
    expected = sum(guidance(model.features([pixels]), labels, weights).values())
    first = next(model.parameters())
    gradients = [torch.autograd.grad(loss, first) for loss in (guided.loss - plain.loss, expected)]
    torch.testing.assert_close(*gradients, atol=1e-4, rtol=1e-3)


def test_a_text_loss_of_ones_own_takes_the_usual_ones_place_and_weight(model, batch):
    guidance = Guidance(torch.randn(3, 5), 16, weight=2)
    method = find_method("own_methods:Lent", {"base": "supervised"})(SETUP, pull=3)
    features = model.features([batch.views["labelled"]])
    distance = 1 - F.cosine_similarity(method.back(features), guidance.bank[batch.labels]).mean()
    expected = guidance(features, batch.labels, torch.ones(6))["contrastive"] + 2 * 3 * distance
    logged = Objective(model, method, guidance=guidance)(batch).statistics
    torch.testing.assert_close(logged["loss_contrastive"], expected)


@pytest.mark.parametrize("model", [CNN], indirect=True)
@pytest.mark.parametrize("name", ["mean_teacher", "vat", "mixmatch", "remixmatch", "defixmatch", "comatch"])
def test_batch_norm_learns_from_one_pass_a_step(model, batch, name):
    setup = dataclasses.replace(SETUP, width=model.encoders[0].width)
    Objective(model, METHODS[name](setup))(batch).loss.backward()
    assert {int(count) for key, count in model.named_buffers() if "num_batches" in key} == {1}


def test_labelled_places_lead_to_the_labels(colour_photos):
    images, views = read_data(colour_photos).train, {"labelled": View(labelled=True)}
    labels = np.where(np.arange(len(images)) % 3, -1, images.labels)
    viewer = CachedViewMaker(np.arange(len(images))[:, None, None].repeat(2, 1))
    batch = Batches(viewer, labels, views, 0, 4, 4)[1].to(torch.device("cpu"))
    assert torch.equal(3 * batch.labelled_index, batch.views["labelled"][:, 0])


def test_a_run_notices_an_edit_to_the_base_of_a_method_on_top(tmp_path):
    digests = []
    for weight in (1, 2):
        (tmp_path / "b.py").write_text(
            f"from vlssl.methods import *\nclass B(Method): default_weight = {weight}"
        )
        options = {"base": f"{tmp_path / 'b.py'}:B"}
        assert find_method("abc", options).default_weight == weight
        digests.append(code_digest("abc", options))
    assert digests[0] != digests[1] and code_digest("abc") is None


def test_the_guides_text_loss_trains(colour_photos, text_model, tmp_path, monkeypatch):
    guide = (Path(__file__).parents[2] / "docs" / "extending.md").read_text(encoding="utf-8")
    code, command = re.search(
        r"`hinge.py`:\s+```python\n(.*?)```\s+vlssl train demo (.*?)\n", guide, re.S
    ).groups()
    monkeypatch.chdir(tmp_path)
    Path("hinge.py").write_text(code)
    settings = [*command.split(), f"text.model={text_model}", "train.steps=1"]
    own, usual = (
        next(read_metrics(train(tiny_recipe(colour_photos, name, *given)).folder))
        for name, given in {
            "own": settings,
            "usual": [*settings[-2:], "guidance=on", "method.name=softmatch"],
        }.items()
    )
    assert own["loss_contrastive"] > usual["loss_contrastive"] + 1 and own["threshold"] == usual["threshold"]
