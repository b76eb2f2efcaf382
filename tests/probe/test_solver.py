import json
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from blobs import blobs, first, predict

from vlssl.evaluation.cross_validation import HeldOutPredictions
from vlssl.evaluation.folds import stratified_folds
from vlssl.evaluation.intervals import wilson
from vlssl.models.probe_head import ProbeHead
from vlssl.probe.solvers import arrays, blending, gaussians, neighbours, semi_supervised, single_label, space
from vlssl.probe.solvers.baselines import labels_only, names_only
from vlssl.probe.solvers.block_weights import block_metric
from vlssl.probe.solvers.single_label import solve
from vlssl.probe.solvers.supervised_weight import stacked_weights
from vlssl.runtime.errors import VlsslError


def accuracy(solution, truth):
    return np.mean(solution.probabilities.argmax(1) == truth)


def test_head_matches_a_hand_calculation():
    head = ProbeHead([2, 1], [2, 1], 2)
    head.centre.copy_(torch.tensor([0.6, 0.0, 0.0]))
    head.projection.copy_(torch.tensor([[1.0, 0.0], [3.0, 4.0], [5.0, 99.0]]))
    head.direct.copy_(torch.tensor([[1.0, 0.0], [0.0, 1.0], [1.0, 1.0]]))
    head.weight.copy_(torch.tensor([[10.0, 0.0], [0.0, 10.0], [0.0, 2.0]]))
    head.bias.copy_(torch.tensor([0.0, 1.0]))
    # u = (0.6, 0.8, -1) and z = (0.6, 0.8, -1)
    assert head(torch.tensor([[3.0, 4.0, -7.0]]))[0].tolist() == pytest.approx([5.6, 6.8])


def test_a_rebuilt_head_gives_the_solutions_probabilities_one_image_at_a_time():
    features, truth, text = blobs([30] * 4, widths=(300, 20))
    features = [x.astype(np.float16) for x in features]
    solution = solve(features, first(truth, 3), 4, text)
    head = ProbeHead(**json.loads(json.dumps(solution.head.config())))
    head.load_state_dict(solution.head.state_dict())
    alone = torch.cat([head(row[None]) for row in torch.from_numpy(np.hstack(features))])
    np.testing.assert_allclose(alone.softmax(1), solution.probabilities, atol=1e-4)
    assert not list(head.parameters())


def test_an_images_logits_do_not_depend_on_its_own_belief(monkeypatch):
    """The closed form against centres rebuilt without the image, pair by pair."""
    monkeypatch.setattr(gaussians, "SHRINKAGE", 1.0)
    rng = np.random.default_rng(0)
    classes = np.arange(12) % 3
    points = arrays.unit(rng.normal(size=(12, 5)) + 3 * np.eye(5)[classes])
    beliefs = (0.1 + 0.7 * np.eye(3)[classes]).astype(np.float32)
    _, logits = gaussians.fit_gaussians(points, points**2, beliefs)
    centres = beliefs.T @ points / 4
    variance = (beliefs * ((points[:, None] - centres) ** 2).sum(2)).sum() / 12 / 5
    products = (points @ points.T - np.eye(12)) / variance
    signal = sum(q @ products @ q / 4 for q in beliefs.T) / 12 / (2 / 3)
    imaginary = ((beliefs**2).sum() / 12 / variance + 0.01) / signal
    for i, c in np.ndindex(12, 3):
        q = beliefs[:, c] * (np.arange(12) != i)
        size = q.sum() + imaginary
        expected = products[i] @ q / size - q @ products @ q / size**2 / 2
        scale = gaussians.MARGIN / signal * 4 / (4 + gaussians.HALF_WEIGHT_CLASS_SIZE)
        assert logits[i, c] == pytest.approx(scale * expected, abs=1e-3)


@pytest.mark.parametrize("classes", [3, 9])
def test_the_precision_is_the_inverse_of_the_shrunk_covariance(classes):
    rng = np.random.default_rng(0)
    total, between = rng.uniform(1, 2, 5).astype(np.float32), rng.uniform(-0.2, 0.2, (5, classes))
    within = np.diag(total) - between @ between.T
    shrunk = within + gaussians.SHRINKAGE * (np.trace(within) / 5 * np.eye(5) - within)
    diagonal, factor = gaussians._shrunk_precision(total, between.astype(np.float32))
    np.testing.assert_allclose(np.diag(diagonal) + factor @ factor.T, np.linalg.inv(shrunk), atol=1e-6)


@pytest.mark.parametrize("sizes", [[60] * 5, [200, 60, 30, 15, 10]])
def test_the_pool_improves_on_the_labels_whether_even_or_not(sizes):
    features, truth, _ = blobs(sizes, noise=2.0)
    labels = first(truth, 2)
    plain = np.mean(predict(labels_only(features, labels, 5), features) == truth)
    assert accuracy(solve(features, labels, 5, [None, None]), truth) > plain + 0.05


