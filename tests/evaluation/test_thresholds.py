"""The search for a threshold, against binomial calculations and simulations, and the rule that applies it."""

import numpy as np
import pytest
from scipy.stats import binom

from vlssl.evaluation.audit_estimates import UNKNOWN
from vlssl.evaluation.thresholds import Sample, Search, fewest_images, with_slack
from vlssl.models.decision import decide, decide_label_sets


def search(measure, scores, labels, weights=None, groups=None):
    """For class 0 of two, with 95% confidence."""
    scores, count = np.asarray(scores), len(scores)
    weights = np.ones(count) if weights is None else weights
    groups = np.arange(count) if groups is None else groups
    return Search(Sample(np.c_[scores, 1 - scores], np.asarray(labels), weights, groups), 0, measure, 0.95)


@pytest.mark.parametrize("measure", ["precision", "recall"])
def test_a_flawless_sample_needs_59_independent_images_for_95_percent(measure):
    assert fewest_images(0.95, 0.95) == 59  # 0.95 ** 59 is just under 0.05
    scores = np.linspace(0.6, 0.9, 59)
    assert search(measure, scores, [0] * 59).threshold(0.95) == 0.6
    short = search(measure, scores[:30], [0] * 30)
    assert short.threshold(0.95) is None and 59 <= 30 * short.growth_needed(0.95) < 62
    assert short.best_target(below=0.95) == 0.9  # 0.05 ** (1 / 30) is 0.905
    copies = search(measure, np.tile(scores[:58], 3), [0] * 174, groups=np.tile(np.arange(58), 3))
    assert copies.threshold(0.95) is None


def test_a_recall_threshold_misses_as_many_as_the_binomial_allows():
    scores = np.linspace(0.01, 0.99, 200)
    allowed = int(binom.ppf(0.05, 200, 0.1)) - 1
    assert search("recall", scores, [0] * 200).threshold(0.9) == scores[allowed]
    with_unknown = search("recall", [0, 0, 0, *scores], [UNKNOWN] * 3 + [0] * 200)
    assert with_unknown.threshold(0.9) == scores[int(binom.ppf(0.05, 203, 0.1)) - 1 - 3]


def test_slack_passes_the_same_images_and_absorbs_rounding():
    scores = np.array([1e-30, 0.2, 0.4999, 0.5, 1], np.float32)
    lowered = np.array([with_slack(float(score), scores) for score in scores])
    assert (lowered < np.nextafter(scores, 0)).all() and (lowered[1:] > scores[:-1]).all()
    assert lowered[[1, 3]] == pytest.approx([0.19968, 0.49995], abs=1e-6)


def test_a_thinly_sampled_stratum_could_hide_misses():
    scores, labels = np.r_[np.linspace(0.6, 0.9, 100), np.zeros(50)], [0] * 100 + [1] * 50
    assert search("recall", scores, labels).threshold(0.95) is not None
    assert search("recall", scores, labels, np.repeat([1.0, 10.0], [100, 50])).threshold(0.95) is None


def test_an_early_error_does_not_end_the_search_for_a_precision():
    scores, labels = np.linspace(0.99, 0.51, 500), np.repeat([1, 0, 1], [1, 299, 200])
    kept = (scores >= search("precision", scores, labels).threshold(0.9)).sum()
    risk = 0.05 * 3 / 8  # that of the starts at 3 and 12 errors, of four that 500 images allow
    assert binom.cdf(kept - 299, kept, 0.1) <= risk < binom.cdf(kept + 1 - 299, kept + 1, 0.1)


def test_a_precision_that_all_the_guesses_show_leaves_none_for_review():
    scores, labels = np.linspace(0.99, 0.51, 1000), np.repeat([1, 0], [60, 940])
    assert search("precision", scores, labels).threshold(0.9) == 0.51


def test_a_precision_that_the_model_lacks_is_not_blamed_on_the_sample():
    hopeless = search("precision", np.linspace(0.99, 0.51, 400), [1, 0] * 200)
    assert hopeless.threshold(0.9) is None and hopeless.growth_needed(0.9) is None
    assert search("precision", [0.1, 0.2], [0, 1]).threshold(0.5) is None  # it is never predicted


@pytest.mark.parametrize("design", ["independent", "weighted", "groups"])
@pytest.mark.parametrize("measure", ["precision", "recall"])
def test_the_target_is_missed_no_more_often_than_stated(measure, design):
    """Scores are uniform and calibrated, so a threshold t has recall 1 - t² and precision (1 + t) / 2."""
    rng, granted = np.random.default_rng(0), []
    for _ in range(300):
        scores = rng.random(1000)
        labels, rows, weights = np.where(rng.random(1000) < scores, 0, 1), np.arange(1000), np.ones(1000)
        if design == "weighted":
            rows = rows[(scores > 0.5) | (rows % 3 == 0)]
            weights = np.where(scores > 0.5, 1.0, 3.0)
        if design == "groups":
            rows = np.repeat(rows, rng.integers(1, 6, 1000))
        granted.append(search(measure, scores[rows], labels[rows], weights[rows], rows).threshold(0.85))
    found = np.array([value for value in granted if value is not None])
    achieved = 1 - found**2 if measure == "recall" else (1 + found) / 2
    assert len(found) > (200 if design == "groups" else 270)  # unequal groups are weaker evidence
    assert np.median(achieved) < 0.93
    assert (achieved < 0.85).sum() <= binom.ppf(0.99, 300, 0.05)


@pytest.mark.parametrize(
    ("rules", "answers"),
    [
        ([], "aabbc"),
        ([("a", "precision", 0.8)], "a?bbc"),
        ([("a", "recall", 0.3)], "aaabc"),
        ([("a", "recall", 0.3), ("a", "precision", 0.8)], "a??bc"),
        ([("a", "recall", 0.3), ("b", "recall", 0.3)], "a??bc"),
        ([("a", "recall", 0.3), ("b", "precision", 0.5)], "aa?bc"),
        ([("a", "precision", None)], "??bbc"),
        ([("a", "recall", None)], "aa???"),
    ],
)
def test_thresholds_decide_or_leave_for_review(rules, answers):
    probabilities = np.array([[9, 1, 0], [6, 4, 0], [3, 7, 0], [1, 9, 0], [0, 1, 9]]) / 10
    rules = [dict(zip(["name", "measure", "threshold"], rule, strict=True)) for rule in rules]
    chosen, review = decide(probabilities, "abc", rules)
    assert "".join(np.where(review, "?", np.array(list("abc"))[chosen])) == answers
    assert (chosen == probabilities.argmax(1))[review].all()


@pytest.mark.parametrize(
    ("rules", "answers"),
    [
        ([], ["ab", "a", "b", ""]),
        ([("a", "recall", 0.3)], ["ab", "a", "ab", ""]),
        ([("a", "precision", 0.8)], ["ab", "?", "b", ""]),
        ([("a", "recall", 0.3), ("a", "precision", 0.8)], ["ab", "?", "?", ""]),
        ([("b", "precision", None)], ["?", "a", "?", ""]),
        ([("b", "recall", None)], ["ab", "?", "b", "?"]),
    ],
)
def test_a_multi_label_model_decides_each_class_apart(rules, answers):
    probabilities = np.array([[9, 9], [6, 1], [4, 3], [1, 1]]) / 10
    rules = [dict(zip(["name", "measure", "threshold"], rule, strict=True)) for rule in rules]
    chosen, review = decide_label_sets(probabilities, "ab", rules, [0.5, 0.2])
    assert np.where(review, "?", ["".join(np.array(["a", "b"])[row]) for row in chosen]).tolist() == answers
