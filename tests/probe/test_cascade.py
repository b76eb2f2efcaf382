"""Choosing a cascade and a sample, on arrays."""

import numpy as np
import pytest
from blobs import blobs

from vlssl.probe.solvers.cascade import Candidate, answering_stages, choose_cascade
from vlssl.probe.solvers.distillation import (
    aligned_probabilities,
    distil,
    logit_regression,
    neighbourhoods,
    out_of_fold_answers,
    pool_folds,
)
from vlssl.probe.solvers.sampling import PoolRanker, class_sizes, prior_of_sample

IMAGES = 1000
SINGLETONS = np.arange(IMAGES)


def teacher_of(classes, confidence):
    """Probabilities of two classes, and the teacher as a candidate that costs 10."""
    of_second = np.where(classes == 1, confidence, 1 - confidence)
    candidate = Candidate(10, classes, np.ones(len(classes)), is_student=False)
    return np.c_[1 - of_second, of_second], candidate


def student_of(classes, wrong, cost=1):
    """It differs on the first `wrong` images, and its confidence rises from the first image to the last."""
    is_wrong = np.arange(len(classes)) < wrong
    return Candidate(cost, np.where(is_wrong, 1 - classes, classes), np.linspace(0.5, 1, len(classes)))


def test_the_first_sure_stage_answers():
    confidences = [np.array([0.9, 0.8, 0.1, 0.1]), np.array([0.9, 0.1, 0.6, 0.5]), np.zeros(4)]
    assert answering_stages(confidences, [0.8, 0.6]).tolist() == [0, 0, 1, 2]


def test_a_disagreement_costs_only_what_the_teacher_is_sure_of():
    classes = SINGLETONS % 2
    student = student_of(classes, wrong=100)
    unsure, teacher = teacher_of(classes, np.where(SINGLETONS < 100, 0.52, 0.99))
    alone = choose_cascade([teacher, student], unsure, SINGLETONS, 0.01)
    assert (alone.stages, alone.cost, alone.agreement) == ((1,), 1, 0.9)
    assert alone.loss == pytest.approx(0.1 * (0.52 - 0.48))

    sure, teacher = teacher_of(classes, 0.99)
    cascade = choose_cascade([teacher, student], sure, SINGLETONS, 0.01)
    assert (cascade.stages, cascade.shares, cascade.loss) == ((1, 0), (0.9, 0.1), 0)
    assert cascade.cost == pytest.approx(1 + 0.1 * 10)
    assert cascade.thresholds == pytest.approx([0.55])


def test_three_stages_are_chained_only_where_that_saves_much():
    classes = SINGLETONS % 2
    probabilities, teacher = teacher_of(classes, 0.99)
    cheap = student_of(classes, wrong=500, cost=0.1)
    for cost, stages in [(2, (1, 2, 0)), (8, (1, 0))]:
        candidates = [teacher, cheap, student_of(classes, wrong=100, cost=cost)]
        assert choose_cascade(candidates, probabilities, SINGLETONS, 0.01).stages == stages


