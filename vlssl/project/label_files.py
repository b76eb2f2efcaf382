"""Noticing that a person has edited a source of labels since a project took it in."""

import hashlib
import os
from collections.abc import Mapping
from datetime import UTC, datetime
from pathlib import Path

from vlssl.data.collection import counted, some
from vlssl.project.importing import LabelSource
from vlssl.project.pool_table import file_digest
from vlssl.project.state import State
from vlssl.readers.notes import Notes, Topic
from vlssl.readers.resolve.added_labels import AddedLabels
from vlssl.runtime.quoting import shell_words


def content_stamp(path: str) -> str | None:
    """A hash of a file's content, or of the names of a folder's files. None if nothing is there to read."""
    root = Path(path)
    if not os.access(root, os.R_OK):
        return None
    if root.is_file():
        return file_digest(root) if root.stat().st_size else None
    names = sorted(os.fsencode(file.relative_to(root)) for file in root.rglob("[!.]*"))
    return hashlib.sha256(b"\0".join(names)).hexdigest()


def edited_label_sources(stamps: Mapping[str, str]) -> list[LabelSource]:
    """Those of these sources that no longer have their stamp, in the order in which they were edited."""
    now = datetime.now(UTC)
    edited = []
    for path, stamp in stamps.items():
        if content_stamp(path) not in (stamp, None):
            status = os.stat(path)
            saved = datetime.fromtimestamp(max(status.st_mtime, status.st_ctime), UTC)
            time = min(saved, now) if os.path.isfile(path) else now
            edited.append(LabelSource(path, time, is_late=True, may_name_missing_images=True))
    return sorted(edited, key=lambda source: source.time)


def note_edit(origin: str, added: AddedLabels, state: State) -> Notes:
    """Say that a source was read again, and which of its labels stay although it no longer gives them."""
    notes = Notes()
    notes.add(Topic.LABELS, f"{origin} has changed since the project took its labels, so it was read again.")
    still_given = {state.keys.get(record.digest) for record in added}
    dropped = []
    for key, picture in state.pictures.items():
        if picture.last_label and picture.last_label.origin == origin and key not in still_given:
            dropped.append(os.path.basename(picture.path))
    if dropped:
        notes.add(
            Topic.LABELS,
            f"The project keeps {counted(len(dropped), 'label')} that it no longer gives: {some(dropped)}. "
            f"To take those back, give --forget {shell_words(origin)} with --labels {shell_words(origin)}.",
        )
    return notes
