"""Folders into which vlssl sorts copies of images by its guesses, one subfolder a class.

Nothing that exists is moved or overwritten. A hidden manifest in the folder lists where vlssl put each copy,
so that a reader can tell a guess from a copy that a person has moved.
"""

import io
import json
import os
import re
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote

from PIL import Image

from vlssl.data.images import ImageInput, digest, has_image_suffix, open_image
from vlssl.readers.common.text import read_text
from vlssl.readers.common.walking import folder_text, is_clutter
from vlssl.runtime.errors import VlsslError, writing
from vlssl.storage.atomic import replacing
from vlssl.storage.files import check_format

UNSURE = "unlabelled"  # the subfolder for images without a guess
MANIFEST = ".vlssl-sorted.jsonl"
_MANIFEST_FORMAT = 1

# What some file system refuses or reads as a path, and a percent sign that would be read as an escape.
_UNSAFE = re.compile(r'[\x00-\x1f<>:"/\\|?*]|%(?=[0-9A-Fa-f]{2})|[. ]$')
_DIGEST_IN_NAME = 8  # hex digits that tell apart two copies with one name


class Placement(NamedTuple):
    """A copy that vlssl put into a class's subfolder."""

    folder: str
    file: str
    digest: str


def folder_name(label: str) -> str:
    """A class's name as one step of a path: `AC/DC` becomes `AC%2FDC`, and `..` becomes `%2E%2E`."""
    name = _UNSAFE.sub(lambda match: _escaped(match[0]), label)
    return _escaped(name[0]) + name[1:] if is_clutter(name) else name


def _escaped(character: str) -> str:
    return f"%{ord(character):02X}"


def class_name(folder: str) -> str:
    """The inverse of `folder_name`. Any other name is left as it is."""
    return unquote(folder) if folder_name(unquote(folder)) == folder else folder


def class_folder(root: Path, label: str | None) -> Path:
    """Make the folder of a class, or that of images without one. Its name is UTF-8 in any locale."""
    folder = root / os.fsdecode(folder_name(label or UNSURE).encode(errors="surrogateescape"))
    with writing(folder):
        folder.mkdir(parents=True, exist_ok=True)
    return folder


def place(folder: Path, name: str, source: ImageInput, *, link: bool = False) -> Path:
    """Copy or link an image into a `class_folder`, once, and list it in the manifest as a guess.

    If another file has its name, part of its digest is added to the name.
    """
    try:
        file_name, content = _as_file(name, source)
        content_digest = digest(content)
        plain = folder / file_name
        for target in (plain, plain.with_stem(f"{plain.stem}-{content_digest[:_DIGEST_IN_NAME]}")):
            if not os.path.lexists(target):
                note_placement(target, content_digest)  # first, so that no crash leaves an unlisted guess
                if link and isinstance(source, str | os.PathLike):
                    target.symlink_to(os.path.abspath(source))
                else:
                    with replacing(target) as draft:
                        draft.write_bytes(content)
                return target
            if target.is_file() and target.read_bytes() == content:
                return target
    except OSError as error:
        raise VlsslError(
            f"Could not put {name} in {folder}: {error.strerror}. Free some space or choose another place."
        ) from error
    raise VlsslError(f"{target} exists and is not a copy of {name}. Move it, or choose another folder.")


def _as_file(name: str, source: ImageInput) -> tuple[str, bytes]:
    """A name and the content for the copy of an image."""
    if isinstance(source, Image.Image):
        encoded = io.BytesIO()
        open_image(source).save(encoded, "PNG")
        source = encoded.getvalue()
    if not isinstance(source, bytes):
        return Path(source).name, Path(source).read_bytes()
    name = re.sub(r"[^\w.-]", "_", name).lstrip(".")
    if not has_image_suffix(name):
        name += f".{str(Image.open(io.BytesIO(source)).format).lower()}"
    return name, source


def note_placement(copy: Path, content_digest: str) -> None:
    """List `copy`, which lies directly in a class's subfolder, in the manifest of the sorted folder."""
    placement = Placement(folder_text(copy.parent.name), folder_text(copy.name), content_digest)
    line = json.dumps({"format": _MANIFEST_FORMAT, **placement._asdict()})
    with (copy.parent.parent / MANIFEST).open("a", encoding="utf-8") as manifest:
        manifest.write(f"\n{line}")  # the break comes first, so a line torn by a crash spoils no other


def is_sorted_folder(folder: Path) -> bool:
    return os.path.isfile(folder / MANIFEST)


def read_placements(root: Path) -> list[Placement]:
    """Every copy that vlssl has put into the sorted folder `root`."""
    placements = []
    for line in read_text(root / MANIFEST).splitlines():
        with suppress(ValueError, KeyError, TypeError):  # a torn line, whose copy was never made
            entry = json.loads(line)
            check_format(entry["format"], _MANIFEST_FORMAT, root / MANIFEST)
            placements.append(Placement(entry["folder"], entry["file"], entry["digest"]))
    return placements
