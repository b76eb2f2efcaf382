"""Metrics for one class an image, and what the metrics of every task have in common."""

import base64
from collections import Counter
from collections.abc import Sequence
from typing import Self

import numpy as np
from pydantic import Field, model_validator

from vlssl.evaluation.calibration_check import CalibrationCheck, check_calibration
from vlssl.storage.stored import Stored

_BASE64 = "^([A-Za-z0-9+/]{4})*([A-Za-z0-9+/]{2}==|[A-Za-z0-9+/]{3}=)?$"


class LeftOut(Stored):
    """The images that `evaluate` was given and did not score. Each counts under the first reason that fits.

    Attributes:
        labelled: The model learnt from these, or from copies of them, with a label.
        unlabelled: They were in its pool.
        same_group: They share a group, such as a patient, with one of those.
        outside_classes: They belong to none of the model's classes.
        overlap_checked: False if it is not fully known what the model learnt from.
        groups_checked: False if the images have groups, and those of the training images are not known.
    """

    labelled: int
    unlabelled: int
    same_group: int
    outside_classes: int
    overlap_checked: bool
    groups_checked: bool = True

    def total(self) -> int:
        return self.labelled + self.unlabelled + self.same_group + self.outside_classes

    def describe(self) -> str:
        """The counts that are not zero, as a list in words."""
        counts = {
            "that the model learnt from with a label": self.labelled,
            "that the model learnt from without a label": self.unlabelled,
            "in a group with one that the model learnt from": self.same_group,
            "of none of the classes": self.outside_classes,
        }
        phrases = []
        for text, count in counts.items():
            if count:
                phrases.append(f"{count:,} {'image' if count == 1 else 'images'} {text}")
        return ", ".join(phrases)


class Metrics(Stored):
    """What tables, cards and reports ask of a classifier's figures, whatever its task."""

    left_out: LeftOut | None = None  # set by `evaluate`, unless it checked all the images and scored them all

    def qualification(self) -> str:
        """What must follow the figures wherever they are printed."""
        if self.left_out is None:
            return ""
        parts = [f"{self.left_out.total():,} more left out"] if self.left_out.total() else []
        if not self.left_out.overlap_checked:
            parts.append("overlap with the training images could not be checked")
        if not self.left_out.groups_checked:
            parts.append("too high if their groups were in training, which could not be checked")
        return f" ({'; '.join(parts)})"

    def headline(self) -> dict[str, float]:
        """The main figures by their titles, the most important first."""
        raise NotImplementedError

    def by_class(self) -> dict[str, float]:
        """The figure by which each class that is present is judged."""
        raise NotImplementedError

    def class_figures(self) -> dict[str, dict[str, float]]:
        """Every figure by class, under its title. A class can lack a figure."""
        raise NotImplementedError

    def remark(self) -> str | None:
        """A sentence with the figures that the headline leaves out."""
        return None

    def weakest(self, count: int = 5) -> list[str]:
        """The classes with the lowest figures."""
        figures = self.by_class()
        return sorted(figures, key=figures.__getitem__)[:count]

    def describe_class(self, name: str) -> str:
        """A class's name, and its figures in brackets."""
        figures = self.class_figures().items()
        shown = [f"{title} {values[name]:.0%}" for title, values in figures if name in values]
        return f"{name} ({', '.join(shown)})"

    def describe_weakest(self) -> str:
        return f"Weakest classes: {', '.join(map(self.describe_class, self.weakest()))}."


