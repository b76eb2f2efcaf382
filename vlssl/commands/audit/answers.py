"""A person's answers, checked against an audit's classes and put in its record."""

from collections.abc import Collection, Mapping
from datetime import UTC, datetime
from enum import Enum

import numpy as np

from vlssl.data.label_sets import format_label_set
from vlssl.project.audit_folder import AuditRecord, Label, StoredAnswer
from vlssl.readers.classes.matching import ClassList
from vlssl.readers.tables.multi_label import means_no_class
from vlssl.runtime.errors import VlsslError, did_you_mean


class Skip(Enum):
    SKIP = "skip"


SKIP = Skip.SKIP  # the answer for an image whose class a person cannot tell
Answer = str | Collection[str] | Skip | None  # None takes an earlier answer back


def as_answer(label: Label) -> Answer:
    return SKIP if label is None else label


def as_cell(label: Label) -> str:
    """As it is written in a table."""
    if isinstance(label, tuple):
        return format_label_set(label)
    return SKIP.value if label is None else label


def class_index(name: object, record: AuditRecord) -> int:
    """In `record.names`."""
    names = list(dict.fromkeys(record.names))
    if isinstance(name, str):
        index = names.index(name) if name in names else ClassList(names).index(name)
        if index is not None:
            return index
    raise VlsslError(f"The audit has no class {name!r}. {did_you_mean(str(name), names)}")


def apply_answers(record: AuditRecord, answers: Mapping[int, Answer]) -> int:
    """Put answers in the record by their item's id, and count those that change it."""
    now, n_changes = datetime.now(UTC), 0
    for position, answer in answers.items():
        if not isinstance(position, int | np.integer) or not 0 <= position < record.size:
            raise VlsslError(f"The sample has no image {position!r}. Its ids are 0 to {record.size - 1}.")
        if answer is None:
            n_changes += record.answers.pop(position, None) is not None
            continue
        label = None if isinstance(answer, Skip) else _as_label(answer, record)
        if position not in record.answers or record.answers[position].label != label:
            record.answers[int(position)] = StoredAnswer(label=label, time=now)
            n_changes += 1
    return n_changes


def _as_label(answer: str | Collection[str], record: AuditRecord) -> Label:
    if not record.multi_label:
        return record.names[class_index(answer, record)]
    if isinstance(answer, str) or not isinstance(answer, Collection):
        answer = [] if means_no_class(str(answer), ClassList(record.classes)) else [answer]
    indices = {class_index(name, record) for name in answer}
    return tuple(record.classes[index] for index in sorted(indices))
