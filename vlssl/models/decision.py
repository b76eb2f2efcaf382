"""How thresholds turn probabilities into an answer. It needs only NumPy, since an export carries a copy.

A recall threshold claims every image whose probability of its class reaches it. A precision threshold accepts
an image if its class is the likeliest and reaches it, and lets no other image have that class. An image is
marked for review if two classes want it, or if the class that it would get does not accept it. So once the
marked images have been reviewed, each threshold keeps its promise whatever the others are.
"""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np


def decide(
    probabilities: np.ndarray, classes: Sequence[str], rules: Iterable[Mapping[str, Any]]
) -> tuple[np.ndarray, np.ndarray]:
    """Each image's class index (images,), and a mask of the images to review, which keep their likeliest.

    Args:
        probabilities: (images, classes).
        classes: Their names.
        rules: Each has the `name` of a class, a `measure` of "precision" or "recall", and a `threshold`.
            A threshold of None has lapsed, and sends every image that could break its promise to review.
    """
    likeliest = probabilities.argmax(1)
    is_wanted = np.zeros(probabilities.shape, bool)
    is_allowed = np.ones(probabilities.shape, bool)
    for rule in rules:
        column, threshold = classes.index(rule["name"]), rule["threshold"]
        reaches = probabilities[:, column] >= (np.inf if threshold is None else threshold)
        if rule["measure"] == "precision":
            reaches &= likeliest == column
            is_allowed[:, column] &= reaches
        elif threshold is None:
            is_allowed[:, np.arange(len(classes)) != column] = False
        is_wanted[:, column] |= reaches
    answers = np.where(is_wanted.any(1), is_wanted.argmax(1), likeliest)
    needs_review = (is_wanted.sum(1) > 1) | ~is_allowed[np.arange(len(answers)), answers]
    return np.where(needs_review, likeliest, answers), needs_review
