"""A model's answer for an image, with the same fields in `predict`'s table, in JSON and in a DataFrame."""

import json
import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from vlssl.models.probe_head import OUTSIDER
from vlssl.readers.guesses import CONFIRMED, NOT_YET
from vlssl.runtime.errors import VlsslError

if TYPE_CHECKING:
    import pandas

OUTSIDER_COLUMNS = ("outsider", "outsider_score")
_TAG_COLUMNS = ("path", "label", "confidence", "guess", "error", CONFIRMED)


class NotFinite(VlsslError):
    """The model gave NaN in place of probabilities."""

    def __init__(self, image: str = "some images") -> None:
        super().__init__(
            f"The model's output for {image} is NaN, so its training diverged or its weights are damaged. "
            "Restore it from a copy, or train it again with a lower optimizer.lr."
        )


@dataclass(frozen=True)
class Prediction:
    """One image's result. If it could not be read, `label` and `confidence` are None and `error` says why.

    A multi-label model gives `labels`. `label` then joins them, and `confidence` is that of the whole answer.
    An `outsider` seems to be of no class. Its `label` is the likeliest class all the same.
    """

    path: str
    label: str | None
    confidence: float | None
    probabilities: np.ndarray | None = field(default=None, repr=False, compare=False)
    error: str | None = None
    classes: Sequence[str] = field(default=(), repr=False, compare=False, kw_only=True)
    labels: tuple[str, ...] | None = field(default=None, repr=False, kw_only=True)
    multi_label: bool = field(default=False, repr=False, kw_only=True)
    outsider_score: float | None = field(default=None, repr=False, compare=False, kw_only=True)
    flagging: bool = field(default=False, repr=False, compare=False, kw_only=True)  # whether its model can

    def __post_init__(self) -> None:
        if self.confidence is not None and math.isnan(self.confidence):
            raise NotFinite(self.path)

    @property
    def outsider(self) -> bool | None:
        """None from a model that cannot tell."""
        return None if self.outsider_score is None else self.outsider_score > OUTSIDER

    def to_dict(
        self, *, top_k: int = 1, min_confidence: float = 0.0, probabilities: bool = False
    ) -> dict[str, Any]:
        """Its row of `vlssl predict` as JSON values, with None for an empty cell.

        `probabilities` adds a dict of that name, from each class to its probability.
        """
        if not isinstance(top_k, int | np.integer) or top_k < 1 or not 0 <= min_confidence <= 1:
            raise VlsslError("top_k must be a whole number from 1, and min_confidence lie between 0 and 1.")
        top_k = min(top_k, len(self.classes))
        columns = tag_header(self.classes) if self.multi_label else header(top_k, self.flagging)
        cells = zip(columns, row(self, self.classes, top_k, min_confidence), strict=True)
        fields = {column: None if cell == "" else cell for column, cell in cells}
        if self.flagging:
            fields["outsider"] = self.outsider
        if self.multi_label:
            fields["labels"] = list(self.labels or ()) if fields["label"] else None
        if probabilities:
            own = self.probabilities
            fields["probabilities"] = (
                None if own is None else dict(zip(self.classes, own.tolist(), strict=True))
            )
        return fields


class Predictions(list[Prediction]):
    """A list of predictions. Both methods take the options of `Prediction.to_dict`."""

    def to_json(self, **options: Any) -> str:
        """What `vlssl serve` answers."""
        return json.dumps([own.to_dict(**options) for own in self])

    def to_frame(self, **options: Any) -> "pandas.DataFrame":
        """The table of `vlssl predict`. `probabilities` adds a column `probability_CLASS` for each class."""
        import pandas

        rows = [own.to_dict(**options) for own in self]
        for fields in rows:
            fields |= {
                f"probability_{name}": p for name, p in (fields.pop("probabilities", None) or {}).items()
            }
        frame = pandas.DataFrame(rows, columns=None if rows else header(1))
        return frame.astype({"outsider": "boolean"}) if "outsider" in frame else frame


def tag_header(classes: Sequence[str]) -> list[str]:
    """A multi-label model's table gives every class's score."""
    return [*_TAG_COLUMNS, *(f"probability_{name}" for name in classes)]


def is_tag_header(columns: Sequence[str]) -> bool:
    classes = [name.removeprefix("probability_") for name in columns[len(_TAG_COLUMNS) :]]
    return bool(classes) and list(columns) == tag_header(classes)


def tag_row(prediction: Prediction, min_confidence: float = 0) -> list[Any]:
    if prediction.probabilities is None or prediction.confidence is None:
        return [prediction.path, "", "", "", prediction.error, "", *[""] * len(prediction.classes)]
    confidence, *scores = (round(float(p), 4) for p in (prediction.confidence, *prediction.probabilities))
    label = prediction.label if confidence >= min_confidence else ""
    return [prediction.path, label, confidence, prediction.label, "", NOT_YET if label else "", *scores]


def outsider_cells(score: float | None) -> list[Any]:
    if score is None or np.isnan(score):
        return ["", ""]
    return ["yes" if score > OUTSIDER else "no", round(float(score), 2) + 0.0]


def header(top_k: int, flagging: bool = False) -> list[str]:
    runners_up = [f"{column}_{k}" for k in range(2, top_k + 1) for column in ("guess", "confidence")]
    return [
        "path",
        "label",
        "confidence",
        "guess",
        *runners_up,
        "error",
        CONFIRMED,
        *OUTSIDER_COLUMNS * flagging,
    ]


def row(prediction: Prediction, classes: Sequence[str], top_k: int, min_confidence: float) -> list[Any]:
    """The cells under `header(top_k)`. `label` is `guess`, or empty where that is too unsure."""
    if prediction.multi_label:
        return tag_row(prediction, min_confidence)
    flags = outsider_cells(prediction.outsider_score) * prediction.flagging
    if prediction.probabilities is None:
        return [prediction.path, *[""] * (2 * top_k + 1), prediction.error, "", *flags]
    best = (-prediction.probabilities).argsort(kind="stable")[:top_k]
    (guess, confidence), *others = [(classes[c], round(float(prediction.probabilities[c]), 4)) for c in best]
    label = guess if confidence >= min_confidence else ""
    runners_up = [cell for pair in others for cell in pair]
    return [prediction.path, label, confidence, guess, *runners_up, "", NOT_YET if label else "", *flags]
