"""How good a multi-label model's scores and decisions are, and what its summary says of them."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from pydantic import ValidationError

from vlssl.data.collection import counted
from vlssl.evaluation.summary import LABELS, MODEL, NAMES
from vlssl.storage.stored import Stored

KEY = "multi_label"  # of a summary
RESAMPLES = 300


class Ranking(Stored):
    """Needs no thresholds. A class that none of the images has is left out of every figure by class."""

    images: int
    mean_average_precision: float
    average_precision: dict[str, float]
    counts: dict[str, int]

    def weakest(self, count: int = 5) -> list[str]:
        return sorted(self.average_precision, key=self.average_precision.__getitem__)[:count]


class TagScores(Ranking):
    macro_f1: float
    micro_f1: float
    exact: float  # the share of images whose every class is decided rightly
    precision: dict[str, float]  # of the classes that were ever predicted
    recall: dict[str, float]

    def __str__(self) -> str:
        return f"mean average precision {self.mean_average_precision:.1%} on {counted(self.images, 'image')}"

    def decisions(self) -> str:
        return (
            f"At the model's thresholds, F1 is {self.macro_f1:.1%} in the mean over classes and "
            f"{self.micro_f1:.1%} over all labels, and {self.exact:.1%} of the images are wholly right."
        )


def average_precision(scores: np.ndarray, present: np.ndarray) -> np.ndarray:
    """For each column, the mean precision at its present rows, or NaN without any. Ties count together.

    This is scikit-learn's definition, for all classes at once: an interval needs it hundreds of times.
    """
    order = np.argsort(-scores, axis=0, kind="stable")
    ranked, hits = np.take_along_axis(scores, order, 0), np.take_along_axis(present, order, 0)
    places = np.arange(len(scores))[:, None]
    is_last = np.diff(ranked, axis=0, append=-np.inf) != 0
    ends = np.minimum.accumulate(np.where(is_last, places, len(scores) - 1)[::-1])[::-1]
    precision = np.take_along_axis(hits.cumsum(0) / (places + 1), ends, 0)
    return (precision * hits).sum(0) / np.where(hits.any(0), hits.sum(0), np.nan)


def interval(scores: np.ndarray, present: np.ndarray, groups: np.ndarray, seed: int) -> tuple[float, float]:
    """A 95% interval for the mean average precision, by drawing whole groups again.

    It is for the figure on as many new images, which varies as much again.
    """
    rng = np.random.default_rng(seed)
    members = np.unique(groups, return_inverse=True)[1]
    count = members.max() + 1
    means: list[float] = []
    while len(means) < RESAMPLES:
        rows = np.repeat(
            np.arange(len(scores)), np.bincount(rng.integers(count, size=count), None, count)[members]
        )
        if present[rows].any():
            means.append(np.nanmean(average_precision(scores[rows], present[rows])))
    middle, reach = np.nanmean(average_precision(scores, present)), 1.96 * 2**0.5 * np.std(means)
    return float(max(0, middle - reach)), float(min(1, middle + reach))


def _by_class(values: np.ndarray, mask: ArrayLike, classes: Sequence[str]) -> dict[str, Any]:
    return {classes[c]: values[c].item() for c in np.flatnonzero(mask).tolist()}


def ranking(scores: np.ndarray, present: np.ndarray, classes: Sequence[str]) -> Ranking:
    """Some image must have a class."""
    precisions, met = average_precision(scores, present), present.any(0)
    return Ranking(
        images=len(present),
        mean_average_precision=precisions[met].mean(),
        average_precision=_by_class(precisions, met, classes),
        counts=_by_class(present.sum(0), met, classes),
    )


def tag_scores(
    scores: np.ndarray, chosen: np.ndarray, present: np.ndarray, classes: Sequence[str]
) -> TagScores:
    right, said, true, met = (chosen & present).sum(0), chosen.sum(0), present.sum(0), present.any(0)
    return TagScores(
        **dict(ranking(scores, present, classes)),
        macro_f1=(2 * right[met] / (said + true)[met]).mean(),
        micro_f1=2 * right.sum() / (said + true).sum(),
        exact=(chosen == present).all(1).mean(),
        precision=_by_class(right / np.maximum(said, 1), said > 0, classes),
        recall=_by_class(right / np.maximum(true, 1), met, classes),
    )


class Measured(Stored):
    """The model and its baselines on the same images."""

    model: TagScores
    names_only: Ranking | None = None
    labels_only: Ranking | None = None
    interval: tuple[float, float] | None = None  # of a cross-validated mean average precision


class TagComparison(NamedTuple):
    key: str
    title: str
    own: TagScores
    results: dict[str, Ranking]


def tag_comparisons(info: Mapping[str, Any]) -> list[TagComparison]:
    """What a model's `info` holds, the most trustworthy first."""
    found = []
    for key, noun in (("test", "test"), ("val", "validation"), ("estimate", "labelled")):
        try:
            measured = Measured.model_validate(info[KEY][key])
        except (KeyError, TypeError, ValidationError):  # a user may keep anything in a model's `info`
            continue
        title = f"On {counted(measured.model.images, f'{noun} image')}"
        if measured.interval:
            title += ", by cross-validation (95% interval {:.0%} to {:.0%})".format(*measured.interval)
        results = {MODEL: measured.model, NAMES: measured.names_only, LABELS: measured.labels_only}
        found.append(TagComparison(key, title, measured.model, {n: own for n, own in results.items() if own}))
    return found
