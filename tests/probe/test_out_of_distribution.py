import numpy as np
import pytest
import torch
from blobs import blobs, first
from sklearn.metrics import roc_auc_score

from vlssl.models.heads import apply_to_features
from vlssl.models.probe_head import OUTSIDER_THRESHOLD, OutlierDetector
from vlssl.probe.solvers.arrays import NO_CLASS
from vlssl.probe.solvers.single_label import solve


def scores_of(solution, features):
    return apply_to_features(solution.head.outsider_scores, features)


def test_the_guard_matches_a_hand_calculation():
    guard = OutlierDetector(2, 2, 2, 1)
    guard.direct.copy_(torch.eye(2))
    guard.projected.copy_(torch.eye(2))
    guard.examples.copy_(torch.tensor([[-1.0], [0.0]]))
    guard.weights.copy_(torch.tensor([1.0, 2.0, 0.5, 10.0]))
    guard.named.copy_(2 * torch.eye(2))
    guard.usual.fill_(7.0)
    units, logits = torch.tensor([[0.6, 0.8]] * 2), torch.tensor([[2.0, 4.0]] * 2)
    scores = guard(units, torch.tensor([[1.0, 0.0], [-0.8, 0.6]]), logits)
    # 7 - (1 + 2 · 0.8 + 0.5 · 4 + 10 · 0.2), and for the one beside the example 2.5 + 10 · (0.8 - 0.6)
    assert scores.tolist() == pytest.approx([0.4, 4.5], abs=1e-5)


@pytest.mark.parametrize(
    ("counts", "named"), [([3, 3, 3, 0], False), ([3, 3, 0, 0], True), ([0, 0, 0, 0], True)]
)
def test_each_image_of_a_cluster_of_no_class_scores_high_on_its_own(counts, named):
    features, truth, text = blobs([40, 40, 40, 25], widths=(48,))
    solution = solve(features, first(truth, counts), 3, [text[0][:3] if named else None])
    assert roc_auc_score(truth == 3, scores_of(solution, features)) > 0.99


def test_outsiders_are_left_out_and_flagged_and_insiders_are_not():
    features, truth, _ = blobs([50] * 4 + [45, 45])
    solution = solve(features, first(truth, [4, 4, 4, 4, 0, 0]), 4, [None, None])
    outside, flagged = truth > 3, scores_of(solution, features) > OUTSIDER_THRESHOLD
    assert (
        solution.in_distribution[outside].mean() < 0.05 and solution.in_distribution[~outside].mean() > 0.95
    )
    assert flagged[outside].mean() > 0.95 and flagged[~outside].mean() < 0.05


def test_examples_of_other_catch_what_one_label_a_class_cannot():
    features, truth, text = blobs([40] * 4)
    labels = first(truth, [1, 1, 0, 2])
    told = solve(features, np.where(labels == 3, NO_CLASS, labels), 3, [text[0][:3], None])
    untold = solve(features, np.where(labels == 3, -1, labels), 3, [text[0][:3], None])
    assert untold.in_distribution.all() and (told.in_distribution == (truth < 3)).all()
    assert (scores_of(told, features)[truth == 3] > OUTSIDER_THRESHOLD).all()
    assert (told.probabilities.argmax(1) == truth)[truth < 3].mean() > 0.95


@pytest.mark.parametrize("n", [1, 2])
def test_a_tiny_set_gives_no_guard(n):
    features, truth, _ = blobs([1] * n)
    assert solve(features, truth, 2, [None, None]).head.guard is None
