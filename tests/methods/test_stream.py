"""Twelve steps of each method on a small network, against what USB's and IOMatch's own code made of them."""

import json
import re
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn

from vlssl.data.batches import Batch
from vlssl.data.views import Preprocess
from vlssl.methods import Setup, find_method
from vlssl.models.encoders import Encoder
from vlssl.models.heads import LinearHead
from vlssl.models.network import Network
from vlssl.objective.loss import Objective

FIXTURE = Path(__file__).parents[1] / "fixtures" / "streams.json"
STEPS, BATCH, POOL, WIDTH, RATE = 12, 6, 18, 8, 0.1
LABELS = (0, 0, 0, 0, 0, 0, 1, 1, 1, 1, 2, 2)
SETUP = Setup(3, POOL, STEPS, BATCH, WIDTH, BATCH, LABELS)
CASES = {
    "mean_teacher": {"momentum": 0.7},
    "vat": {"radius": 2.0, "probe_radius": 0.01},
    "uda": {"threshold": 0.6, "temperature": 1.0},
    "mixmatch": {},
    "remixmatch": {"momentum": 0.7, "ramp": 0.2},
    "adamatch": {"momentum": 0.7},
    "defixmatch": {"threshold": 0.6},
    "comatch": {
        "threshold": 0.6,
        "graph_threshold": 0.4,
        "projection": 4,
        "queue_batches": 2,
        "align_batches": 3,
    },
    "simmatch": {"threshold": 0.6, "projection": 4, "bank_momentum": 0.0, "align_batches": 3},
    "abc": {"threshold": 0.6, "abc_threshold": 0.5},
    "darp": {"threshold": 0.7, "darp_warmup": 1 / 3, "darp_every": 2, "darp_keep": 1.5},
    "iomatch": {"threshold": 0.6, "open_threshold": 0.4, "projection": 4, "align_batches": 3, "warmup": 0.1},
}


def build(name, kind=None):
    """The objective in float64. NumPy's RandomState gives the same numbers in every version."""
    rng, net = np.random.RandomState(0), nn.Sequential(nn.Flatten(), nn.Linear(12, WIDTH), nn.Tanh())
    encoder = Encoder("small", net, Preprocess(2, None, (0.5, 0.4, 0.6), (0.2, 0.25, 0.3), "bilinear"))
    model, options = Network([encoder], LinearHead(WIDTH, 3), "abc"), CASES[name]
    method = (kind or find_method(name, options))(SETUP, **options)
    for parameter in [*model.double().parameters(), *method.double().parameters()]:
        parameter.data = torch.tensor(rng.normal(0, 0.4, parameter.shape))
    return Objective(model, method).train()


def batches(objective):
    """Each view is its class's picture with noise. No image repeats within a batch."""
    rng = np.random.RandomState(1)
    pictures = rng.uniform(50, 200, (3, 3, 2, 2))
    own = np.concatenate([rng.permutation(len(LABELS)) for _ in range(STEPS)]).reshape(-1, BATCH)
    pool = np.concatenate([rng.permutation(POOL) for _ in range(STEPS)]).reshape(-1, BATCH)
    for step in range(STEPS):
        labels, views = np.array(LABELS)[own[step]], {}
        for name, view in objective.views.items():
            shown = pictures[labels if view.labelled else pool[step] % 3]
            views[name] = torch.tensor(rng.normal(shown, 50 if view.strong else 30))
        labels, index, places = map(torch.tensor, (labels, pool[step], own[step]))
        yield Batch(0, step, labels, index, views, labelled_index=places)


def outcome(name, kind=None):
    """Each step's loss, and the weights and state after the last."""
    objective, losses = build(name, kind), []
    optimiser = torch.optim.SGD([p for p in objective.parameters() if p.requires_grad], RATE)
    for batch in batches(objective):
        loss = objective(batch).loss
        loss.backward()
        optimiser.step()
        optimiser.zero_grad()
        objective.after_update()
        losses.append(loss.detach())
    return objective.state_dict() | {"losses": torch.stack(losses)}


def assert_follows_the_reference(name, kind=None):
    ours, theirs = outcome(name, kind), json.loads(FIXTURE.read_text())[name]
    assert len(theirs["losses"]) == STEPS and "model.encoders.0.net.1.weight" in theirs
    expected = {key: torch.tensor(values, dtype=torch.float64) for key, values in theirs.items()}
    torch.testing.assert_close({key: ours[key].flatten() for key in theirs}, expected, atol=1e-5, rtol=0)


@pytest.mark.parametrize("name", CASES)
def test_losses_weights_and_state_follow_the_reference(name):
    assert_follows_the_reference(name)


def test_the_guides_comatch_is_short_and_follows_it_too():
    guide = (Path(__file__).parents[2] / "docs" / "extending.md").read_text(encoding="utf-8")
    (code,) = [block for block in re.findall(r"```python\n(.*?)```", guide, re.DOTALL) if "CoMatch" in block]
    assert len(code.splitlines()) < 100
    exec(code, names := {})
    assert_follows_the_reference("comatch", names["CoMatch"])
