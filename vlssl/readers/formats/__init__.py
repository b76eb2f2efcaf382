"""Stage 2: one reader for each kind of source, from a `Layout` to its records.

To add a kind of source, write its `read`, list it here, and let `detect/` recognise it. A new format of
table needs none of that: it goes in `tables/formats/`.
"""

from collections.abc import Callable

from vlssl.readers.context import Context
from vlssl.readers.formats import (
    folder,
    hugging_face,
    published,
    python_objects,
    table,
    torch_datasets,
    webdataset,
)
from vlssl.readers.layout import Kind, Layout
from vlssl.readers.records import Contents

READERS: dict[Kind, Callable[[Layout, Context], Contents]] = {
    Kind.FOLDER: folder.read,
    Kind.TABLE: table.read,
    Kind.WEBDATASET: webdataset.read,
    Kind.PUBLISHED: published.read,
    Kind.HUGGING_FACE: hugging_face.read,
    Kind.TORCH_DATASET: torch_datasets.read,
    Kind.PYTHON_OBJECTS: python_objects.read,
}