def test_an_even_pool_is_trusted_however_blurred_its_classes_are():
    features, truth, text = blobs([20] * 20, noise=3)
    whitened, rng = space.Space(features, 20, text), np.random.default_rng(0)
    assert (
        semi_supervised.fit_semi_supervised(
            whitened, np.arange(400), first(truth, 4), None, rng
        ).cluster_trust
        > 0.9
    )


def test_names_alone_are_enough_and_wrong_names_are_overruled():
    features, truth, text = blobs([40] * 6)
    assert accuracy(solve(features, first(truth, 0), 6, text), truth) > 0.95
    assert accuracy(solve(features, first(truth, 3), 6, [np.roll(text[0], 1, 0), None]), truth) > 0.95


def test_a_class_with_no_label_needs_a_name():
    features, truth, text = blobs([40] * 4)
    labels = first(truth, [30, 2, 1, 0])
    assert accuracy(solve(features, labels, 4, text), truth) > 0.95
    nameless = solve(features, labels, 4, [None, None]).probabilities
    assert nameless[:, 3].max() < 1e-6
    assert np.mean(nameless.argmax(1)[truth < 3] == truth[truth < 3]) > 0.95


@pytest.mark.parametrize(("counts", "baseline"), [([8, 8, 8, 8], "labels"), ([8, 8, 0, 0], None)])
def test_the_labels_alone_never_take_over_from_names_that_have_no_label(monkeypatch, counts, baseline):
    leads = iter([9.0, 0.0])  # of the labels alone, and of the names alone
    monkeypatch.setattr(HeldOutPredictions, "lead", lambda *_: next(leads))
    features, truth, text = blobs([40] * 4, noise=2.5)
    solution = solve(features, first(truth, counts), 4, text)
    assert solution.baseline == baseline
    assert set(solution.probabilities.argmax(1)) == {0, 1, 2, 3}


def test_one_cluster_against_the_rest_is_not_split_in_half():
    features, cluster, _ = blobs([30] * 10)
    truth = (cluster == 0).astype(int)
    assert accuracy(solve(features, first(truth, 16), 2, [None, None]), truth) > 0.9


@pytest.mark.parametrize("sizes", [[1, 1], [2, 1], [3, 3, 3]])
@pytest.mark.parametrize("named", [False, True])
def test_a_handful_of_labels_and_no_pool(sizes, named):
    features, truth, text = blobs(sizes, noise=0.5)
    assert accuracy(solve(features, truth, len(sizes), text if named else [None, None]), truth) == 1


@pytest.mark.parametrize("n", [1, 20])
def test_identical_images_give_finite_probabilities(n):
    features, _, text = blobs([1, 1])
    labels = np.array([0, 0, 1, 1, *[-1] * 16])[-n:]
    solution = solve([np.repeat(x[:1], n, 0) for x in features], labels, 2, text)
    np.testing.assert_allclose(solution.probabilities.sum(1), 1, atol=1e-5)
    assert solution.head(torch.from_numpy(np.hstack(features))).isfinite().all()


def test_random_labels_leave_the_model_unsure():
    features, truth, _ = blobs([100] * 4)
    labels = first(np.random.default_rng(1).permutation(truth), 20)
    assert solve(features, labels, 4, [None, None]).probabilities.max(1).mean() < 0.5


def test_bad_input_is_refused():
    features, truth, text = blobs([5, 5])
    with pytest.raises(VlsslError, match="nothing to learn from"):
        solve(features, first(truth, 0), 2, [None, None])
    features[1][3, 0] = np.inf
    with pytest.raises(VlsslError, match="not finite"):
        solve(features, truth, 2, text)


def test_baselines():
    features, truth, text = blobs([20] * 3, noise=4)
    cosines = features[0] @ text[0].T / np.linalg.norm(text[0], axis=1)
    assert (predict(names_only(features, text), features) == cosines.argmax(1)).all()
    assert names_only(features, [None, None]) is None
    assert labels_only(features, first(truth, [5, 0, 0]), 3) is None
    assert set(predict(labels_only(features, first(truth, [5, 0, 5]), 3), features)) == {0, 2}


def test_cross_validation_cannot_learn_random_labels():
    features, truth, text = blobs([60] * 4)
    estimate = solve(features, first(np.random.default_rng(1).permutation(truth), 25), 4, text).held_out
    assert len(set(estimate.indices)) == 100
    assert estimate.accuracy < 0.4 and np.mean(estimate.labels_only == estimate.labels) < 0.4
    estimate = solve(features, first(truth, 4), 4, text).held_out
    assert (estimate.labels == truth[estimate.indices]).all() and estimate.accuracy > 0.9
    assert solve(features, first(truth, 1), 4, text).held_out is None


