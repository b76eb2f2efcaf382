"""Long tails, images from outside the classes, and wrong labels: the seeded draws of a harder task."""

from bisect import bisect_left
from dataclasses import replace

import numpy as np

from vlssl.data.collection import UNLABELLED, Data, ImageSet
from vlssl.runtime.errors import VlsslError

OUTSIDE = -2  # the true label of an image that belongs to no class
THIRDS = ("head", "middle", "tail")
_POOL, _OUTSIDERS, _NOISE = 1, 2, 3  # their draws are apart from each other, and from the choice of labels


def long_tail(most: int, classes: int, ratio: float) -> np.ndarray:
    """Counts from `most` down to `most / ratio`, rounded as USB does. A negative ratio reverses them."""
    counts = most * np.power(np.power(1 / abs(ratio), 1 / (classes - 1)), np.arange(classes))
    counts[-1] = most / abs(ratio)
    return counts.astype(np.int64)[:: 1 if ratio > 0 else -1]


def without_classes(data: Data, gone: list[int]) -> Data:
    """Their training images stay, as OUTSIDE. Their validation and test images go."""
    stays = ~np.isin(np.arange(len(data.classes)), gone)
    table = np.append(np.where(stays, stays.cumsum() - 1, OUTSIDE), UNLABELLED)
    train, val, test = (own.with_labels(table[own.labels]) for own in (data.train, data.val, data.test))
    val, test = (own.subset(own.labels >= 0) for own in (val, test))
    classes = [name for name, kept in zip(data.classes, stays, strict=True) if kept]
    described = {name: text for name, text in data.descriptions.items() if name in classes}
    return replace(data, classes=classes, descriptions=described, train=train, val=val, test=test)


def with_outsiders(data: Data, outsiders: ImageSet) -> Data:
    """Pictures that the data already holds are not from outside."""
    held = np.concatenate([own.digests for own in (data.train, data.val, data.test)])
    new = outsiders.subset(~np.isin(outsiders.digests, held))
    return replace(data, train=ImageSet.join([data.train, new.with_labels(np.full(len(new), OUTSIDE))]))


def _beyond(members: np.ndarray, count: int, *seed: int) -> np.ndarray:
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
    have = np.array([len(own) for own in members])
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
    return np.concatenate([_beyond(own, counts[c], seed, c, _POOL) for c, own in enumerate(members)])


def surplus_for_share(
    truth: np.ndarray, hidden: np.ndarray, share: float, seed: int, keep_inside: bool
) -> np.ndarray:
    """The fewest `hidden` images to drop, so that `share` of the rest are from outside."""
    inside, outside = (np.flatnonzero(hidden & own) for own in (truth != OUTSIDE, truth == OUTSIDE))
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
    rng, given = np.random.default_rng([seed, 0, _NOISE]), np.flatnonzero(labels >= 0)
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
    order, third = [classes[c] for c in np.argsort(-counts, kind="stable")], max(1, len(classes) // 3)
    return dict(zip(THIRDS, (order[:third], order[third:-third], order[-third:]), strict=True))
