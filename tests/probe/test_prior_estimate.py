import numpy as np
import pytest
from blobs import blobs, first
from scipy.optimize import approx_fprime

from vlssl.evaluation.cross_validation import HeldOutPredictions
from vlssl.probe.solvers import prior_estimate
from vlssl.probe.solvers.class_prior import em_prior
from vlssl.probe.solvers.prior_estimate import estimate_prior, rough_prior
from vlssl.probe.solvers.single_label import approximate, solve


def scored(sizes, label_counts, *, separation=3.0, lean=0.0, seed=0):
    """The arguments of `estimate_prior`, from the exact logits of Gaussian classes, and the pool's classes.

    `lean` is added to the first class's logit.
    """
    rng, n_classes = np.random.default_rng(seed), len(sizes)
    labels, truth = (np.repeat(np.arange(n_classes), counts) for counts in (label_counts, sizes))
    distance = separation / 2**0.5

    def logits(classes):
        points = distance * np.eye(n_classes)[classes] + rng.normal(size=(len(classes), n_classes))
        return distance * points + lean * np.eye(n_classes)[0]

    arguments = logits(labels), labels, logits(truth), np.bincount(labels, minlength=n_classes)
    return arguments, np.arange(len(labels)) % 4, truth


def test_a_rare_class_is_found_though_the_classifier_leans_to_it():
    estimates, by_em, listed = [], [], []
    for seed in range(8):
        arguments, folds, _ = scored([100, 900], [16, 16], lean=3, seed=seed)
        found = estimate_prior(*arguments, folds=folds)
        estimates.append(found.shares[0])
        by_em.append(em_prior(arguments[2])[0])
        listed.append(np.mean((arguments[2] + found.bias).argmax(1) == 0))
    assert np.mean(by_em) > 0.3
    assert np.mean(estimates) == pytest.approx(116 / 1032, abs=0.04)
    assert np.mean(listed) == pytest.approx(0.1, abs=0.04)


def test_the_number_of_labels_is_not_taken_for_the_prior():
    arguments, folds, _ = scored([1000, 1000], [60, 8])
    assert estimate_prior(*arguments, folds=folds).shares == pytest.approx([0.51, 0.49], abs=0.05)


def test_labels_on_the_clearest_images_do_not_make_a_class_rare():
    (_, _, pool, _), _, truth = scored([300, 300], [0, 0])
    order = np.argsort(pool[:, 1] - pool[:, 0])
    rows = np.r_[order[:20], order[-60::3]]
    found = estimate_prior(
        pool[rows], truth[rows], np.delete(pool, rows, 0), np.array([20, 20]), folds=np.arange(40) % 4
    )
    assert found.shares == pytest.approx([0.5, 0.5], abs=0.05) and found.ranges is None


def test_the_range_holds_the_true_share_and_narrows_with_more_labels():
    widths = {}
    for count in (8, 64):
        ranges = []
        for seed in range(20):
            arguments, folds, _ = scored([50, 450], [count, count], separation=2.5, lean=1, seed=seed)
            ranges.append(estimate_prior(*arguments, folds=folds).ranges[0])
        low, high = np.transpose(ranges)
        share = (50 + count) / (500 + 2 * count)
        assert np.mean((low <= share) & (share <= high)) >= 0.9
        widths[count] = np.mean(high - low)
    assert widths[64] < min(0.2, widths[8] / 2)


def test_no_range_is_given_for_classes_that_no_held_out_label_checks():
    (logits, labels, pool, _), folds, _ = scored([100, 100, 100], [8, 8, 0])
    assert estimate_prior(logits, labels, pool, np.array([8, 8, 1]), folds=folds).ranges is None
    assert rough_prior(pool, np.ones(3, int), 0.5).ranges is None


def test_a_range_keeps_its_odds_ratios_when_the_share_moves():
    moved = prior_estimate.moved_ranges(np.array([[0.2, 0.8], [0, 1]]), np.full(2, 0.5), np.array([0.2, 0.8]))
    assert moved == pytest.approx(np.array([[1 / 17, 0.5], [0, 1]]))


def test_an_images_bias_does_not_depend_on_its_own_logits():
    (logits, *rest), folds, _ = scored([100, 900], [8, 8])
    before = estimate_prior(logits, *rest, folds=folds).held_out_bias
    logits[0] = [-9, 9]
    after = estimate_prior(logits, *rest, folds=folds).held_out_bias
    assert (before[0] == after[0]).all() and (before[1] != after[1]).any()


def test_stated_shares_are_followed_without_held_out_labels():
    (_, _, pool, _), _, _ = scored([100, 900], [1, 1], separation=1.5, lean=2)
    found = rough_prior(pool, np.ones(2, int), 0.0, stated=np.array([0.1, 0.9]))
    assert np.mean((pool + found.bias).argmax(1) == 0) == pytest.approx(0.1, abs=0.02)


@pytest.mark.parametrize("sizes", [[4, 4], [200, 200]])
def test_wrong_stated_shares_do_not_overturn_classes_that_are_far_apart(sizes):
    arguments, folds, truth = scored(sizes, [4, 4], separation=5.0)
    found = estimate_prior(*arguments, folds=folds, stated=np.array([0.8, 0.2]))
    assert np.mean((arguments[2] + found.bias).argmax(1) == truth) > 0.97


def test_without_a_pool_the_shares_are_those_of_the_labels():
    arguments, folds, _ = scored([0, 0], [10, 30])
    found = estimate_prior(*arguments, folds=folds)
    assert found.shares.tolist() == [0.25, 0.75] and found.ranges.tolist() == [[0.25, 0.25], [0.75, 0.75]]


def test_the_gradient_is_that_of_the_loss(monkeypatch):
    (logits, labels, pool, counts), _, _ = scored([20, 50, 90], [3, 4, 5])

    def checked(function, start, **options):
        point = np.array([0.3, -1.0, 0.5])
        numerical = approx_fprime(point, lambda bias: function(bias)[0])
        assert function(point)[1] == pytest.approx(numerical, abs=1e-3)
        return minimize(function, start, **options)

    minimize = prior_estimate.minimize
    monkeypatch.setattr(prior_estimate, "minimize", checked)
    prior_estimate._fit_bias(
        prior_estimate._Images(pool, counts), logits, labels, 0.7, np.log([0.2, 0.3, 0.5])
    )


def test_the_solver_lists_about_as_many_of_a_rare_class_as_there_are():
    features, cluster, _ = blobs([40] * 10, noise=2)
    truth = (cluster == 0).astype(int)
    solution = solve(features, first(truth, 12), 2, [None, None])
    assert solution.class_prior[1] == pytest.approx(0.1, abs=0.05)
    assert 25 <= solution.probabilities.argmax(1).sum() <= 60
    low, high = solution.prior.ranges[1]
    assert low <= 0.1 <= high
    quick = approximate(features, first(truth, 12), 2, [None, None], class_prior=np.array([0.9, 0.1]))
    assert 25 <= quick.argmax(1).sum() <= 60


def test_the_interval_holds_the_accuracy_of_a_new_batch():
    rng, labels = np.random.default_rng(0), np.zeros(300, int)
    holds = []
    for _ in range(400):
        low, high = HeldOutPredictions(np.arange(300), labels, rng.random(300) > 0.8, None, labels).interval
        holds.append(low <= rng.binomial(300, 0.8) / 300 <= high)
    assert 0.94 <= np.mean(holds) <= 0.99
