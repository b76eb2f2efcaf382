"""What out-of-distribution images in the pool cost, and how well the model flags new ones.

    python -m benchmarks.probe.outsiders SHARED

There are 4 labels per class. Near outsiders are 30% of a set's classes, which lose their names and labels.
Far ones are images of another set, and make up 30% of the pool. The cost is the test accuracy that is lost
against the pool without them. "With examples", four of them are labelled "none of these".
"""

from dataclasses import replace

import numpy as np
from sklearn.metrics import roc_auc_score

from benchmarks.probe.tasks import EVERYDAY, SPECIALIST, Split, Task, needs_details, run_parts
from benchmarks.recording import Trial
from vlssl.models.heads import apply_to_features
from vlssl.models.probe_head import OUTSIDER_THRESHOLD
from vlssl.probe.solvers.arrays import NO_CLASS, UNLABELLED, concatenated_units, take

SETS = EVERYDAY + SPECIALIST
LABELS_PER_CLASS = 4
OUTSIDER_SHARE = 0.3
EXAMPLES = 4


def _stacked(first: list[np.ndarray], second: list[np.ndarray]) -> list[np.ndarray]:
    return [np.vstack(pair) for pair in zip(first, second, strict=True)]


def measure(kind: str, clean: Task, in_pool: list[np.ndarray], unseen: list[np.ndarray]) -> Trial:
    """`in_pool` are the features of outsiders that join the pool, and `unseen` those of others to flag."""
    labels = np.concatenate([clean.labels, np.full(len(in_pool[0]), UNLABELLED)])
    mixed = replace(clean, features=_stacked(clean.features, in_pool), labels=labels)
    labels_with_examples = labels.copy()
    labels_with_examples[-EXAMPLES:] = NO_CLASS
    heads = {
        "": mixed.solve().head,
        ", with examples": replace(mixed, labels=labels_with_examples).solve().head,
    }
    clean_accuracy = clean.accuracy(clean.predict(clean.solve().head))
    queries = _stacked(clean.test_features, unseen)
    is_outsider = np.arange(len(queries[0])) >= len(clean.test_labels)

    figures = {}
    for suffix, head in heads.items():
        scores = apply_to_features(head.outsider_scores, queries)
        is_flagged = scores > OUTSIDER_THRESHOLD
        figures[f"cost{suffix}"] = clean_accuracy - clean.accuracy(clean.predict(head))
        figures[f"AUROC, ours{suffix}"] = roc_auc_score(is_outsider, scores)
        figures[f"outsiders flagged{suffix}"] = is_flagged[is_outsider].mean()
        figures[f"insiders flagged{suffix}"] = is_flagged[~is_outsider].mean()

    log_probabilities = apply_to_features(lambda rows: heads[""](rows).log_softmax(1), queries)
    similarities = concatenated_units(queries) @ concatenated_units(clean.features)[clean.labels >= 0].T
    figures["AUROC, largest softmax"] = roc_auc_score(is_outsider, -log_probabilities.max(1))
    figures["AUROC, nearest label"] = roc_auc_score(is_outsider, -similarities.max(1))
    return {f"{kind}: {name}": value for name, value in figures.items()}


def near(split: Split) -> Trial:
    task = split.task(LABELS_PER_CLASS)
    order = np.random.default_rng(task.seed).permutation(task.n_classes)
    largest = np.bincount(task.truth).argmax()  # it stays, or the outsiders could be most of the pool
    kept = np.append(order[order != largest][round(OUTSIDER_SHARE * task.n_classes) :], largest)
    new_label = np.full(task.n_classes + 1, UNLABELLED)  # the last entry is the one for UNLABELLED
    new_label[kept] = np.arange(len(kept))
    is_inside = new_label[task.truth] >= 0
    is_test_inside = new_label[task.test_labels] >= 0
    clean = replace(
        task,
        names=split.data.text[kept],
        labels=new_label[task.labels],
        n_classes=len(kept),
        test_features=take(task.test_features, is_test_inside),
        test_labels=new_label[task.test_labels[is_test_inside]],
    )
    in_pool = take(task.features, ~is_inside)
    return measure("near", clean.subset(is_inside), in_pool, take(task.test_features, ~is_test_inside))


def far(split: Split) -> Trial:
    """Each split takes another set, from those that have the same blocks of features."""
    has_details = needs_details(split.shared, split.name)
    candidates = [
        name for name in SETS if name != split.name and needs_details(split.shared, name) == has_details
    ]
    other_name = candidates[(split.seed + SETS.index(split.name)) % len(candidates)]
    other = replace(split, name=other_name, seed=0).task(LABELS_PER_CLASS)
    task = split.task(LABELS_PER_CLASS)
    pool = np.flatnonzero(task.labels < 0)
    count = round(len(pool) * OUTSIDER_SHARE / (1 - OUTSIDER_SHARE))
    # If the other set is too small to make up its share, the pool is cut down.
    surplus = pool[round(len(other.labels) * (1 - OUTSIDER_SHARE) / OUTSIDER_SHARE) :]
    task = task.subset(~np.isin(np.arange(len(task.labels)), surplus))
    return measure("far", task, take(other.features, slice(count)), other.test_features)


if __name__ == "__main__":
    run_parts("probe.outsiders", __doc__, {"near": near, "far": far}, SETS)
