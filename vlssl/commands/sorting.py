"""Sorting copies of images into one folder a class, by a model's guesses.

Only vlssl's own untouched copies are ever removed. `vlssl.readers.sorted_copies` reads such folders back.
"""

import os
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from vlssl.data.images import (
    ImageInput,
    PixelsInMemory,
    UnreadableImage,
    digest,
    encode,
    has_image_suffix,
    suffix_for,
)
from vlssl.readers.common.walking import folder_text, images_under
from vlssl.readers.sorted_copies import (
    CLASS_MANIFEST,
    FULL_NAME,
    MANIFEST,
    MAX_NAME_BYTES,
    Event,
    Placement,
    folder_key,
    folder_name,
    is_shortened,
    manifest_line,
    read_manifests,
    start_of,
)
from vlssl.runtime.errors import VlsslError, writing
from vlssl.storage.atomic import replacing
from vlssl.storage.files import Place, write_text
from vlssl.storage.permissions import restrict_to_sources

UNSURE = "unlabelled"  # the subfolder for images without a guess
_DIGEST_IN_NAME = 8  # hexadecimal digits that tell apart two copies with one name


class _Original(NamedTuple):
    name: str
    file: Place | None
    content: bytes
    digest: str
    copy_names: tuple[str, str]  # its own name, and the one for where another picture has that


class SortedFolder:
    """A folder of sorted copies, which may hold an earlier run's copies and a person's work on them.

    Args:
        root: The folder.
        link: Whether to make a symbolic link to a file in place of a copy.
        containers: The files that an image without a file of its own came from, such as a Parquet table.
            A copy is no more open to other users than those, or than the image's file.
    """

    def __init__(self, root: Path, *, link: bool = False, containers: Sequence[Place] = ()) -> None:
        self._root, self._link, self._containers = root, link, containers
        self._earlier: dict[str, dict[Placement, Event]] = defaultdict(dict)  # by the picture's digest
        self._unlisted: set[str] = set()  # the digests of the pictures that a person has put somewhere here
        self._files: dict[tuple[str, str], Path] = {}  # by the names that a manifest gives
        if root.is_dir():
            with writing(root):
                self._survey()

    def class_folder(self, label: str | None) -> Path:
        """Make the folder of a class, or that of images without one. Its name is UTF-8 in any locale."""
        folder = self._root / os.fsdecode(folder_name(label or UNSURE).encode(errors="surrogateescape"))
        with writing(folder):
            folder.mkdir(parents=True, exist_ok=True)
        if label and is_shortened(label) and not (folder / FULL_NAME).exists():
            write_text(folder / FULL_NAME, label)
        return folder

    def add(self, name: str, image: ImageInput, labels: Sequence[str | None]) -> list[Path]:
        """Put a copy of an image under each of its guessed labels, once, and list it as a guess.

        Its copies under an earlier guess are removed. But if a person has moved, copied, edited or deleted
        any copy of the picture, then all of them stay as they are.

        Returns:
            The copies, or none if the picture was left as a person arranged it.
        """
        with self._explaining_failure(name):
            original = _read(name, image)
            if self._is_touched(original):
                return []
            copies = [self._place(self.class_folder(label), original) for label in labels]
            if not (original.file and self._holds(original.file)):
                self._remove_earlier_guesses(original, copies)
            return copies

    def _survey(self) -> None:
        folders = {folder_text(folder.name) for folder in self._root.iterdir()}
        listed = set()
        for placement, event in read_manifests(self._root).items():
            if placement.folder in folders:
                self._earlier[placement.digest][placement] = event
                listed.add((placement.folder, placement.file))
            else:  # to delete a class's whole folder is to ask for it anew
                _append(self._root / MANIFEST, placement, Event.REMOVED)
        for file in map(Path, images_under(self._root, [])):
            place = folder_text(file.parent.name), folder_text(file.name)
            if place in listed and file.parent.parent == self._root:
                self._files[place] = file
            elif file.parent != self._root:
                with suppress(UnreadableImage):
                    self._unlisted.add(digest(file))

    def _is_touched(self, original: _Original) -> bool:
        if original.digest in self._unlisted:
            return True
        for placement, event in self._earlier.get(original.digest, {}).items():
            copy = self._files.get((placement.folder, placement.file))
            if copy is None and event is Event.MADE:
                return True
            if copy is not None and copy.is_file() and copy.read_bytes() != original.content:
                return True
        return False

    def _holds(self, file: Place) -> bool:
        """Whether the file lies in the folder, or is a link to one that does."""
        places = Path(file).parent.resolve(), Path(file).resolve()
        return any(place.is_relative_to(self._root.resolve()) for place in places)

    def _place(self, folder: Path, original: _Original) -> Path:
        for copy in (folder / name for name in original.copy_names):
            if copy.is_file() and copy.read_bytes() == original.content:
                return copy
            if os.path.lexists(copy):
                continue
            original_folder = folder_key(original.file) if original.file else ""
            placement = Placement(
                folder_text(folder.name), folder_text(copy.name), original.digest, original_folder
            )
            _note(folder, placement, Event.PLANNED)  # first, so that no crash leaves an unlisted guess
            self._write(copy, original)
            _note(folder, placement, Event.MADE)
            return copy
        raise VlsslError(
            f"{copy} exists and is not a copy of {original.name}. Move it, or choose another folder."
        )

    def _write(self, copy: Path, original: _Original) -> None:
        if self._link and original.file:
            copy.symlink_to(os.path.abspath(original.file))
            return
        with replacing(copy) as draft:
            draft.write_bytes(original.content)
            restrict_to_sources(draft, [original.file] if original.file else self._containers)
            if original.file:
                status = os.stat(original.file)
                os.utime(draft, ns=(status.st_atime_ns, status.st_mtime_ns))

    def _remove_earlier_guesses(self, original: _Original, copies: Sequence[Path]) -> None:
        earlier = self._earlier.get(original.digest, {})
        for placement in list(earlier):
            copy = self._files.get((placement.folder, placement.file))
            if copy and copy not in copies and copy.name in original.copy_names:
                copy.unlink(missing_ok=True)
                _note(copy.parent, placement, Event.REMOVED)
                del earlier[placement]

    @contextmanager
    def _explaining_failure(self, name: str) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise VlsslError(
                f"Could not put {name} in {self._root}: {error.strerror}. "
                "Free some space or choose another place."
            ) from error


