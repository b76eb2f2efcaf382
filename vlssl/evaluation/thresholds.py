"""A threshold on one class's probability that meets a target precision or recall with stated confidence.

Thresholds are tested in an order that the labels do not affect, and testing stops at the first failure. Such
fixed-sequence testing needs no correction for the number of thresholds that were tried.
"""

from bisect import bisect_left
from dataclasses import dataclass, field
from math import ceil, log
from typing import Literal, NamedTuple

import numpy as np

from vlssl.evaluation.audit_estimates import is_known
from vlssl.evaluation.weighted_shares import Mass, p_value, running_group_weights
from vlssl.models.task import SingleLabel, Task

Measure = Literal["precision", "recall"]

# One early error must not end the search for a precision. So testing starts in several places, which share
# the risk: where so many errors would pass, and at all the guesses. A sequence that reaches the next start
# hands its share on. A small sample has only the first few of these pairs of errors and weights.
_ALL_GUESSES = None
_STARTS = ((0, 4), (3, 2), (_ALL_GUESSES, 1), (12, 1), (40, 1))
_GROWTHS = 1.05 ** np.arange(1, 110)  # the multiples of a sample that are considered, up to 200
_SLACK = 0.002  # in log-odds, which covers another batch size or runtime
_FLOAT32_SLACK = 4 * float(np.finfo(np.float32).eps)


@dataclass(frozen=True)
class Sample:
    """Labelled images that a model has not learnt from.

    Attributes:
        probabilities: (images, classes).
        labels: (images,), a class, any larger index for none of them, or `UNKNOWN`, which counts against.
            For a multi-label task they are (images, classes), with 0 or 1 for each class.
        weights: (images,), in proportion to how many images each one stands for.
        groups: (images,), equal for images that are not independent.
        task: The model's.
    """

    probabilities: np.ndarray
    labels: np.ndarray
    weights: np.ndarray
    groups: np.ndarray
    task: Task = field(default_factory=SingleLabel)

    def has_class(self, label: int) -> np.ndarray:
        """A mask (images,) of those that are known to be of the class."""
        return self.labels == label if self.labels.ndim == 1 else self.labels[:, label] == 1

    def is_guessed(self, label: int) -> np.ndarray:
        """A mask (images,) of those that the model gives the class without any threshold of the user's."""
        return self.task.choose(self.probabilities)[:, label]


class _Candidates(NamedTuple):
    """Thresholds in the order of testing, with the evidence for each. Every array is (thresholds,)."""

    thresholds: np.ndarray
    successes: Mass
    failures: Mass
    together: Mass  # of successes and failures, which for a precision does not depend on the labels
    heaviest: np.ndarray


class Search:
    """The search for a threshold of one class."""

    def __init__(self, sample: Sample, label: int, measure: Measure, confidence: float) -> None:
        self._measure, self._risk = measure, 1 - confidence
        self._candidates = (_for_precision if measure == "precision" else _for_recall)(sample, label)

    def threshold(self, target: float, growth: float = 1) -> float | None:
        """The threshold that costs least among those that are shown to meet `target`, if any is.

        With `growth`, it is what a sample would give that is like this one and so many times as large.
        """
        thresholds, successes, failures, together, heaviest = self._candidates
        if not len(thresholds):
            return None
        p_values = p_value(successes.repeated(growth), failures.repeated(growth), heaviest, target)
        starts = [(0, self._risk)]
        if self._measure == "precision":
            starts = _starts(together.repeated(growth), heaviest, target, self._risk)
        last_passed, risk = None, 0.0
        ends = [*(start for start, _ in starts[1:]), len(thresholds)]
        for (start, share), end in zip(starts, ends, strict=False):
            risk += share
            failed = np.flatnonzero(p_values[start:end] > risk)
            stop = start + int(failed[0]) if len(failed) else end
            last_passed = stop - 1 if stop > start else last_passed
            risk = 0 if len(failed) else risk
        return None if last_passed is None else float(thresholds[last_passed])

    def growth_needed(self, target: float) -> float | None:
        """About how many times as large the sample must be. None if no likely size would do."""
        index = bisect_left(_GROWTHS, True, key=lambda growth: self.threshold(target, growth) is not None)
        return float(_GROWTHS[index]) if index < len(_GROWTHS) else None

    def best_target(self, below: float) -> float | None:
        """The highest whole percentage under `below` that this sample can show."""
        targets = (percent / 100 for percent in range(ceil(100 * below) - 1, 0, -1))
        return next((target for target in targets if self.threshold(target) is not None), None)


