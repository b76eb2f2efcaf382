"""Finding a foreign source in the pool and adapting to it, on made-up features."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch
from blobs import blobs, first

from vlssl.models.heads import apply_to_features
from vlssl.models.probe_head import ProbeHead
from vlssl.probe.solvers.adaptation import Adapted, _is_one_kind, _trust_in_names
from vlssl.probe.solvers.arrays import NO_CLASS, take
from vlssl.probe.solvers.multi_label import solve_multi_label
from vlssl.probe.solvers.multi_label_sources import multi_label_with_sources
from vlssl.probe.solvers.selection import select_shifted_first
from vlssl.probe.solvers.single_label import approximate, approximate_in_space, probabilities, solve
from vlssl.probe.solvers.sources import Source, find_sources, members_of
from vlssl.probe.solvers.with_patches import SHIFTED_SCALES, _shifted_scale

NO_TEXT = [None, None]


def with_a_source(counts, *, pull=0.7, signal=0.7):
    """Four classes, whose last `counts` images move in a new direction, and by `pull` towards class 0."""
    features, truth, _ = blobs([70] * 4)
    is_moved = first(truth[::-1], counts)[::-1] >= 0
    rng = np.random.default_rng(1)
    for x in features:
        means = np.stack([x[truth == c].mean(0) for c in range(4)])
        means -= means.mean(0)
        x[is_moved] += (
            1.5 * rng.normal(size=x.shape[1]) + pull * means[0] - (1 - signal) * means[truth[is_moved]]
        )
    return features, truth, is_moved


def accuracy(probabilities, truth, mask):
    return np.mean(probabilities.argmax(1)[mask] == truth[mask])


def test_an_expert_matches_a_hand_calculation():
    head = ProbeHead([2], [1], 2, sources=1)
    head.direct.copy_(torch.eye(2))
    (expert,) = head.sources
    expert.gate.copy_(torch.tensor([0.0, 50.0]))
    expert.gate_bias.fill_(-30.0)
    expert.offset.copy_(torch.tensor([0.0, 0.5]))
    expert.direct.copy_(10 * torch.eye(2))
    features = torch.tensor([[3.0, 0.0], [0.0, 3.0], [4.0, 3.0]])
    # The last lies on the gate's boundary, and is (0.8, 0.1) without the offset.
    halfway = (np.array([0.8, 0.6]) + 10 * np.array([0.8, 0.1]) / 0.65**0.5) / 2
    assert head(features).numpy() == pytest.approx(np.array([[1, 0], [0, 10], halfway]), abs=1e-4)
    assert head.is_shifted(features[:2]).tolist() == [False, True]
    assert len(ProbeHead(**head.config()).sources) == 1


def test_a_source_is_found_and_its_classes_are_told_apart_again():
    features, truth, is_moved = with_a_source(15)
    labels = first(truth, 4)
    unseen = is_moved & (np.arange(len(truth)) % 4 == 0)
    solution = solve(take(features, ~unseen), labels[~unseen], 4, NO_TEXT)
    unaware = solve(take(features, ~unseen), labels[~unseen], 4, NO_TEXT, seek_sources=False)

    (adapted,) = solution.sources
    assert (adapted.source.members == is_moved[~unseen]).all() and adapted.is_centred
    assert (apply_to_features(solution.head.is_shifted, features) == is_moved).all()
    answers = probabilities(solution.head, features)
    assert accuracy(probabilities(unaware.head, features), truth, is_moved) < 0.75
    assert min(accuracy(answers, truth, mask) for mask in (is_moved, unseen, ~is_moved)) > 0.9
    assert answers[is_moved & ~unseen].max(1).mean() == pytest.approx(adapted.expected_accuracy, abs=0.01)
    alone = [probabilities(solution.head, take(features, [row]))[0] for row in np.flatnonzero(unseen)]
    assert np.array(alone) == pytest.approx(answers[unseen], abs=1e-4)


def test_confidence_falls_where_little_is_left_of_the_classes():
    features, truth, is_moved = with_a_source(15, pull=0, signal=0.12)
    solution = solve(features, first(truth, 4), 4, NO_TEXT, sources=np.where(is_moved, 0, -1))
    confidence = solution.probabilities.max(1)
    assert confidence[~is_moved].mean() > 0.95 and confidence[is_moved].mean() < 0.8


def test_a_variety_of_one_class_and_a_class_with_only_a_name_are_no_sources():
    features, truth, text = blobs([50] * 5 + [25])
    assert not find_sources(features, first(truth, [4, 4, 4, 4, 4, 0]), NO_TEXT)
    features, truth, text = blobs([30] * 8)
    assert not find_sources(features, first(truth, [4, 4, 4, 0, 0, 0, 0, 0]), text)


def test_the_estimate_leaves_out_a_source_until_it_has_enough_labels():
    features, truth, is_moved = with_a_source(15)
    labels = first(truth, 4)
    rows = np.flatnonzero(is_moved)
    labels[rows[:2]] = truth[rows[:2]]
    solution = solve(features, labels, 4, NO_TEXT)
    assert len(solution.sources) == 1 and not is_moved[solution.held_out.indices].any()
    assert solution.in_distribution[rows[:2]].all()
    labels[rows[:8]] = truth[rows[:8]]
    assert not find_sources(features, labels, NO_TEXT, named=np.where(is_moved, 0, -1))


def test_images_that_a_person_rejects_four_times_are_no_source():
    features, truth, is_moved = with_a_source(15)
    labels = first(truth, 4)
    labels[np.flatnonzero(is_moved)[:3]] = NO_CLASS
    (adapted,) = solve(features, labels, 4, NO_TEXT).sources
    assert adapted.is_centred
    labels[np.flatnonzero(is_moved)[3]] = NO_CLASS
    assert not find_sources(features, labels, NO_TEXT)


def test_a_named_batch_that_looks_like_the_rest_is_left_alone():
    features, truth, _ = blobs([50] * 4)
    assert not find_sources(features, first(truth, 4), NO_TEXT, named=np.where(np.arange(200) > 150, 0, -1))


@pytest.mark.parametrize("counts", [[0, 30, 0, 0], [0, 20, 20, 0]])
def test_a_batch_of_one_or_two_classes_is_not_spread_over_the_others(counts):
    features, truth, is_moved = with_a_source(counts, pull=0, signal=1)
    solution = solve(features, first(truth, 4), 4, NO_TEXT, sources=np.where(is_moved, 0, -1))
    assert [each.is_centred for each in solution.sources] == [np.count_nonzero(counts) > 1]
    assert accuracy(solution.probabilities, truth, is_moved) > 0.95


@pytest.mark.parametrize(
    ("spread", "classes", "expected"), [(0.1, [0, 1], True), (0.25, [0, 1], False), (0.25, [0, 0], True)]
)
def test_faint_classes_make_one_kind_only_if_the_head_sees_one(spread, classes, expected):
    """The first feature tells the classes apart, and has the share `spread` of the source's variance."""
    head = ProbeHead([3], [1], 2)
    head.direct[0] = torch.tensor([1.0, -1.0])

    def images(share, classes):
        step = 0.6 * np.array([share**0.5, (1 - share) ** 0.5, 0])
        units = np.float32(np.array([step, -step]) + np.array([0, 0, 0.8]))
        logits = apply_to_features(head, [units])
        return SimpleNamespace(units=units, logits=logits, classes=np.array(classes), name_cosines=logits)

    assert _is_one_kind(head, images(1, [0, 1]), images(spread, classes), name_scale=0) is expected


