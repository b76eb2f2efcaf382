"""What the reference streams cannot show: where we follow the paper, and not USB."""

import math
from types import SimpleNamespace

import pytest
import torch
import torch.nn.functional as F

from vlssl.methods import METHODS, Queue, Seen, Setup, find_method, write_rows
from vlssl.methods.darp import refine, strongest
from vlssl.objective.loss import Objective

TWO = Setup(2, 4, 10, 2, 2, 2, (0, 1))


def test_uda_sharpens_its_targets_after_the_threshold():
    targets = METHODS["uda"](TWO, temperature=0.5).select(torch.tensor([[0.9, 0.1], [0.25, 0.75]]), None, 0)
    assert targets.weights.tolist() == [1, 0]
    torch.testing.assert_close(targets.soft, torch.tensor([[81 / 82, 1 / 82], [0.1, 0.9]]))


@pytest.mark.parametrize(
    ("annealing", "kept"), [("exp", [0.1]), ("linear", [0.1, 0.7]), ("log", [0.1, 0.7, 0.9])]
)
def test_uda_leaves_out_labelled_images_above_the_ceiling(annealing, kept):
    """Halfway, the ceilings are 0.54, 0.75 and 0.96. A confident mistake always counts."""
    own = torch.tensor([0.1, 0.7, 0.9, 0.99])
    seen = {"labelled": Seen(None, torch.stack([own, 1 - own], 1).log())}
    step = SimpleNamespace(number=5, seen=seen, labels=torch.zeros(4, dtype=torch.long))
    loss = METHODS["uda"](TWO, annealing=annealing).further_losses(step, None)["labelled"]
    assert loss == pytest.approx(-sum(map(math.log, kept)) / len(kept))


def test_simmatchs_bank_is_a_moving_mean_of_unit_length():
    method = METHODS["simmatch"](TWO, projection=2, bank_momentum=0.75)
    method.project = torch.nn.Identity()
    method.bank[1] = torch.tensor([1.0, 0])
    seen = dict.fromkeys(["labelled", "strong"], Seen(torch.tensor([[0.0, 1], [0.6, 0.8]]), None))
    notes = {"simmatch": torch.eye(2)}
    method.further_losses(
        SimpleNamespace(number=0, seen=seen, notes=notes, labelled_index=torch.tensor([1, 0])), None
    )
    torch.testing.assert_close(method.bank, torch.tensor([[0.6, 0.8], [3 / 10**0.5, 1 / 10**0.5]]))


@pytest.mark.parametrize("sharpness", [0.1, 3, 100])
def test_darp_moves_a_biased_pool_to_its_class_sizes_in_float32(sharpness):
    torch.manual_seed(0)
    probs = (sharpness * (torch.randn(400, 5) + torch.linspace(1, 0, 5))).softmax(1)
    sizes = torch.tensor([30.0, 50, 80, 100, 140])
    refined = refine(strongest(probs, sizes, 2), sizes, 100)
    torch.testing.assert_close(refined.sum(1), torch.ones(400))
    torch.testing.assert_close(refined.sum(0), sizes, atol=2, rtol=0)


@pytest.mark.parametrize(
    ("shares", "sizes"), [("labels", [3, 1]), ("uniform", [2, 2]), ([1.0, 7.0], [0.5, 3.5])]
)
def test_darp_takes_the_class_sizes_from_the_labels_or_as_given(shares, sizes):
    method = find_method("darp")(Setup(2, 4, 10, 4, labels=(0, 0, 0, 1)), darp_shares=shares, darp_warmup=0)
    probs = torch.tensor([[0.9, 0.1], [0.7, 0.3], [0.6, 0.4], [0.5, 0.5]])
    method.keep, method.rounds = 8, 50
    method.choose_targets(probs, SimpleNamespace(number=0, index=torch.arange(4)))
    assert method.refined.sum(0).tolist() == pytest.approx(sizes, abs=0.01)


def test_darp_invents_no_label_for_an_image_that_it_has_not_met():
    method = find_method("darp")(Setup(2, 12, 10, 4, labels=(0, 1)), darp_warmup=0, threshold=0.6)
    probs = torch.tensor([[0.9, 0.1], [0.7, 0.3], [0.45, 0.55], [0.1, 0.9]])
    method.choose_targets(probs, SimpleNamespace(number=0, index=torch.arange(4)))
    assert method.refined.sum(0).tolist() == pytest.approx([2, 2], abs=0.01)
    targets = method.choose_targets(probs, SimpleNamespace(number=1, index=torch.arange(4, 8)))
    assert (targets.labels.tolist(), targets.weights.tolist()) == ([0, 0, 1, 1], [1, 1, 0, 1])


@pytest.mark.parametrize("precision", [None, torch.bfloat16, torch.float16])
def test_vats_direction_beats_a_random_one_in_any_precision(model, batch, precision):
    model.encoders[0].autocast = precision
    pixels, method = batch.views["weak"], METHODS["vat"](Setup(3, 6, 10, 6), ramp=0, radius=2)
    noise = 2 * model.encoders[0].std * F.normalize(torch.randn(6, 768), dim=1).view_as(pixels)
    random = F.kl_div(model(pixels + noise).log_softmax(1), model(pixels).softmax(1), reduction="batchmean")
    assert Objective(model, method)(batch).statistics["loss_unlabelled"] > 10 * random > 0


def test_a_queue_keeps_the_last_rows_and_a_table_the_last_of_a_repeated_place():
    queue, table, rows = Queue(3, 1), torch.zeros(3, 1), torch.arange(1.0, 5)[:, None].requires_grad_()
    queue.push(rows[:2])
    before = queue.rows
    queue.push(rows)
    write_rows(table, torch.tensor([2, 0, 2, 0]), rows)
    assert [held.flatten().tolist() for held in (before, queue.rows, table)] == [
        [0, 1, 2],
        [2, 3, 4],
        [4, 0, 3],
    ]
    assert not (queue.rows.requires_grad or table.requires_grad)