def fewest_images(target: float, confidence: float) -> int:
    """How many independent images, all without an error, it takes to show a target."""
    return ceil(log(1 - confidence) / log(target))


def with_slack(threshold: float, scores: np.ndarray) -> float:
    """A threshold is an image's score. Just below that, no rounding error decides that image.

    It goes at most halfway to the next of the sample's `scores`, so the same images pass.
    """
    slack = _SLACK * threshold * (1 - threshold) + _FLOAT32_SLACK * threshold
    next_score = float(scores[scores < threshold].max(initial=0))
    return max(threshold - slack, (threshold + next_score) / 2)


def _for_precision(sample: Sample, label: int) -> _Candidates:
    """From the highest threshold down, over the images that the model gives the class `label`."""
    rows = np.flatnonzero(sample.is_guessed(label))
    rows = rows[np.argsort(-sample.probabilities[rows, label], kind="stable")]
    scores, weights, groups = sample.probabilities[rows, label], sample.weights[rows], sample.groups[rows]
    is_right = sample.has_class(label)[rows]
    ends_tie = np.diff(scores, append=-1) != 0
    successes, failures, together = (
        _at(Mass.running(weights * mask, groups), ends_tie) for mask in (is_right, ~is_right, 1)
    )
    heaviest = np.maximum.accumulate(running_group_weights(weights, groups))
    return _Candidates(scores[ends_tie], successes, failures, together, heaviest[ends_tie])


def _for_recall(sample: Sample, label: int) -> _Candidates:
    """From the lowest threshold up, over the images that are of the class or may be."""
    rows = np.flatnonzero(sample.has_class(label) | ~is_known(sample.labels))
    rows = rows[np.argsort(sample.probabilities[rows, label], kind="stable")]
    scores, weights, groups = sample.probabilities[rows, label], sample.weights[rows], sample.groups[rows]
    known_weights = weights * sample.has_class(label)[rows]
    starts = np.flatnonzero(np.diff(scores, prepend=-1) != 0)
    found = _at(Mass.running(known_weights[::-1], groups[::-1]), len(rows) - 1 - starts)
    missed = Mass(*(np.append(0, values)[starts] for values in Mass.running(weights, groups)))
    # An image of the class could have been missed in any stratum.
    heaviest = running_group_weights(weights, groups).max(initial=sample.weights.max())
    return _Candidates(scores[starts], found, missed, found, np.full(len(starts), heaviest))


def _at(mass: Mass, rows: np.ndarray) -> Mass:
    return Mass(mass.total[rows], mass.squares[rows])


def _starts(together: Mass, heaviest: np.ndarray, target: float, risk: float) -> list[tuple[int, float]]:
    """The positions at which testing starts, each with its part of the risk."""
    nothing, p_values = Mass(np.zeros(len(heaviest)), np.zeros(len(heaviest))), []
    for errors, _ in _STARTS:
        n = errors or 0
        p_values.append(p_value(together.plus(heaviest, -n), nothing.plus(heaviest, n), heaviest, target))
    for count in range(len(_STARTS), 0, -1):
        errors_at, weights = zip(*_STARTS[:count], strict=True)
        risks = [risk * weight / sum(weights) for weight in weights]
        would_pass = [values <= share for values, share in zip(p_values, risks, strict=False)]
        if all(mask.any() for mask in would_pass):
            positions = [
                len(mask) - 1 if errors is _ALL_GUESSES else int(mask.argmax())
                for errors, mask in zip(errors_at, would_pass, strict=True)
            ]
            return sorted(zip(positions, risks, strict=True))
    return []
