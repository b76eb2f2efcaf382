"""What held-out labels say of a model's accuracy, and of whether a baseline beats it."""

from dataclasses import dataclass

import numpy as np

Z = 1.959964
DESIGN_EFFECT = 1.3  # the folds share most of their labels, so their errors go together
CLEARLY = 1.3  # standard errors by which a baseline must lead, or chance would often choose it


@dataclass(frozen=True)
class Estimate:
    """Predicted classes for the labelled images at `indices`, each made without that image's group.

    `shares` are the classes' shares of all images, which need not be their shares of the labels.
    """

    indices: np.ndarray
    labels: np.ndarray
    predictions: np.ndarray
    names_only: np.ndarray | None
    labels_only: np.ndarray
    groups: np.ndarray | None = None
    shares: np.ndarray | None = None

    @property
    def accuracy(self) -> float:
        return float(np.mean(self.predictions == self.labels))

    @property
    def interval(self) -> tuple[float, float]:
        """A 95% interval for new images, whether their classes mix as the labels' do or as the pool's."""
        mixes = [np.ones(len(self.labels))]
        if self.shares is not None:
            mixes.append(self.shares[self.labels] / np.bincount(self.labels)[self.labels])
        lows, highs = zip(*(self._weighted(weights / weights.sum()) for weights in mixes), strict=True)
        return min(lows), max(highs)

    def _weighted(self, weights: np.ndarray) -> tuple[float, float]:
        """A group counts as one image, or as more to the extent that its images' errors differ."""
        right = self.predictions == self.labels
        accuracy = min(1.0, float(weights @ right))
        apart, together = weights @ weights, self._squares(weights)
        if 1e-9 < accuracy < 1 - 1e-9:
            seen = self._squares(weights * (right - accuracy)) / (accuracy * (1 - accuracy))
            together = np.clip((seen + together) / 2, apart, together)
        count = 1 / together / DESIGN_EFFECT
        # The folds learn from fewer labels than the model, so the top is that of one more right answer.
        return wilson(accuracy, count)[0], wilson(min(1.0, accuracy + 1 / count), count)[1]

    def _squares(self, values: np.ndarray) -> float:
        """The sum over the groups of each one's squared sum."""
        if self.groups is not None:
            values = np.bincount(np.unique(self.groups, return_inverse=True)[1], values)
        return float(values @ values)

    def lead(self, rival: np.ndarray | None) -> float:
        """By how many standard errors the `rival` predictions are right more often (McNemar's test)."""
        if rival is None:
            return 0.0
        gains = (rival == self.labels).astype(float) - (self.predictions == self.labels)
        return float(gains.sum() / max(self._squares(gains), 1) ** 0.5)


def wilson(share: float, count: float) -> tuple[float, float]:
    """Wilson's 95% interval. `count` need not be whole."""
    centre, reach = share + Z**2 / count / 2, Z * (share * (1 - share) / count + (Z / count / 2) ** 2) ** 0.5
    low, high = (float(np.clip((centre + sign * reach) / (1 + Z**2 / count), 0, 1)) for sign in (-1, 1))
    return low, high
