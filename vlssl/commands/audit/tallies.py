"""From an audit's stored answers to the arrays on which its figures and its plans are worked out."""

from dataclasses import replace

import numpy as np

from vlssl.evaluation.audit_estimates import UNKNOWN, Tally
from vlssl.evaluation.audit_label_sets import AnyTally, LabelSetTally, cells_of
from vlssl.evaluation.audit_planning import size_for_width
from vlssl.project.audit_folder import AuditRecord, Batch

FIGURES = ("accuracy", "count", "precision", "recall")


def answers_so_far(record: AuditRecord) -> np.ndarray:
    """The labels of the images up to the last one with an answer.

    Each is an index into `record.names`, or for a multi-label model a row with 0 or 1 for each class.
    Any beginning of the sample is itself a random sample, but a person's choice among it is not. So an image
    that was passed over is `UNKNOWN`, like one that was skipped.
    """
    count = max(record.answers, default=-1) + 1
    labels = np.full((count, len(record.classes)) if record.multi_label else count, UNKNOWN)
    names = record.names
    for position, answer in record.answers.items():
        if isinstance(answer.label, tuple):
            labels[position] = [name in answer.label for name in names]
        elif answer.label is not None:
            labels[position] = names.index(answer.label)
    return labels


def tally_of(record: AuditRecord, batch: Batch, labels: np.ndarray) -> AnyTally:
    """`labels` are those of the batch's first images, as `answers_so_far` gives them."""
    return _tally(record, _strata(record, batch), labels)


def further_labels(
    record: AuditRecord, batch: Batch, width: float, figure: str, class_index: int | None
) -> int | None:
    """See `Audit.labels_needed`. The record must have an answer."""
    labels, strata = answers_so_far(record), _strata(record, batch)
    # The images that were passed over can still be answered, so only the skipped ones stay unknown.
    done = sorted(record.answers)
    whole = _tally(record, strata, labels)
    tally = replace(whole, unknown=_tally(record, strata[done], labels[done]).unknown)
    rows = np.flatnonzero(tally.n_predicted) if class_index is None else [class_index]

    def width_of(expected: AnyTally) -> float:
        if figure == "accuracy":
            return float(expected.accuracy().width)
        if figure == "count":
            return float(expected.counts().width[rows].max(initial=0) / len(strata))
        return float(np.nan_to_num(getattr(expected, figure)().width[rows]).max(initial=0))

    size = size_for_width(tally, strata, len(done), width_of, width)
    # The images that were passed over must be answered, however few others are needed.
    return None if size is None else max(size, len(labels)) - len(done)


def _strata(record: AuditRecord, batch: Batch) -> np.ndarray:
    return cells_of(batch.guesses, batch.strata) if record.multi_label else batch.guesses


def _tally(record: AuditRecord, strata: np.ndarray, labels: np.ndarray) -> AnyTally:
    if record.multi_label:
        return LabelSetTally.of(strata, labels)
    return Tally.of(strata, labels, len(record.names))
