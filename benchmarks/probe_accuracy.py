"""The defaults' accuracy, calibration and estimate: python benchmarks/probe_accuracy.py SHARED"""

import numpy as np
from probe_sets import EVERYDAY, SPECIALIST, each_split, main
from vlssl.probe.baselines import labels_only, names_only


def calibration_error(probabilities, labels):
    """Expected calibration error over ten bins of equal mass."""
    confidence, right = probabilities.max(1), probabilities.argmax(1) == labels
    bins = np.array_split(np.argsort(confidence), 10)
    return sum(abs(confidence[rows].sum() - right[rows].sum()) for rows in bins) / len(labels)


def scored(task, head, title):
    plain, balanced = task.scores(task.probabilities(head).argmax(1))
    return {title: plain, f"{title}, balanced": balanced}


def plain(args, name):
    def measure(task, k):
        solution = task.solve()
        row = scored(task, solution.head, f"fit, {k}")
        chances = task.probabilities(solution.head)
        row[f"calibration error, {k}"] = calibration_error(chances, task.test_labels)
        if solution.estimate:
            low, high = 100 * np.array(solution.estimate.interval)
            row[f"interval holds, {k}"] = low <= row[f"fit, {k}"] <= high
            row[f"interval width, {k}"] = high - low
            row[f"a baseline was chosen, {k}"] = solution.baseline is not None
        alone = labels_only(task.features, task.labels, task.n_classes, task.parts)
        row |= scored(task, alone, f"labels only, {k}")
        return row | scored(task, names_only(task.features, task.text, task.parts), "names only")

    return each_split(args, name, measure)


def variant(title, change, sets, counts=None, **options):
    """The part that solves `change(task)` for some sets."""

    def measure(task, k):
        changed, settings = change(task)
        return scored(changed, changed.solve(**settings).head, f"{title}, {k}")

    return lambda args, name: each_split(args, name, measure, counts, **options) if name in sets else []


def shuffled_names(task):
    return task.named(np.random.default_rng(task.seed).permutation(task.text[0])), {}


def half_labelled(task):
    return task.labelled(
        np.isin(task.labels, np.random.default_rng(task.seed).permutation(task.n_classes)[::2])
    ), {}


def stated(task):
    return task, {"shares": np.bincount(task.hidden) / len(task.hidden)}


PARTS = {
    "plain": plain,
    "no_details": variant("without details", lambda task: (task.without_details(), {}), SPECIALIST),
    "shares": variant("shares stated", stated, ["dermoscopy"]),
    "no_labels": variant("fit", lambda task: (task, {}), EVERYDAY, [0]),
    "long_tail": variant("long tail", lambda task: (task, {}), EVERYDAY, long_tail=True),
    "no_names": variant("no names", lambda task: (task.named(None), {}), EVERYDAY, [4]),
    "shuffled_names": variant("shuffled names", shuffled_names, EVERYDAY, [4]),
    "no_pool": variant("no pool", lambda task: (task.keep(task.labels >= 0), {}), EVERYDAY + SPECIALIST, [4]),
    "half_labelled": variant("half the classes labelled", half_labelled, EVERYDAY, [4]),
}

if __name__ == "__main__":
    main("probe_accuracy", __doc__, PARTS, EVERYDAY + SPECIALIST)
