"""Accuracy and calibration of the probe's defaults: python benchmarks/probe_accuracy.py FEATURES"""

from dataclasses import replace

import numpy as np
from probe_sets import main, tasks

from vlssl.probe.solver import labels_only, names_only


def calibration_error(probabilities, labels):
    """Expected calibration error over ten bins of equal mass."""
    confidence, right = probabilities.max(1), probabilities.argmax(1) == labels
    bins = np.array_split(np.argsort(confidence), 10)
    return sum(abs(confidence[rows].sum() - right[rows].sum()) for rows in bins) / len(labels)


def scored(task, title):
    head = task.solve().head
    error = calibration_error(task.probabilities(head), task.test_labels)
    return {title: task.accuracy(head), f"{title}, calibration error": error}


def pairs(args, name, **options):
    return zip(tasks(args, name, 1, **options), tasks(args, name, 4, **options), strict=True)


def plain(args, name):
    for one, four in pairs(args, name):
        yield scored(one, "1 label") | scored(four, "4 labels")


def no_labels(args, name):
    for task in tasks(args, name, 0):
        yield scored(task, "no labels")


def long_tail(args, name):
    for both in pairs(args, name, long_tail=True):
        yield {f"long tail, {k}": t.accuracy(t.solve().head) for k, t in zip((1, 4), both, strict=True)}


def no_names(args, name):
    for both in pairs(args, name):
        nameless = [replace(task, text=[None, None]) for task in both]
        yield {f"no names, {k}": t.accuracy(t.solve().head) for k, t in zip((1, 4), nameless, strict=True)}


def shuffled_names(args, name):
    for task in tasks(args, name, 4):
        wrong = np.random.default_rng(task.seed).permutation(task.text[0])
        yield {"shuffled names, 4": task.accuracy(replace(task, text=[wrong, None]).solve().head)}


def no_pool(args, name):
    for both in pairs(args, name):
        alone = [task.keep(task.labels >= 0) for task in both]
        yield {f"no pool, {k}": t.accuracy(t.solve().head) for k, t in zip((1, 4), alone, strict=True)}


def half_labelled(args, name):
    for task in tasks(args, name, 4):
        chosen = np.random.default_rng(task.seed).permutation(task.n_classes)[::2]
        half = task.labelled(np.isin(task.labels, chosen))
        yield {"half the classes labelled, 4": task.accuracy(half.solve().head)}


def baselines(args, name):
    for both in pairs(args, name):
        row = {"names only": both[0].accuracy(names_only(both[0].features, both[0].text))}
        for k, task in zip((1, 4), both, strict=True):
            row[f"labels only, {k}"] = task.accuracy(labels_only(task.features, task.labels, task.n_classes))
        yield row | {"every label": task.accuracy(replace(task, labels=task.hidden).solve().head)}


if __name__ == "__main__":
    parts = [plain, no_labels, long_tail, no_names, shuffled_names, no_pool, half_labelled, baselines]
    main("probe_accuracy", __doc__, {part.__name__: part for part in parts})
