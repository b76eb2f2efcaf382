"""The audit of a multi-label model, against hand calculations and simulations."""

import numpy as np
import pytest

from vlssl.evaluation.audit_estimates import UNKNOWN
from vlssl.evaluation.audit_label_sets import LabelSetTally, cells_of
from vlssl.evaluation.audit_planning import size_for_width
from vlssl.evaluation.audit_sample import sampling_order, strata_of


def batch(error_rate, count=3000):
    """The truth and the guesses, of classes from common to rare."""
    rng, shares = np.random.default_rng(0), np.array([0.5, 0.2, 0.05, 0.02, 0.004])
    truth = rng.random((count, 5)) < shares
    return truth, np.where(rng.random(truth.shape) < error_rate, rng.random(truth.shape) < shares, truth)


def test_the_estimates_are_those_worked_by_hand():
    sampled = np.array([[1, 0], [1, 1], [0, 1], [0, 0]], bool)
    guesses = np.vstack([sampled, *[[[True, False]]] * 5, *[[[False, False]]] * 1])
    labels = np.array([[1, 0], [0, 1], [1, 1], [0, 0]])
    tally = LabelSetTally.of(cells_of(guesses, np.zeros(10, int)), labels)
    assert (tally.n_predicted.tolist(), tally.n_checked.tolist()) == ([7, 2], [2, 2])
    assert tally.counts().value.tolist() == [7 / 2 + 3 / 2, 2]
    assert tally.precision().value.tolist() == [0.5, 1]
    assert tally.recall().value.tolist() == [3.5 / 5, 1]
    assert tally.accuracy().value == 0.5


def test_rare_predictions_are_checked():
    _, guesses = batch(0.1)
    sample = sampling_order(strata_of(guesses), np.random.default_rng(0))[:200]
    assert guesses[sample, 4].sum() == guesses[:, 4].sum() == 9  # a plain sample would hold 0.6 of them
    assert guesses[sample, 3].sum() > 4 * 200 * guesses[:, 3].mean()


@pytest.mark.parametrize(("error_rate", "skips_errors"), [(0.1, False), (0.9, False), (0.1, True)])
def test_simulated_audits_cover_the_truth(error_rate, skips_errors):
    truth, guesses = batch(error_rate)
    is_right, strata, rng = (truth == guesses).all(1), strata_of(guesses), np.random.default_rng(0)
    cells, answers = cells_of(guesses, strata), np.where(skips_errors & ~is_right[:, None], UNKNOWN, truth)
    orders = (sampling_order(strata, rng) for _ in range(300))
    audits = [vars(LabelSetTally.of(cells[order], answers[order[:150]])).values() for order in orders]
    tally, hits = LabelSetTally(*map(np.stack, zip(*audits, strict=True))), (truth & guesses).sum(0)
    for bounds, value in [
        (tally.accuracy(), is_right.mean()),
        (tally.counts(), truth.sum(0)),
        (tally.precision(), hits / guesses.sum(0)),
        (tally.recall(), hits / truth.sum(0)),
    ]:
        assert ((bounds.low <= value + 1e-9) & (value - 1e-9 <= bounds.high)).mean(0).min() >= 0.93
    assert skips_errors or np.median(tally.counts().width[:, 0]) < 0.21 * len(truth)


def test_the_planned_size_reaches_the_width():
    truth, guesses = batch(0.3, 20_000)
    order = sampling_order(strata_of(guesses), np.random.default_rng(0))
    cells, labels = cells_of(guesses, strata_of(guesses))[order], truth[order].astype(int)
    first = LabelSetTally.of(cells, labels[:400])
    size = size_for_width(first, cells, 400, lambda tally: tally.counts().width[0], 1000)
    assert LabelSetTally.of(cells, labels[:size]).counts().width[0] == pytest.approx(1000, rel=0.15)
