import numpy as np
import pytest
import torch
from sklearn.metrics import average_precision_score, f1_score

from vlssl.evaluation.calibration import THRESHOLD_GRID, f1_thresholds
from vlssl.evaluation.folds import group_folds
from vlssl.evaluation.multi_label_scores import average_precision, multi_label_scores
from vlssl.probe.solvers.multi_label import labels_only, names_only, solve_multi_label
from vlssl.runtime.errors import VlsslError


def mixtures(images=400, classes=5, noise=0.35, seed=0):
    """Features that add up their classes' directions, and names that point only roughly along those."""
    rng = np.random.default_rng(seed)
    directions, tags = rng.normal(size=(classes, 48)) / 7, rng.random((images, classes)) < 0.25
    features = 1 + tags @ directions + noise * rng.normal(size=(images, 48))
    return [features.astype("f4")], tags, [(directions + rng.normal(size=directions.shape) / 6).astype("f4")]


def solved(features, tags, count, text, groups=None):
    given = np.arange(len(tags)) < count
    solution = solve_multi_label(
        features, tags, given, text, np.arange(len(tags)) if groups is None else groups
    )
    return solution, solution.head(torch.from_numpy(np.hstack(features))).sigmoid().numpy()


def mean_precision(scores, tags):
    return average_precision(scores, tags).mean()


def test_the_figures_are_scikit_learns_even_with_ties():
    rng = np.random.default_rng(0)
    scores, present = rng.integers(5, size=(40, 6)) / 4, rng.random((40, 6)) < 0.3
    assert average_precision(scores, present) == pytest.approx(
        average_precision_score(present, scores, average=None)
    )
    found = multi_label_scores(scores, scores >= 0.5, present, list("abcdef"))
    assert found.macro_f1 == pytest.approx(f1_score(present, scores >= 0.5, average="macro"))
    assert found.micro_f1 == pytest.approx(f1_score(present, scores >= 0.5, average="micro"))


def test_a_class_that_no_image_has_is_left_out_of_the_mean():
    scores, present = np.array([[0.9, 0.9], [0.8, 0.1], [0.2, 0.1]]), np.array([[1, 0], [0, 0], [1, 0]], bool)
    found = multi_label_scores(scores, scores > 0.5, present, ["a", "b"])
    assert found.average_precision == {"a": pytest.approx((1 + 2 / 3) / 2)} and found.exact == 0
    assert (found.precision, found.recall, found.micro_f1) == ({"a": 0.5, "b": 0}, {"a": 0.5}, 0.4)


def test_names_and_labels_together_beat_each_alone_and_are_calibrated():
    features, tags, text = mixtures()
    solution, scores = solved(features, tags, 30, text)
    plain = labels_only([features[0][:30]], tags[:30], features)
    alone = max(mean_precision(case[30:], tags[30:]) for case in (plain, names_only(features, text)))
    assert mean_precision(scores[30:], tags[30:]) > alone + 0.03
    assert scores[30:].mean() == pytest.approx(tags.mean(), abs=0.05)
    assert (scores >= solution.thresholds)[30:].mean() == pytest.approx(tags.mean(), abs=0.08)


def test_the_labels_overrule_names_that_mislead():
    features, tags, text = mixtures()
    misled, unnamed = (solved(features, tags, 60, case)[1] for case in ([-text[0]], [None]))
    assert mean_precision(misled[60:], tags[60:]) > mean_precision(unnamed[60:], tags[60:]) - 0.01


def test_the_pools_own_tags_are_never_read():
    features, tags, text = mixtures(100)
    (first, scores), (second, again) = (
        solved(features, case, 20, text) for case in (tags, np.vstack([tags[:20], ~tags[20:]]))
    )
    assert np.array_equal(scores, again) and np.array_equal(first.thresholds, second.thresholds)


def test_groups_keep_bursts_from_flattering_the_estimate():
    features, _, _ = mixtures(20)
    rng, groups = np.random.default_rng(1), np.repeat(np.arange(20), 6)
    bursts = [(features[0][groups] + 0.01 * rng.normal(size=(120, 48))).astype("f4")]
    tags = (rng.random((20, 5)) < 0.4)[groups]  # which nothing in a new image could tell
    fooled, honest = (solved(bursts, tags, 120, [None], case)[0].held_out for case in (None, groups))
    assert mean_precision(fooled.scores, tags[fooled.rows]) > 0.95
    assert mean_precision(honest.scores, tags[honest.rows]) < 0.6


def test_a_held_out_group_leaves_the_pool_too():
    groups, given = np.arange(60) % 12, np.arange(60) < 20
    parts = list(group_folds(given, groups, 0))
    assert sorted(np.concatenate([held for _, held in parts])) == list(range(20))
    assert all(not np.intersect1d(groups[kept], groups[held]).size for kept, held in parts)


def test_many_labels_place_a_threshold_against_the_probabilities():
    scores = np.tile(THRESHOLD_GRID, 100)[:, None]
    assert f1_thresholds(scores, scores >= 0.8, scores[:0]) == pytest.approx([0.8])
    # Without labels it is the best for calibrated scores: for even ones, (3 - √5) / 2 on the whole of 0 to 1.
    even = np.linspace(0, 1, 2001)[:, None]
    assert f1_thresholds(even[:0], even[:0] > 1, even) == pytest.approx([0.382], abs=0.01)


@pytest.mark.parametrize(("images", "count"), [(1, 0), (1, 1), (2, 2), (30, 0), (30, 1), (30, 30)])
def test_the_smallest_cases_give_finite_scores(images, count):
    features, tags, text = mixtures(images)
    solution, scores = solved(features, tags, count, text)
    assert np.isfinite(scores).all() and ((solution.thresholds > 0) & (solution.thresholds < 1)).all()


def test_neither_names_nor_classes_are_refused():
    features, tags, _ = mixtures(10)
    with pytest.raises(VlsslError, match="nothing to learn"):
        solved(features, tags & False, 5, [None])
