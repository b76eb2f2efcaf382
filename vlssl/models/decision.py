"""How thresholds turn probabilities into an answer. It needs only NumPy, since an export carries a copy.

A recall threshold claims every image whose probability of its class reaches it. A precision threshold accepts
an image if its class is the likeliest and reaches it, and lets no other image have that class. An image is
marked for review if two classes want it, or if the class that it would get does not accept it. So once the
marked images have been reviewed, each threshold keeps its promise whatever the others are.
"""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

# Each has the `name` of a class, a `measure` of "precision" or "recall", and a `threshold`. A threshold of
# None has lapsed, and sends every image that could break its promise to review.
Rules = Iterable[Mapping[str, Any]]


class Limits(NamedTuple):
    """Rules as arrays (classes,). A threshold that is absent or has lapsed is infinite."""

    claims_from: np.ndarray  # the recall thresholds
    accepts_from: np.ndarray  # the precision thresholds
    accepts_any: np.ndarray  # whether the class has no target precision
    may_miss: np.ndarray  # whether its recall threshold has lapsed

    @classmethod
    def of(cls, classes: Sequence[str], rules: Rules) -> "Limits":
        count = len(classes)
        claims_from, accepts_from = np.full((2, count), np.inf)
        accepts_any, may_miss = np.ones(count, bool), np.zeros(count, bool)
        for rule in rules:
            column, has_lapsed = classes.index(rule["name"]), rule["threshold"] is None
            threshold = np.inf if has_lapsed else rule["threshold"]
            if rule["measure"] == "precision":
                accepts_from[column], accepts_any[column] = threshold, False
            else:
                claims_from[column], may_miss[column] = threshold, has_lapsed
        return cls(claims_from, accepts_from, accepts_any, may_miss)

    @property
    def may_hide_another(self) -> np.ndarray:
        """Whether the recall threshold of some other class has lapsed."""
        return self.may_miss.sum() > self.may_miss


def decide(probabilities: np.ndarray, classes: Sequence[str], rules: Rules) -> tuple[np.ndarray, np.ndarray]:
    """Each image's class index (images,), and a mask of the images to review, which keep their likeliest."""
    limits, likeliest = Limits.of(classes, rules), probabilities.argmax(1)
    is_accepted = (likeliest[:, None] == np.arange(len(classes))) & (probabilities >= limits.accepts_from)
    is_wanted = is_accepted | (probabilities >= limits.claims_from)
    is_allowed = (is_accepted | limits.accepts_any) & ~limits.may_hide_another
    answers = np.where(is_wanted.any(1), is_wanted.argmax(1), likeliest)
    needs_review = (is_wanted.sum(1) > 1) | ~is_allowed[np.arange(len(answers)), answers]
    return np.where(needs_review, likeliest, answers), needs_review


def decide_label_sets(
    probabilities: np.ndarray, classes: Sequence[str], rules: Rules, own_thresholds: Sequence[float]
) -> tuple[np.ndarray, np.ndarray]:
    """`decide` for a multi-label model, whose answers are a mask (images, classes).

    Each class is decided apart, and counts as the likeliest where it reaches the model's own threshold.
    """
    limits, is_likely = Limits.of(classes, rules), probabilities >= np.array(own_thresholds)
    is_accepted = is_likely & (probabilities >= limits.accepts_from)
    is_wanted = is_likely | (probabilities >= limits.claims_from)
    is_undecided = np.where(is_wanted, ~(is_accepted | limits.accepts_any), limits.may_miss)
    needs_review = np.asarray(is_undecided.any(1))
    return np.where(needs_review[:, None], is_likely, is_wanted), needs_review
