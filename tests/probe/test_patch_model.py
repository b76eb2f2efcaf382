"""The patch model's solver, on made-up tokens in which a class is a few patches of an image."""

import pickle

import numpy as np
import pytest
import torch
from torch.nn.functional import normalize

from vlssl.evaluation.folds import stratified_folds
from vlssl.features import patch_table
from vlssl.features.patch_table import ByteRows, PatchTable
from vlssl.models import patch_codes
from vlssl.probe.solvers import patch_detectors, single_label
from vlssl.probe.solvers.multi_label import solve_multi_label
from vlssl.probe.solvers.patch_blend import WHOLE_ALONE, choose_blends
from vlssl.probe.solvers.patch_concepts import find_concepts, label_evidence
from vlssl.probe.solvers.patch_model import fit_patches, patch_logits
from vlssl.probe.solvers.patch_trial import MIN_EVIDENCE, PatchTrial, skill
from vlssl.probe.solvers.with_patches import multi_label_with_patches, single_label_with_patches

SLOTS, CHANNELS = 40, 64


def table_of(codes):
    store = ByteRows(*codes.shape)
    store[np.arange(len(codes))] = codes
    return PatchTable.of(store, np.arange(len(codes)), CHANNELS)


def made_up(has_object):
    """Patches, and the slots (images, kinds, 2) of the objects that `has_object` (images, kinds) puts in."""
    rng = np.random.default_rng(0)
    n_images, kinds = has_object.shape
    tokens = rng.normal(0, 0.3, (n_images, SLOTS, CHANNELS)) + rng.normal(0, 0.1, (n_images, 1, CHANNELS))
    objects = rng.normal(0, 0.6, (kinds, CHANNELS))
    slots = np.stack([rng.permutation(SLOTS - 1)[: 2 * kinds].reshape(kinds, 2) for _ in tokens])
    for image, kind in np.argwhere(has_object):
        tokens[image, slots[image, kind]] += objects[kind]
    tokens[:, -1] += objects[0]  # in a slot that holds no patch, and must not count
    is_patch = (torch.arange(SLOTS) < SLOTS - 1).expand(n_images, -1)
    return table_of(patch_codes.encode(torch.from_numpy(tokens), is_patch).numpy()), slots


def few_labels(truth, count):
    present = truth[:, None] == np.unique(truth)
    return np.where((present & (present.cumsum(0) <= count)).any(1), truth, -1)


def noise(n_images, seed=1):
    return np.random.default_rng(seed).normal(size=(n_images, 16)).astype(np.float32)


def solve(features, patches, labels, n_classes, **options):
    whole = single_label.solve([features], labels, n_classes, [None], groups=np.arange(len(labels)))
    return whole, single_label_with_patches(whole, [features], patches, labels, **options)


def test_a_rare_object_is_found_anywhere_and_its_share_is_estimated():
    truth = (np.arange(200) % 10 == 0).astype(int)
    patches, slots = made_up(truth[:, None] == 1)
    whole, solution = solve(noise(200), patches, few_labels(truth, 5), 2)
    assert whole.head.patches is None and solution.head.patches.whole_weight < 0.25
    assert np.array_equal(solution.probabilities.argmax(1), truth)
    assert solution.class_prior[1] == pytest.approx(0.1, abs=0.02)
    assert solution.held_out.accuracy == 1 and not solution.label_errors
    by_head = single_label.probabilities(solution.head, [noise(200), patches])
    np.testing.assert_allclose(by_head, solution.probabilities, atol=1e-4)

    peaks = solution.head.patches.evidence(torch.from_numpy(patches[truth == 1]))[:, :, 1].argmax(1).numpy()
    assert (peaks[:, None] == slots[truth == 1, 0]).any(1).all()


def test_many_classes_with_an_empty_one_and_a_wrong_label():
    truth = np.arange(160) % 8
    patches, _ = made_up(truth[:, None] == np.arange(1, 8))
    labels = few_labels(truth, 5)
    labels[150] = 1
    _, solution = solve(noise(160), patches, labels, 8)
    assert np.mean(solution.probabilities.argmax(1) == truth) > 0.97
    assert [(error.index, error.likelier_class) for error in solution.label_errors] == [(150, truth[150])]


