"""COCO-style JSON, where an image's annotations agree on one category."""

from typing import Any

from vlssl.readers.headings import Sheet


def fits(content: dict[str, Any]) -> bool:
    return isinstance(content.get("images"), list) and ("annotations" in content or "categories" in content)


def read(content: dict[str, Any]) -> Sheet:
    names = {str(category["id"]): category["name"] for category in content.get("categories", [])}
    annotations = content.get("annotations", [])
    labels: dict[str, list[Any]] = {str(image["id"]): [] for image in content["images"]}
    for annotation in annotations:
        category = annotation["category_id"]
        labels[str(annotation["image_id"])].append(names[str(category)] if names else category)
    sheet = Sheet([], "COCO JSON")
    for number, image in enumerate(content["images"], 1):
        record = {"path": image["file_name"], "label": labels[str(image["id"])] or None}
        sheet.records.append((number, record | ({"split": image["split"]} if "split" in image else {})))
    if any(annotation.get("bbox") for annotation in annotations):
        sheet.notes.append("The boxes are not used: each whole image takes the category of its boxes.")
    return sheet
