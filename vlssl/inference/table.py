"""The one schema of a prediction table: `predict`'s output, `pool.csv`, suggestions, DataFrames and JSON.

path              The image.
label             The answer. It is empty below the minimum confidence or for review. A person may correct it.
confidence        The probability that `guess` is right.
guess             The model's answer, which stays when `label` is corrected.
guess_2, ...      With top_k, the runners-up, each followed by confidence_2 and so on.
error             Why the image has no answer.
confirmed         "no" beside each label, which marks it as the model's until a person says "yes".
outsider          If the model can tell, whether the image is out of distribution, and outsider_score.
review            If the model has thresholds, whether they leave the image for a person to decide.
probability_X     For a multi-label model, the probability of each class X.
"""

from collections.abc import Iterable
from dataclasses import dataclass

from vlssl.readers.tables.guesses import CONFIRMED, PREDICTION_COLUMNS, REVIEW
from vlssl.storage.tables import Columns

PROBABILITY_PREFIX = "probability_"
PROBABILITY_DIGITS = 4
OUTSIDER_SCORE_DIGITS = 2


@dataclass(frozen=True)
class Schema:
    """What a model's table depends on."""

    classes: tuple[str, ...] = ()
    multi_label: bool = False
    flags_outsiders: bool = False
    has_thresholds: bool = False
    sought: tuple[str, ...] = ()  # the classes that have a target recall

    def columns(self, top_k: int = 1) -> list[str]:
        columns = list(PREDICTION_COLUMNS)
        for rank in self.runner_up_ranks(top_k):
            columns += [f"guess_{rank}", f"confidence_{rank}"]
        columns += ["error", CONFIRMED]
        if self.flags_outsiders:
            columns += ["outsider", "outsider_score"]
        if self.has_thresholds:
            columns.append(REVIEW)
        if self.multi_label:
            columns += [PROBABILITY_PREFIX + name for name in self.classes]
        return columns

    def runner_up_ranks(self, top_k: int) -> range:
        """A multi-label table has none, since it gives every class's probability."""
        return range(0) if self.multi_label else range(2, min(top_k, len(self.classes)) + 1)


def rounded(probability: float) -> float:
    return round(float(probability), PROBABILITY_DIGITS)


def with_types(columns: Iterable[str]) -> Columns:
    """The type of each column's cells, which a Parquet file states before its first row."""

    def type_of(column: str) -> type:
        if column.startswith(("confidence", "outsider_score", PROBABILITY_PREFIX)):
            return float
        return bool if column in ("outsider", REVIEW) else str

    return {column: type_of(column) for column in columns}
