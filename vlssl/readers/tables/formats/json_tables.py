"""JSON and JSON Lines: a list of records, or one of the documents that labelling tools export."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

from vlssl.data.images import has_image_suffix
from vlssl.readers.common.split_names import split_role
from vlssl.readers.common.text import parse_json, read_text
from vlssl.readers.tables.formats import coco, fiftyone, label_studio
from vlssl.readers.tables.sheet import Sheet, SheetRow, TableFile
from vlssl.runtime.errors import VlsslError
from vlssl.runtime.quoting import shell_words

# The first line of a log of labelling has this `kind`. Read as a table, it would bring back undone labels.
LABEL_LOG_KIND = "vlssl labels"

# Each kind of JSON document has a function that recognises it, and one that reads it.
_DOCUMENTS = {
    "COCO": (coco.recognise, coco.read),
    "FiftyOne": (fiftyone.recognise, fiftyone.read),
}


def read(file: TableFile) -> Sheet:
    path = file.path
    items = _parse(read_text(path, file.encoding, utf8_first=file.utf8_first), path)
    first = items[0][1] if items else None
    if isinstance(first, dict) and first.get("kind") == LABEL_LOG_KIND:
        raise VlsslError(
            f"{path} is a project's own history, and no table. For its labels, run: "
            + shell_words("vlssl", "fit", path.parent)
        )
    if len(items) == 1 and isinstance(first, dict):
        return _from_document(first, path)
    return _from_items(items, path)


def _parse(text: str, path: Path) -> list[tuple[int, Any]]:
    """The numbered lines of JSON Lines, or the numbered items of a JSON list."""
    text = text.replace("\r\n", "\n").replace("\r", "\n")
    lines = [(number, line.strip()) for number, line in enumerate(text.split("\n"), 1) if line.strip()]
    if not lines or (lines[0][1].startswith("{") and lines[0][1].endswith("}")):
        return [(number, parse_json(line, path, number)) for number, line in lines]
    content = parse_json(text, path)
    return list(enumerate(content if isinstance(content, list) else [content], 1))


def _from_document(document: dict[str, Any], path: Path) -> Sheet:
    for tool, (recognise, read_document) in _DOCUMENTS.items():
        if not recognise(document):
            continue
        try:
            return read_document(document)
        except (KeyError, TypeError, AttributeError) as error:
            raise VlsslError(
                f"{path} looks like {tool}'s JSON, but a key or an id is missing ({error!r:.100}). "
                "Export it again."
            ) from error
    return _from_items(enumerate(_items_of(document), 1), path)


def _items_of(document: dict[str, Any]) -> list[Any]:
    """The rows of a dict from paths to labels, of a list for each split, or of one list under a key."""
    if document and all(map(has_image_suffix, document)):
        return [{"path": path, "label": label} for path, label in document.items()]
    lists = {key: value for key, value in document.items() if isinstance(value, list)}
    if lists and all(map(split_role, lists)):
        rows = []
        for split, items in lists.items():
            for item in items:
                cells = item if isinstance(item, dict) else {"path": item}
                rows.append(cells | {"split": split})
        return rows
    is_one_row = label_studio.is_task(document) or any(has_image_suffix(str(v)) for v in document.values())
    if len(lists) == 1 and not is_one_row:
        return next(iter(lists.values()))
    return [document]


def _from_items(items: Iterable[tuple[int, Any]], path: Path) -> Sheet:
    rows = []
    for number, item in items:
        if not isinstance(item, dict):
            raise VlsslError(
                f'{path}, row {number}, is not a record. Write {{"path": "a.jpg", "label": "cat"}}.'
            )
        rows.append(SheetRow(number, item))
    if any(label_studio.is_task(row.cells) for row in rows):
        return label_studio.read_tasks(rows, path)
    return Sheet(rows)