def _read(name: str, image: ImageInput) -> _Original:
    if isinstance(image, PixelsInMemory):
        image = encode(image)
    if isinstance(image, bytes):
        file, content = None, image
        file_name = re.sub(r"[^\w.-]", "_", name).lstrip(".")
        file_name += "" if has_image_suffix(file_name) else suffix_for(content)
    else:
        file, content, file_name = image, Path(image).read_bytes(), Path(image).name
    content_digest = digest(content)
    stem, suffix = os.path.splitext(file_name)

    def ending_with(end: str) -> str:
        return start_of(stem, MAX_NAME_BYTES - len(os.fsencode(end))) + end

    names = ending_with(suffix), ending_with(f"-{content_digest[:_DIGEST_IN_NAME]}{suffix}")
    return _Original(name, file, content, content_digest, names)


def _note(folder: Path, placement: Placement, event: Event) -> None:
    """Record what happened to a copy in a class's `folder`, in its manifest and in the sorted folder's."""
    _append(folder.parent / MANIFEST, placement, event)
    if folder.name != UNSURE:
        _append(folder / CLASS_MANIFEST, placement, event)


def _append(manifest: Path, placement: Placement, event: Event) -> None:
    with manifest.open("a", encoding="utf-8") as file:
        # The break comes first, so that a line torn by a crash spoils no other.
        file.write(f"\n{manifest_line(placement, event)}")
