"""Whether a model's confidence matches its accuracy, on images that played no part in making it."""

from collections.abc import Sequence

import numpy as np

from vlssl.storage.stored import Stored

IMAGES_PER_BIN = 100  # in a smaller bin, chance alone would often exceed `MAX_ERROR`
MAX_BINS = 10
MAX_ERROR = 0.05  # the expected calibration error up to which a model is called calibrated
# A rare class hardly moves that error. So the model also fails if its mean confidence in some class differs
# from that class's precision by more than this, and by more than this many standard errors.
MAX_CLASS_GAP = 0.1
MAX_CLASS_Z = 3.0


class MiscalibratedClass(Stored):
    """The mean confidence and the precision of the answers that name one class."""

    name: str
    confidence: float
    precision: float


class CalibrationCheck(Stored):
    """A comparison of confidence with accuracy.

    Attributes:
        images: How many were compared.
        error: The expected calibration error, over bins of equal mass.
        worst_class: The class whose confidence is furthest off, if any is clearly off.
        passed: None if the images are too few to pass, and show no clear fault.
    """

    images: int
    error: float
    worst_class: MiscalibratedClass | None
    passed: bool | None

    def describe(self, kind: str = "") -> str:
        """The result as a phrase. `kind` is a word for the images, such as "test"."""
        images = " ".join(filter(None, [f"{self.images:,}", kind, "image" if self.images == 1 else "images"]))
        if self.passed is None:
            return f"not checked, since that takes {IMAGES_PER_BIN} images and there were {images}"
        if worst := self.worst_class:
            return (
                f"not calibrated: on {images}, the answer {worst.name} had a mean confidence of "
                f"{worst.confidence:.0%} and a precision of {worst.precision:.0%}"
            )
        result = "calibrated" if self.passed else "not calibrated"
        return f"{result}: on {images}, it was {100 * self.error:.1f} points from the accuracy on average"


def calibration_error(confidence: np.ndarray, is_right: np.ndarray, n_bins: int) -> float:
    """The expected calibration error over bins of equal mass. Both arrays are (images,)."""
    # Equal confidences share a bin. Otherwise the order of the images, often by class, would sort them.
    rank = np.searchsorted(np.sort(confidence), confidence)
    gaps = np.bincount(rank * n_bins // len(rank), confidence - is_right)
    return float(np.abs(gaps).sum() / len(rank))


def check_calibration(
    confidence: np.ndarray, predicted: np.ndarray, labels: np.ndarray, classes: Sequence[str]
) -> CalibrationCheck:
    """Each array is (images,), and `confidence` is the probability of the `predicted` class."""
    confidence, is_right = confidence.astype(np.float64), predicted == labels
    error = calibration_error(confidence, is_right, int(np.clip(len(labels) // IMAGES_PER_BIN, 1, MAX_BINS)))
    worst_class = _worst_class(confidence, predicted, is_right, classes)
    passed: bool | None = error <= MAX_ERROR and worst_class is None
    if len(labels) < IMAGES_PER_BIN and worst_class is None:
        passed = None
    return CalibrationCheck(images=len(labels), error=round(error, 4), worst_class=worst_class, passed=passed)


def _worst_class(
    confidence: np.ndarray, predicted: np.ndarray, is_right: np.ndarray, classes: Sequence[str]
) -> MiscalibratedClass | None:
    answers = np.maximum(np.bincount(predicted), 1)
    expected, hits = np.bincount(predicted, confidence), np.bincount(predicted, is_right)
    # The added 1 keeps a single confident mistake, or a wrong label, from failing the model.
    deviation = np.sqrt(np.bincount(predicted, confidence * (1 - confidence)) + 1)
    excess = np.abs(expected - hits)
    gaps = np.where(excess > MAX_CLASS_Z * deviation, excess / answers, 0)
    worst = int(gaps.argmax())
    if gaps[worst] <= MAX_CLASS_GAP:
        return None
    return MiscalibratedClass(
        name=classes[worst],
        confidence=round(expected[worst] / answers[worst], 4),
        precision=hits[worst] / answers[worst],
    )
