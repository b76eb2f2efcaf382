"""How far a wrong class lies from the true one, by the cosines of a bank with one vector a class."""

from collections.abc import Sequence

import numpy as np

from vlssl.evaluation.scores import Scores


def nearness_ranks(truth: np.ndarray, wrong: np.ndarray, bank: np.ndarray) -> np.ndarray:
    """The rank of each `wrong` class among all the other classes, from 1 for the nearest to its `truth`.

    Classes that are equally near share the mean of their ranks. No class-by-class matrix is built.

    Args:
        truth: (mistakes,), class numbers.
        wrong: (mistakes,), each different from its truth.
        bank: (classes, width).
    """
    directions = bank / np.linalg.norm(bank, axis=1, keepdims=True).clip(1e-12)
    ranks = np.zeros(len(truth))
    for true in np.unique(truth):
        distances = -(directions @ directions[true])
        distances[true] = np.inf
        rows = truth == true
        nearest_first, own = np.sort(distances), distances[wrong[rows]]
        nearer, as_near = (np.searchsorted(nearest_first, own, side) for side in ("left", "right"))
        ranks[rows] = (nearer + 1 + as_near) / 2
    return ranks


def mistake_severity(scores: Scores, classes: Sequence[str], bank: np.ndarray) -> float | None:
    """The mean rank of the mistakes: 0 if all go to the nearest class, 1 to the farthest, 0.5 by chance.

    It is None without a mistake, or with only two classes. `bank` is (classes, width).
    """
    if not scores.confusions or len(classes) < 3:
        return None
    number = {name: number for number, name in enumerate(classes)}
    confusions = [(number[true], number[predicted], count) for true, predicted, count in scores.confusions]
    truth, wrong, counts = np.array(confusions).T
    mean_rank = np.average(nearness_ranks(truth, wrong, bank), weights=counts)
    return float((mean_rank - 1) / (len(classes) - 2))
