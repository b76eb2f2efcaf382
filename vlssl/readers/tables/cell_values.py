"""Cells that hold labels as a list, or as the records that Label Studio and FiftyOne write."""

import ast
import json
import re
from collections import Counter
from collections.abc import Sequence
from typing import Any

from vlssl.readers.classes.names import label_text

_LABEL_KEYS = ("choices", "label", "classifications")
_LITERAL = re.compile(r"""\[?\{"(choices|taxonomy)"|\[(['"].*['"]|\d+(, ?\d+)*)?\]$""")


def values_in(cell: Any) -> list[Any]:
    """The labels in a cell, as a flat list. A label from a taxonomy is a tuple, from the root down."""
    if isinstance(cell, str) and _LITERAL.match(cell):
        try:
            cell = json.loads(cell) if cell[1] in '{"' else ast.literal_eval(cell)
        except (ValueError, SyntaxError, TypeError, MemoryError):
            return [cell]
    if isinstance(cell, dict) and isinstance(cell.get("taxonomy"), list):
        return _deepest_branches(cell["taxonomy"])
    if isinstance(cell, dict):
        return values_in(next((cell[key] for key in _LABEL_KEYS if key in cell), []))
    if isinstance(cell, list):
        return [value for item in cell for value in values_in(item)]
    return [cell]


def _deepest_branches(taxonomy: list[Any]) -> list[tuple[str, ...]]:
    """`pet` adds nothing beside `pet > cat`."""
    branches = [tuple(map(str, branch)) for branch in taxonomy if isinstance(branch, list) and branch]
    ancestors = {branch[:depth] for branch in branches for depth in range(1, len(branch))}
    return [branch for branch in branches if branch not in ancestors]


def class_names_in(rows: Sequence[list[Any]]) -> list[list[str]]:
    """Each row's values as class names. A branch is named by its leaf, unless another has the same leaf."""
    branches = {value for row in rows for value in row if isinstance(value, tuple) and value}
    leaf_counts = Counter(branch[-1] for branch in branches)

    def name(value: Any) -> str | None:
        if not isinstance(value, tuple):
            return label_text(value)
        if value and leaf_counts[value[-1]] == 1:
            return label_text(value[-1])
        return label_text(" ".join(map(str, value)))

    return [list(dict.fromkeys(filter(None, map(name, row)))) for row in rows]
