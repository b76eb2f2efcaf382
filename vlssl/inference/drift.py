"""Whether a batch of new images differs from those that a model learnt from.

Few images of another camera or place are flagged on their own, but their outsider scores are higher on
average. Those scores are 0 ± 1 on the training images, and about the same on new ones of that source.
"""

from collections import deque
from dataclasses import dataclass

RECENT_IMAGES = 200  # that `serve` reports on
MIN_IMAGES = 10  # with fewer, nothing is concluded
MAX_MEAN_SCORE = 0.6  # a batch differs if its mean score is above this by a standard error
MIN_SHIFTED_SHARE = 0.05  # of a batch, from which its images of a source without labels are worth a warning


@dataclass(frozen=True)
class Drift:
    """How some images compare with the training images.

    Attributes:
        images: How many were compared.
        mean_outsider_score: Which is near 0 for images like the training images.
        shifted: How many are like a source that `fit` found no labels for.
        differs: Whether the model's accuracy may not hold for them, or None if they are too few to tell.
    """

    images: int
    mean_outsider_score: float | None
    shifted: int
    differs: bool | None

    def warning(self) -> str | None:
        if not self.differs:
            return None
        if self.shifted >= MIN_SHIFTED_SHARE * self.images:
            cause = (
                f"Of these {self.images:,} images, {self.shifted:,} are like the source that the model's "
                "labels do not represent."
            )
        else:
            cause = (
                f"These {self.images:,} images differ from those that the model learnt from: their mean "
                f"outsider_score is {self.mean_outsider_score:.1f}, where about 0 is usual."
            )
        return (
            f"{cause} Its accuracy may be much lower here. Measure it with `vlssl audit`, or label some of "
            "them and fit again with the others as --unlabelled."
        )


class DriftMonitor:
    """Follows a stream of predictions: all of them, or only the last `window`."""

    def __init__(self, window: int | None = None) -> None:
        self._window = window
        self._recent: deque[tuple[float, bool]] = deque()
        self._images = self._shifted = 0
        self._total_score = 0.0

    def add(self, outsider_score: float | None, shifted: bool) -> None:
        """Take those fields of a prediction. An image that has no outsider score does not count."""
        if outsider_score is None:
            return
        self._count(outsider_score, shifted, 1)
        if self._window:
            self._recent.append((outsider_score, shifted))
            if len(self._recent) > self._window:
                self._count(*self._recent.popleft(), -1)

    def _count(self, score: float, shifted: bool, sign: int) -> None:
        self._images += sign
        self._shifted += sign * shifted
        self._total_score += sign * score

    def result(self) -> Drift:
        if not self._images:
            return Drift(0, None, 0, None)
        mean = self._total_score / self._images
        differs = None
        if self._images >= MIN_IMAGES:
            is_far = mean > MAX_MEAN_SCORE + self._images**-0.5
            differs = is_far or self._shifted >= MIN_SHIFTED_SHARE * self._images
        return Drift(self._images, round(mean, 2) + 0.0, self._shifted, differs)
