"""Reading the folders into which vlssl sorts copies of images by its guesses, one subfolder a class.

A hidden manifest in such a folder lists where vlssl put each copy, so that a reader can tell a guess from a
copy that a person has moved. Each class's subfolder repeats its part of the list, because copying
`sorted/*` leaves the hidden file behind. `vlssl.commands.sorting` writes them.
"""

import hashlib
import json
import os
import re
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote

from vlssl.readers.common.text import read_text
from vlssl.readers.common.walking import is_clutter
from vlssl.storage.files import check_format

MANIFEST = ".vlssl-sorted.jsonl"
CLASS_MANIFEST = ".vlssl-guesses.jsonl"
MANIFEST_FORMAT = 1
_FOLDER_KEY_LENGTH = 8  # hexadecimal digits

# What some file system refuses or reads as a path, and a percent sign that would be read as an escape.
_UNSAFE = re.compile(r'[\x00-\x1f<>:"/\\|?*]|%(?=[0-9A-Fa-f]{2})|[. ]$')


class Placement(NamedTuple):
    """A copy that vlssl put into a class's subfolder.

    `original_folder` is the `folder_key` of the image that was copied, or empty if that is not known.
    """

    folder: str
    file: str
    digest: str
    original_folder: str = ""


def folder_key(file: str | os.PathLike[str]) -> str:
    """A hash of the name of the folder that holds a file. The name itself could be a patient's."""
    name = os.path.basename(os.path.dirname(os.path.abspath(file)))
    return hashlib.sha256(os.fsencode(name.casefold())).hexdigest()[:_FOLDER_KEY_LENGTH]


def folder_name(label: str) -> str:
    """A class's name as one step of a path: `AC/DC` becomes `AC%2FDC`, and `..` becomes `%2E%2E`."""
    name = _UNSAFE.sub(lambda match: _escaped(match[0]), label)
    return _escaped(name[0]) + name[1:] if is_clutter(name) else name


def _escaped(character: str) -> str:
    return f"%{ord(character):02X}"


def class_name(folder: str) -> str:
    """The inverse of `folder_name`. Any other name is left as it is."""
    return unquote(folder) if folder_name(unquote(folder)) == folder else folder


def is_sorted_folder(folder: Path) -> bool:
    return os.path.isfile(folder / MANIFEST)


def is_sorted_class_folder(folder: Path) -> bool:
    return os.path.isfile(folder / CLASS_MANIFEST)


def read_placements(root: Path) -> list[Placement]:
    """Every copy that vlssl has put into the sorted folder `root`, or into a class folder now in it."""
    placements = []
    for manifest in [*root.glob(MANIFEST), *root.glob(f"*/{CLASS_MANIFEST}")]:
        for line in read_text(manifest).splitlines():
            with suppress(ValueError, KeyError, TypeError):  # a torn line, whose copy was never made
                entry = json.loads(line)
                check_format(entry["format"], MANIFEST_FORMAT, manifest)
                original = entry.get("original_folder", "")
                placements.append(Placement(entry["folder"], entry["file"], entry["digest"], original))
    return list(dict.fromkeys(placements))
