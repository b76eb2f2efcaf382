"""Frozen encoders that a fit has saved. While their files stay untouched, the next fit takes them over."""

import os
import shutil
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from vlssl.models.encoders import Encoder
from vlssl.models.origins import recall, remember, stamp
from vlssl.storage.atomic import remove


class Saved(NamedTuple):
    folder: Path
    entry: dict[str, Any]  # what `store_encoder` gave
    facts: dict[str, Any]


def note_saved(encoder: Encoder, entry: dict[str, Any], folder: Path) -> None:
    place = os.path.realpath(folder)
    remember(["saved", place], stamp(place), [entry, encoder.facts()])
    remember(["last saved", encoder.frozen_key], None, place)


def saved_in(folder: Path) -> Saved | None:
    """What `folder` holds, if it is as it was noted."""
    place = os.path.realpath(folder)
    found = os.path.isdir(place) and recall(["saved", place], stamp(place))
    return Saved(Path(place), *found) if found else None


def saved_copy(key: str, folders: Sequence[Path] = ()) -> Saved | None:
    """The encoder with this feature key, in one of `folders` or wherever it was saved last."""
    last = recall(["last saved", key], None)
    copies = map(saved_in, [*folders, *([Path(last)] if last else [])])
    return next((copy for copy in copies if copy and copy.facts["frozen_key"] == key), None)


def take_over(encoder: Encoder, folder: Path, outgoing: Sequence[Path]) -> dict[str, Any] | None:
    """`store_encoder` from files that exist already, or None if there are none.

    Those of an `outgoing` model are linked, and have one name again once it is gone. Any others are copied,
    so no two models ever share a file.
    """
    leaving = [
        inner for model in outgoing for inner in model.parent.resolve().glob(f"{model.name}/encoder_*")
    ]
    if not (encoder.frozen_key and (copy := saved_copy(encoder.frozen_key, leaving))):
        return None
    entry = copy.entry | {"name": encoder.name, "licence": encoder.licence}
    if copy.folder in leaving:  # and so not at the far end of a symbolic link
        with suppress(OSError):  # not every file system has hard links
            shutil.copytree(copy.folder, folder, copy_function=os.link)
            return entry
        remove(folder)
    with suppress(OSError):
        shutil.copytree(copy.folder, folder, copy_function=shutil.copyfile)
        if saved_in(copy.folder) == copy:  # or another fit replaced it meanwhile
            return entry
    remove(folder)
    return None
