"""COCO-style JSON. An image's labels are the categories of its annotations."""

from typing import Any

from vlssl.readers.notes import Topic
from vlssl.readers.tables.sheet import Sheet, SheetRow


def recognise(document: dict[str, Any]) -> bool:
    has_annotations = "annotations" in document or "categories" in document
    return isinstance(document.get("images"), list) and has_annotations


def read(document: dict[str, Any]) -> Sheet:
    names = {str(category["id"]): category["name"] for category in document.get("categories", [])}
    annotations = document.get("annotations", [])
    labels: dict[str, list[Any]] = {str(image["id"]): [] for image in document["images"]}
    for annotation in annotations:
        category = annotation["category_id"]
        labels[str(annotation["image_id"])].append(names[str(category)] if names else category)

    sheet = Sheet([], "COCO JSON")
    for number, image in enumerate(document["images"], 1):
        cells = {"path": image["file_name"], "label": labels[str(image["id"])] or None}
        if "split" in image:
            cells["split"] = image["split"]
        sheet.rows.append(SheetRow(number, cells))
    if any(annotation.get("bbox") for annotation in annotations):
        text = "The boxes are not used: each whole image takes the category of its boxes."
        sheet.notes.add(Topic.LABELS, text)
    return sheet
