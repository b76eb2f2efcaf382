import numpy as np
from blobs import blobs, first

from vlssl.probe.solvers import selection
from vlssl.probe.solvers.selection import select_for_labelling


def test_with_no_classes_the_picks_cover_every_cluster_largest_first():
    features, truth, _ = blobs([60, 30, 20, 20, 20])
    picks = select_for_labelling(features, first(truth, 0), None, 5)
    assert sorted(truth[picks]) == [0, 1, 2, 3, 4]
    assert list(truth[select_for_labelling(features, first(truth, [1, 1, 1, 0, 1]), None, 1)]) == [3]


def test_doubt_draws_the_picks():
    features, truth, _ = blobs([30] * 3)
    probabilities = np.eye(3)[truth]
    probabilities[truth == 1] = 1 / 3
    assert set(truth[select_for_labelling(features, first(truth, 1), probabilities, 5)]) == {1}


def test_a_rare_class_with_few_labels_gets_more_than_its_share_of_the_picks():
    features, truth, _ = blobs([200, 10, 10], noise=2.0)
    probabilities = 0.7 * np.eye(3)[truth] + 0.1
    counts = np.bincount(
        truth[select_for_labelling(features, first(truth, [10, 1, 1]), probabilities, 9)], minlength=3
    )
    assert counts[1:].min() >= 2  # at random, each would get 0.4


def test_each_unlabelled_image_is_offered_once_however_many_are_asked_for(monkeypatch):
    monkeypatch.setattr(selection, "MAX_CANDIDATES", 8)
    features, truth, _ = blobs([10, 10])
    labels = first(truth, 2)
    assert sorted(select_for_labelling(features, labels, None, 99)) == list(np.flatnonzero(labels < 0))
    assert len(select_for_labelling(features, truth, None, 3)) == 0


def test_lazy_greedy_equals_plain_greedy():
    rng = np.random.default_rng(0)
    likeness, weights, covered = rng.random((30, 30)) ** 4, rng.random(30), np.zeros(30)
    picks = selection._greedy_cover(likeness, covered, lambda so_far: weights ** (1 + len(so_far)), 8)
    for turn, pick in enumerate(picks, 1):
        assert pick == np.argmax(np.maximum(likeness - covered, 0) @ weights**turn)
        covered = np.maximum(covered, likeness[pick])
