"""The objective against the plain formula: all views in one batch, with gradients through all of them."""

import copy

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from tiny import TIMM_VIT
from torch.utils.data import default_collate

from vlssl.data.batches import Batch
from vlssl.inference.classifier import Classifier
from vlssl.methods import METHODS, Setup
from vlssl.models.encoders import load_encoder
from vlssl.models.heads import LinearHead
from vlssl.objective.loss import Objective
from vlssl.objective.terms.text_guidance import Guidance
from vlssl.objective.token_edits import EditDraws, TokenEdits

SETUP = Setup(3, 6, 10, 6)
CNN = {"name": "wrn-10-1", "weights": "random", "image_size": 16}


def draws(encoder, images):
    rows, columns = encoder.tokens(encoder.blank()).shape[1:3]
    return default_collate([EditDraws(rows * columns)(np.random.default_rng(i)) for i in range(images)])


def parts(encoder=TIMM_VIT):
    torch.manual_seed(0)
    encoder = load_encoder(**encoder)
    model = Classifier([encoder], LinearHead(encoder.width, 3), "abc").double().train()
    views = {
        name: torch.rand(6, 3, 16, 16).double() * 255
        for name in ("labelled", "weak", "second_weak", "strong")
    }
    return model, Batch(0, 9, torch.arange(6) % 3, torch.arange(6), views, draws(encoder, 6))


def half_selected(model, batch):
    joint = copy.deepcopy(model)(torch.cat([batch.views[name] for name in ("labelled", "weak", "strong")]))
    return METHODS["fixmatch"](SETUP, threshold=joint[6:12].softmax(1).amax(1).quantile(0.5).item())


def gradients(objective, loss):
    return torch.autograd.grad(loss, list(objective.parameters()))


@pytest.mark.parametrize("bucket", [1, 4, None])
@pytest.mark.parametrize("weak_rows", [False, True])
@pytest.mark.parametrize("encoder", [TIMM_VIT, CNN])
def test_skipping_passes_changes_no_gradient(encoder, weak_rows, bucket):
    model, batch = parts(encoder)
    guidance = Guidance(torch.randn(3, 5), model.encoders[0].width, weak_rows=weak_rows).double()
    objective = Objective(model, half_selected(model, batch), guidance=guidance, bucket=bucket)

    features = model.features([torch.cat([batch.views[name] for name in ("labelled", "weak", "strong")])])
    labelled, weak, strong = model.head(features).chunk(3)
    confidence, labels = weak.detach().softmax(1).max(1)
    chosen = confidence >= objective.method.threshold
    assert chosen.sum() == 3
    keep = torch.cat([torch.ones(6, dtype=torch.bool), chosen & weak_rows, chosen])
    row_labels = torch.cat([batch.labels, labels, labels])[keep]
    expected = F.cross_entropy(labelled, batch.labels) + F.cross_entropy(strong[chosen], labels[chosen]) / 2
    expected += sum(guidance(features[keep], row_labels, torch.ones(len(row_labels)).double()).values())

    loss = objective(batch).loss
    torch.testing.assert_close(loss, expected)
    torch.testing.assert_close(gradients(objective, loss), gradients(objective, expected))


def test_weak_views_get_no_backward_pass_and_rejected_views_no_pass():
    model, batch = parts()
    objective, seen = Objective(model, half_selected(model, batch)), []
    model.encoders[0].register_forward_hook(lambda _, __, out: seen.append((len(out), out.requires_grad)))
    objective(batch)
    assert seen == [(6, False), (9, True)]


def test_weak_rows_get_no_backward_pass_when_nothing_is_selected():
    model, batch = parts()
    guidance, passes = Guidance(torch.randn(3, 5), 16, weak_rows=True).double(), []
    model.encoders[0].register_forward_hook(lambda _, __, out: passes.append(out))
    loss = Objective(model, METHODS["fixmatch"](SETUP, threshold=1), guidance=guidance)(batch).loss
    weak, labelled = torch.autograd.grad(loss, passes, allow_unused=True)
    assert weak is None and labelled.any()


