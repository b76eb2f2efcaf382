"""A project remembers that the patch model has helped, so that every later fit weighs it again.

Otherwise more labels could make the model worse: once the whole image does fairly well, no trial is run.
"""

from contextlib import suppress
from pathlib import Path

MARKER = ".vlssl-patches-1"  # an empty file, whose name holds the version


def patches_have_helped(folder: Path | None) -> bool:
    return folder is not None and (folder / MARKER).is_file()


def note_patches(folder: Path, *, have_helped: bool) -> None:
    with suppress(OSError):  # a hint is not worth failing for
        if have_helped:
            (folder / MARKER).touch()
        else:
            (folder / MARKER).unlink(missing_ok=True)