class Scores(Metrics):
    """A single-label model's scores on labelled images. Every share is from 0 to 1."""

    images: int
    accuracy: float
    balanced_accuracy: float
    recall: dict[str, float]  # of each class that is present
    precision: dict[str, float] = Field(default_factory=dict)  # of each class that was ever predicted
    counts: dict[str, int]
    confusions: list[tuple[str, str, int]]  # true class, predicted class and images, the commonest first
    # Whether each image was classified rightly, as bits in Base64. It lets two models be paired by image.
    correct: str | None = Field(default=None, repr=False, pattern=_BASE64)
    calibration: CalibrationCheck | None = None

    @model_validator(mode="after")
    def _fill_precision(self) -> Self:
        """Earlier releases stored no precision. It stays unset, so their files are not rewritten."""
        if "precision" not in self.model_fields_set:
            self.precision.update(self._precision_from_confusions())
        return self

    def _precision_from_confusions(self) -> dict[str, float]:
        hits = {name: round(self.recall.get(name, 0) * count) for name, count in self.counts.items()}
        answers = Counter(hits)
        for _, predicted, images in self.confusions:
            answers[predicted] += images
        if answers.total() != self.images:  # some confusions are missing
            return {}
        return {name: hits.get(name, 0) / count for name, count in answers.items() if count}

    def outcomes(self) -> np.ndarray | None:
        """A boolean for each image, in their order, if those were kept."""
        bits = np.unpackbits(np.frombuffer(base64.b64decode(self.correct or ""), np.uint8))
        return bits[: self.images].astype(bool) if len(bits) >= self.images else None

    def headline(self) -> dict[str, float]:
        return {"Accuracy": self.accuracy, "Balanced accuracy": self.balanced_accuracy}

    def by_class(self) -> dict[str, float]:
        """The lower of recall and precision, since a rare class can be found and yet be mostly wrong."""
        return {name: min(recall, self.precision.get(name, 1)) for name, recall in self.recall.items()}

    def class_figures(self) -> dict[str, dict[str, float]]:
        return {"recall": self.recall, "precision": self.precision}

    def __str__(self) -> str:
        return (
            f"accuracy {self.accuracy:.1%}, balanced accuracy {self.balanced_accuracy:.1%}, "
            f"on {self.images:,} images{self.qualification()}"
        )


def class_precisions(
    predicted: np.ndarray, labels: np.ndarray, n_classes: int, class_prior: np.ndarray | None = None
) -> np.ndarray:
    """Each class's precision (classes,), which is NaN if the class is never predicted.

    Precision depends on how the classes mix. With a `class_prior` (classes,), each image is weighted so
    that the true classes have those shares, as labels that were picked class by class do not.
    """
    weights = np.ones(len(labels))
    if class_prior is not None:
        weights = class_prior[labels] / np.bincount(labels)[labels]
    answers = np.bincount(predicted, weights, n_classes)
    hits = np.bincount(predicted, weights * (predicted == labels), n_classes)
    return hits / np.where(answers > 0, answers, np.nan)


def scores_of_probabilities(probabilities: np.ndarray, labels: np.ndarray, classes: Sequence[str]) -> Scores:
    """`scores` of the likeliest classes, with a check of their confidence."""
    predicted = probabilities.argmax(1)
    result = scores(predicted, labels, classes)
    result.calibration = check_calibration(probabilities.max(1), predicted, np.asarray(labels), classes)
    return result


def scores(
    predicted: np.ndarray, labels: np.ndarray, classes: Sequence[str], class_prior: np.ndarray | None = None
) -> Scores:
    """`predicted` and `labels` hold a class number for each image. No class-by-class matrix is built.

    `class_prior` changes only the precision. See `class_precisions`.
    """
    predicted, labels = np.asarray(predicted), np.asarray(labels)
    right = predicted == labels
    totals = np.bincount(labels, minlength=len(classes))
    hits = np.bincount(labels[right], minlength=len(classes))
    present = np.flatnonzero(totals).tolist()
    recall = {classes[c]: hits[c] / totals[c] for c in present}
    precisions = class_precisions(predicted, labels, len(classes), class_prior)
    mistakes = Counter(zip(labels[~right].tolist(), predicted[~right].tolist(), strict=True))
    commonest = sorted(mistakes, key=lambda pair: (-mistakes[pair], pair))
    return Scores(
        images=len(labels),
        accuracy=right.sum() / len(labels),
        balanced_accuracy=float(np.mean(list(recall.values()))),
        recall=recall,
        precision={classes[c]: precisions[c] for c in np.flatnonzero(~np.isnan(precisions)).tolist()},
        counts={classes[c]: totals[c] for c in present},
        confusions=[(classes[true], classes[guess], mistakes[true, guess]) for true, guess in commonest],
        correct=base64.b64encode(np.packbits(right).tobytes()).decode(),
    )
