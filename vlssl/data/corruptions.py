"""Task corruptions, each drawn from a seed: long tails, images from outside the classes, and label noise."""

from bisect import bisect_left
from dataclasses import replace

import numpy as np

from vlssl.data.collection import UNLABELLED, Data, ImageSet
from vlssl.runtime.errors import VlsslError

OUTSIDE = -2  # the true label of an image that belongs to no class
THIRDS = ("head", "middle", "tail")
# Random streams, independent of each other and of the choice of labels.
_POOL, _OUTSIDERS, _NOISE = 1, 2, 3


def long_tail(most: int, classes: int, ratio: float) -> np.ndarray:
    """Counts from `most` down to `most / ratio`, rounded as USB does. A negative ratio reverses them."""
    counts = most * np.power(np.power(1 / abs(ratio), 1 / (classes - 1)), np.arange(classes))
    counts[-1] = most / abs(ratio)
    return counts.astype(np.int64)[:: 1 if ratio > 0 else -1]


def without_classes(data: Data, gone: list[int]) -> Data:
    """`data` without the classes `gone`. Their training images stay, as OUTSIDE, and their others go."""
    stays = ~np.isin(np.arange(len(data.classes)), gone)
    table = np.append(np.where(stays, stays.cumsum() - 1, OUTSIDE), UNLABELLED)
    train, val, test = (
        images.with_labels(table[images.labels]) for images in (data.train, data.val, data.test)
    )
    val, test = (images.subset(images.labels >= 0) for images in (val, test))
    classes = [name for name, kept in zip(data.classes, stays, strict=True) if kept]
    described = {name: text for name, text in data.descriptions.items() if name in classes}
    return replace(data, classes=classes, descriptions=described, train=train, val=val, test=test)


def with_outsiders(data: Data, outsiders: ImageSet) -> Data:
    """`data` with `outsiders` in its pool, as OUTSIDE, except those pictures that it already holds."""
    held = np.concatenate([images.digests for images in (data.train, data.val, data.test)])
    new = outsiders.subset(~np.isin(outsiders.digests, held))
    return replace(data, train=ImageSet.join([data.train, new.with_labels(np.full(len(new), OUTSIDE))]))


def _beyond(members: np.ndarray, count: int, *seed: int) -> np.ndarray:
    """What is left of `members` once `count` have been chosen at random."""
    return np.random.default_rng(seed).permutation(members)[count:]


def surplus_of_classes(
    truth: np.ndarray, hidden: np.ndarray, classes: list[str], most: int | None, ratio: float, seed: int
) -> np.ndarray:
    """The `hidden` images to drop, so that the rest form a long tail: by default the largest that fits."""
    if (hidden & (truth == UNLABELLED)).any():
        raise VlsslError(
            "data.pool_imbalance and data.pool_per_class need every image's class. Use labelled data, "
            "and hide its labels with data.labels_per_class."
        )
    members = [np.flatnonzero(hidden & (truth == label)) for label in range(len(classes))]
    have = np.array([len(indices) for indices in members])
    sizes = range(1, have.max() + 1)
    fits = bisect_left(sizes, True, key=lambda size: bool((long_tail(size, len(have), ratio) > have).any()))
    counts = long_tail(most or max(1, fits), len(have), ratio)
    if (counts > have).any():
        short = int((counts - have).argmax())
        cure = f"Set data.pool_per_class to {fits} or less" if fits else "Keep fewer labels"
        raise VlsslError(
            f"The pool needs {counts[short]:,} unlabelled images of {classes[short]!r}, "
            f"and there are {have[short]:,}. {cure}."
        )
    surplus = [_beyond(indices, counts[label], seed, label, _POOL) for label, indices in enumerate(members)]
    return np.concatenate(surplus)


def surplus_for_share(
    truth: np.ndarray, hidden: np.ndarray, share: float, seed: int, keep_inside: bool
) -> np.ndarray:
    """The fewest `hidden` images to drop, so that `share` of the rest are from outside."""
    inside = np.flatnonzero(hidden & (truth != OUTSIDE))
    outside = np.flatnonzero(hidden & (truth == OUTSIDE))
    wanted = len(outside) if share == 1 else round(len(inside) * share / (1 - share))
    if share < 1 and wanted <= len(outside):
        return _beyond(outside, wanted, seed, 0, _OUTSIDERS)
    if keep_inside or not len(outside):
        most = len(outside) / max(1, len(outside) + len(inside))
        raise VlsslError(
            f"data.outside_share is {share:g}, but {len(outside):,} outside images beside {len(inside):,} "
            f"others make only {most:.1%}. Lower it, or data.pool_per_class."
        )
    return _beyond(inside, round(len(outside) * (1 - share) / share), seed, 0, _OUTSIDERS)


def noisy(labels: np.ndarray, classes: int, share: float, errors: str, seed: int) -> np.ndarray:
    """`labels` with `share` of the given ones changed: to "any" other class, or to the "next" in order."""
    rng = np.random.default_rng([seed, 0, _NOISE])
    given = np.flatnonzero(labels >= 0)
    wrong = rng.permutation(given)[: round(share * len(given))]
    shifts = rng.integers(1, classes, len(given))[: len(wrong)] if errors == "any" else 1
    changed = labels.copy()
    changed[wrong] = (labels[wrong] + shifts) % classes
    return changed


def thirds(labels: np.ndarray, classes: list[str]) -> dict[str, list[str]]:
    """The classes with the most labels, the middle ones and the rest. Empty if all have equally many."""
    counts = np.bincount(labels, minlength=len(classes))
    if counts.min() == counts.max():
        return {}
    order = [classes[c] for c in np.argsort(-counts, kind="stable")]
    third = max(1, len(classes) // 3)
    return dict(zip(THIRDS, (order[:third], order[third:-third], order[-third:]), strict=True))
