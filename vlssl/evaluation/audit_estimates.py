"""A batch's accuracy, precision, recall and class counts, from a sample that is stratified by prediction.

Each figure is a total over the batch, or a ratio of totals. A total is estimated by prediction-powered
inference (Angelopoulos et al., 2023): the model's own total, plus the sample's weighted sum of the truth
minus the prediction. That is unbiased whatever the model predicts.

The paper's normal interval has no width if the sample shows no error. Here, as in a Clopper-Pearson interval,
each bound allows for one more image that counts against it, in whichever stratum that matters most, and for
the skew of small counts. Only the images outside the sample are uncertain, so labelling all gives the truth.
The randomness is the draw's alone, so the intervals hold however the images of a batch depend on each other.

Every function takes any leading dimensions, so that many audits can be simulated at once.
"""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from vlssl.evaluation.intervals import Z_95

UNKNOWN = -1  # the label of a sampled image that has no answer
_LARGEST_SKEW = 2.5  # beyond this, the approximation of a gamma distribution's quantile fails


def is_known(labels: np.ndarray) -> np.ndarray:
    """A mask (images,) of those with an answer, from labels (images,) or from rows (images, classes)."""
    return (labels if labels.ndim == 1 else labels[:, 0]) != UNKNOWN


class Bounds(NamedTuple):
    """An estimate with its 95% interval. `value` is NaN if there is nothing to estimate it from."""

    value: np.ndarray
    low: np.ndarray
    high: np.ndarray

    @property
    def width(self) -> np.ndarray:
        return self.high - self.low


class Total(NamedTuple):
    """An estimated number of images, with its 95% interval."""

    value: np.ndarray
    low: np.ndarray
    high: np.ndarray
    least: np.ndarray  # the estimate if no unknown image counts
    most: np.ndarray  # the estimate if every unknown image counts

    def share_of(self, whole: np.ndarray) -> Bounds:
        """A share of nothing is NaN."""
        return Bounds(*(_divide(part, whole, np.nan) for part in (self.value, self.low, self.high)))

    def share_beside(self, rest: "Total") -> Bounds:
        """Its share of the sum of both totals, which must be independent."""
        value = _divide(self.value, self.value + rest.value, np.nan)
        return Bounds(value, _lowest_share(self, rest), 1 - _lowest_share(rest, self))


@dataclass(frozen=True)
class Tally:
    """What an audit's sample shows. Stratum c holds the images that were predicted to be of class c.

    Attributes:
        sizes: (..., classes), the number of images of the batch in each stratum.
        confusion: (..., classes, classes), the number of answered images by stratum and true class.
        unknown: (..., classes), the number of sampled images without an answer in each stratum. They need
            not be like the others, so each bound takes them to count against it.
    """

    sizes: np.ndarray
    confusion: np.ndarray
    unknown: np.ndarray

    @classmethod
    def of(cls, guesses: np.ndarray, labels: np.ndarray, n_classes: int) -> Self:
        """From the batch's `guesses` (images,) in their sampling order, and the `labels` of the first few."""
        sampled, has_answer = guesses[: len(labels)], is_known(labels)
        pairs = sampled[has_answer] * n_classes + labels[has_answer]
        return cls(
            np.bincount(guesses, minlength=n_classes),
            np.bincount(pairs, minlength=n_classes**2).reshape(n_classes, n_classes),
            np.bincount(sampled[~has_answer], minlength=n_classes),
        )

    @property
    def answered(self) -> np.ndarray:
        return self.confusion.sum(-1)

    @property
    def correct(self) -> np.ndarray:
        return np.diagonal(self.confusion, axis1=-2, axis2=-1)

    @property
    def n_predicted(self) -> np.ndarray:
        """(..., classes), the images of the batch that were given each class."""
        return self.sizes

    @property
    def n_checked(self) -> np.ndarray:
        """(..., classes), those of them that have an answer."""
        return self.answered

    def expected(self, guesses: np.ndarray) -> "Tally":
        """The tally of a larger sample with these `guesses`, if the further answers are like those so far."""
        n_classes, n_answered = len(self.sizes), self.answered.sum()
        # Take a stratum without answers to be like the others, and a flawless sample to hide half an error.
        error_rate = (n_answered - self.correct.sum() + 0.5) / (n_answered + 1)
        typical = np.where(np.eye(n_classes, dtype=bool), 1 - error_rate, error_rate / (n_classes - 1))
        rates = (self.confusion + typical) / (self.answered + 1)[:, None]
        answered, skipped = further_images(
            np.bincount(guesses, minlength=n_classes), self.answered, self.unknown
        )
        return Tally(self.sizes, self.confusion + answered[:, None] * rates, self.unknown + skipped)

    def accuracy(self) -> Bounds:
        """The share (...,) of the batch that is predicted rightly."""
        total = estimate_total(self.sizes, self.answered, self.correct, self.unknown, np.ones(1))
        return total.share_of(self.sizes.sum(-1))

    def counts(self) -> Bounds:
        """The number (..., classes) of images of each class in the batch."""
        total = self._class_totals(np.ones(1))
        return Bounds(total.value, total.low, total.high)

    def precision(self) -> Bounds:
        """(..., classes), NaN for a class that is never predicted."""
        return self._true_positives().share_of(self.sizes)

    def recall(self) -> Bounds:
        """(..., classes). The hits and the misses lie in different strata, and so are independent."""
        return self._true_positives().share_beside(self._class_totals(1 - np.eye(self.sizes.shape[-1])))

    def _true_positives(self) -> Total:
        by_class = (array[..., None] for array in (self.sizes, self.answered, self.correct, self.unknown))
        sizes, answered, correct, unknown = by_class
        return estimate_total(sizes, answered, correct, unknown, np.ones(1))

    def _class_totals(self, is_included: np.ndarray) -> Total:
        """Each class's images in the strata that the mask `is_included` (classes, strata) names for it."""
        sizes, answered, unknown = (
            array[..., None, :] * is_included for array in (self.sizes, self.answered, self.unknown)
        )
        found = np.swapaxes(self.confusion, -1, -2) * is_included
        return estimate_total(sizes, answered, found, unknown, np.eye(self.sizes.shape[-1]))


