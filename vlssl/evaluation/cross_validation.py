"""What cross-validated predictions say of a model's accuracy, and of whether a rival beats it."""

from dataclasses import dataclass

import numpy as np

from vlssl.evaluation.intervals import wilson

DESIGN_EFFECT = 1.3  # inflates the variance: the folds share most of their labels, so their errors correlate
MIN_BATCH = 100  # the interval is for a batch of this many new images, or of as many as were held out if more


@dataclass(frozen=True)
class HeldOutPredictions:
    """Predicted classes for labelled images, each from a model that never saw the image's group.

    Attributes:
        indices: (held out,), the images' places in the training set.
        labels: (held out,), their true classes.
        predictions: (held out,), the model's answers.
        names_only: The zero-shot baseline's answers, if the classes have meaningful names.
        labels_only: The supervised baseline's answers.
        groups: (held out,). Errors within a group are not taken to be independent.
        class_prior: (classes,), the classes' shares of all images, which may differ from those of the labels.
        logits: (held out, classes), the model's, as they would be if the classes were equally common.
        folds: (held out,), the number of each image's fold.
    """

    indices: np.ndarray
    labels: np.ndarray
    predictions: np.ndarray
    names_only: np.ndarray | None
    labels_only: np.ndarray
    groups: np.ndarray | None = None
    class_prior: np.ndarray | None = None
    logits: np.ndarray | None = None
    folds: np.ndarray | None = None

    @property
    def accuracy(self) -> float:
        return float(np.mean(self.predictions == self.labels))

    @property
    def interval(self) -> tuple[float, float]:
        """A 95% prediction interval for the accuracy on a batch of new images.

        It holds whether their classes mix as the labels' do or as the pool's.
        """
        weightings = [np.ones(len(self.labels))]
        if self.class_prior is not None:
            weightings.append(self.class_prior[self.labels] / np.bincount(self.labels)[self.labels])
        intervals = [self._weighted_interval(weights / weights.sum()) for weights in weightings]
        return min(low for low, _ in intervals), max(high for _, high in intervals)

    def _weighted_interval(self, weights: np.ndarray) -> tuple[float, float]:
        """Wilson's interval at the effective sample size, which is the inverse of a relative variance.

        A group counts as one image, or as more to the extent that its images' errors differ. The new batch's
        accuracy varies by chance too, so its variance is added to that of the estimate.
        """
        right = self.predictions == self.labels
        accuracy = min(1.0, float(weights @ right))
        if_independent = weights @ weights
        variance = self._sum_of_squared_group_sums(weights)  # if each group were right or wrong as one
        if 1e-9 < accuracy < 1 - 1e-9:
            residuals = weights * (right - accuracy)
            observed = self._sum_of_squared_group_sums(residuals) / (accuracy * (1 - accuracy))
            variance = np.clip((observed + variance) / 2, if_independent, variance)
        variance *= DESIGN_EFFECT
        sample_size = 1 / (variance + 1 / max(MIN_BATCH, len(self.labels)))
        low, _ = wilson(accuracy, sample_size)
        # The folds learn from fewer labels than the model, so the top is that of one more right answer.
        _, high = wilson(min(1.0, accuracy + variance), sample_size)
        return low, high

    def _sum_of_squared_group_sums(self, values: np.ndarray) -> float:
        if self.groups is not None:
            values = np.bincount(np.unique(self.groups, return_inverse=True)[1], values)
        return float(values @ values)

    def lead(self, rival: np.ndarray) -> float:
        """By how many standard errors the `rival` predictions are right more often (McNemar's test)."""
        gains = (rival == self.labels).astype(float) - (self.predictions == self.labels)
        return float(gains.sum() / max(self._sum_of_squared_group_sums(gains), 1) ** 0.5)
