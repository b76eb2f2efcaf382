"""Sorting copies of images into one folder a class, by a model's guesses.

Nothing that exists is moved or overwritten. `vlssl.readers.sorted_copies` reads such folders back.
"""

import json
import os
import re
from collections.abc import Sequence
from pathlib import Path

from vlssl.data.images import ImageInput, PixelsInMemory, digest, encode, has_image_suffix, suffix_for
from vlssl.readers.common.walking import folder_text
from vlssl.readers.sorted_copies import (
    CLASS_MANIFEST,
    MANIFEST,
    MANIFEST_FORMAT,
    Placement,
    folder_key,
    folder_name,
)
from vlssl.runtime.errors import VlsslError, writing
from vlssl.storage.atomic import replacing
from vlssl.storage.files import Place
from vlssl.storage.permissions import restrict_to_sources

UNSURE = "unlabelled"  # the subfolder for images without a guess
_DIGEST_IN_NAME = 8  # hexadecimal digits that tell apart two copies with one name


def class_folder(root: Path, label: str | None) -> Path:
    """Make the folder of a class, or that of images without one. Its name is UTF-8 in any locale."""
    folder = root / os.fsdecode(folder_name(label or UNSURE).encode(errors="surrogateescape"))
    with writing(folder):
        folder.mkdir(parents=True, exist_ok=True)
    return folder


def place(
    folder: Path, name: str, image: ImageInput, *, link: bool = False, containers: Sequence[Place] = ()
) -> Path:
    """Copy or link an image into a `class_folder`, once, and list it in the manifest as a guess.

    Args:
        folder: From `class_folder`.
        name: The image's name. If another file has it, part of the image's digest is added.
        image: A file, its bytes, or pixels in memory.
        link: Whether to make a symbolic link to a file in place of a copy.
        containers: The files that an image without a file of its own came from, such as a Parquet table.
            A copy is no more open to other users than those, or than the image's file.
    """
    file = image if isinstance(image, str | os.PathLike) else None
    try:
        file_name, content = _as_file(name, image)
        content_digest = digest(content)
        plain = folder / file_name
        for target in (plain, plain.with_stem(f"{plain.stem}-{content_digest[:_DIGEST_IN_NAME]}")):
            if target.is_file() and target.read_bytes() == content:
                return target
            if os.path.lexists(target):
                continue
            _note_placement(target, content_digest, file)  # first, so that no crash leaves an unlisted guess
            if link and file:
                target.symlink_to(os.path.abspath(file))
                return target
            with replacing(target) as draft:
                draft.write_bytes(content)
                restrict_to_sources(draft, [file] if file else containers)
            return target
    except OSError as error:
        raise VlsslError(
            f"Could not put {name} in {folder}: {error.strerror}. Free some space or choose another place."
        ) from error
    raise VlsslError(f"{target} exists and is not a copy of {name}. Move it, or choose another folder.")


def _as_file(name: str, image: ImageInput) -> tuple[str, bytes]:
    """A name and the content for the copy of an image."""
    if isinstance(image, PixelsInMemory):
        image = encode(image)
    if not isinstance(image, bytes):
        return Path(image).name, Path(image).read_bytes()
    name = re.sub(r"[^\w.-]", "_", name).lstrip(".")
    return name if has_image_suffix(name) else name + suffix_for(image), image


def _note_placement(copy: Path, content_digest: str, original: Place | None) -> None:
    """List `copy`, which lies directly in a class's subfolder, in the manifests of the sorted folder."""
    original_folder = folder_key(original) if original else ""
    placement = Placement(
        folder_text(copy.parent.name), folder_text(copy.name), content_digest, original_folder
    )
    line = json.dumps({"format": MANIFEST_FORMAT, **placement._asdict()})
    in_class = [] if copy.parent.name == UNSURE else [copy.parent / CLASS_MANIFEST]
    for path in (copy.parent.parent / MANIFEST, *in_class):
        with path.open("a", encoding="utf-8") as manifest:
            manifest.write(f"\n{line}")  # the break comes first, so a line torn by a crash spoils no other