def test_a_few_images_or_groups_without_a_mistake_are_no_proof():
    classes = SINGLETONS % 2
    probabilities, teacher = teacher_of(classes[:20], 0.99)
    perfect = student_of(classes[:20], wrong=0)
    assert choose_cascade([teacher, perfect], probabilities, SINGLETONS[:20], 0.01).stages == (0,)

    probabilities, teacher = teacher_of(classes, 0.99)
    candidates = [teacher, student_of(classes, wrong=6)]
    assert choose_cascade(candidates, probabilities, SINGLETONS, 0.01).stages == (1,)
    assert choose_cascade(candidates, probabilities, SINGLETONS // 10, 0.01).stages == (1, 0)


def test_the_luckiest_of_many_equal_students_is_seldom_taken():
    """Each loses 1.5 points, and the limit is 1."""
    rng, classes = np.random.default_rng(0), SINGLETONS % 2
    probabilities, teacher = teacher_of(classes, 1.0)
    looked_good = taken = 0
    for _ in range(20):
        is_wrong = rng.random((3, IMAGES)) < 0.015
        students = [Candidate(1, classes ^ each, np.ones(IMAGES)) for each in is_wrong]
        looked_good += is_wrong.mean(1).min() <= 0.01
        taken += choose_cascade([teacher, *students], probabilities, SINGLETONS, 0.01).stages != (0,)
    assert taken <= 2 < looked_good


def test_a_rare_class_is_not_given_up_for_speed():
    classes = (SINGLETONS < 5).astype(int)
    probabilities, teacher = teacher_of(classes, 1.0)
    cascade = choose_cascade([teacher, student_of(classes, wrong=5)], probabilities, SINGLETONS, 0.01)
    assert cascade.stages == (1, 0) and cascade.agreement == 1


def test_the_regressions_left_out_logits_are_those_of_a_fit_without_the_image():
    rng = np.random.default_rng(0)
    points = np.linalg.qr(rng.normal(size=(30, 4))).Q * [3, 2, 1, 0.5]
    teacher = rng.dirichlet(np.ones(3), 30)
    model, left_out = logit_regression(points, teacher, teacher)
    targets = np.log(teacher) - np.log(teacher).mean(1, keepdims=True) - model.bias
    weight = np.linalg.solve(points[1:].T @ points[1:] + np.eye(4), points[1:].T @ targets[1:])
    np.testing.assert_allclose(left_out[0], points[0] @ weight + model.bias)


def test_a_student_is_judged_on_whole_groups_that_it_has_not_seen():
    rng = np.random.default_rng(0)
    groups = np.arange(200) // 4
    labels = np.where(groups < 2, groups, -1)
    is_used = np.ones(200, bool)
    fold_of = pool_folds(labels, groups, is_used, 0, groups)
    assert (fold_of[:8] == -1).all() and set(fold_of[8:]) == set(range(5))
    assert all(len(set(fold_of[groups == group])) == 1 for group in groups)

    # The features tell only the group, and each group's class is random, so nothing carries over.
    features = rng.normal(size=(50, 64)).astype(np.float32)[groups]
    classes = np.r_[0, 1, rng.integers(2, size=48)][groups]
    teacher = teacher_of(classes, 0.99)[0].astype(np.float32)

    def learn(rows):
        layout = [[("pooled", 64)]]
        return distil([features[rows]], layout, teacher[rows], labels[rows], is_used[rows], logit_regression)

    answers, _ = out_of_fold_answers(learn, [features], is_used, fold_of)
    assert np.mean(answers == classes[8:]) < 0.75
    leaking_folds = pool_folds(labels, groups, is_used, 0, np.arange(200))
    answers, _ = out_of_fold_answers(learn, [features], is_used, leaking_folds)
    assert np.mean(answers == classes[8:]) > 0.95
    one_group = np.zeros(200, int)
    assert (pool_folds(labels, one_group, is_used, 0, one_group) == -1).all()


def test_unlabelled_bursts_are_held_out_whole_but_a_tight_class_is_not():
    rng, scenes = np.random.default_rng(0), np.arange(200) // 10
    shots = rng.normal(size=(20, 64))[scenes] + 0.2 * rng.normal(size=(200, 64))
    found = neighbourhoods(shots, np.arange(200), n_classes=2)
    assert (found == 10 * scenes).all()

    tight_classes = rng.normal(size=(2, 64))[scenes % 2] + 0.2 * rng.normal(size=(200, 64))
    assert len(set(neighbourhoods(tight_classes, np.arange(200), n_classes=2))) > 10
    assert len(set(neighbourhoods(shots, np.arange(200) // 20, n_classes=2))) == 10  # the user's groups stay


def test_the_aligned_student_follows_the_embedding_where_the_teacher_slips():
    (embeddings,), truth, _ = blobs([50, 50, 50], widths=(48,))
    names = np.stack([embeddings[truth == label].mean(0) for label in range(3)])
    taught = np.where(np.arange(150) % 10 == 0, (truth + 1) % 3, truth)
    probabilities = aligned_probabilities(embeddings, names, np.eye(3)[taught])
    assert np.mean(probabilities.argmax(1) == truth) > 0.97


def test_a_sample_gains_its_rare_classes_and_one_that_it_lacks():
    (features,), truth, _ = blobs([1000, 1000, 24, 8], widths=(48,))
    is_labelled = np.zeros(len(truth), bool)
    for label in range(3):
        is_labelled[np.flatnonzero(truth == label)[:4]] = True
    is_drawn = is_labelled | ((np.random.default_rng(0).random(len(truth)) < 0.05) & (truth < 3))
    labels = np.where(is_labelled, truth, -1)[is_drawn]
    ranker = PoolRanker([features[is_drawn]], [[("pooled", 48)]], np.eye(3)[truth[is_drawn]], labels, 200)
    scores = ranker.scores([features[~is_drawn]])
    additions = ranker.choose(scores, limit=100)
    added = np.bincount(truth[~is_drawn][additions.rows], minlength=4)
    assert added[2] >= 0.9 * (truth[~is_drawn] == 2).sum() and added[3] >= 4
    assert additions.by_class[:2].tolist() == [0, 0] and len(additions.rows) == additions.by_class[2] + 10
    assert len(ranker.choose(scores, limit=7).rows) == 7


def test_a_stated_prior_is_carried_over_to_the_sample():
    prior = prior_of_sample(np.array([0.99, 0.01]), np.array([0, 25]), sample_size=100, pool_size=1000)
    np.testing.assert_allclose(prior, np.array([0.99 * 75, 10]) / (0.99 * 75 + 10))


def test_class_sizes_do_not_overstate_a_rare_class_that_the_head_takes_for_common():
    rng = np.random.default_rng(0)

    def probabilities(count):
        """A tenth of the images are rare. These are the exact posteriors if half of them were."""
        scores = rng.normal(np.where(np.arange(count) < count // 10, 1, -1))
        return np.c_[1 / (1 + np.exp(2 * scores)), 1 / (1 + np.exp(-2 * scores))]

    sample, rest = probabilities(4000), probabilities(10000)
    assert rest[:, 1].sum() > 2500
    assert class_sizes(rest, sample, np.array([0.9, 0.1])) == pytest.approx([9000, 1000], abs=100)