@pytest.mark.parametrize("encoder", [TIMM_VIT, CNN])
def test_the_two_paths_are_mixed_by_lambda(encoder):
    model, batch = parts(encoder)
    method, width = half_selected(model, batch), model.encoders[0].tokens(batch.views["weak"]).shape[3]
    plain = Objective(model, method)(batch).statistics["loss_unlabelled"]
    logged = Objective(model, method, edits=TokenEdits(width, log_gradients=True).double())(batch).statistics
    torch.testing.assert_close(logged["loss_plain"], plain)
    torch.testing.assert_close(logged["loss_unlabelled"], 0.65 * logged["loss_edited"] + 0.35 * plain)
    assert abs(logged["loss_edited"] - plain) > 1e-5
    assert (
        0 < logged["masked_gradient_original"] < logged["masked_gradient_edited"] < logged["gradient_edited"]
    )
    for off in ({"weight": 0}, {"mask_share": 0, "perturb_size": 0, "shuffle_window": 0, "inject_share": 0}):
        assert (
            Objective(model, method, edits=TokenEdits(width, **off))(batch).statistics["loss_unlabelled"]
            == plain
        )


@pytest.mark.parametrize("encoder", [TIMM_VIT, CNN])
def test_edits_too_small_to_matter_give_the_base_methods_gradients(encoder):
    model, batch = parts(encoder)
    model.train(model.encoders[0].is_vit)  # the edited pass has batch statistics of its own
    method = METHODS["fixmatch"](SETUP, threshold=0)
    edits = TokenEdits(1, mask_share=0, perturb_size=1e-12, shuffle_window=0, inject_share=0)
    plain, edited = Objective(model, method), Objective(model, method, edits=edits)
    torch.testing.assert_close(gradients(edited, edited(batch).loss), gradients(plain, plain(batch).loss))


@pytest.mark.parametrize(
    ("method", "edits", "like"),
    [
        ("freematch", True, "freematch"),
        *((m, False, "supervised") for m in ("pi_model", "pseudo_label", "pepl")),
    ],
)
def test_extra_passes_leave_batch_norm_alone(method, edits, like):
    (first, batch), (second, _) = parts(CNN), parts(CNN)
    dictionary = {"dictionary": batch.views["weak"]}
    batch.views.update(dictionary)
    objective = Objective(first, METHODS[method](SETUP), edits=TokenEdits(32) if edits else None).double()
    objective.before_step(batch)
    objective(batch)
    Objective(second, METHODS[like](SETUP)).double()(batch)
    torch.testing.assert_close(first.state_dict(), second.state_dict(), rtol=0, atol=0)


def test_with_nothing_selected_the_term_is_zero_and_gradients_are_finite():
    model, batch = parts()
    guidance = Guidance(torch.randn(3, 5), 16)
    method = METHODS["freematch"](Setup(3, 6, 10**6, 6), initial_threshold=1)
    objective = Objective(model, method, guidance=guidance, edits=TokenEdits(16)).double()
    output = objective(batch)
    assert output.statistics["loss_unlabelled"] == output.targets.weights.sum() == 0
    assert all(gradient.isfinite().all() for gradient in gradients(objective, output.loss))


def test_activation_maps_of_a_cnn_are_its_class_activation_maps():
    from vlssl.objective.forward_passes import ForwardPasses

    model, batch = parts({"name": "timm:resnet10t", "weights": "random", "image_size": 64})
    batch.views["weak"] = pixels = torch.rand(2, 3, 64, 64).double() * 255
    encoder, classes = model.eval().encoders[0], torch.tensor([0, 2])
    cells = encoder.net.forward_features((pixels - encoder.mean) / encoder.std)
    cam = torch.einsum("ic,ichw->ihw", model.head.weight[classes], cells).relu() / 4 + 1e-12
    cam = F.interpolate(cam[:, None], (64, 64), mode="bilinear")[:, 0]
    maps = ForwardPasses(model, batch, {}).activation_maps("weak", classes)
    torch.testing.assert_close(maps, cam / cam.sum((1, 2), keepdim=True))
