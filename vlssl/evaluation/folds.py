"""Folds for semi-supervised cross-validation. A held-out group takes its unlabelled images with it."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

STRATIFIED_FOLDS = 4
MULTI_LABEL_FOLDS = 5
MAX_FOLD_POOL = 2500  # a fold learns from at most this many unlabelled images, which bounds the cost
MAX_FOLD_LABELS = 2500  # and from at most this many labels
MIN_HELD_OUT = 8  # fewer held-out labels give no estimate


class Fold(NamedTuple):
    """One round of cross-validation."""

    train: np.ndarray  # the indices of the images to learn from, labelled or not
    held_out: np.ndarray  # the indices of the labelled images to predict


def with_singleton_groups(groups: np.ndarray) -> np.ndarray:
    """`groups`, in which each image that has none (-1) gets a new number."""
    return np.where(groups < 0, groups.max() + 1 + np.arange(len(groups)), groups)


def joined_groups(groups: np.ndarray, pairs: np.ndarray) -> np.ndarray:
    """`groups` (images,), with the groups of each of the `pairs` (pairs, 2) of images joined into one.

    A joined group takes the lowest of its numbers, so every other group keeps its number and its fold.
    """
    if not len(pairs):
        return groups
    numbers, nodes = np.unique(groups, return_inverse=True)
    graph = sparse.coo_array((np.ones(len(pairs), bool), tuple(nodes[pairs].T)), (len(numbers), len(numbers)))
    _, components = connected_components(graph, directed=False)
    _, first_nodes = np.unique(components, return_index=True)
    return numbers[first_nodes[components[nodes]]]


def stratified_folds(labels: np.ndarray, seed: int, groups: np.ndarray | None = None) -> Iterator[Fold]:
    """Folds that balance the classes, and never part a group.

    Every fold learns every class, so a group that holds all of a class's labels is never held out.
    scikit-learn's `StratifiedGroupKFold` does not promise that.

    Args:
        labels: (images,). -1 is unlabelled, and an image with a lower label is on neither side.
        seed: For the order of the images.
        groups: (images,), or None if every image stands alone.
    """
    order = np.random.default_rng(seed).permutation(len(labels))
    pool = order[labels[order] == -1]
    labelled = order[labels[order] >= 0]
    groups = np.arange(len(labels)) if groups is None else np.unique(groups, return_inverse=True)[1]
    labelled = labelled[np.argsort(labels[labelled], kind="stable")]
    fold_of = _assign_groups(labels[labelled], groups[labelled], len(labels))[groups]

    # Interleave the classes, so that the cap on labels drops those of the largest classes.
    _, class_starts, class_sizes = np.unique(labels[labelled], return_index=True, return_counts=True)
    rank_in_class = np.arange(len(labelled)) - np.repeat(class_starts, class_sizes)
    labelled = labelled[np.argsort(rank_in_class, kind="stable")]
    max_labels = max(MAX_FOLD_LABELS, 2 * len(class_sizes))
    for fold in np.unique(fold_of[fold_of >= 0]):
        is_held_out = fold_of[labelled] == fold
        train = [labelled[~is_held_out][:max_labels], pool[fold_of[pool] != fold][:MAX_FOLD_POOL]]
        yield Fold(np.concatenate(train), labelled[is_held_out])


def _assign_groups(labels: np.ndarray, groups: np.ndarray, n_groups: int) -> np.ndarray:
    """Each group's fold, or -1. The largest go first, each to the fold where its classes are rarest."""
    fold_of = np.full(n_groups, -1)
    groups_per_class = np.bincount(np.unique(np.c_[labels, groups], axis=0)[:, 0])
    if not (groups_per_class > 1).any():
        return fold_of
    n_folds = min(STRATIFIED_FOLDS, int(np.median(groups_per_class[groups_per_class > 1])))
    class_sizes = np.bincount(labels)
    labels_of_group: dict[int, list[int]] = {}
    for label, group in zip(labels.tolist(), groups.tolist(), strict=True):
        labels_of_group.setdefault(group, []).append(label)

    held = np.zeros((n_folds, len(class_sizes)), int)  # each fold's labels of each class so far
    fold_sizes = np.zeros(n_folds, int)
    for group, members in sorted(labels_of_group.items(), key=lambda item: -len(item[1])):
        classes, counts = np.unique(members, return_counts=True)
        crowding = held[:, classes] @ (counts / class_sizes[classes])
        for fold in np.lexsort((fold_sizes, crowding)):
            leaves_every_class = (held[fold, classes] + counts < class_sizes[classes]).all()
            if leaves_every_class:
                fold_of[group] = fold
                held[fold, classes] += counts
                fold_sizes[fold] += len(members)
                break
    return fold_of


def group_folds(is_labelled: np.ndarray, groups: np.ndarray, seed: int) -> Iterator[Fold]:
    """Folds of about equal size that never part a group, for labels that cannot be stratified."""
    rng = np.random.default_rng(seed)
    labelled_groups, sizes = np.unique(groups[is_labelled], return_counts=True)
    if len(labelled_groups) < 2:
        return
    fold_of_group = np.full(groups.max() + 1, -1)
    fold_sizes = np.zeros(min(MULTI_LABEL_FOLDS, len(labelled_groups)), np.int64)
    shuffled = rng.permutation(len(labelled_groups))
    for index in shuffled[np.argsort(-sizes[shuffled], kind="stable")]:  # the largest into the emptiest
        emptiest = fold_sizes.argmin()
        fold_of_group[labelled_groups[index]] = emptiest
        fold_sizes[emptiest] += sizes[index]
    is_usable = is_labelled.copy()
    is_usable[rng.permutation(np.flatnonzero(~is_labelled))[:MAX_FOLD_POOL]] = True
    for fold in range(len(fold_sizes)):
        in_fold = fold_of_group[groups] == fold
        yield Fold(np.flatnonzero(is_usable & ~in_fold), np.flatnonzero(is_labelled & in_fold))
