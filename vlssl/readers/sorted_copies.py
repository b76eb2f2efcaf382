"""Copies of images in one folder a class. Nothing that exists is moved or overwritten."""

import io
import os
import re
from pathlib import Path
from urllib.parse import unquote

from PIL import Image

from vlssl.data.images import ImageInput, digest, has_image_suffix, open_image
from vlssl.readers.folders import is_clutter
from vlssl.runtime.errors import VlsslError, writing
from vlssl.storage.atomic import replacing

UNSURE = "unlabelled"
# What some file system refuses or reads as a path, and a percent sign that would read as an escape.
_UNSAFE = re.compile(r'[\x00-\x1f<>:"/\\|?*]|%(?=[0-9A-Fa-f]{2})|[. ]$')


def folder_name(label: str) -> str:
    """A class's name as one step of a path: `AC/DC` becomes `AC%2FDC`, and `..` becomes `%2E%2E`."""
    name = _UNSAFE.sub(lambda match: f"%{ord(match[0]):02X}", label)
    return f"%{ord(name[0]):02X}{name[1:]}" if is_clutter(name) else name


def class_name(folder: str) -> str:
    """The inverse of `folder_name`. Any other name is left as it is."""
    return unquote(folder) if folder_name(unquote(folder)) == folder else folder


def class_folder(root: Path, label: str | None) -> Path:
    """Make the folder of a class, or that of images without one. Its name is UTF-8 in any locale."""
    folder = root / os.fsdecode(folder_name(label or UNSURE).encode(errors="surrogateescape"))
    with writing(folder):
        folder.mkdir(parents=True, exist_ok=True)
    return folder


def _as_file(name: str, source: ImageInput) -> tuple[str, bytes]:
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


def place(folder: Path, name: str, source: ImageInput, *, link: bool = False) -> Path:
    """Copy or link an image into `folder`, once. If its name is taken, part of its digest is added."""
    try:
        file_name, content = _as_file(name, source)
        plain = folder / file_name
        for target in (plain, plain.with_stem(f"{plain.stem}-{digest(content)[:8]}")):
            if not os.path.lexists(target):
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
