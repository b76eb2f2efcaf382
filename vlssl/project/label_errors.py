"""The likely label errors that a fit found. run.json keeps them, so that its report need not solve again."""

from collections.abc import Mapping, Sequence
from typing import Any

from vlssl.data.collection import Data
from vlssl.probe.solvers.label_errors import LabelError

KEY = "suspects"  # in run.json


def _training_set_fingerprint(data: Data) -> list[str]:
    fingerprint = data.fingerprint()
    return [fingerprint["train images"], fingerprint["train labels"]]


def label_errors_entry(errors: Sequence[LabelError], data: Data) -> dict[str, Any]:
    """What to add to the fit's record."""
    return {KEY: {"among": _training_set_fingerprint(data), "found": [list(error) for error in errors]}}


def stored_label_errors(record: Mapping[str, Any], data: Data) -> list[LabelError] | None:
    """None unless the training images and their labels are those of the fit."""
    entry = record.get(KEY, {})
    if entry.get("among") != _training_set_fingerprint(data):
        return None
    return [LabelError(*fields) for fields in entry["found"]]
