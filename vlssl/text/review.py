"""A bank beside the figures by which to judge it: nearest names, and agreement with the images."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np

from vlssl.text.bank import Bank, centred
from vlssl.text.geometry import cosine_matrix, nearest_classes, pair_cosines, rank_correlation

NEAREST = 3  # names that are listed beside each class


class ClassMeans(NamedTuple):
    """How alike the classes look to an image encoder."""

    encoder: str
    n_images: int
    positions: np.ndarray  # (compared,), the classes that have labelled images
    cosines: np.ndarray  # (compared, compared), between their centred means


class BankScore(NamedTuple):
    """One row of the comparison. The rank correlations are with the class means, and None without any."""

    source: str  # the text model, or the file of vectors
    texts: str  # "names", "descriptions", or "vectors" for a file
    mean_cosine: float
    correlation: float | None
    centred_correlation: float | None


@dataclass(frozen=True, eq=False)
class ReviewedBank(Bank):
    """A text bank, as `vlssl.bank` returns it.

    Attributes:
        classes: The names, in the order of the rows.
        vectors: A tensor (classes, width), not normalised.
        texts: What was embedded for each class.
        settings: How the vectors were made.
        comparison: A row for each text model with names and with descriptions, and for each file of vectors.
        class_means: What they were compared with, or None if too few classes have labelled images.
    """

    comparison: list[BankScore] = field(default_factory=list)
    class_means: ClassMeans | None = None

    @cached_property
    def cosines(self) -> np.ndarray:
        """The cosine matrix, (classes, classes)."""
        return cosine_matrix(self.vectors)

    def nearest(self, count: int = NEAREST) -> dict[str, list[tuple[str, float]]]:
        """For each class, the nearest other classes with their cosines."""
        return {
            self.classes[row]: [(self.classes[other], float(self.cosines[row, other])) for other in others]
            for row, others in enumerate(nearest_classes(self.cosines, count))
        }


def compare(banks: Mapping[tuple[str, str], Bank], means: ClassMeans | None) -> list[BankScore]:
    """Score banks of the same classes, which are keyed by their source and their kind of texts."""
    scores = []
    for (source, texts), bank in banks.items():
        cosines = cosine_matrix(bank.vectors)
        plain = after_centring = None
        if means:
            compared = np.ix_(means.positions, means.positions)
            plain = rank_correlation(cosines[compared], means.cosines)
            after_centring = rank_correlation(cosine_matrix(centred(bank.vectors))[compared], means.cosines)
        scores.append(BankScore(source, texts, float(pair_cosines(cosines).mean()), plain, after_centring))
    return scores
