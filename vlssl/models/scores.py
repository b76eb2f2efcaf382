"""How good a set of predictions is."""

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
    matrix = np.zeros((len(classes), len(classes)), np.int64)  # scikit-learn's takes seconds to import
    np.add.at(matrix, (labels, predicted), 1)
    recall = {classes[c]: matrix[c, c] / matrix[c].sum() for c in np.unique(labels)}
    mistakes = [(classes[a], classes[b], matrix[a, b]) for a, b in np.argwhere(matrix) if a != b]
    return Scores(
        images=len(labels),
        accuracy=matrix.trace() / len(labels),
        balanced_accuracy=float(np.mean(list(recall.values()))),
        recall=recall,
        counts={classes[c]: matrix[c].sum() for c in np.unique(labels)},
        confusions=sorted(mistakes, key=lambda mistake: -mistake[2]),
    )