def further_images(
    sampled: np.ndarray, answered: np.ndarray, unknown: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """How many more images of each stratum will be answered, and how many skipped, once it has `sampled`."""
    further = np.maximum(sampled - answered - unknown, 0)
    skipped = further * unknown.sum() / (answered.sum() + unknown.sum())
    return further - skipped, skipped


def estimate_total(
    sizes: np.ndarray, answered: np.ndarray, found: np.ndarray, unknown: np.ndarray, predicted: np.ndarray
) -> Total:
    """The number (...,) of images in a batch that have some property. All arguments are (..., strata).

    Args:
        sizes: The images in each stratum.
        answered: The sampled images that have an answer.
        found: Those of them that have the property.
        unknown: The sampled images that have no answer.
        predicted: 1 where the model says that a stratum's images have the property, and otherwise 0.
    """
    rectifier = _divide(found - predicted * answered, answered, 0)
    value = (sizes * (predicted + rectifier)).sum(-1)
    sampled = answered + unknown
    high = _upper_bound(sizes, sampled, found + unknown, predicted)
    low = sizes.sum(-1) - _upper_bound(sizes, sampled, sampled - found, 1 - predicted)
    least = (sizes * _divide(found, sampled, 0)).sum(-1)
    most = (sizes * _divide(found + unknown, sampled, 1)).sum(-1)
    low, high = np.minimum(low, np.minimum(least, value)), np.maximum(high, np.maximum(most, value))
    return Total(value, low, high, least, most)


def _upper_bound(
    sizes: np.ndarray, sampled: np.ndarray, found: np.ndarray, predicted: np.ndarray
) -> np.ndarray:
    """The one-sided 97.5% bound of a total. Any image of a stratum that has no sample may count."""
    unseen = (sizes - sampled).astype(float)
    rate = _divide(found, sampled, 1)
    weight = _divide(sizes, sampled, 1)

    # The mean, variance and third cumulant of each stratum's unseen total. The variance is the usual unbiased
    # one, and for a single sampled image it is the squared error of the prediction.
    is_single = sampled < 2
    spread = np.where(is_single, (rate - predicted) ** 2, _divide(found * (sampled - found), sampled - 1, 0))
    variance = spread * weight * (weight - 1)
    asymmetry = np.where(is_single, rate - predicted, 1 - 2 * rate)
    plain = (unseen * rate, variance, variance * (2 * weight - 1) * asymmetry)

    # The same if the stratum's sample had one more image with the property. This beta-binomial distribution
    # gives the exact hypergeometric bound of a single stratum.
    n = sampled + 1
    raised = (found + 1) / n
    variance = unseen * raised * (1 - raised) * (n + unseen) / (n + 1)
    cautious = (unseen * raised, variance, variance * (1 - 2 * raised) * (n + 2 * unseen) / (n + 2))

    cumulants = [
        usual.sum(-1, keepdims=True) - usual + changed for usual, changed in zip(plain, cautious, strict=True)
    ]
    bounds = np.maximum(_upper_quantile(*cumulants), 0)
    most_unseen = np.maximum(bounds.max(-1), _upper_quantile(*(usual.sum(-1) for usual in plain)))
    return found.sum(-1) + np.minimum(np.round(most_unseen), unseen.sum(-1))


def _upper_quantile(mean: np.ndarray, variance: np.ndarray, third_cumulant: np.ndarray) -> np.ndarray:
    """The 97.5% quantile of the shifted gamma distribution with these cumulants, by Wilson and Hilferty."""
    deviation = np.sqrt(np.maximum(variance, 0))
    skew = np.clip(_divide(third_cumulant, deviation**3, 0), -_LARGEST_SKEW, _LARGEST_SKEW)
    step = Z_95 / 6 - skew / 36
    return mean + deviation * 2 * step * (3 + 3 * skew * step + (skew * step) ** 2)


def _lowest_share(part: Total, rest: Total) -> np.ndarray:
    """The lower bound of part / (part + rest), from the bounds of two independent totals.

    It is the method of variance estimates recovery: the smallest odds r at which the interval of
    part - r * rest reaches zero, with the distances to the two bounds added in quadrature. Small totals
    often lie at both bounds at once, so each distance has a continuity correction of half an image.
    """
    low, high = np.maximum(part.low - 0.5, 0), rest.high + 0.5
    product = part.least * rest.most
    part_term, rest_term = low * (2 * part.least - low), high * (2 * rest.most - high)
    root = np.sqrt(np.maximum(product**2 - part_term * rest_term, 0))
    at_both_bounds = _divide(part.low, part.low + rest.high, 0)
    return np.maximum(_divide(part_term, part_term + product + root, 0), at_both_bounds)


def _divide(numerator: np.ndarray, denominator: np.ndarray, otherwise: float) -> np.ndarray:
    """The quotient, or `otherwise` where the denominator is not positive."""
    is_positive = denominator > 0
    return np.where(is_positive, numerator / np.where(is_positive, denominator, 1), otherwise)
