"""The figures of `audit_estimates` for a multi-label model, which decides each class on its own.

For each class, every stratum is parted into two cells: the images that were not given the class, and those
that were. A cell's sampled images are a simple random sample of it, so the cells serve as the strata.
One further row, after the classes, stands for the claim that all of an image's classes are right.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from vlssl.evaluation.audit_estimates import Bounds, Tally, Total, estimate_total, further_images, is_known
from vlssl.evaluation.audit_sample import N_RARITY_STRATA

_IS_PREDICTED = np.tile([0, 1], N_RARITY_STRATA)  # by cell


def cells_of(guesses: np.ndarray, strata: np.ndarray) -> np.ndarray:
    """Each image's cell (images, classes + 1), from the mask `guesses` (images, classes) and its stratum."""
    claims = np.column_stack([guesses, np.ones(len(guesses), bool)])
    return 2 * strata.astype(np.uint8)[:, None] + claims


def _count(cells: np.ndarray, mask: np.ndarray | bool = True) -> np.ndarray:
    """The images (classes + 1, cells) that a `mask` of the shape of `cells` leaves in each cell."""
    columns = zip(cells.T, np.broadcast_to(mask, cells.shape).T, strict=True)
    return np.stack([np.bincount(column[kept], minlength=len(_IS_PREDICTED)) for column, kept in columns])


@dataclass(frozen=True)
class LabelSetTally:
    """What an audit's sample shows. Each array counts images, and is (..., classes + 1, cells).

    Attributes:
        sizes: Those of the batch.
        answered: Those of the sample that have an answer.
        found: Those of them that truly have the class.
        unknown: Those of the sample that have no answer, which count against each bound.
    """

    sizes: np.ndarray
    answered: np.ndarray
    found: np.ndarray
    unknown: np.ndarray

    @classmethod
    def of(cls, cells: np.ndarray, labels: np.ndarray) -> Self:
        """From the batch's `cells_of` in their sampling order, and the `labels` of the first few images.

        A row of `labels` (images, classes) holds 0 or 1 for each class, or else `UNKNOWN` throughout.
        """
        sampled, has_answer = cells[: len(labels)], is_known(labels)[:, None]
        is_right = (labels == _IS_PREDICTED[sampled[:, :-1]]).all(1)
        is_found = np.column_stack([labels == 1, is_right])
        return cls(_count(cells), *(_count(sampled, mask) for mask in (has_answer, is_found, ~has_answer)))

    @property
    def n_predicted(self) -> np.ndarray:
        """(..., classes), the images of the batch that were given each class."""
        return self.sizes[..., :-1, :] @ _IS_PREDICTED

    @property
    def n_checked(self) -> np.ndarray:
        """(..., classes), those of them that have an answer."""
        return self.answered[..., :-1, :] @ _IS_PREDICTED

    def expected(self, cells: np.ndarray) -> "LabelSetTally":
        """The tally of a larger sample in these `cells`, if the further answers are like those so far."""
        # A cell without answers is taken to be like the others, and a flawless sample to hide half an error.
        errors = np.abs(self.found - _IS_PREDICTED * self.answered).sum(-1, keepdims=True)
        error_rate = (errors + 0.5) / (self.answered.sum(-1, keepdims=True) + 1)
        rates = (self.found + np.abs(_IS_PREDICTED - error_rate)) / (self.answered + 1)
        answered, skipped = further_images(_count(cells), self.answered, self.unknown)
        return LabelSetTally(
            self.sizes, self.answered + answered, self.found + answered * rates, self.unknown + skipped
        )

    def accuracy(self) -> Bounds:
        """The share (...,) of the batch that has exactly its predicted classes."""
        return self._total(-1).share_of(self.sizes[..., -1, :].sum(-1))

    def counts(self) -> Bounds:
        """The number (..., classes) of images of each class in the batch."""
        total = self._total(slice(-1))
        return Bounds(total.value, total.low, total.high)

    def precision(self) -> Bounds:
        """(..., classes), NaN for a class that is never predicted."""
        return self._total(slice(-1), _IS_PREDICTED).share_of(self.n_predicted)

    def recall(self) -> Bounds:
        """(..., classes). The hits and the misses lie in different cells, and so are independent."""
        return self._total(slice(-1), _IS_PREDICTED).share_beside(self._total(slice(-1), 1 - _IS_PREDICTED))

    def _total(self, rows: int | slice, is_included: np.ndarray | int = 1) -> Total:
        """The images that are truly of these rows' classes, in the cells that `is_included` names."""
        arrays = (self.sizes, self.answered, self.found, self.unknown)
        sizes, answered, found, unknown = (array[..., rows, :] * is_included for array in arrays)
        return estimate_total(sizes, answered, found, unknown, _IS_PREDICTED)


AnyTally = Tally | LabelSetTally
