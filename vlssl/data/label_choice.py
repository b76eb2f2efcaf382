"""The seeded choice of which images keep their label."""

import numpy as np

from vlssl.data.collection import some
from vlssl.data.corruptions import long_tail
from vlssl.runtime.errors import VlsslError


def choose_labels(
    labels: np.ndarray,
    classes: list[str],
    *,
    per_class: int | None,
    share: float | None,
    seed: int,
    digests: np.ndarray | None = None,
    imbalance: float = 1,
) -> np.ndarray:
    """Sorted indices of the images that keep their label: all labelled ones unless a budget is given.

    Each class has its own shuffle, so a larger budget with the same seed holds the smaller one.

    Args:
        labels: (images,), each image's class, or a negative number for none.
        classes: The names of the classes, for messages.
        per_class: How many labels each class keeps.
        share: Instead of that, the share of its labels that each class keeps, and at least one.
        seed: Of the shuffles.
        digests: (images,). With these, distinct pictures are shuffled, so copies do not change the choice.
        imbalance: The first class keeps `per_class`, and the last this many times fewer.
    """
    if per_class is not None and share is not None:
        raise VlsslError("Both a number of labels a class and a share of labels were given. Keep one.")
    if per_class is not None and per_class < 1:
        raise VlsslError(f"The number of labels a class must be at least 1, not {per_class}.")
    if share is not None and not 0 < share <= 1:
        raise VlsslError(f"The share of labels must be above 0 and at most 1, not {share}. 5% is 0.05.")
    if per_class is None and share in (None, 1):
        return np.flatnonzero(labels >= 0)

    members = [np.flatnonzero(labels == label) for label in range(len(classes))]
    counts = [per_class or 0] * len(classes)
    if per_class and imbalance != 1:
        counts = long_tail(min(per_class, 2**53), len(classes), imbalance).tolist()
    short = []
    for name, indices, count in zip(classes, members, counts, strict=True):
        if len(indices) < count:
            short.append(f"{name!r} has {len(indices)}")
    if short:
        raise VlsslError(
            f"{per_class} labels a class were asked for, but {some(short)}. "
            "Ask for fewer, or label more images."
        )
    chosen = [np.zeros(0, np.int64)]
    for label, indices in enumerate(members):
        distinct = indices if digests is None else indices[np.unique(digests[indices], return_index=True)[1]]
        count = counts[label] if share is None else max(1, int(share * len(distinct) + 0.5))
        shuffled = np.random.default_rng([seed, label]).permutation(distinct)
        chosen.append(np.concatenate([shuffled, np.setdiff1d(indices, distinct)])[:count])
    return np.sort(np.concatenate(chosen))
