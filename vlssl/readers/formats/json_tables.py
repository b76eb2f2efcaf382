"""JSON and JSON Lines: a list of records, or one of the documents that tools export."""

from pathlib import Path
from typing import Any

from vlssl.data.images import has_image_suffix
from vlssl.readers import label_studio
from vlssl.readers.cells import parse_json, read_text
from vlssl.readers.formats import coco, fiftyone
from vlssl.readers.headings import Sheet
from vlssl.readers.parts import Options
from vlssl.readers.splits import role
from vlssl.runtime.errors import VlsslError

LABELS_KIND = "vlssl labels"
_DOCUMENTS = {"COCO": (coco.fits, coco.read), "FiftyOne": (fiftyone.fits, fiftyone.read)}


def read(path: Path, options: Options, _: object) -> Sheet:
    notes: list[str] = []
    text = read_text(path, options.encoding, notes).replace("\r\n", "\n").replace("\r", "\n")
    lines = [(number, line.strip()) for number, line in enumerate(text.split("\n"), 1) if line.strip()]
    if lines and not (lines[0][1].startswith("{") and lines[0][1].endswith("}")):
        content = parse_json(text, path)
        items = list(enumerate(content if isinstance(content, list) else [content], 1))
    else:
        items = [(number, parse_json(line, path, number)) for number, line in lines]
    if items and isinstance(items[0][1], dict) and items[0][1].get("kind") == LABELS_KIND:
        raise VlsslError(  # as a table, it would bring back labels that were undone
            f"{path} is a project's own history, and no table. For its labels, run: vlssl fit {path.parent}"
        )
    alone = items[0][1] if len(items) == 1 else None
    sheet = _document(alone, path) if isinstance(alone, dict) else _records(items, path)
    sheet.notes += notes
    return sheet


def _document(content: dict[str, Any], path: Path) -> Sheet:
    for name, (fits, read) in _DOCUMENTS.items():
        if fits(content):
            try:
                return read(content)
            except (KeyError, TypeError, AttributeError) as error:
                raise VlsslError(
                    f"{path} looks like {name}'s JSON, but a key or an id is missing ({error!r:.100}). "
                    "Export it again."
                ) from error
    lists = {key: value for key, value in content.items() if isinstance(value, list)}
    rows = [content]
    if content and all(map(has_image_suffix, content)):
        rows = [{"path": name, "label": label} for name, label in content.items()]
    elif lists and all(map(role, lists)):
        rows = [_as_record(item) | {"split": split} for split, items in lists.items() for item in items]
    elif len(lists) == 1 and not any(has_image_suffix(str(value)) for value in content.values()):
        rows = [content] if label_studio.is_task(content) else next(iter(lists.values()))
    return _records(list(enumerate(rows, 1)), path)


def _as_record(item: Any) -> dict[str, Any]:
    return item if isinstance(item, dict) else {"path": item}


def _records(items: list[tuple[int, Any]], path: Path) -> Sheet:
    sheet = Sheet([])
    for number, item in items:
        if not isinstance(item, dict):
            raise VlsslError(
                f'{path}, row {number}, is no record. Write {{"path": "a.jpg", "label": "cat"}}.'
            )
        flat = label_studio.flatten(item) if label_studio.is_task(item) else [item]
        sheet.records += [(number, record) for record in flat]
    if kinds := label_studio.other_results([item for _, item in items if label_studio.is_task(item)]):
        sheet.notes.append(f"Only choices and taxonomies in {path} are labels, and not: {', '.join(kinds)}.")
    return sheet
