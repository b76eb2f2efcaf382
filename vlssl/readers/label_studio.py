"""Label Studio's exports. Its full JSON is flattened to the rows of its CSV and JSON-MIN."""

import ast
import json
import re
from collections.abc import Collection, Iterator
from typing import Any
from urllib.parse import parse_qs, unquote, urlsplit

MARK = "annotation_id"
CHOICE = "choice"
BOOKKEEPING = ("id", "annotator", MARK, "created_at", "updated_at", "lead_time", "agreement")

_LABEL_KEYS = ("choices", "label", "classifications")
_LITERAL = re.compile(r"""\[?\{"(choices|taxonomy)"|\[(['"].*['"]|\d+(, ?\d+)*)?\]$""")


def is_task(record: dict[str, Any]) -> bool:
    return isinstance(record.get("data"), dict)


def flatten(task: dict[str, Any]) -> Iterator[dict[str, Any]]:
    """One record an answer, or one with no label. Predictions are guesses, and never count as answers."""
    answers = [
        {MARK: annotation.get("id"), "updated_at": annotation.get("updated_at"), CHOICE: choices}
        for annotation in _records(task.get("annotations"))
        if not annotation.get("was_cancelled") and (choices := _choices(annotation))
    ]
    # An answer that ticks nothing says that the image has no class, which only --multi-label can use.
    is_blank = any(
        a.get("result") == [] and not a.get("was_cancelled") for a in _records(task.get("annotations"))
    )
    for answer in answers or [{MARK: None, CHOICE: [] if is_blank else None}]:
        yield task["data"] | answer


def other_results(tasks: list[Any]) -> list[str]:
    """The kinds of answer, such as boxes, in annotations that choose no class."""
    annotations = [
        a for task in _records(tasks) for a in _records(task.get("annotations")) if not _choices(a)
    ]
    return sorted({str(result.get("type")) for a in annotations for result in _records(a.get("result"))})


def _records(value: Any) -> list[dict[str, Any]]:
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []


def _choices(annotation: dict[str, Any]) -> list[Any]:
    for kind in ("choices", "taxonomy"):
        results = [result for result in _records(annotation.get("result")) if result.get("type") == kind]
        if choices := [choice for result in results for choice in choices_in(result.get("value"))]:
            return choices
    return []


def choices_in(cell: Any) -> list[Any]:
    """The labels in a cell, which may be a list, or a record as Label Studio and FiftyOne write them.

    A label from a taxonomy is a tuple, from the root down.
    """
    if isinstance(cell, str) and _LITERAL.match(cell):
        try:
            cell = json.loads(cell) if cell[1] in '{"' else ast.literal_eval(cell)
        except (ValueError, SyntaxError, TypeError, MemoryError):
            return [cell]
    if isinstance(cell, dict) and isinstance(cell.get("taxonomy"), list):
        paths = [tuple(map(str, path)) for path in cell["taxonomy"] if isinstance(path, list) and path]
        return [path for path in paths if not any(o != path and o[: len(path)] == path for o in paths)]
    if isinstance(cell, dict):
        return choices_in(next((cell[key] for key in _LABEL_KEYS if key in cell), []))
    if isinstance(cell, list):
        return [choice for item in cell for choice in choices_in(item)]
    return [cell]


def local_path(reference: str) -> str:
    """The part of the user's path that survives in an address of Label Studio's. Other text is unchanged."""
    if "/data/local-files/?" in reference:
        return parse_qs(urlsplit(reference.replace("+", "%2B")).query).get("d", [reference])[0]
    if upload := re.search(r"/data/upload/\d+/(?:[0-9a-f]{8}-)?([^/]+)$", reference):
        return unquote(upload[1])
    return reference


def upload_name(name: str) -> str:
    """A file's name as an upload spells it: with underscores for spaces, and no punctuation."""
    return re.sub(r"[^-\w.]", "", name.strip().replace(" ", "_"))


def names_behind(name: str, known: Collection[str]) -> list[str]:
    """The known names that an upload's could mean. A long one is cut short, and gains a random tail."""
    if name in known:
        return [name]
    cut = re.fullmatch(r"(.{60,})_[A-Za-z0-9]{7}(\.\w+)", name)
    return [other for other in known if other.startswith(cut[1]) and other.endswith(cut[2])] if cut else []
