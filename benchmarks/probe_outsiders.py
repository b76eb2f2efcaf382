"""Images of no class, in the pool and afterwards: python benchmarks/probe_outsiders.py SHARED

At 4 labels a class. Near outsiders are 30% of a set's classes, which lose their names and labels. Far ones
are images of another set, which then make 30% of the pool. The cost is against the pool without them.
"""

from dataclasses import replace

import numpy as np
from probe_sets import EVERYDAY, SPECIALIST, load, main, tasks
from sklearn.metrics import roc_auc_score
from vlssl.probe.out_of_distribution import OTHER
from vlssl.probe.solver import apply
from vlssl.probe.space import unit

from vlssl.models.probe_head import OUTSIDER

SHARE = 0.3
EXAMPLES = 4  # labelled "none of these"


def judged(title, clean, pooled, unseen):
    """`pooled` and `unseen` are the features of outsiders for the pool, and of others to be flagged."""
    features = [np.vstack(pair) for pair in zip(clean.features, pooled, strict=True)]
    mixed = replace(clean, features=features, labels=np.r_[clean.labels, np.full(len(pooled[0]), -1)])
    told = mixed.labels.copy()
    told[-EXAMPLES:] = OTHER
    head, told_head = mixed.solve().head, replace(mixed, labels=told).solve().head
    best = clean.accuracy(clean.solve().head)
    row = {"cost": best - clean.accuracy(head), "cost, with examples": best - clean.accuracy(told_head)}

    images = [np.vstack(pair) for pair in zip(clean.test_features, unseen, strict=True)]
    outside = np.arange(len(images[0])) >= len(clean.test_labels)
    units, known = (np.hstack([unit(x) for x in own]) for own in (images, clean.features))
    scores = {
        "ours": apply(head.outsider_scores, images),
        "ours, with examples": apply(told_head.outsider_scores, images),
        "largest softmax": -apply(lambda x: head(x).log_softmax(1), images).max(1),
        "nearest label": -(units @ known[clean.labels >= 0].T).max(1),
    }
    row |= {f"AUROC, {key}": roc_auc_score(outside, own) for key, own in scores.items()}
    for key in ("ours", "ours, with examples"):
        flagged, suffix = scores[key] > OUTSIDER, key.removeprefix("ours")
        row[f"outsiders flagged{suffix}"] = flagged[outside].mean()
        row[f"insiders flagged{suffix}"] = flagged[~outside].mean()
    return {f"{title}: {key}": value for key, value in row.items()}


def near_tasks(args, name):
    for task in tasks(args, name, 4):
        order = np.random.default_rng(task.seed).permutation(task.n_classes)
        largest = np.bincount(task.hidden).argmax()  # stays, or the outsiders could be most of the pool
        kept = np.r_[order[order != largest][round(SHARE * task.n_classes) :], largest]
        number = np.full(task.n_classes + 1, -1)  # the last entry serves the label -1
        number[kept] = np.arange(len(kept))
        inside, tested = number[task.hidden] >= 0, number[task.test_labels] >= 0
        clean = replace(
            task.named(task.text[0][kept]),
            labels=number[task.labels],
            n_classes=len(kept),
            test_features=[x[tested] for x in task.test_features],
            test_labels=number[task.test_labels[tested]],
        )
        yield (
            clean.keep(inside),
            [x[~inside] for x in task.features],
            [x[~tested] for x in task.test_features],
        )


def far_tasks(args, name):
    """Each split takes another set, of those that have the same blocks of features."""
    blocks = len(load(args.shared, name)["features"])
    others = [own for own in args.sets if own != name and len(load(args.shared, own)["features"]) == blocks]
    for task in tasks(args, name, 4):
        other = next(tasks(args, others[(task.seed + args.sets.index(name)) % len(others)], 4))
        count = round((task.labels < 0).sum() * SHARE / (1 - SHARE))
        pool = np.flatnonzero(task.labels < 0)[round(len(other.labels) * (1 - SHARE) / SHARE) :]
        task = task.keep(~np.isin(np.arange(len(task.labels)), pool))  # if the other set is too small
        yield task, [x[:count] for x in other.features], other.test_features


def near(args, name):
    return (judged("near", *own) for own in near_tasks(args, name))


def far(args, name):
    return (judged("far", *own) for own in far_tasks(args, name))


if __name__ == "__main__":
    main("probe_outsiders", __doc__, {"near": near, "far": far}, EVERYDAY + SPECIALIST)
