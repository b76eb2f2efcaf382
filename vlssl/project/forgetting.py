"""--forget with a source of labels: which file it means, and the lines that take its labels back."""

import os
from collections.abc import Collection
from pathlib import Path

from vlssl.data.collection import some
from vlssl.project.importing import may_have_moved
from vlssl.project.lines import Line
from vlssl.project.record import ProjectRecord
from vlssl.project.state import State
from vlssl.runtime.errors import VlsslError, did_you_mean


def find_label_source(word: str, folder: Path, record: ProjectRecord, state: State) -> str:
    """The path of the one source of labels that a word of --forget means, as the project has it.

    Args:
        word: The file's path, or only its name if no other source of labels has that name.
        folder: The project, for messages.
        record: What it remembers.
        state: Its log.
    """
    path = os.path.abspath(os.path.expanduser(word))
    # A file whose labels have all been taken back is only in the record, and is no error either.
    matches = _matches(word, path, {*state.origins, *record.unread_labels})
    matches = matches or _matches(word, path, record.label_files)
    if len(matches) > 1:
        raise VlsslError(f"--forget {word} could mean any of {some(matches)}. Give its whole path.")
    if not matches:
        choices = [*record.options, *record.label_files]
        hint = did_you_mean(word, choices) if choices else "It remembers neither."
        raise VlsslError(
            f"--forget names {word!r}, which is not an option or a source of labels that {folder} remembers. "
            f"{hint}"
        )
    return matches[0]


def _matches(word: str, path: str, known_paths: Collection[str]) -> list[str]:
    if path in known_paths:
        return [path]
    if os.path.dirname(word.rstrip(os.sep)):
        return sorted(known for known in known_paths if known == word or may_have_moved(known, path))
    return sorted(known for known in known_paths if os.path.basename(known) == os.path.basename(path))


def forget_origin(origin: str, state: State) -> list[Line]:
    """The lines that take back the labels of one source, and the classes that only it had brought."""
    lines = []
    for key, picture in state.pictures.items():
        if any(decision.origin == origin for decision in picture.decisions):
            lines.append(Line.of("forget", digest=key, only=origin))
    still_in_use = state.after(lines).classes_in_use
    for class_name, class_origin in state.classes.added.items():
        if class_origin == origin and class_name not in still_in_use:
            lines.append(Line.of("rename class", label=class_name))
    return lines
