"""A set of labels as one cell of text, in a spelling that the table reader reads back."""

import json
from collections.abc import Iterable, Sequence
from itertools import compress

EMPTY_SET = "none"
SEPARATOR = "; "


def format_label_set(names: Iterable[str]) -> str:
    """`cat; dog`, or `none`. If that would be ambiguous, the names are written as a JSON list."""
    names = list(names)
    if any(";" in name or name.startswith("[") or name.casefold() == EMPTY_SET for name in names):
        return json.dumps(names, ensure_ascii=False)
    return SEPARATOR.join(names) or EMPTY_SET


def format_label_row(present: Iterable[bool], classes: Sequence[str]) -> str:
    """`format_label_set` for one row of a matrix of images by classes."""
    return format_label_set(compress(classes, present))
