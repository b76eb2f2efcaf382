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
from enum import StrEnum
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote

from vlssl.readers.common.text import read_text
from vlssl.readers.common.walking import folder_text, is_clutter
from vlssl.storage.files import check_format

MANIFEST = ".vlssl-sorted.jsonl"
CLASS_MANIFEST = ".vlssl-guesses.jsonl"
FULL_NAME = ".vlssl-class-name"  # in a class's subfolder, if the name is too long for a folder
MANIFEST_FORMAT = 1
MAX_NAME_BYTES = 255  # of one step of a path, on the usual file systems
_HASH_LENGTH = 8  # hexadecimal digits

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


class Event(StrEnum):
    """What a line of a manifest says about a copy."""

    PLANNED = "planned"  # a crash may have kept it from being made
    MADE = "made"  # so if it is gone, a person took it away
    REMOVED = "removed"  # by vlssl, or with its whole folder, so it is no longer a guess


def folder_key(file: str | os.PathLike[str]) -> str:
    """A hash of the name of the folder that holds a file. The name itself could be a patient's."""
    name = os.path.basename(os.path.dirname(os.path.abspath(file)))
    return _short_hash(os.fsencode(name.casefold()))


def _short_hash(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:_HASH_LENGTH]


def folder_name(label: str) -> str:
    """A class's name as one step of a path: `AC/DC` becomes `AC%2FDC`, and `..` becomes `%2E%2E`.

    A name that is too long is cut, and ends with a hash of the whole. The folder's `FULL_NAME` then has it.
    """
    name = _safe_name(label)
    if not is_shortened(label):
        return name
    end = f"~{_short_hash(_utf8(label))}"
    return start_of(name, MAX_NAME_BYTES - len(end)) + end


def is_shortened(label: str) -> bool:
    return len(_utf8(_safe_name(label))) > MAX_NAME_BYTES


def start_of(name: str, n_bytes: int) -> str:
    """As many whole characters of a name as fit into `n_bytes` of UTF-8."""
    name = name[:n_bytes]
    while name and len(_utf8(name)) > n_bytes:
        name = name[:-1]
    return name


def _utf8(text: str) -> bytes:
    return text.encode(errors="surrogateescape")


def _safe_name(label: str) -> str:
    name = _UNSAFE.sub(lambda match: _escaped(match[0]), label)
    return _escaped(name[0]) + name[1:] if is_clutter(name) else name


def _escaped(character: str) -> str:
    return f"%{ord(character):02X}"


def class_name(folder: str) -> str:
    """The inverse of `folder_name`, unless it cut the name. Any other name is left as it is."""
    return unquote(folder) if folder_name(unquote(folder)) == folder else folder


def full_class_name(folder: Path) -> str | None:
    """The class whose name was cut to make this folder's, unless a person has renamed the folder since."""
    if not os.path.isfile(folder / FULL_NAME):
        return None
    label = read_text(folder / FULL_NAME)
    return label if folder_name(label) == folder_text(folder.name) else None


def is_sorted_folder(folder: Path) -> bool:
    return os.path.isfile(folder / MANIFEST)


def is_sorted_class_folder(folder: Path) -> bool:
    return os.path.isfile(folder / CLASS_MANIFEST)


def manifest_line(placement: Placement, event: Event) -> str:
    return json.dumps({"format": MANIFEST_FORMAT, **placement._asdict(), "event": event})


def read_manifests(root: Path) -> dict[Placement, Event]:
    """Every copy that vlssl has put into the sorted folder `root`, or into a class folder now in it."""
    placements: dict[Placement, Event] = {}
    for manifest in [*root.glob(MANIFEST), *root.glob(f"*/{CLASS_MANIFEST}")]:
        latest = {}
        for line in read_text(manifest).splitlines():
            with suppress(ValueError, KeyError, TypeError):  # a line that a crash tore
                entry = json.loads(line)
                check_format(entry["format"], MANIFEST_FORMAT, manifest)
                original = entry.get("original_folder", "")
                placement = Placement(entry["folder"], entry["file"], entry["digest"], original)
                latest[placement] = Event(entry.get("event", Event.PLANNED))
        placements |= {placement: event for placement, event in latest.items() if event is not Event.REMOVED}
    return placements


def read_placements(root: Path) -> list[Placement]:
    return list(read_manifests(root))
