import math

import pytest
import torch
import torch.nn.functional as F
from torch.utils._python_dispatch import TorchDispatchMode

from vlssl.objective.terms.text_guidance import (
    LOSSES,
    Guidance,
    class_aware_loss,
    symmetric_loss,
)


def mean_cosine(texts):
    """The mean absolute cosine between different classes."""
    cosines = F.cosine_similarity(texts[:, None], texts[None], dim=2).abs()
    return cosines[~torch.eye(len(texts), dtype=torch.bool)].mean()


def descend(parameters, loss):
    optimiser = torch.optim.Adam(parameters, lr=0.02)
    for _ in range(300):
        optimiser.zero_grad()
        loss().backward()
        optimiser.step()


def test_contrastive_loss_alone_moves_features_to_their_own_text():
    torch.manual_seed(0)
    guidance, features = Guidance(torch.randn(5, 12), 8), torch.randn(40, 8, requires_grad=True)
    labels = torch.arange(40) % 5

    def nearest_is_own():
        return ((features @ F.normalize(guidance.texts()).T).argmax(1) == labels).float().mean()

    assert nearest_is_own() < 0.5
    descend([features], lambda: guidance(features, labels, torch.ones(40))["contrastive"])
    assert nearest_is_own() == 1


def test_teds_alone_lowers_the_mean_cosine_and_leaves_the_bank():
    torch.manual_seed(0)
    bank = torch.randn(6, 12) + 2
    guidance = Guidance(bank.clone(), 8)
    assert mean_cosine(guidance.texts()) > 0.6
    descend(
        guidance.parameters(), lambda: guidance(torch.ones(1, 8), torch.tensor([0]), torch.ones(1))["teds"]
    )
    assert mean_cosine(guidance.texts()) < 0.1
    assert torch.equal(guidance.bank, bank)


def test_mean_cosine_is_absolute_and_off_the_diagonal():
    guidance = Guidance(torch.tensor([[1.0, 0], [-2, 0], [0, 3]]), 2)
    guidance.projector = torch.nn.Identity()
    guidance(torch.ones(1, 2), torch.tensor([0]), torch.ones(1))
    assert guidance.statistics()["text_cosine"] == pytest.approx(1 / 3)


def test_soft_weights_scale_rows_and_counts():
    similarity = torch.tensor([[1.0, 0], [0, 2]])
    first, second = math.log(1 + 0.5 / math.e), math.log(1 + 2 / math.e**2)
    loss = class_aware_loss(similarity, torch.tensor([0, 1]), torch.tensor([1, 0.5]))
    assert loss == pytest.approx((first + 0.5 * second) / 1.5)


def test_symmetric_loss_is_clips():
    torch.manual_seed(0)
    similarity, labels = torch.randn(4, 3), torch.tensor([0, 2, 2, 1])
    pairs, own = similarity[:, labels], torch.arange(4)
    expected = (F.cross_entropy(pairs, own) + F.cross_entropy(pairs.T, own)) / 2
    torch.testing.assert_close(symmetric_loss(similarity, labels, torch.ones(4)), expected)


@pytest.mark.parametrize("loss", LOSSES.values())
def test_a_row_of_weight_zero_is_as_if_absent(loss):
    torch.manual_seed(0)
    similarity, labels = 10 * torch.randn(4, 3), torch.tensor([0, 1, 1, 2])
    with_row = loss(similarity, labels, torch.tensor([1.0, 1, 1, 0]))
    torch.testing.assert_close(with_row, loss(similarity[:3], labels[:3], torch.ones(3)))


class Products(TorchDispatchMode):
    """Notes the shape of every matrix product."""

    def __init__(self):
        super().__init__()
        self.shapes = []

    def __torch_dispatch__(self, function, types, arguments=(), options=None):
        result = function(*arguments, **(options or {}))
        if function is torch.ops.aten.mm.default:
            self.shapes.append(tuple(result.shape))
        return result


@pytest.mark.parametrize(("classes", "teds_weight", "matrices"), [(10_000, 0, 0), (600, 0.01, 1)])
def test_only_teds_compares_every_pair_of_classes_and_once(classes, teds_weight, matrices):
    torch.manual_seed(0)
    guidance = Guidance(torch.randn(classes, 12) + 1, 8, teds_weight=teds_weight)
    with Products() as products:
        terms = guidance(torch.randn(4, 8), torch.arange(4), torch.ones(4))
        sum(terms.values()).backward()
        cosine = guidance.statistics()["text_cosine"]
    assert sum(min(shape) > 256 for shape in products.shapes) == matrices
    assert cosine.item() == pytest.approx(mean_cosine(guidance.texts()[:600]).item(), abs=0.03)


@pytest.mark.parametrize("teds_weight", [0, 0.3])
def test_with_ordinary_classes_the_terms_and_the_logged_cosine_are_exact(teds_weight):
    guidance = Guidance(torch.randn(101, 12), 8, teds_weight=teds_weight)
    terms = guidance(torch.randn(4, 8), torch.arange(4), torch.ones(4))
    cosine = mean_cosine(guidance.texts())
    torch.testing.assert_close(terms["teds"], teds_weight * (cosine * 100 / 101 - 1e-5))
    torch.testing.assert_close(guidance.statistics()["text_cosine"], cosine)


def cosines_of(rows):
    return F.normalize(rows, dim=1) @ F.normalize(rows, dim=1).T


def test_a_frozen_projector_keeps_the_cosines_as_far_as_its_width_allows():
    torch.manual_seed(0)
    bank = torch.randn(6, 40) + 1
    guidance = Guidance(bank, 6, projector="frozen")
    torch.testing.assert_close(cosines_of(guidance.texts()), cosines_of(bank))
    assert not any(parameter.requires_grad for parameter in guidance.parameters())

    # Too narrow, it gives the best approximation of that rank to the bank's Gram matrix.
    directions = F.normalize(bank, dim=1)
    texts = Guidance(directions, 3, projector="frozen").texts()
    values, vectors = torch.linalg.eigh(cosines_of(bank))
    torch.testing.assert_close(texts @ texts.T, vectors[:, 3:] * values[3:] @ vectors[:, 3:].T)


def test_the_geometry_penalty_and_the_logged_correlation_by_hand():
    guidance = Guidance(torch.tensor([[1.0, 0], [1, 0], [0, 1]]), 2, projector="held", geometry_weight=3)
    guidance.texts = lambda: torch.tensor([[1.0, 0], [0, 1], [0, 1]])
    terms = guidance(torch.ones(1, 2), torch.tensor([0]), torch.ones(1))
    # The pairs' cosines are (1, 0, 0) in the bank, and (0, 0, 1) after the projector.
    assert terms["geometry"] == pytest.approx(3 * 2 / 3)
    assert guidance.statistics()["text_correlation"] == pytest.approx(-0.5)


def test_a_held_projector_keeps_the_geometry_that_a_trained_one_loses():
    def correlation(projector):
        torch.manual_seed(0)
        guidance = Guidance(torch.randn(8, 12), 10, projector=projector)
        features, labels = torch.randn(8, 10), torch.arange(8)
        descend(guidance.parameters(), lambda: sum(guidance(features, labels, torch.ones(8)).values()))
        return guidance.statistics()["text_correlation"]

    assert correlation("held") > 0.95 and correlation("trained") < 0.7
