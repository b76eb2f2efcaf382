"""CVAT's own XML, in which an image's class is its tag."""

from pathlib import Path
from xml.etree import ElementTree

from vlssl.readers.headings import Sheet
from vlssl.readers.splits import mention
from vlssl.runtime.errors import VlsslError


def read(path: Path, *_: object) -> Sheet:
    try:
        root = ElementTree.parse(path).getroot()
    except (ElementTree.ParseError, LookupError, ValueError, OSError) as error:
        raise VlsslError(f"{path} is not readable XML: {error}. Export it again.") from error
    if root.tag != "annotations":
        raise VlsslError(f"{path} is not a 'CVAT for images' export. Export that, or save it as CSV.")
    sheet = Sheet([], "a CVAT export")
    for number, image in enumerate(root.findall("image"), 1):
        subset = image.get("subset", "")
        tags = [tag.get("label") for tag in image.findall("tag")]
        record = {"path": image.get("name"), "label": tags or None}
        sheet.records.append((number, record | ({} if mention(subset) is None else {"split": subset})))
    if shapes := {shape.tag for image in root.findall("image") for shape in image} - {"tag"}:
        sheet.notes.append(f"Only the tags of {path} are labels, and not: {', '.join(sorted(shapes))}.")
    return sheet
