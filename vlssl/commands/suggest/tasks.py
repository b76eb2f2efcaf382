"""Label Studio tasks with our guesses as predictions, and the labelling interface that fits them."""

import json
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any
from urllib.parse import quote
from xml.sax.saxutils import quoteattr

from vlssl.commands.suggest.candidates import Picks
from vlssl.data.previews import jpeg_uri
from vlssl.readers.tables.formats.label_studio import CHOICE
from vlssl.runtime.errors import VlsslError
from vlssl.storage.atomic import together
from vlssl.storage.files import write_text
from vlssl.storage.permissions import restrict_to_sources
from vlssl.storage.written import mark_as_written

PREVIEW_SIDE = 800  # pixels
_LONGEST_PREVIEW = 120_000  # characters. A CSV export repeats it, and Python reads cells of up to 131,072.
_MARK = "<!-- Written by vlssl suggest. -->"
_FILTER_FROM = 15  # classes, from which the interface has a search box


def _address(picks: Picks, index: int, root: Path | None) -> str:
    """Where Label Studio finds an image: under its document root, or else as a preview in the task."""
    images = picks.images
    if root is None:
        image, side = images.open(index, PREVIEW_SIDE, picks.conversion), PREVIEW_SIDE
        address = jpeg_uri(image, side)
        while len(address) > _LONGEST_PREVIEW:
            side = side * 3 // 4
            address = jpeg_uri(image, side)
        return address
    file, root = images.path(index), Path(os.path.abspath(root))
    if file is None or not file.is_relative_to(root):
        raise VlsslError(f"{images.name(index)} is not a file under {root}. Change or drop --local-files.")
    return "/data/local-files/?d=" + quote(os.fsencode(file.relative_to(root).as_posix()))


def _prediction(label: str, confidence: float) -> dict[str, Any]:
    result = {"type": "choices", "from_name": CHOICE, "to_name": "image", "value": {"choices": [label]}}
    return {"model_version": "vlssl", "score": round(confidence, 4), "result": [result]}


def _choice(name: str) -> str:
    """Label Studio reads `$5` in a value as a variable. It shows the value, and answers with the alias."""
    alias = f" alias={quoteattr(name)}" if "$" in name else ""
    return f"    <Choice value={quoteattr(name.replace('$', '＄'))}{alias}/>"


def _interface(classes: list[str]) -> str:
    search = [f'  <Filter name="search" toName="{CHOICE}" minlength="1"/>'] * (len(classes) >= _FILTER_FROM)
    lines = [
        "<View>",
        f"  {_MARK}",
        '  <Image name="image" value="$image" maxWidth="640px"/>',
        *search,
        f'  <Choices name="{CHOICE}" toName="image" choice="single" showInline="true">',
        *map(_choice, classes or ["first class", "second class"]),
        "  </Choices>",
        "</View>",
    ]
    return "\n".join(lines) + "\n"


def write_tasks(output: Path, picks: Picks, local_files: Path | None, source_paths: Sequence[str]) -> Path:
    """Write the tasks, and give the interface's file. The image's path travels with each task."""
    tasks = [
        {
            "data": {"image": _address(picks, index, local_files), "path": path},
            "predictions": [] if guess is None or confidence is None else [_prediction(guess, confidence)],
        }
        for index, (path, guess, confidence) in enumerate(picks.suggestions)
    ]
    interface = output.with_suffix(".xml")
    with together(output.parent) as draft:
        write_text(draft / output.name, json.dumps(tasks, indent=1))  # ASCII suits any --encoding
        write_text(draft / interface.name, _interface(picks.classes))
        shown = [suggestion.path for suggestion in picks.suggestions]
        restrict_to_sources(draft / output.name, [*source_paths, *shown])
        mark_as_written(draft / output.name)
        mark_as_written(draft / interface.name)
    return interface
