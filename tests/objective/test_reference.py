"""The outputs of USB's and SemiVisBooster's own code, in float64."""

import json
from pathlib import Path

import pytest
import torch

from vlssl.methods import METHODS, Setup
from vlssl.objective.terms.text_guidance import Guidance
from vlssl.training.optimiser import schedule

REFERENCE = json.loads((Path(__file__).parents[1] / "fixtures" / "losses.json").read_text())


def tensor(values):
    return torch.tensor(values, dtype=torch.float64)


def close(ours, theirs):
    torch.testing.assert_close(ours.double(), tensor(theirs), atol=1e-5, rtol=0)


@pytest.mark.parametrize("case", REFERENCE["contrastive"])
def test_contrastive_loss_and_gradients(case):
    features, bank = (
        tensor(case["features"]).requires_grad_(),
        tensor(case["projected_bank"]).requires_grad_(),
    )
    guidance = Guidance(bank, features.shape[1], temperature=case["temperature"])
    guidance.projector = torch.nn.Identity()
    loss = guidance(features, torch.tensor(case["labels"]), torch.ones_like(features[:, 0]))["contrastive"]
    loss.backward()
    close(loss, case["loss"])
    close(features.grad, case["grad_features"])
    close(bank.grad, case["grad_bank"])


@pytest.mark.parametrize("case", REFERENCE["teds"])
def test_teds_and_gradient(case):
    bank = tensor(case["projected_bank"]).requires_grad_()
    guidance = Guidance(bank, bank.shape[1], teds_weight=1)
    guidance.projector = torch.nn.Identity()
    loss = guidance(torch.ones_like(bank[:1]), torch.tensor([0]), tensor([1]))["teds"]
    loss.backward()
    close(loss, case["loss"])
    close(bank.grad, case["grad_bank"])


@pytest.mark.parametrize("name", ["fixmatch", "flexmatch", "freematch", "softmatch", "pi_model"])
def test_method_over_the_stream(name):
    stream = REFERENCE["stream"]
    options = {"pi_model": {}}.get(name, REFERENCE[name]["settings"])
    options = options | ({"fairness_weight": 1} if name == "freematch" else {})
    method = METHODS[name](Setup(stream["classes"], stream["pool_size"], 100, 8), **options).double()
    for batch, expected in zip(stream["steps"], REFERENCE[name]["steps"], strict=True):
        strong = tensor(batch["strong_logits"])
        targets = method.select(tensor(batch["weak_logits"]).softmax(1), torch.tensor(batch["index"]), 99)
        ours = {"weights": targets.weights, "unlabelled_loss": method.loss(strong, targets, 99)}
        ours |= method.extra_losses(strong, targets) | method.state_dict()
        ours |= {"global_threshold": ours.get("threshold"), "histogram": ours.get("label_shares")}
        if name == "flexmatch":
            ours["progress_after"] = method.progress()
        for key, value in expected.items():
            close(ours[key], value)


def test_schedule():
    case = REFERENCE["schedule"]
    for step, factor in case["factor"].items():
        assert schedule(int(step), case["steps"], case["warmup"]) == pytest.approx(factor, abs=1e-9)
