"""Which images a person has been asked about already, whether or not they answered."""

import csv
import io
import json
import os
from collections.abc import Sequence
from contextlib import suppress
from itertools import takewhile
from pathlib import Path
from typing import Any

import numpy as np

from vlssl.data.collection import ImageSet
from vlssl.readers.cells import read_text
from vlssl.runtime.errors import VlsslError
from vlssl.storage.files import read_json, write_json
from vlssl.storage.overwriting import numbered

FORMAT = 1
HEADER = ["path", "label", "guess", "confidence"]
DEFAULT = Path("suggestions.csv")


def _list_of(folder: Path) -> Path:
    folder = folder.resolve()
    return folder.parent / f".{folder.name}.suggested.json"


def remember(folder: Path, images: ImageSet) -> None:
    """A deleted copy leaves no trace in `folder`, so a hidden file beside it lists them all."""
    with suppress(VlsslError):  # at worst an image is suggested twice
        write_json(_list_of(folder), {"format": FORMAT, "paths": list(map(images.name, range(len(images))))})


def _rows(answers: Path) -> list[Any]:
    """Those of a table, an export or a folder that began with `suggest`. Any other gives none."""
    if answers.is_dir():
        return [{"path": path} for path in read_json(_list_of(answers), FORMAT)["paths"]]
    text = read_text(answers)
    if answers.suffix.lower() == ".json":
        return [row for task in json.loads(text) if {"image", "path"} <= set(row := task.get("data", task))]
    table = csv.DictReader(io.StringIO(text), delimiter=max(",;\t", key=text.partition("\n")[0].count))
    columns = list(table.fieldnames or ())
    return list(table) if columns[:4] == HEADER or {"annotation_id", "image", "path"} <= {*columns} else []


def _readable_rows(answers: Path) -> list[Any]:
    with suppress(VlsslError, OSError, ValueError, TypeError, KeyError, AttributeError, csv.Error):
        return _rows(answers)
    return []


def rounds_so_far(images: ImageSet, given: Sequence[str]) -> tuple[list[str], np.ndarray]:
    """The sources of labels, and a mask of the images that they asked about.

    To those `given` it adds the filled-in tables of these images that lie here under the default names.
    """
    names = [images.name(index) for index in range(len(images))]
    sources, known = list(given), set(names)
    for table in takewhile(Path.exists, numbered(DEFAULT)):
        rows = _readable_rows(table)
        ours = any(row.get("label") for row in rows) and all(row["path"] in known for row in rows)
        if ours and not is_among(table, given):
            sources.append(str(table))
    asked = {str(row["path"]) for source in sources for row in _readable_rows(Path(source).expanduser())}
    return sources, np.array([name in asked for name in names], bool)


def is_among(path: Path, sources: Sequence[str]) -> bool:
    return os.path.realpath(path) in [os.path.realpath(os.path.expanduser(source)) for source in sources]
