"""Suggested labels and wrong labels: python benchmarks/probe_loop.py SHARED"""

import numpy as np
from probe_sets import EVERYDAY, main, tasks
from vlssl.probe.selection import suggest
from vlssl.probe.solver import guess

UNEVEN = ["dermoscopy", "solar_cells"]


def suggested(title, task, rounds=4):
    """Rounds of one image a class, from no labels, against as many images at random."""
    task = task.labelled([])
    random = task.labelled(np.arange(rounds * task.n_classes))  # the task is already shuffled
    options = {"parts": task.parts, "seed": task.seed}
    for _ in range(rounds):
        beliefs = guess(task.features, task.labels, task.n_classes, task.text, **options)
        picks = suggest(task.features, task.labels, beliefs, task.n_classes, **options)
        task = task.labelled(np.r_[np.flatnonzero(task.labels >= 0), picks])
    chosen, chance = (each.balanced(each.solve().head) for each in (task, random))
    return {f"{title}: suggested": chosen, f"{title}: at random": chance, f"{title}: gain": chosen - chance}


def suggestions(args, name):
    """Each split has its own four fifths of the pool, or all would pick the same images."""
    for task in tasks(args, name, 0):
        task = task.keep(np.arange(len(task.labels)) % 5 > 0)
        yield suggested("as it is", task) | (suggested("8 rounds", task, 8) if name in UNEVEN else {})


def long_tail(args, name):
    return (
        (suggested("long tail", t) for t in tasks(args, name, 1, long_tail=True)) if name in EVERYDAY else []
    )


def wrong_labels(args, name):
    """A tenth of 8 labels a class are changed to another class at random."""
    for task in tasks(args, name, 0):
        rng, given = np.random.default_rng(task.seed), task.first(8)
        task = task.labelled(given)
        alarms = task.solve().suspects
        flips = rng.choice(given, round(len(given) / 10), replace=False)
        task.labels[flips] = (
            task.labels[flips] + rng.integers(1, task.n_classes, len(flips))
        ) % task.n_classes
        listed = [own.index for own in task.solve().suspects]
        yield {
            "flips found": 100 * np.isin(flips, listed).mean(),
            "list / flips": len(listed) / len(flips),
            "share listed with no flips": len(alarms) / len(given),
        }


if __name__ == "__main__":
    parts = {part.__name__: part for part in (suggestions, long_tail, wrong_labels)}
    main("probe_loop", __doc__, parts, [*UNEVEN, *(name for name in EVERYDAY if name != "food101")])
