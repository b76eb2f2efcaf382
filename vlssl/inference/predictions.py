"""A model's answer for an image, and a list of such answers."""

import json
import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from vlssl.inference.drift import Drift, DriftMonitor
from vlssl.inference.table import OUTSIDER_SCORE_DIGITS, PROBABILITY_PREFIX, Schema, rounded
from vlssl.models.network import NotFinite
from vlssl.models.probe_head import OUTSIDER_THRESHOLD
from vlssl.readers.tables.guesses import CONFIRMED, NOT_YET, REVIEW
from vlssl.runtime.errors import VlsslError
from vlssl.storage.tables import Record

if TYPE_CHECKING:
    import pandas


@dataclass(frozen=True)
class Prediction:
    """One image's result.

    Attributes:
        path: The file, or a name such as `image/3` for an image in memory.
        label: The likeliest class, unless the model's thresholds choose another. It is None if they leave the
            image for review. From a multi-label model, it is the chosen classes joined into one text.
        confidence: The probability that the whole of `guess` is right.
        probabilities: (classes,), in the order of `classes`.
        error: Why the image could not be read. The three fields above are then None.
        labels: From a multi-label model, the chosen classes, unless the image is left for review.
        withheld: The model's guess, if its thresholds leave the image for a person to decide.
        outsider_score: How far the image is out of distribution, if the model can tell.
        shifted: Whether it is like a source that the model's labels do not represent.
        stage: Which stage of a cascade gave the answer, from 0.
    """

    path: str
    label: str | None
    confidence: float | None
    probabilities: np.ndarray | None = field(default=None, repr=False, compare=False)
    error: str | None = None
    labels: tuple[str, ...] | None = field(default=None, repr=False, kw_only=True)
    withheld: str | None = field(default=None, repr=False, kw_only=True)
    outsider_score: float | None = field(default=None, repr=False, compare=False, kw_only=True)
    shifted: bool = field(default=False, repr=False, compare=False, kw_only=True)
    stage: int = field(default=0, repr=False, compare=False, kw_only=True)
    schema: Schema = field(default=Schema(), repr=False, compare=False, kw_only=True)

    def __post_init__(self) -> None:
        if self.confidence is not None and math.isnan(self.confidence):
            raise NotFinite(self.path)

    @property
    def classes(self) -> Sequence[str]:
        return self.schema.classes

    @property
    def review(self) -> bool:
        """Whether the model's thresholds leave the image for a person to decide."""
        return self.withheld is not None

    @property
    def guess(self) -> str | None:
        """`label`, or the model's own answer for an image that is left for review."""
        return self.withheld if self.review else self.label

    @property
    def is_set_aside(self) -> bool:
        """Whether to treat it as of no class. That must not hide it from a review or from a target recall."""
        return bool(self.outsider) and not self.review and self.label not in self.schema.sought

    @property
    def outsider(self) -> bool | None:
        """Whether the image seems to be of no class, or None if the model cannot tell.

        An outsider's `label` is still its likeliest class.
        """
        return None if self.outsider_score is None else self.outsider_score > OUTSIDER_THRESHOLD

    def to_dict(self, *, top_k: int = 1, min_confidence: float = 0.0, probabilities: bool = False) -> Record:
        """Its row of `vlssl predict` as JSON values, with None for an empty cell.

        Args:
            top_k: How many classes to list.
            min_confidence: Below this, `label` is None. `guess` stays.
            probabilities: Whether to add a dict of that name, from each class to its probability.
        """
        if not isinstance(top_k, int | np.integer) or top_k < 1 or not 0 <= min_confidence <= 1:
            raise VlsslError("top_k must be a whole number from 1, and min_confidence lie between 0 and 1.")
        record: Record = dict.fromkeys(self.schema.columns(top_k))
        record |= {"path": self.path, "error": self.error}
        record |= self._answer(top_k, min_confidence)
        if self.schema.multi_label:
            record["labels"] = list(self.labels or ()) if record["label"] else None
        if probabilities:
            record["probabilities"] = self._probability_by_class()
        return record

    def _probability_by_class(self) -> dict[str, float] | None:
        if self.probabilities is None:
            return None
        return dict(zip(self.classes, self.probabilities.tolist(), strict=True))

    def _answer(self, top_k: int, min_confidence: float) -> Record:
        """The cells that are filled for an image that could be read."""
        if self.probabilities is None or self.confidence is None:
            return {}
        cells: Record = {"guess": self.guess, "confidence": rounded(self.confidence)}
        if self.schema.has_thresholds:
            cells[REVIEW] = self.review or cells["confidence"] < min_confidence
        if cells["confidence"] >= min_confidence and not self.review:
            cells |= {"label": self.label, CONFIRMED: NOT_YET}
        if ranks := self.schema.runner_up_ranks(top_k):
            is_guess = np.arange(len(self.classes)) == self.classes.index(self.guess)
            order = np.lexsort((-self.probabilities, ~is_guess))  # a threshold may choose a less likely class
            for rank in ranks:
                cells[f"guess_{rank}"] = self.classes[order[rank - 1]]
                cells[f"confidence_{rank}"] = rounded(self.probabilities[order[rank - 1]])
        if self.outsider_score is not None:
            cells["outsider"] = self.outsider
            cells["outsider_score"] = round(self.outsider_score, OUTSIDER_SCORE_DIGITS) + 0.0  # never -0.0
        if self.schema.multi_label:
            for name, probability in zip(self.classes, self.probabilities, strict=True):
                cells[PROBABILITY_PREFIX + name] = rounded(probability)
        return cells


class Predictions(list[Prediction]):
    """A list of predictions. `to_json` and `to_frame` take the options of `Prediction.to_dict`."""

    def drift(self) -> Drift:
        """Whether these images, taken together, differ from those that the model learnt from."""
        monitor = DriftMonitor()
        for prediction in self:
            monitor.add(prediction.outsider_score, prediction.shifted)
        return monitor.result()

    def to_json(self, **options: Any) -> str:
        """What `vlssl serve` answers."""
        return json.dumps([prediction.to_dict(**options) for prediction in self])

    def to_frame(self, **options: Any) -> "pandas.DataFrame":
        """The table of `vlssl predict`. `probabilities` adds a column `probability_CLASS` for each class."""
        import pandas

        records = [prediction.to_dict(**options) for prediction in self]
        for record in records:
            for name, probability in (record.pop("probabilities", None) or {}).items():
                record[PROBABILITY_PREFIX + name] = probability
        frame = pandas.DataFrame(records, columns=None if records else Schema().columns())
        return frame.astype({flag: "boolean" for flag in ("outsider", REVIEW) if flag in frame})