def test_a_batch_of_a_new_class_is_not_spread_and_gets_little_confidence():
    features, truth, _ = blobs([50] * 4 + [30])
    is_new = truth == 4
    solution = solve(features, first(truth, [4, 4, 4, 4, 0]), 4, NO_TEXT, sources=np.where(is_new, 0, -1))
    assert [each.is_centred for each in solution.sources] == [False]
    assert np.bincount(solution.probabilities[is_new].argmax(1)).max() >= 27
    assert solution.probabilities[is_new].max(1).mean() < 0.8 and not solution.in_distribution[is_new].any()


def test_quick_guesses_adapt_too_and_the_source_is_asked_about_first():
    features, truth, is_moved = with_a_source(15)
    labels, named = first(truth, 4), np.where(is_moved, 0, -1)
    solution = solve(features, labels, 4, NO_TEXT)
    guesses = approximate(features, labels, 4, NO_TEXT, sources=named)
    assert accuracy(guesses, truth, is_moved) > 0.9
    assert (
        accuracy(approximate_in_space(solution.space, features, labels, sources=named), truth, is_moved) > 0.9
    )

    found = members_of([each.source for each in solution.sources], len(truth))
    picks = select_shifted_first(features, labels, guesses, 20, found)
    assert is_moved[picks].tolist() == [True] * 8 + [False] * 12  # two for each class
    everything = select_shifted_first(features, labels, guesses, 999, found)
    assert sorted(everything) == np.flatnonzero(labels < 0).tolist()


