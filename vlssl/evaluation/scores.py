"""Metrics for one class an image, and what the metrics of every task have in common."""

import base64
from collections import Counter
from collections.abc import Sequence

import numpy as np
from pydantic import Field

from vlssl.storage.stored import Stored

_BASE64 = "^([A-Za-z0-9+/]{4})*([A-Za-z0-9+/]{2}==|[A-Za-z0-9+/]{3}=)?$"


class Metrics(Stored):
    """What tables, cards and reports ask of a classifier's figures, whatever its task."""

    def headline(self) -> dict[str, float]:
        """The main figures by their titles, the most important first."""
        raise NotImplementedError

    def by_class(self) -> dict[str, float]:
        """The main figure of each class that is present."""
        raise NotImplementedError

    def remark(self) -> str | None:
        """A sentence with the figures that the headline leaves out."""
        return None

    def weakest(self, count: int = 5) -> list[str]:
        """The classes with the lowest figures."""
        figures = self.by_class()
        return sorted(figures, key=figures.__getitem__)[:count]


class Scores(Metrics):
    images: int
    accuracy: float
    balanced_accuracy: float
    recall: dict[str, float]  # of each class that is present
    counts: dict[str, int]
    confusions: list[tuple[str, str, int]]  # true class, predicted class and images, the commonest first
    # Whether each image was classified rightly, as bits in Base64. It lets two models be paired by image.
    correct: str | None = Field(default=None, repr=False, pattern=_BASE64)

    def outcomes(self) -> np.ndarray | None:
        """A boolean for each image, in their order, if those were kept."""
        bits = np.unpackbits(np.frombuffer(base64.b64decode(self.correct or ""), np.uint8))
        return bits[: self.images].astype(bool) if len(bits) >= self.images else None

    def headline(self) -> dict[str, float]:
        return {"Accuracy": self.accuracy, "Balanced accuracy": self.balanced_accuracy}

    def by_class(self) -> dict[str, float]:
        return self.recall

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
        correct=base64.b64encode(np.packbits(right).tobytes()).decode(),
    )
