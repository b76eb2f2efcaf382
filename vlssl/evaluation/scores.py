"""How good a set of predictions is."""

import base64
from collections import Counter
from collections.abc import Sequence

import numpy as np
from pydantic import Field

from vlssl.storage.stored import Stored

_BASE64 = "^([A-Za-z0-9+/]{4})*([A-Za-z0-9+/]{2}==|[A-Za-z0-9+/]{3}=)?$"


class Scores(Stored):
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
        correct=base64.b64encode(np.packbits(right).tobytes()).decode(),
    )
