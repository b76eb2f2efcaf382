"""An audit's design and intervals, against hand calculations, exact distributions and ppi-python."""

import json
from pathlib import Path

import numpy as np
import pytest
from scipy.stats import beta, hypergeom

from vlssl.evaluation.audit_estimates import UNKNOWN, Tally
from vlssl.evaluation.audit_planning import size_for_width
from vlssl.evaluation.audit_sample import sampling_order, sampling_weights
from vlssl.evaluation.weighted_shares import share_interval

REFERENCE = json.loads(Path(__file__).with_name("ppi_reference.json").read_text())
CASES = {case["name"]: case for case in REFERENCE["cases"]}


def tally(sizes, confusion, unknown=0):
    return Tally(np.array(sizes), np.array(confusion), np.zeros(len(sizes), int) + unknown)


def holds(bounds, truth):
    return (bounds.low <= truth + 1e-9) & (truth - 1e-9 <= bounds.high)


def test_the_estimates_are_those_worked_by_hand():
    audit = tally([900, 100], [[177, 3], [8, 12]])  # each image stands for 5
    assert audit.counts().value.tolist() == pytest.approx([925, 75])
    assert audit.accuracy().value == pytest.approx((885 + 60) / 1000)
    assert audit.precision().value.tolist() == pytest.approx([177 / 180, 0.6])
    assert audit.recall().value.tolist() == pytest.approx([885 / 925, 60 / 75])


@pytest.mark.parametrize("name", CASES)
def test_the_counts_are_those_of_ppi_python(name):
    counts = tally(CASES[name]["sizes"], CASES[name]["confusion"]).counts()
    value, low, high = np.array(CASES[name]["counts"]).T
    assert counts.value == pytest.approx(value)
    if name.startswith("large"):  # where the normal approximation is good
        assert (np.abs([counts.low - low, counts.high - high]) < 0.04 * (high - low)).all()


def test_a_sample_without_errors_allows_for_those_that_it_could_have_missed():
    case = CASES["no error"]
    missed = 90_000 * (1 - 0.025 ** (1 / 160))  # so many would go unseen in one audit of 40
    assert tally(case["sizes"], case["confusion"]).counts().high[1] == pytest.approx(10_000 + missed, abs=40)
    assert case["counts"][1][2] < 10_000 + missed / 10  # the normal interval does not


@pytest.mark.parametrize(("size", "sampled"), [(30, 10), (60, 50), (200, 3), (200, 40), (3000, 100)])
def test_one_stratum_is_covered_whatever_its_truth(size, sampled):
    right, truths = np.arange(sampled + 1), np.arange(0, size + 1, 1 + size // 300)[:, None]
    confusion = np.zeros((sampled + 1, 2, 2), int)
    confusion[:, 0] = np.c_[right, sampled - right]
    accuracy = tally([size, 0], confusion).accuracy()
    coverage = (hypergeom.pmf(right, size, truths, sampled) * holds(accuracy, truths / size)).sum(1)
    assert 0.945 < coverage.min() < 0.98


def test_labelling_everything_gives_the_truth_and_labelling_nothing_claims_nothing():
    whole = tally([7, 3], [[5, 2], [1, 2]])
    for bounds, truth in [(whole.counts(), [6, 4]), (whole.recall(), [5 / 6, 0.5]), (whole.accuracy(), 0.7)]:
        assert np.allclose(bounds, [truth] * 3)
    nothing = tally([7, 3], [[0, 0], [0, 0]])
    assert nothing.counts().low.tolist() == [0, 0] and nothing.counts().high.tolist() == [10, 10]
    assert (nothing.recall().width == 1).all() and nothing.accuracy().width == 1


@pytest.mark.parametrize("fault", ["none", "shifted classes", "errors are skipped", "stopped early"])
def test_simulated_audits_cover_the_truth(fault):
    rng = np.random.default_rng(0)
    truth = rng.choice(4, 1500, p=[0.6, 0.3, 0.08, 0.02])
    guesses = np.where(rng.random(1500) < 0.85, truth, rng.integers(3, size=1500))
    guesses = (guesses + (fault == "shifted classes")) % 4
    answers = np.where((fault == "errors are skipped") & (guesses != truth), UNKNOWN, truth)
    orders = (sampling_order(guesses, rng) for _ in range(400))
    size = 23 if fault == "stopped early" else 150
    audits = [vars(Tally.of(guesses[order], answers[order[:size]], 4)).values() for order in orders]
    audit = Tally(*map(np.stack, zip(*audits, strict=True)))
    counts, right = np.bincount(truth), np.bincount(truth[guesses == truth], minlength=4)
    assert holds(audit.accuracy(), right.sum() / 1500).mean() >= 0.93
    assert holds(audit.counts(), counts).mean(0).min() >= 0.93
    assert holds(audit.recall(), right / counts).mean(0).min() >= 0.93
    assert holds(audit.precision(), right / np.bincount(guesses)).mean(0).min() >= 0.93


def test_rare_predictions_are_checked_and_the_order_has_no_rhythm():
    guesses = np.repeat([0, 1, 2], [5900, 99, 1])
    order = sampling_order(guesses, np.random.default_rng(0))
    assert sorted(order) == list(range(6000))
    assert np.bincount(guesses[order[:200]]).tolist() == [170, 29, 1]  # as 5900 to the floor of 1000
    assert len(set(np.diff(np.flatnonzero(guesses[order[:200]] == 1)))) > 6
    assert sampling_weights(guesses[order], 200).sum() == pytest.approx(6000)


def test_the_size_for_a_width_is_near_the_textbooks():
    guesses = np.arange(100_000) % 2
    so_far = tally([50_000, 50_000], [[80, 20], [20, 80]])
    size = size_for_width(so_far, guesses, 200, lambda expected: expected.accuracy().width, 0.04)
    assert size == pytest.approx(1.96**2 * 0.8 * 0.2 / 0.02**2, rel=0.05)
    assert size_for_width(so_far, guesses, 200, lambda expected: expected.accuracy().width, 0.5) == 200
    skipping = tally([50_000, 50_000], [[80, 20], [20, 80]], unknown=10)
    assert size_for_width(skipping, guesses, 220, lambda expected: expected.accuracy().width, 0.04) is None


@pytest.mark.parametrize("copies", [1, 5])
def test_a_group_of_copies_counts_as_one_image(copies):
    groups = np.tile(np.arange(40), copies)
    interval = share_interval(groups < 33, groups < 0, np.full(len(groups), 2.5), groups)
    assert interval == pytest.approx((beta.ppf(0.025, 33, 8), beta.ppf(0.975, 34, 7)))
