"""The suspect labels that a fit found, kept in run.json so that its report need not solve again."""

from collections.abc import Mapping, Sequence
from typing import Any

from vlssl.data.collection import Data
from vlssl.probe.label_errors import Suspect


def _identity(data: Data) -> list[str]:
    whole = data.fingerprint()
    return [whole["train images"], whole["train labels"]]


def noted(suspects: Sequence[Suspect], data: Data) -> dict[str, Any]:
    return {"suspects": {"among": _identity(data), "found": [list(own) for own in suspects]}}


def recalled(record: Mapping[str, Any], data: Data) -> list[Suspect] | None:
    """None unless the images and labels are those of the fit."""
    entry = record.get("suspects", {})
    return [Suspect(*own) for own in entry["found"]] if entry.get("among") == _identity(data) else None
