"""Walking a folder, and telling its images from its other files."""

import os
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from vlssl.data.collection import Skipped
from vlssl.data.images import LFS_REASON, LFS_START, has_image_suffix, is_dicom
from vlssl.readers.common.text import tidy
from vlssl.runtime.console import progress_bar
from vlssl.runtime.errors import VlsslError

Trail = tuple[str, ...]  # the names of the folders from the root down to a folder

# Folders that hold images and say nothing about them.
CONTAINER_FOLDERS = ("images", "image", "imgs", "img", "data", "photos", "pictures", "jpegimages")

# This file marks a folder of `predict --heatmaps`, whose pictures are no data. The number is the format.
HEATMAPS_MARKER = ".vlssl-heatmaps-1"

# What operating systems and network drives leave among the user's files.
_CLUTTER = {
    *("thumbs.db", "desktop.ini", "__macosx", "__pycache__", "icon\r", "lost+found", "$recycle.bin"),
    *("system volume information", "@eadir", "#recycle", "#snapshot", "@recycle", "@recently-snapshot"),
}
_IMAGE_SIGNATURES = (b"\xff\xd8\xff", b"\x89PNG", b"GIF8", b"II*\0", b"MM\0*")
_SIGNATURE_BYTES = 132  # DICOM's signature ends here
_LARGEST_LFS_POINTER = 1024  # bytes
_FILES_PER_UPDATE = 5000  # of the progress bar


def is_clutter(name: str) -> bool:
    return name.startswith(".") or name.lower() in _CLUTTER


def is_image(path: str) -> bool:
    """Judge by the suffix, or else by the first bytes, because downloads often have no suffix."""
    if has_image_suffix(path):
        return os.path.isfile(path) or not os.path.exists(path)  # never a pipe, which would block
    if os.path.splitext(path)[1].lower() in (".txt", ".json", ".xml") or not os.path.isfile(path):
        return False
    try:
        with open(path, "rb") as file:
            start = file.read(_SIGNATURE_BYTES)
    except OSError:
        return False
    return start.startswith(_IMAGE_SIGNATURES) or start[8:12] == b"WEBP" or is_dicom(start)


def is_lfs_pointer(path: str | Path) -> bool:
    """Whether this is the stand-in that Git LFS leaves for a file that it has not fetched."""
    try:
        if not os.path.isfile(path) or os.path.getsize(path) >= _LARGEST_LFS_POINTER:
            return False
        with open(path, "rb") as file:
            return file.read(len(LFS_START)) == LFS_START
    except OSError:
        return False


def refuse_lfs_pointer(path: Path) -> None:
    if is_lfs_pointer(path):
        raise VlsslError(f"{path} is {LFS_REASON}.")


def folder_text(name: str) -> str:
    """A folder's name as tidy text. Names are taken to be UTF-8 on disk, whatever the locale says."""
    return tidy(os.fsencode(name).decode(errors="backslashreplace"))


def walk(
    root: str | os.PathLike, skipped: list[Skipped], exclude: Collection[str] = ()
) -> Iterator[tuple[Trail, list[str]]]:
    """Yield each folder with its files, in an order that depends only on their names.

    A link to a folder is followed once, and not at all if the walk reaches that folder anyway. Folders
    of heat maps are passed over.

    Args:
        root: Where to start.
        skipped: Gains the folders that cannot be listed.
        exclude: The real paths of folders to pass over.
    """
    real_root = Path(os.path.realpath(root))
    visited = {str(real_root), *exclude}

    def is_reached_anyway(target: Path) -> bool:
        if target.is_relative_to(real_root):
            return not any(map(is_clutter, target.relative_to(real_root).parts))
        return real_root.is_relative_to(target)

    def visit(folder: str, trail: Trail) -> Iterator[tuple[Trail, list[str]]]:
        try:
            files, subfolders = _entries(folder)
        except OSError as error:
            skipped.append(Skipped(folder, f"a folder that cannot be listed: {error.strerror}"))
            return
        yield trail, files
        for entry in subfolders:
            target = os.path.realpath(entry.path)
            if target in visited or (entry.is_symlink() and is_reached_anyway(Path(target))):
                continue
            if os.path.exists(os.path.join(target, HEATMAPS_MARKER)):
                continue
            visited.add(target)
            yield from visit(entry.path, (*trail, folder_text(entry.name)))

    return visit(os.fspath(root), ())


def _entries(folder: str) -> tuple[list[str], list[os.DirEntry]]:
    """The files and the subfolders, each in the order of their names."""
    files, subfolders = [], []
    with os.scandir(folder) as entries:
        for entry in entries:
            if is_clutter(entry.name):
                continue
            is_folder = os.path.isdir(entry.path) if entry.is_symlink() else entry.is_dir()
            if is_folder:
                subfolders.append(entry)
            else:
                files.append(entry.path)
    return sorted(files), sorted(subfolders, key=lambda entry: entry.name)


def images_under(root: str | os.PathLike, skipped: list[Skipped]) -> Iterator[str]:
    for _, files in walk(root, skipped):
        yield from filter(is_image, files)


@dataclass
class Listing:
    """Every file under a folder, by absolute path. `images` and `others` have an entry for each folder."""

    root: Path
    images: dict[Trail, list[str]] = field(default_factory=dict)
    others: dict[Trail, list[str]] = field(default_factory=dict)
    skipped: list[Skipped] = field(default_factory=list)
    non_empty: set[Trail] = field(default_factory=set)  # the folders that directly hold any file

    def images_within(self, folder: str) -> Iterator[str]:
        start = os.path.join(folder, "")
        for files in self.images.values():
            if files and files[0].startswith(start):
                yield from files

    def remove_folder(self, top: Trail) -> None:
        for trail in [trail for trail in self.images if trail[: len(top)] == top]:
            del self.images[trail], self.others[trail]
            self.non_empty.discard(trail)


def list_folder(root: Path, exclude: Collection[str] = ()) -> Listing:
    """List `root`, without the folders whose real paths are in `exclude`."""
    listing = Listing(Path(os.path.abspath(root)))
    count = 0
    with progress_bar() as bar:
        task = bar.add_task("Listing files", total=None, status="", visible=False)
        for trail, files in walk(listing.root, listing.skipped, exclude):
            images = listing.images.setdefault(trail, [])
            others = listing.others.setdefault(trail, [])
            if files:
                listing.non_empty.add(trail)
            for file in files:
                if is_image(file):
                    images.append(file)
                else:
                    others.append(file)
                count += 1
                if count % _FILES_PER_UPDATE == 0:
                    bar.update(task, completed=count, visible=True)
    return listing
