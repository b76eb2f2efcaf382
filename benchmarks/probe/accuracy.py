"""The probe's test accuracy, calibration and confidence interval, and its accuracy in harder settings.

    python -m benchmarks.probe.accuracy SHARED
    python -m benchmarks.probe.accuracy SHARED --parts default --sets plankton traffic_signs

The number in a figure's name is the labels per class. `benchmarks.probe.tasks` describes SHARED.
"""

from dataclasses import replace

import numpy as np

from benchmarks.probe.tasks import EVERYDAY, SPECIALIST, Split, Task, load_pooled, needs_details, run_parts
from benchmarks.recording import Trial
from vlssl.evaluation.calibration_check import calibration_error
from vlssl.probe.solvers.baselines import labels_only, names_only
from vlssl.probe.solvers.single_label import Solution, probabilities

CALIBRATION_BINS = 10
USUAL_LABELS = 4  # per class, in the settings that are measured at only one count


def _interval(title: str, solution: Solution, accuracy: float) -> dict[str, float]:
    """Whether the cross-validated interval holds the test `accuracy`, and its width."""
    if not solution.held_out:
        return {}
    low, high = 100 * np.array(solution.held_out.interval)
    return {f"interval holds, {title}": low <= accuracy <= high, f"interval width, {title}": high - low}


def _shares(title: str, solution: Solution, truth: np.ndarray) -> dict[str, float]:
    """The estimated prior's total variation distance in percent, and how many of its ranges hold."""
    true_shares = np.bincount(truth) / len(truth)
    figures = {f"prior's error, {title}": 50 * np.abs(solution.class_prior - true_shares).sum()}
    if solution.prior.ranges is not None:
        low, high = solution.prior.ranges.T
        figures[f"ranges hold, {title}"] = np.mean((low <= true_shares) & (true_shares <= high))
    return figures


def default(split: Split) -> Trial:
    """`fit` as it is, beside the two baselines that it prints."""
    figures: dict[str, float] = {}
    for count in split.label_counts:
        task = split.task(count)
        solution = task.solve()
        predicted = probabilities(solution.head, task.test_features)
        figures |= task.scores(f"fit, {count}", predicted.argmax(1))
        is_right = predicted.argmax(1) == task.test_labels
        figures[f"calibration error, {count}"] = calibration_error(
            predicted.max(1), is_right, CALIBRATION_BINS
        )
        figures |= _interval(str(count), solution, figures[f"fit, {count}"])
        figures |= _shares(str(count), solution, task.truth)
        if solution.held_out:
            figures[f"a baseline was chosen, {count}"] = solution.baseline is not None
        supervised = labels_only(task.features, task.labels, task.n_classes, task.layout)
        figures |= task.scores(f"labels only, {count}", task.predict(supervised))
    zero_shot = names_only(task.features, task.text, task.layout)
    return figures | task.scores("names only", task.predict(zero_shot))


def _solved(title: str, task: Task, class_prior: np.ndarray | None = None) -> dict[str, float]:
    return task.scores(title, task.predict(task.solve(class_prior).head))


def no_labels(split: Split) -> Trial:
    return _solved("fit, 0", split.task(0)) if split.name in EVERYDAY else {}


def long_tail(split: Split) -> Trial:
    """The pool's classes fall off 10 to 1."""
    figures: dict[str, float] = {}
    for count in split.label_counts if split.name in EVERYDAY else ():
        figures |= _solved(f"long tail, {count}", split.task(count, long_tail=True))
    return figures


def no_names(split: Split) -> Trial:
    """As when the classes are numbers."""
    if split.name not in EVERYDAY:
        return {}
    return _solved(f"no names, {USUAL_LABELS}", replace(split.task(USUAL_LABELS), names=None))


def shuffled_names(split: Split) -> Trial:
    """Names that mislead."""
    if split.name not in EVERYDAY:
        return {}
    names = np.random.default_rng(split.seed).permutation(split.data.text)
    return _solved(f"shuffled names, {USUAL_LABELS}", replace(split.task(USUAL_LABELS), names=names))


def no_pool(split: Split) -> Trial:
    task = split.task(USUAL_LABELS)
    return _solved(f"no pool, {USUAL_LABELS}", task.subset(task.labels >= 0))


def no_details(split: Split) -> Trial:
    """As with --no-details."""
    figures: dict[str, float] = {}
    for count in split.label_counts if needs_details(split.shared, split.name) else ():
        task = split.task(count, data=load_pooled(split.shared, split.name))
        solution, title = task.solve(), f"without details, {count}"
        figures |= task.scores(title, task.predict(solution.head))
        figures |= _interval(title, solution, figures[title])
    return figures


def shares(split: Split) -> Trial:
    """As with --shares, on the set whose classes are the most unequal."""
    figures: dict[str, float] = {}
    for count in split.label_counts if split.name == "dermoscopy" else ():
        task = split.task(count)
        figures |= _solved(f"shares stated, {count}", task, np.bincount(task.truth) / len(task.truth))
    return figures


PARTS = (default, no_labels, long_tail, no_names, shuffled_names, no_pool, no_details, shares)

if __name__ == "__main__":
    run_parts("probe.accuracy", __doc__, {part.__name__: part for part in PARTS}, EVERYDAY + SPECIALIST)
