"""The images that `predict` is given, which it can count without reading them."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from vlssl.data.images import ImageInput
from vlssl.readers.streaming import image_groups, names_in
from vlssl.runtime.errors import VlsslError


class FoundImages:
    """The images under `paths`, without the copies that sorting puts in the walk's way."""

    def __init__(self, paths: Sequence[Path], sorted_into: Path | None, encoding: str | None = None) -> None:
        if not any(map(os.path.lexists, paths)):
            raise VlsslError(f"There is nothing at {paths[0].absolute()}. Give images, folders or a table.")
        copies = sorted_into and sorted_into.resolve()
        if any(path.resolve() == copies for path in paths):
            raise VlsslError(f"Cannot sort {sorted_into} into itself. Give --sort-into another folder.")
        # Each group comes with the folder of copies, if the group's walk leads there.
        self._groups = [
            (group, copies if copies and copies.is_relative_to(path.resolve()) else None)
            for path in paths
            for group in image_groups(path, encoding)
        ]

    def __iter__(self) -> Iterator[tuple[str, ImageInput]]:
        for group, copies in self._groups:
            yield from ((name, image) for name, image in group if not _is_within(name, copies))

    def count(self) -> int:
        """This walks the folders again, so that no list of their files is kept."""
        return sum(not _is_within(name, copies) for group, copies in self._groups for name in names_in(group))


def _is_within(name: str, folder: Path | None) -> bool:
    return folder is not None and Path(name).parent.resolve().is_relative_to(folder)