def test_useless_patches_are_left_out_unless_they_are_forced():
    truth = np.arange(90) % 3
    features = noise(90) + 6 * np.eye(16, dtype=np.float32)[truth]
    patches, _ = made_up(np.zeros((90, 1), bool))
    whole, solution = solve(features, patches, few_labels(truth, 6), 3)
    assert solution is whole
    _, forced = solve(features, patches, few_labels(truth, 6), 3, is_forced=True)
    assert forced.head.patches.whole_weight > 0.5
    assert np.mean(forced.probabilities.argmax(1) == truth) > 0.95


def test_the_patches_are_no_surer_of_a_foreign_source_than_its_expert():
    truth, is_foreign = np.arange(120) % 2, np.arange(120) >= 80
    features, labels = (
        noise(120) + 8 * is_foreign[:, None] * np.eye(16, dtype=np.float32)[0],
        few_labels(truth, 6),
    )
    patches, _ = made_up(truth[:, None] == 1)
    whole = single_label.solve([features], labels, 2, [None], sources=np.where(is_foreign, 0, -1))
    solution = single_label_with_patches(whole, [features], patches, labels)
    confidence = solution.probabilities.max(1)
    assert confidence[is_foreign].mean() == pytest.approx(whole.sources[0].expected_accuracy, abs=0.05)
    assert confidence[is_foreign].mean() < 0.9 < confidence[~is_foreign].mean()
    assert np.mean(solution.probabilities.argmax(1) == truth) > 0.97


def test_the_pool_shows_a_faint_object_and_what_never_moves():
    generator = torch.Generator().manual_seed(0)
    pool = normalize(torch.randn(100, SLOTS, CHANNELS, generator=generator), dim=2)
    thing, dust = torch.eye(CHANNELS)[:2]
    pool[torch.arange(60), torch.randint(1, SLOTS, (60,), generator=generator)] += thing
    pool[:, 0] += dust
    concepts = find_concepts(normalize(pool, dim=2))
    cosines, (of_thing, of_dust) = concepts.directions[:2].max(1)
    assert cosines.min() > 0.9  # where a single example has 0.71
    assert concepts.fixedness[of_thing] < 0.1 and concepts.fixedness[of_dust] == 1


def test_a_rare_concept_in_every_image_of_the_class_counts_more_than_a_common_one():
    pool_scores = (torch.arange(100)[:, None] < torch.tensor([12, 50])).float()
    if_present, if_absent = label_evidence(torch.tensor([[1.0, 1.0], [0.0, 0.0]]), pool_scores)
    rare = 0.02 + 0.96 * 0.12  # at the prevalence of 0.12, whose threshold lies between the two scores
    assert if_present[0, 2, 0] == pytest.approx(np.log(0.98 / rare), abs=0.15)
    assert if_absent[0, 2, 0] == pytest.approx(np.log(0.02 / (1 - rare)), abs=0.05)
    assert if_present[0, :, 0].max() > 2 * if_present[0, :, 1].max() > 0


@pytest.mark.parametrize("multi_label", [False, True])
@pytest.mark.parametrize("has_object", [False, True])
def test_a_trial_on_a_few_images_tells_whether_patches_help(has_object, multi_label):
    truth = np.arange(200) % 2
    patches, _ = made_up((truth[:, None] == 1) & has_object)
    labels, everything = few_labels(truth, 40), np.arange(200)
    present = labels[:, None] == np.arange(2)

    def whole_on(features):
        if multi_label:
            return solve_multi_label([features], present, labels >= 0, [None], everything)
        return single_label.solve([features], labels, 2, [None], groups=everything)

    whole = whole_on(noise(200))
    assert abs(skill(whole, present)) < 0.3
    assert skill(whole_on(noise(200) + 3 * truth[:, None]), present) == pytest.approx(1)
    trial = PatchTrial.of(whole, present, labels < 0, everything)
    assert trial.rows.tolist() == [*range(48), *range(80, 112)]
    assert (trial.evidence(patches.subset(trial.rows)) >= MIN_EVIDENCE) == has_object


@pytest.mark.parametrize("has_object", [False, True])
def test_a_trial_among_many_classes_takes_only_some_of_them(has_object, monkeypatch):
    monkeypatch.setattr("vlssl.probe.solvers.patch_trial.MAX_TRIAL_CLASSES", 3)
    truth = np.arange(160) % 8
    patches, _ = made_up((truth[:, None] == np.arange(8)) & has_object)
    labels = np.where(np.arange(160) < np.where(truth % 3 == 1, 64, 32), truth, -1)  # more of 1, 4 and 7
    whole = single_label.solve([noise(160)], labels, 8, [None], groups=np.arange(160))
    trial = PatchTrial.of(whole, labels[:, None] == np.arange(8), labels < 0, np.arange(160))
    assert np.bincount(labels[trial.labelled]).tolist() == [0, 8, 0, 0, 8, 0, 0, 8]
    assert (trial.evidence(patches.subset(trial.rows)) >= MIN_EVIDENCE) == has_object


