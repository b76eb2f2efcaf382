"""Tasks that go against the solver's assumptions: python benchmarks/probe_awkward.py FEATURES"""

from dataclasses import replace
from functools import cache

import numpy as np
from probe_sets import main, tasks

from vlssl.models.text_bank import embed_texts
from vlssl.probe.solver import labels_only


@cache
def embedded():
    texts = [f"this is a photo of {number}" for number in range(101)]
    return embed_texts("google/siglip2-base-patch16-224", texts).numpy()


def numbers(args, name):
    """`fit` drops names that are numbers. Here they go through SigLIP2's text tower all the same."""
    for both in zip(tasks(args, name, 1), tasks(args, name, 4), strict=True):
        text = np.random.default_rng(both[0].seed).permutation(embedded()[: both[0].n_classes])
        numbered = [replace(task, text=[text, None]) for task in both]
        yield {f"numbers, {k}": t.accuracy(t.solve().head) for k, t in zip((1, 4), numbered, strict=True)}


def one_against_rest(args, name):
    """Balanced accuracy on two nameless classes with 8 labels each: one class, and all the others."""
    for task in tasks(args, name, 0):
        one = np.random.default_rng(task.seed).integers(task.n_classes)
        task = replace(task, hidden=1 * (task.hidden == one), n_classes=2, text=[None, None])
        task = task.labelled(task.first(8))
        heads = {"solver": task.solve().head, "labels only": labels_only(task.features, task.labels, 2)}
        inside, row = task.test_labels == one, {}
        for title, head in heads.items():
            right = task.probabilities(head).argmax(1) == inside
            row[f"one against the rest, {title}"] = 50 * (right[inside].mean() + right[~inside].mean())
        yield row


if __name__ == "__main__":
    main("probe_awkward", __doc__, {part.__name__: part for part in [numbers, one_against_rest]})
