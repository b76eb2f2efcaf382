"""FiftyOne's `labels.json`, which maps the names of the files in `data/` to classes or their numbers."""

from typing import Any

from vlssl.readers.tables.cell_values import values_in
from vlssl.readers.tables.sheet import Sheet, SheetRow


def recognise(document: dict[str, Any]) -> bool:
    return isinstance(document.get("labels"), dict)


def read(document: dict[str, Any]) -> Sheet:
    classes = dict(enumerate(document.get("classes") or []))
    sheet = Sheet([], "a FiftyOne export", [str(name) for name in classes.values()])
    for number, (image, target) in enumerate(document["labels"].items(), 1):
        labels = [
            classes[label] if classes and isinstance(label, int) else label for label in values_in(target)
        ]
        sheet.rows.append(SheetRow(number, {"path": image, "label": labels}))
    return sheet