def test_one_label_a_class_gives_no_evidence_but_can_be_forced():
    truth = np.arange(60) % 2
    patches, _ = made_up(truth[:, None] == 1)
    whole, solution = solve(noise(60), patches, few_labels(truth, 1), 2)
    assert solution is whole
    _, forced = solve(noise(60), patches, few_labels(truth, 1), 2, is_forced=True)
    assert forced.held_out is None and forced.head.patches.slope.all()
    assert forced.probabilities[:2].argmax(1).tolist() == [0, 1]


def test_no_fold_learns_from_the_labels_that_it_holds_out():
    truth = np.arange(60) % 2
    patches, _ = made_up(np.zeros((60, 1), bool))
    labels = few_labels(truth, 20)
    folds = list(stratified_folds(labels, 0))
    fit = fit_patches(patches, labels[:, None] == np.arange(2), np.arange(40), np.arange(40, 60), folds)
    assert np.mean(patch_logits(fit.head, patches, np.arange(40)).argmax(1) == truth[:40]) > 0.75
    assert np.mean(fit.held_out_logits[:40].argmax(1) == truth[:40]) < 0.65


def test_several_labels_an_image():
    present = np.random.default_rng(2).random((120, 3)) < 0.35
    patches, _ = made_up(present)
    features, is_labelled = [noise(120)], np.arange(120) < 24
    known = present & is_labelled[:, None]
    whole = solve_multi_label(features, known, is_labelled, [None], np.arange(120))
    solution = multi_label_with_patches(whole, features, patches, known, is_labelled)
    logits = solution.head(torch.from_numpy(np.hstack([*features, patches[:]])))
    assert np.mean((logits.sigmoid().numpy() >= solution.thresholds) == present) > 0.98
    assert np.mean(solution.held_out.chosen == present[solution.held_out.rows]) > 0.95


def test_a_group_is_answered_by_the_blend_that_the_others_choose():
    """Only the first group speaks for the patches, so it is itself answered without them."""
    present = np.eye(2, dtype=bool)[np.arange(12) % 2]
    right, is_first = np.where(present, 3.0, -3.0), np.arange(12)[:, None] < 8
    whole, patches = np.where(is_first, -right, right), np.where(is_first, right, -right)
    blend, logits = choose_blends(whole, patches, present, np.maximum(np.arange(12), 7))
    assert blend != WHOLE_ALONE and blend.patches > blend.whole
    assert np.array_equal(logits[:8], whole[:8])
    assert choose_blends(whole, patches, present, np.arange(12), is_forced=True, needs_whole=True)[
        0
    ].whole == pytest.approx(1)


def test_the_learner_holds_a_bounded_sample_with_every_class(monkeypatch):
    monkeypatch.setattr(patch_detectors, "HELD_PATCHES", 2 * 10 * SLOTS)
    truth = (np.arange(300) >= 296).astype(int)
    patches, _ = made_up(truth[:, None] == 1)
    whitening = patch_detectors.fit_whitening(patches, np.arange(300), 0.1)
    present = truth[:, None] == np.arange(2)
    learner = patch_detectors.DetectorLearner(
        patches, whitening, present, np.arange(100, 300), np.arange(100)
    )
    assert len(learner._points) == 20 and learner._present.sum(0).tolist() == [6, 4]


@pytest.mark.parametrize("memory", [0, 1 << 20])
def test_a_table_of_patches_reads_like_an_array_from_memory_or_disk(memory, monkeypatch):
    monkeypatch.setattr(patch_table, "MEMORY_BYTES", memory)
    codes = np.random.default_rng(0).integers(256, size=(9, 7), dtype=np.uint8)
    table = table_of(codes).subset(np.array([4, 4, 0])).followed_by(table_of(codes[::-1]).subset(slice(2)))
    assert table.shape == (5, 7) and np.array_equal(table[:], codes[[4, 4, 0, 8, 7]])
    assert np.array_equal(pickle.loads(pickle.dumps(table))[np.array([3, 0])], codes[[8, 4]])
    assert not ByteRows(3, 7)[np.array([2])].any()
