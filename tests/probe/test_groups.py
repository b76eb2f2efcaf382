import numpy as np
import pytest
from blobs import blobs, first

from vlssl.evaluation.cross_validation import HeldOutPredictions
from vlssl.evaluation.folds import stratified_folds
from vlssl.evaluation.intervals import wilson
from vlssl.probe.solvers.single_label import solve


def bursts(count=24, each=6, noise=0.05):
    """Near copies of `count` pictures, whose two classes have nothing to do with what they show."""
    features, burst, _ = blobs([each] * count, noise=noise)
    return features, burst, np.random.default_rng(1).permutation(count)[burst] % 2


@pytest.mark.parametrize("given", [False, True])
def test_bursts_with_random_classes_are_estimated_at_chance(given):
    features, burst, labels = bursts()
    solution = solve(features, labels, 2, [None, None], groups=burst if given else None)
    assert len(set(zip(solution.groups, burst, strict=True))) == len(set(solution.groups)) == 24
    low, high = solution.held_out.interval
    assert low < 0.5 < high < 0.9


@pytest.mark.parametrize("shared", [0, 10])
def test_shaken_frames_are_found_however_alike_all_images_are(shared):
    features, burst, labels = bursts(16, 3, noise=0.45)
    solution = solve([x + shared for x in features], labels, 2, [None, None])
    assert len(set(zip(solution.groups, burst, strict=True))) == len(set(solution.groups)) == 16


def test_a_common_kind_within_a_class_is_no_burst():
    features, kind, _ = blobs([60] * 4, noise=0.45)
    labels = np.where(first(kind, 4) < 0, -1, kind // 2)
    assert len(set(solve(features, labels, 2, [None, None]).groups)) == 240


def test_the_same_bursts_taken_for_single_images_look_perfect():
    features, burst, labels = bursts()
    assert solve(features, labels, 2, [None, None], groups=np.arange(len(burst))).held_out.accuracy > 0.95


def test_mere_classmates_are_no_group():
    features, truth, _ = blobs([30] * 4)
    assert len(set(solve(features, first(truth, 8), 4, [None, None]).groups)) == 120


@pytest.mark.parametrize("seed", range(5))
def test_no_fold_parts_a_group_or_loses_a_class(seed):
    rng = np.random.default_rng(seed)
    labels, groups = rng.integers(-2, 4, 90), rng.integers(0, 14, 90)
    dealt = list(stratified_folds(labels, seed, groups))
    assert len(dealt) > 1
    for kept, held in dealt:
        assert not set(groups[kept]) & set(groups[held])
        assert set(labels[kept]) == {-1, 0, 1, 2, 3} and (labels[held] >= 0).all()


def test_a_group_whose_images_err_together_counts_as_one():
    groups = np.repeat(np.arange(10), 6)
    estimate = HeldOutPredictions(np.arange(60), np.zeros(60, int), groups >= 8, None, np.zeros(60), groups)
    size = 1 / (1.3 / 10 + 1 / 100)
    assert estimate.interval == pytest.approx((wilson(0.8, size)[0], wilson(0.93, size)[1]))


def test_a_rivals_lead_is_mcnemars():
    labels = np.zeros(20, int)
    estimate = HeldOutPredictions(np.arange(20), labels, np.arange(20) < 7, None, labels)
    assert estimate.lead(np.arange(20) >= 18) == pytest.approx((7 - 2) / 9**0.5)
