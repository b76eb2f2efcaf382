"""CVAT's XML. An image's labels are its tags."""

from xml.etree import ElementTree

from vlssl.readers.common.split_names import mentioned_role
from vlssl.readers.notes import Topic
from vlssl.readers.tables.sheet import Sheet, SheetRow, TableFile
from vlssl.runtime.errors import VlsslError


def read(file: TableFile) -> Sheet:
    path = file.path
    try:
        root = ElementTree.parse(path).getroot()
    except (ElementTree.ParseError, LookupError, ValueError, OSError) as error:
        raise VlsslError(f"{path} is not readable XML: {error}. Export it again.") from error
    if root.tag != "annotations":
        raise VlsslError(f"{path} is not a 'CVAT for images' export. Export that, or save it as CSV.")

    sheet = Sheet([], "a CVAT export")
    images = root.findall("image")
    for number, image in enumerate(images, 1):
        tags = [tag.get("label") for tag in image.findall("tag")]
        cells = {"path": image.get("name"), "label": tags or None}
        if mentioned_role(image.get("subset", "")):
            cells["split"] = image.get("subset")
        sheet.rows.append(SheetRow(number, cells))
    if shapes := sorted({shape.tag for image in images for shape in image} - {"tag"}):
        sheet.notes.add(Topic.LABELS, f"Only the tags of {path} are labels, and not: {', '.join(shapes)}.")
    return sheet