def test_a_multi_label_model_recognises_a_source_and_keeps_its_answers():
    features, truth, is_moved = with_a_source(15)
    present, is_labelled = truth[:, None] == np.arange(4), first(truth, 4) >= 0
    present[np.flatnonzero(is_labelled)[0]] = False  # an image of no class
    layout = [[("pooled", x.shape[1])] for x in features]
    plain = solve_multi_label(features, present, is_labelled, NO_TEXT, np.arange(len(truth)))
    head = multi_label_with_sources(plain, features, layout, present, is_labelled, NO_TEXT).head
    assert (apply_to_features(head.is_shifted, features) == is_moved).all()
    assert apply_to_features(head, features) == pytest.approx(
        apply_to_features(plain.head, features), abs=1e-3
    )


def test_a_patch_model_is_tempered_on_two_sources_by_their_sizes():
    numbers = np.array([-1, 0, 0, 0, 1])
    sources = [Adapted(Source(numbers == n, np.zeros(1), 0.0), True, a) for n, a in enumerate((0.9, 0.5))]
    scale = _shifted_scale(np.tile([4.0, 0.0], (5, 1)), (numbers >= 0)[:, None], sources)
    exact = np.log(0.8 / 0.2) / 4  # three images at 0.9 and one at 0.5
    assert scale == pytest.approx(SHIFTED_SCALES[np.abs(SHIFTED_SCALES - exact).argmin()])


def test_a_new_class_is_found_only_where_names_that_agree_with_the_labels_do_not_fit_it():
    features, truth, _ = blobs([60] * 4 + [20], widths=(96, 32))
    labels, is_new = first(truth, [4, 4, 4, 4, 0]), truth == 4
    names = np.stack([features[0][truth == c].mean(0) for c in range(4)])
    (source,) = find_sources(features, labels, [names, None])
    assert (source.members == is_new).all()
    assert not find_sources(features, labels, NO_TEXT)
    assert not find_sources(features, labels, [np.roll(names, 1, 0), None])
    names[0] = features[0][is_new].mean(0)  # so that they are a variety of the first class
    assert not find_sources(features, labels, [names, None])


@pytest.mark.parametrize(("agreeing", "trust"), [(10, 0), (12, 0.5), (14, 1)])
def test_the_names_count_on_a_source_as_far_as_they_agree_with_a_nameless_classifier(agreeing, trust):
    """Of two classes, 12 in 20 is a kappa of 0.2."""
    nameless = np.eye(2)[(np.arange(20) >= agreeing).astype(int)]
    assert _trust_in_names(np.tile([1.0, 0.0], (20, 1)), nameless) == pytest.approx(trust)


def test_a_distant_source_outlasts_its_first_labels():
    features, truth, is_moved = with_a_source(15, pull=0)
    for x in features:
        x[is_moved] += 2 * (x[is_moved].mean(0) - x[~is_moved].mean(0))
    labels = first(truth, 4)
    rows = np.flatnonzero(is_moved & (truth == 0))[:2]
    labels[rows] = 0
    (source,) = find_sources(features, labels, NO_TEXT)
    assert (source.members == is_moved).all()
