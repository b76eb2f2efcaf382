"""Metrics for several labels an image: how well the scores rank, and how good the decisions are."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from vlssl.evaluation.scores import Metrics


class RankingScores(Metrics):
    """Figures that need no thresholds. A class that no image has is left out of every figure by class."""

    images: int
    mean_average_precision: float
    average_precision: dict[str, float]
    counts: dict[str, int]

    def headline(self) -> dict[str, float]:
        return {"Mean average precision": self.mean_average_precision}

    def by_class(self) -> dict[str, float]:
        return self.average_precision

    def class_figures(self) -> dict[str, dict[str, float]]:
        return {"average precision": self.average_precision}

    def __str__(self) -> str:
        images = "1 image" if self.images == 1 else f"{self.images:,} images"
        return f"mean average precision {self.mean_average_precision:.1%} on {images}{self.qualification()}"


class MultiLabelScores(RankingScores):
    """A multi-label model's scores on labelled images, at its thresholds."""

    macro_f1: float
    micro_f1: float
    exact: float  # the share of images whose every class is decided rightly
    precision: dict[str, float]  # of the classes that were ever predicted
    recall: dict[str, float]

    def class_figures(self) -> dict[str, dict[str, float]]:
        return super().class_figures() | {"recall": self.recall, "precision": self.precision}

    def remark(self) -> str:
        return (
            f"At the model's thresholds, F1 is {self.macro_f1:.1%} in the mean over classes and "
            f"{self.micro_f1:.1%} over all labels, and {self.exact:.1%} of the images are wholly right."
        )


def average_precision(scores: np.ndarray, present: np.ndarray) -> np.ndarray:
    """Each class's average precision, or NaN if no image has it. Both arguments are (images, classes).

    This is scikit-learn's definition, in which tied scores count together. It is computed for all classes
    at once, because an interval needs it hundreds of times.
    """
    order = np.argsort(-scores, axis=0, kind="stable")
    ranked = np.take_along_axis(scores, order, 0)
    hits = np.take_along_axis(present, order, 0)
    ranks = np.arange(len(scores))[:, None]
    ends_a_tie = np.diff(ranked, axis=0, append=-np.inf) != 0
    end_of_tie = np.minimum.accumulate(np.where(ends_a_tie, ranks, len(scores) - 1)[::-1])[::-1]
    precision = np.take_along_axis(hits.cumsum(0) / (ranks + 1), end_of_tie, 0)
    return (precision * hits).sum(0) / np.where(hits.any(0), hits.sum(0), np.nan)


def _by_class(values: np.ndarray, mask: ArrayLike, classes: Sequence[str]) -> dict[str, Any]:
    return {classes[c]: values[c].item() for c in np.flatnonzero(mask).tolist()}


def ranking_scores(scores: np.ndarray, present: np.ndarray, classes: Sequence[str]) -> RankingScores:
    """Both arrays are (images, classes), and some image must have a class."""
    precisions = average_precision(scores, present)
    occurs = present.any(0)
    return RankingScores(
        images=len(present),
        mean_average_precision=precisions[occurs].mean(),
        average_precision=_by_class(precisions, occurs, classes),
        counts=_by_class(present.sum(0), occurs, classes),
    )


def multi_label_scores(
    scores: np.ndarray, chosen: np.ndarray, present: np.ndarray, classes: Sequence[str]
) -> MultiLabelScores:
    """All figures, from the scores, the decisions and the truth, each (images, classes)."""
    true_positives = (chosen & present).sum(0)
    predicted = chosen.sum(0)
    positives = present.sum(0)
    occurs = present.any(0)
    return MultiLabelScores(
        **ranking_scores(scores, present, classes).model_dump(exclude_unset=True),
        macro_f1=(2 * true_positives[occurs] / (predicted + positives)[occurs]).mean(),
        micro_f1=2 * true_positives.sum() / (predicted + positives).sum(),
        exact=(chosen == present).all(1).mean(),
        precision=_by_class(true_positives / np.maximum(predicted, 1), predicted > 0, classes),
        recall=_by_class(true_positives / np.maximum(positives, 1), occurs, classes),
    )
