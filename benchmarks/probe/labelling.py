"""What `vlssl suggest` gains over labels chosen at random, and how many wrong labels the probe finds.

    python -m benchmarks.probe.labelling SHARED

Accuracies are balanced, and in percent.
"""

import numpy as np

from benchmarks.probe.tasks import EVERYDAY, Split, Task, run_parts
from benchmarks.recording import Trial
from vlssl.probe.solvers.selection import select_for_labelling
from vlssl.probe.solvers.single_label import approximate

SETS = ["dermoscopy", "solar_cells", *(name for name in EVERYDAY if name != "food101")]
ROUNDS = 4  # each labels as many images as there are classes
REVIEWED_PER_CLASS = 8
WRONG_SHARE = 0.1


def _gain_of_suggestions(title: str, task: Task) -> Trial:
    """Rounds of suggestions that start from no labels, against as many labels at random."""
    labelled = np.zeros(0, int)
    for _ in range(ROUNDS):
        labels = task.with_labels_at(labelled).labels
        predicted = approximate(
            task.features, labels, task.n_classes, task.text, layout=task.layout, seed=task.seed
        )
        picks = select_for_labelling(
            task.features, labels, predicted, task.n_classes, layout=task.layout, seed=task.seed
        )
        labelled = np.concatenate([labelled, picks])

    def accuracy_with(rows: np.ndarray) -> float:
        return task.balanced_accuracy(task.predict(task.with_labels_at(rows).solve().head))

    suggested = accuracy_with(labelled)
    at_random = accuracy_with(np.arange(ROUNDS * task.n_classes))  # the task is already shuffled
    return {
        f"{title}: suggested": suggested,
        f"{title}: at random": at_random,
        f"{title}: gain": suggested - at_random,
    }


def suggestions(split: Split) -> Trial:
    """Each split has a different four fifths of the pool, or all of them would pick the same images."""
    task = split.task(0)
    return _gain_of_suggestions("as it is", task.subset(np.arange(len(task.labels)) % 5 > 0))


def long_tail(split: Split) -> Trial:
    if split.name not in EVERYDAY:
        return {}
    return _gain_of_suggestions("long tail", split.task(1, long_tail=True))


def wrong_labels(split: Split) -> Trial:
    """Some labels are changed to another class at random."""
    task = split.task(0)
    rng = np.random.default_rng(task.seed)
    by_class = [np.flatnonzero(task.truth == c)[:REVIEWED_PER_CLASS] for c in range(task.n_classes)]
    labelled = np.concatenate(by_class)
    task = task.with_labels_at(labelled)
    false_alarms = task.solve().label_errors

    flipped = rng.choice(labelled, round(len(labelled) * WRONG_SHARE), replace=False)
    shifts = rng.integers(1, task.n_classes, len(flipped))
    task.labels[flipped] = (task.labels[flipped] + shifts) % task.n_classes
    listed = [error.index for error in task.solve().label_errors]
    return {
        "flips found": 100 * np.isin(flipped, listed).mean(),
        "list / flips": len(listed) / len(flipped),
        "share listed with no flips": len(false_alarms) / len(labelled),
    }


PARTS = (suggestions, long_tail, wrong_labels)

if __name__ == "__main__":
    run_parts("probe.labelling", __doc__, {part.__name__: part for part in PARTS}, SETS)
