"""From a target and a sample to a threshold with its cost, or to the reason why there is none."""

from collections.abc import Sequence
from dataclasses import replace
from datetime import UTC, datetime
from math import ceil
from typing import NamedTuple

import numpy as np

from vlssl.commands.threshold.samples import FoundSample
from vlssl.data.collection import counted
from vlssl.evaluation.audit_estimates import is_known
from vlssl.evaluation.thresholds import Measure, Sample, Search, fewest_images, with_slack
from vlssl.models.class_threshold import ClassThreshold, Outcome
from vlssl.models.decision import Rules
from vlssl.runtime.errors import VlsslError

# That a few of the surest guesses are right is no reason to promise that more labels will show a precision.
_FEWEST_TO_EXTRAPOLATE = 10


class Target(NamedTuple):
    name: str
    measure: Measure
    share: float
    confidence: float


class TargetNotShown(VlsslError):
    """The sample cannot show that any threshold meets the target.

    Attributes:
        images_needed: About how large a sample like this one must be, or None if more images will not help.
        best_target: The highest that this sample can show, if any.
    """

    def __init__(
        self, message: str, images_needed: int | None = None, best_target: float | None = None
    ) -> None:
        super().__init__(message)
        self.images_needed, self.best_target = images_needed, best_target


def choose_threshold(target: Target, found: FoundSample, classes: list[str]) -> ClassThreshold:
    sample, label = found.sample, classes.index(target.name)
    values = []
    for scored in filter(None, (sample, found.as_learnt)):
        search = Search(scored, label, target.measure, target.confidence)
        if (value := search.threshold(target.share)) is None:
            raise _explain(target, replace(found, sample=scored), label, search)
        values.append(with_slack(value, scored.probabilities[:, label]))
    value = min(values) if target.measure == "recall" else max(values)  # which serves both
    rule = {"name": target.name, "measure": target.measure, "threshold": value}
    return ClassThreshold(
        name=target.name,
        measure=target.measure,
        target=target.share,
        confidence=target.confidence,
        threshold=value,
        evidence=found.evidence,
        images=int(is_known(sample.labels).sum()),
        is_cross_fitted=found.as_learnt is not None,
        before=outcome(sample, classes, label, []),
        after=outcome(sample, classes, label, [rule]),
        chosen=datetime.now(UTC),
    )


def outcome(sample: Sample, classes: Sequence[str], label: int, rules: Rules) -> Outcome:
    """What the class `label` gets on the sample under these rules."""
    answers, needs_review = sample.task.decide(sample.probabilities, classes, rules)
    is_answer = answers == label if answers.ndim == 1 else answers[:, label]
    is_given, has_class = is_answer & ~needs_review & is_known(sample.labels), sample.has_class(label)

    def share(part: np.ndarray, whole: np.ndarray) -> float | None:
        return float(np.average(part[whole], weights=sample.weights[whole])) if whole.any() else None

    review = float(np.average(needs_review, weights=sample.weights))
    return Outcome(precision=share(has_class, is_given), recall=share(is_given, has_class), review=review)


def _explain(target: Target, found: FoundSample, label: int, search: Search) -> TargetNotShown:
    sample, is_recall = found.sample, target.measure == "recall"
    goal = f"{100 * target.share:g}% {target.measure} for {target.name!r}"
    bears_on_it = sample.has_class(label) if is_recall else sample.is_guessed(label)
    count, n_groups = int(bears_on_it.sum()), len(np.unique(sample.groups[bears_on_it]))
    has = f"{counted(count, 'image')} {'of' if is_recall else 'predicted as'} that class"
    has += f", in {counted(n_groups, 'group')}" if n_groups < count else ""
    fewest = fewest_images(target.share, target.confidence)
    growth, best = search.growth_needed(target.share), search.best_target(below=target.share)
    if growth and not is_recall and count >= fewest:
        n_kept = (sample.probabilities[bears_on_it, label] >= search.threshold(target.share, growth)).sum()
        growth = growth if n_kept >= min(fewest, _FEWEST_TO_EXTRAPOLATE) else None
    n_unknown = int((~is_known(sample.labels)).sum())

    needed, confidence = None, f"{100 * target.confidence:g}%"
    if growth or not count:
        sentences = [
            f"The sample, {found.evidence}, is too small to show {goal} with {confidence} confidence.",
            f"It has {has}, and even a flawless model needs {fewest:,} independent ones.",
        ]
    else:
        sentences = [f"No useful threshold reaches {goal} on {found.evidence}, which has {has}."]
    if growth:
        needed = ceil(growth * found.size_as_drawn)
        cure = ""
        if found.evidence.kind == "audit":
            larger = f": run `vlssl audit` with --name {found.evidence} -n {needed}"
            cure = larger if needed <= found.batch_size else ", which takes an audit of a larger batch"
        sentences.append(f"Label about {needed:,} images like these in all{cure}.")
    if n_unknown:
        sentences.append(
            f"The sample has {counted(n_unknown, 'image')} without an answer, which count as errors."
        )
    elif count and not growth:
        sentences.append("Improve the model with more labels.")
    if best:
        sentences.append(f"The highest {target.measure} that this sample can show is {best:.0%}.")
    return TargetNotShown(" ".join(sentences), needed, best)
