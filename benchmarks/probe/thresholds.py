"""How often a threshold that was granted with 95% confidence misses its target.

    python -m benchmarks.probe.thresholds SHARED

The probes are those of `benchmarks.probe.audits`. A set's images stand for all future ones, and samples of
200 images a class are drawn from them with replacement. The recall target is 90%, for the class with the most
misses. The precision target is for the class with the most false alarms, a third of the way from its
precision to 100%. "Missed" is the percentage of all samples whose threshold falls short of its target, which
should be at most 5. "Without a margin" is the same for the threshold that just meets it on the sample.
"At best" is how often the single most promising threshold would pass, were it known beforehand.
"""

from collections.abc import Callable
from functools import partial

import numpy as np
from scipy.stats import binom

from benchmarks.probe.audits import GROUP_SIZE, SEED, SETS, Batch, Part, run
from benchmarks.recording import Trial
from vlssl.evaluation.audit_sample import sampling_order, sampling_weights
from vlssl.evaluation.thresholds import Measure, Sample, Search

CONFIDENCE = 0.95
RECALL = 0.9
IMAGES_PER_CLASS = 200
BATCH_PER_SAMPLE = 3  # how much larger an audit's batch is than its sample

# From the set's guesses and a size, a sample's rows, weights and groups.
Design = Callable[[np.ndarray, int, np.random.Generator], tuple[np.ndarray, ...]]


def _test_set(guesses: np.ndarray, size: int, rng: np.random.Generator) -> tuple[np.ndarray, ...]:
    return rng.integers(len(guesses), size=size), np.ones(size), np.arange(size)


def _audit(guesses: np.ndarray, size: int, rng: np.random.Generator) -> tuple[np.ndarray, ...]:
    rows = rng.integers(len(guesses), size=BATCH_PER_SAMPLE * size)
    rows = rows[sampling_order(guesses[rows], rng)]
    return rows[:size], sampling_weights(guesses[rows], size), np.arange(size)


def _groups(guesses: np.ndarray, size: int, rng: np.random.Generator) -> tuple[np.ndarray, ...]:
    """As many groups as a test set has images, each of 1 to 8 copies of one."""
    groups = np.repeat(np.arange(size), rng.integers(1, GROUP_SIZE + 1, size))
    return rng.integers(len(guesses), size=size)[groups], np.ones(len(groups)), groups


def _against_the_rest(batch: Batch, label: int) -> np.ndarray:
    """(images, 2), with the class first. It is the likeliest of the two just where it is of all classes."""
    return np.c_[batch.probabilities[:, label], np.where(batch.guesses == label, 0, 1)]


def _achieved(scores: np.ndarray, has_class: np.ndarray, measure: Measure, threshold: float) -> float:
    passes = scores[:, 0] >= threshold
    if measure == "recall":
        return passes[has_class].mean()
    return has_class[passes & (scores[:, 1] == 0)].mean()


def _without_margin(sample: Sample, measure: Measure, target: float) -> float | None:
    rows = np.flatnonzero(sample.labels == 0 if measure == "recall" else sample.probabilities[:, 1] == 0)
    rows = rows[np.argsort(-sample.probabilities[rows, 0])]
    right, total = (np.cumsum(sample.weights[rows] * mask) for mask in (sample.labels[rows] == 0, 1))
    meets = np.flatnonzero(right >= target * (total[-1:] if measure == "recall" else total))
    return sample.probabilities[rows[meets[0 if measure == "recall" else -1]], 0] if len(meets) else None


def _granted_at_best(scores: np.ndarray, has_class: np.ndarray, size: int, target: float) -> float:
    """The power of the exact binomial test of a precision, on `size` independent images."""
    guessed = np.flatnonzero(scores[:, 1] == 0)
    ranks = np.arange(1, len(guessed) + 1)
    error_rates = np.cumsum(~has_class[guessed[np.argsort(-scores[guessed, 0])]]) / ranks
    kept = np.round(size * ranks / len(scores))
    return binom.cdf(binom.ppf(1 - CONFIDENCE, kept, 1 - target) - 1, kept, error_rates).max()


def simulate(design: Design, batch: Batch, repeats: int) -> Trial:
    rng, guesses = np.random.default_rng(SEED), batch.guesses
    figures: dict[str, float] = {}
    is_wrong = guesses != batch.truth
    missed_most, overused_most = (int(np.bincount(of[is_wrong]).argmax()) for of in (batch.truth, guesses))
    precision = 1 - is_wrong[guesses == overused_most].mean()
    goals: list[tuple[Measure, int, float]] = [
        ("recall", missed_most, RECALL),
        ("precision", overused_most, precision + (1 - precision) / 3),
    ]
    for measure, label, target in goals:
        scores, has_class = _against_the_rest(batch, label), batch.truth == label
        outcomes = []
        for _ in range(repeats):
            rows, weights, groups = design(guesses, IMAGES_PER_CLASS * batch.n_classes, rng)
            sample = Sample(scores[rows], np.where(has_class[rows], 0, 1), weights, groups)
            ours = Search(sample, 0, measure, CONFIDENCE).threshold(target)
            misses = [
                value is not None and _achieved(scores, has_class, measure, value) < target
                for value in (ours, _without_margin(sample, measure, target))
            ]
            outcomes.append([ours is not None, *misses])
        names = ("granted", "missed", "missed without a margin")
        figures |= {f"{measure}: {n}": 100 * v for n, v in zip(names, np.mean(outcomes, 0), strict=True)}
        if measure == "precision" and design is _test_set:
            size = IMAGES_PER_CLASS * batch.n_classes
            figures["precision: granted at best"] = 100 * _granted_at_best(scores, has_class, size, target)
    return figures


PARTS: dict[str, Part] = {
    "test set": partial(simulate, _test_set),
    "audit": partial(simulate, _audit),
    "groups": partial(simulate, _groups),
}

if __name__ == "__main__":
    run("probe.thresholds", __doc__, PARTS, [name for name in SETS if name != "food101"])