def test_wilsons_interval():
    assert wilson(0.8, 10) == pytest.approx((0.4902, 0.9433), abs=1e-4)
    estimate = HeldOutPredictions(np.arange(65), np.zeros(65), np.arange(65) >= 52, None, np.zeros(65))
    # 65 labels count as 65 / 1.3, and the top has 41 of those 50 right. The new batch has 100 images.
    size = 1 / (1 / 50 + 1 / 100)
    assert estimate.interval == pytest.approx((wilson(0.8, size)[0], wilson(0.82, size)[1]))


def test_folds_hold_out_each_label_once_and_keep_every_class(monkeypatch):
    monkeypatch.setattr("vlssl.evaluation.folds.MAX_FOLD_LABELS", 10)
    labels = np.repeat([-1, 0, 1, 2, 3], [9, 40, 2, 1, 5])
    folds = list(stratified_folds(labels, 0))
    assert sorted(np.concatenate([held for _, held in folds])) == list(
        np.flatnonzero(np.isin(labels, [0, 1, 3]))
    )
    for kept, held in folds:
        assert set(labels[kept]) == {-1, 0, 1, 2, 3} and len(kept) == 19 and not set(kept) & set(held)


def test_a_sharded_graph_links_true_neighbours(monkeypatch):
    monkeypatch.setattr(neighbours, "SHARD_SIZE", 70)
    monkeypatch.setattr(arrays, "CHUNK_ROWS", 16)
    features, truth, _ = blobs([100, 100], noise=0.3)
    graph = neighbours.neighbour_graph(arrays.unit(features[0]), np.random.default_rng(0))
    np.testing.assert_allclose(graph @ truth, truth, atol=1e-6)
    assert not graph.diagonal().any()


def test_real_features_at_one_label_a_class(shared):
    data = dict(np.load(shared / "features" / "eurosat.npz"))
    rows = np.random.default_rng(0).permutation(np.flatnonzero(np.char.startswith(data["paths"], "train")))
    truth = np.unique([path.split("/")[1] for path in data["paths"][rows]], return_inverse=True)[1]
    features = [data["siglip2"][rows], data["dinov2"][rows]]
    assert accuracy(solve(features, first(truth, 1), 10, [data["text"], None]), truth) > 0.8


def test_labels_that_beat_the_solver_on_held_out_images_become_the_model(monkeypatch):
    features, truth, _ = blobs([60] * 3)
    assert solve(features, first(truth, 12), 3, [None, None]).baseline is None

    def misled(*arguments):
        learnt = semi_supervised.fit_semi_supervised(*arguments)
        return replace(learnt, anchor=learnt.anchor * -1, with_pool=learnt.with_pool * -1)

    monkeypatch.setattr("vlssl.probe.solvers.supervised_weight.CANDIDATES", np.zeros(1))  # no way round it
    for module in (single_label, blending):
        monkeypatch.setattr(module, "fit_semi_supervised", misled)
    solution = solve(features, first(truth, 12), 3, [None, None])
    plain = predict(labels_only(features, first(truth, 12), 3), features)
    assert solution.baseline == "labels" and (predict(solution.head, features) == plain).all()
    assert solution.held_out.accuracy > 0.9


def test_plain_regression_gains_weight_where_it_predicts_the_held_out_labels():
    features, truth, _ = blobs([20] * 2)
    whitened = space.Space(features, 2, [None, None])
    fit = semi_supervised.fit_semi_supervised(whitened, np.arange(40), truth, None, np.random.default_rng(0))
    good, useless, rows = 3 * np.eye(2)[truth], np.zeros((40, 2)), np.arange(40)
    assert stacked_weights(fit, useless, good, truth, rows, rows)[0].semi_supervised < 0.1
    assert stacked_weights(fit, good, -good, truth, rows, rows)[0].semi_supervised > 0.95
    # With all the images in one group, no other group can choose for it, so each candidate counts alike.
    _, logits = stacked_weights(fit, useless, good, truth, rows, np.zeros(40, int))
    np.testing.assert_allclose(logits, 0.5 * 1.5 * good)


def test_plain_regression_is_not_stacked_among_many_classes():
    trusted = SimpleNamespace(cluster_trust=1.0)
    truth, rows = np.arange(24) % 6, np.arange(24)
    weights, logits = stacked_weights(trusted, np.zeros((24, 6)), 3 * np.eye(6)[truth], truth, rows, rows)
    assert weights == (1, 0) and not logits.any()


def test_the_labels_give_a_block_of_noise_little_weight():
    features, truth, _ = blobs([8] * 5, widths=(32,))
    points = np.hstack(
        [arrays.unit(features[0] - 1), arrays.unit(np.random.default_rng(0).normal(size=(40, 32)))]
    )
    grams = np.stack([np.diag(np.repeat(mask, 32)) for mask in ([1.0, 0.0], [0.0, 1.0])])
    weights = np.diag(block_metric(points / 2**0.5, truth, grams)) ** 2
    assert weights[0] > 3 * weights[-1] and weights.mean() == pytest.approx(1, abs=1e-3)
