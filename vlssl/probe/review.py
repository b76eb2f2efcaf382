"""Finding labels that look wrong, and images that belong to no class."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import softmax

from vlssl.probe.solver import held_out_logits
from vlssl.probe.space import Space, nearest


class Suspect(NamedTuple):
    """A labelled image, the class that it seems to be, and a score from 0 to 1 that its label is wrong."""

    index: int  # type: ignore[assignment]
    likelier_class: int
    score: float


def suspect_labels(
    features: Sequence[np.ndarray],
    labels: np.ndarray,
    n_classes: int,
    text: Sequence[np.ndarray | None],
    *,
    seed: int = 0,
) -> list[Suspect]:
    """The labels worth a second look, the most doubtful first."""
    rows, logits = held_out_logits(Space(features, n_classes, text), labels, seed)
    p = softmax(logits, 1)
    own = p[np.arange(len(rows)), labels[rows]]
    wrong = 0.1 * (1 - own) / max(n_classes - 1, 1)
    score = wrong / (wrong + 0.9 * own)
    return [
        Suspect(int(rows[i]), int(p[i].argmax()), float(score[i]))
        for i in np.argsort(-score)
        if score[i] > 0.2
    ]


def outsider_scores(
    features: Sequence[np.ndarray],
    labels: np.ndarray,
    probabilities: np.ndarray,
    text: Sequence[np.ndarray | None],
) -> np.ndarray:
    """For each image, a score that is higher the less it seems to belong to any class."""
    space = Space(features, probabilities.shape[1], text)
    if not (labels >= 0).any():
        return -space.scores.max(1)
    return -nearest(space.points, space.points[labels >= 0], 1)[0][:, 0]
