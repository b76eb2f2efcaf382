"""What an audit's answers say about its whole batch."""

from typing import Any

import numpy as np
from pydantic import BaseModel

from vlssl.commands.audit.batches import independent_units
from vlssl.commands.audit.tallies import answers_so_far, tally_of
from vlssl.data.collection import counted, some
from vlssl.evaluation.audit_estimates import Bounds, is_known
from vlssl.evaluation.audit_label_sets import AnyTally
from vlssl.evaluation.audit_sample import sampling_weights
from vlssl.evaluation.weighted_shares import share_interval
from vlssl.project.audit_folder import AuditRecord, Batch


class Estimate(BaseModel):
    """A figure with its 95% interval. `value` is None until some answer bears on it."""

    value: float | None
    low: float
    high: float

    def as_percent(self) -> str:
        return self._text(".1%")

    def as_count(self) -> str:
        return self._text(",.0f")

    def _text(self, style: str) -> str:
        value = "?" if self.value is None else f"{self.value:{style}}"
        return f"{value} ({self.low:{style}} to {self.high:{style}})"


class ClassResults(BaseModel):
    """One class's figures.

    Attributes:
        name: The class, or "none of these".
        predicted: How many images of the batch the model gave this class.
        checked: How many of those have an answer.
        count: How many images of the batch truly have this class.
        precision: The share of the predicted images that have it, or None if there are none.
        recall: The share of its images that the model found. It is None for "none of these".
    """

    name: str
    predicted: int
    checked: int
    count: Estimate
    precision: Estimate | None
    recall: Estimate | None


class AuditResults(BaseModel):
    """The figures of a whole batch.

    Attributes:
        batch_size: How many images the batch has.
        size: How many the sample has.
        answered: How many of those have a label.
        unknown: How many were skipped, or passed over for a later one.
        accuracy: On this batch.
        accuracy_on_new_groups: What to expect on images like these that share no group with a training label.
            It is None if the batch has neither groups nor images whose label the model learnt.
        classes: The model's, and then "none of these" unless it is a multi-label model.
        notes: Sentences on how to read the figures.
    """

    batch_size: int
    size: int
    answered: int
    unknown: int
    accuracy: Estimate
    accuracy_on_new_groups: Estimate | None
    classes: list[ClassResults]
    notes: list[str]

    def __getitem__(self, name: str) -> ClassResults:
        return {row.name: row for row in self.classes}[name]

    def as_json(self) -> dict[str, Any]:
        return self.model_dump(mode="json")


def compute_results(record: AuditRecord, batch: Batch) -> AuditResults:
    labels = answers_so_far(record)
    tally = tally_of(record, batch, labels)
    answered = int(is_known(labels).sum())
    counts, precision, recall = tally.counts(), tally.precision(), tally.recall()

    def estimate(bounds: Bounds, index: Any = (), has_evidence: bool = True) -> Estimate:
        value, low, high = (float(np.asarray(array)[index]) for array in bounds)
        has_value = answered and has_evidence and not np.isnan(value)
        return Estimate(value=value if has_value else None, low=low, high=high)

    classes = []
    for index, name in enumerate(record.names):
        predicted, checked = int(tally.n_predicted[index]), int(tally.n_checked[index])
        row = ClassResults(
            name=name,
            predicted=predicted,
            checked=checked,
            count=estimate(counts, index),
            precision=estimate(precision, index, checked > 0) if predicted else None,
            recall=estimate(recall, index, checked > 0 or not predicted) if name in record.classes else None,
        )
        classes.append(row)
    return AuditResults(
        batch_size=len(batch.paths),
        size=record.size,
        answered=answered,
        unknown=len(labels) - answered,
        accuracy=estimate(tally.accuracy()),
        accuracy_on_new_groups=_accuracy_on_new_groups(batch, labels),
        classes=classes,
        notes=_notes(record, batch, tally, len(labels)),
    )


def _accuracy_on_new_groups(batch: Batch, labels: np.ndarray) -> Estimate | None:
    """Here the groups are the random sample, and not the images, so the interval is wider."""
    rows = np.flatnonzero(~batch.is_familiar[: len(labels)])
    is_answered = is_known(labels[rows])
    has_groups = len(batch.group_names) or batch.is_familiar.any()
    if not has_groups or not is_answered.any() or not batch.samples_every_stratum(len(labels)):
        return None
    weights = sampling_weights(batch.strata, len(labels))[rows]
    is_right = (labels[rows] == batch.guesses[rows]).reshape(len(rows), -1).all(1)
    units = independent_units(batch.groups[rows], batch.digests[rows])
    low, high = share_interval(is_right, ~is_answered, weights, units)
    return Estimate(value=weights[is_right].sum() / weights[is_answered].sum(), low=low, high=high)


def _notes(record: AuditRecord, batch: Batch, tally: AnyTally, sample_size: int) -> list[str]:
    notes = []
    if record.multi_label:
        notes.append("For the accuracy, an image is right only if it has exactly the predicted classes.")
    if record.thresholds:
        notes.append(
            f"The predictions follow the thresholds of {some(record.thresholds)}, as they were at the draw. "
            "An image that is marked for review counts with its guess."
        )
    skipped = sum(answer.label is None for answer in record.answers.values())
    if passed_over := sample_size - len(record.answers):
        notes.append(
            f"The sample has {counted(passed_over, 'image')} without an answer before the last answered "
            "one. The intervals allow for any class there, so answer in order to narrow them."
        )
    if skipped:
        notes.append(f"The intervals allow for any class in {counted(skipped, 'skipped image')}.")
    unchecked = int(((tally.n_predicted > 0) & (tally.n_checked == 0)).sum())
    if unchecked and tally.answered.any():
        notes.append(
            f"No prediction of {counted(unchecked, 'class')} has been checked yet. The estimates take those "
            "on trust, and the intervals do not."
        )
    if familiar := int(batch.is_familiar.sum()):
        notes.append(
            f"The model learnt a label from the same picture or group as {familiar:,} of the batch's images. "
            "The figures hold for this batch, but may flatter the model."
        )
    if record.unreadable:
        notes.append(f"The batch leaves out {counted(record.unreadable, 'file')} that could not be used.")
    return notes
