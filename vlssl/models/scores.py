"""How good a set of predictions is."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from vlssl.runtime.stored import Stored


class Scores(Stored):
    images: int
    accuracy: float
    balanced_accuracy: float
    recall: dict[str, float]  # of each class that is present
    counts: dict[str, int]
    confusions: list[tuple[str, str, int]]  # true class, predicted class and images, the commonest first

    def weakest(self, count: int = 5) -> list[str]:
        return sorted(self.recall, key=self.recall.__getitem__)[:count]

    def __str__(self) -> str:
        return (
            f"accuracy {self.accuracy:.1%}, balanced accuracy {self.balanced_accuracy:.1%}, "
            f"on {self.images:,} images"
        )


def scores(predicted: np.ndarray, labels: np.ndarray, classes: Sequence[str]) -> Scores:
    """`predicted` and `labels` hold a class number for each image. No class-by-class matrix is built."""
    predicted, labels = np.asarray(predicted), np.asarray(labels)
    right = predicted == labels
    totals = np.bincount(labels, minlength=len(classes))
    hits = np.bincount(labels[right], minlength=len(classes))
    present = np.flatnonzero(totals).tolist()
    recall = {classes[c]: hits[c] / totals[c] for c in present}
    mistakes = Counter(zip(labels[~right].tolist(), predicted[~right].tolist(), strict=True))
    commonest = sorted(mistakes, key=lambda pair: (-mistakes[pair], pair))
    return Scores(
        images=len(labels),
        accuracy=right.sum() / len(labels),
        balanced_accuracy=float(np.mean(list(recall.values()))),
        recall=recall,
        counts={classes[c]: totals[c] for c in present},
        confusions=[(classes[true], classes[guess], mistakes[true, guess]) for true, guess in commonest],
    )
