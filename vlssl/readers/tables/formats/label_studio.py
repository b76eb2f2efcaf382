"""Label Studio's exports. Its full JSON is flattened to rows like those of its CSV and JSON-MIN."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from vlssl.readers.notes import Topic
from vlssl.readers.tables.cell_values import values_in
from vlssl.readers.tables.sheet import Sheet, SheetRow

CHOICE = "choice"  # the name of the question in Label Studio's template, and in the tasks that vlssl writes
_ANNOTATION_ID = "annotation_id"
BOOKKEEPING = ("id", "annotator", _ANNOTATION_ID, "created_at", "updated_at", "lead_time", "agreement")


def is_export(sheet: Sheet) -> bool:
    return _ANNOTATION_ID in sheet.columns


def is_task(item: dict[str, Any]) -> bool:
    return isinstance(item.get("data"), dict)


def sort_by_time(sheet: Sheet) -> None:
    sheet.rows.sort(key=lambda row: str(row.cells.get("updated_at") or ""))


def read_tasks(tasks: Sequence[SheetRow], path: Path) -> Sheet:
    """One row for each annotation, with a column for each question. Predictions never count as answers."""
    annotations = [annotation for task in tasks for annotation in _annotations(task.cells)]
    questions = list(dict.fromkeys(name for annotation in annotations for name in _answers(annotation)))
    sheet = Sheet([], questions=questions or [CHOICE])
    for number, task in tasks:
        rows = []
        for annotation in _annotations(task):
            if answers := _answers(annotation):
                facts = {_ANNOTATION_ID: annotation.get("id"), "updated_at": annotation.get("updated_at")}
                rows.append(facts | answers)
        if not rows:
            # An annotation that ticks nothing says that the image has no class, which --multi-label can use.
            ticks_nothing = any(annotation.get("result") == [] for annotation in _annotations(task))
            rows = [{_ANNOTATION_ID: None} | dict.fromkeys(sheet.questions, [] if ticks_nothing else None)]
        data = task["data"] if is_task(task) else task
        data = {key: value for key, value in data.items() if key not in sheet.questions}
        sheet.rows += [SheetRow(number, data | row) for row in rows]

    unanswered = [annotation for annotation in annotations if not _answers(annotation)]
    other_kinds = {str(result.get("type")) for annotation in unanswered for result in _results(annotation)}
    if other_kinds:
        kinds = ", ".join(sorted(other_kinds))
        sheet.notes.add(Topic.LABELS, f"Only choices and taxonomies in {path} are labels, and not: {kinds}.")
    return sheet


def _dicts_in(value: Any) -> list[dict[str, Any]]:
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []


def _annotations(task: dict[str, Any]) -> list[dict[str, Any]]:
    return [
        annotation for annotation in _dicts_in(task.get("annotations")) if not annotation.get("was_cancelled")
    ]


def _results(annotation: dict[str, Any]) -> list[dict[str, Any]]:
    return _dicts_in(annotation.get("result"))


def _answers(annotation: dict[str, Any]) -> dict[str, list[Any]]:
    """The chosen labels, by the name of their question."""
    answers: dict[str, list[Any]] = {}
    for result in _results(annotation):
        if result.get("type") in ("choices", "taxonomy") and (labels := values_in(result.get("value"))):
            answers.setdefault(str(result.get("from_name") or CHOICE), []).extend(labels)
    return answers
