"""A project's entry in run.json, and its log of labels. labelling.json has kept its first format."""

from collections.abc import Mapping
from datetime import UTC, datetime
from typing import Any

# Labels that once lay beneath all of a person's answers get this time, so that the answers are later.
BEFORE_ANY_ANSWER = datetime(1970, 1, 1, tzinfo=UTC)

_FIRST_ANSWERS = ("label", "clear", "skip")  # what `forget` took back in format 1
_FIRST_IMAGE_LINES = (*_FIRST_ANSWERS, "forget", "give")

NumberedLine = tuple[int, Any]  # the JSON value of a line, after its number in the file


def migrate_project_entry(record: Mapping[str, Any]) -> Any:
    """The entry `project` of a fit's run.json. That of a release comes back with the format 1.

    Release 0.1 had no such entry, and recorded the options in other places. Both releases left some sources
    of labels to be read at every fit. Those become `unread_labels`, which the project takes into its log.
    """
    entry = record.get("project")
    if entry is None:
        entry = {"options": _options_of_first_release(record)}
    if not isinstance(entry, dict) or "format" in entry:
        return entry
    options = dict(entry.get("options") or {})
    unread = options.pop("labels", [])
    accepts_guesses = options.pop("accept_guesses", False)
    return entry | {
        "format": 1,
        "options": options,
        "label_files": list(dict.fromkeys([*entry.get("label_files", []), *unread])),
        "unread_labels": unread,
        "unread_labels_accept_guesses": accepts_guesses,
    }


def has_images_in_files(record: Mapping[str, Any]) -> bool:
    """Whether a fit's images can be read again. The releases showed that by recording them in `inputs`."""
    return bool(record.get("images_in_files", record.get("inputs")))


def _options_of_first_release(record: Mapping[str, Any]) -> dict[str, Any]:
    if not record.get("inputs"):
        return {}
    tuning = {} if record.get("tune") is None else {"tune": True, **record["tune"]}
    # That release took every row of a table of labels, its own guesses too.
    options = {"accept_guesses": True} | record["inputs"] | record["settings"] | tuning
    return {name: value for name, value in options.items() if value is not None}


def migrate_label_log(lines: list[NumberedLine]) -> list[NumberedLine]:
    """The lines of a log of format 1, as format 2 has them. A damaged line stays, for the reader to refuse.

    Format 1 had two layers: `give` lines from files, and a person's answers above them. It knew an edited
    image by its path, and a rename always applied to the source's class of that name.
    """
    withdrawn = _withdrawn_lines(lines)
    added_classes = []
    migrated = []
    for number, line in lines:
        action = line.get("do") if isinstance(line, dict) else None
        if action and not _is_time(line.get("time")):  # format 1 never read its times
            line = line | {"time": None}
        if _is_about_an_image(line):
            line = _migrate_image_line(line, number in withdrawn)
        elif action == "add class":
            added_classes.append(line.get("label"))
        elif action == "rename class" and line.get("label") not in added_classes:
            line = line | {"source_classes": [line.get("label")]}
        migrated.append((number, line))
    return migrated


def _is_time(value: Any) -> bool:
    try:
        return datetime.fromisoformat(value).tzinfo is not None
    except (TypeError, ValueError):
        return False


def _is_about_an_image(line: Any) -> bool:
    return (
        isinstance(line, dict)
        and line.get("do") in _FIRST_IMAGE_LINES
        and isinstance(line.get("digest"), str)
    )


def _withdrawn_lines(lines: list[NumberedLine]) -> set[int]:
    """The numbers of the answers that a `forget` took back, and of the `give` lines that were replaced."""
    withdrawn = set()
    forgotten, given = set(), set()
    for number, line in reversed(lines):
        if not _is_about_an_image(line):
            continue
        action, digest = line["do"], line["digest"]
        if action == "forget":
            forgotten.add(digest)
            withdrawn.add(number)
        elif action == "give":
            if digest in given or line.get("label") is None:
                withdrawn.add(number)
            given.add(digest)
        elif digest in forgotten:
            withdrawn.add(number)
    return withdrawn


def _migrate_image_line(line: dict[str, Any], is_withdrawn: bool) -> dict[str, Any]:
    line = line | {"by_path": True}
    if is_withdrawn:  # it still says where the image was
        return {key: value for key, value in line.items() if key not in ("label", "from")} | {"do": "found"}
    if line["do"] == "give":
        return line | {"do": "label", "late": True, "time": BEFORE_ANY_ANSWER.isoformat()}
    if line["do"] == "clear":
        return line | {"do": "label", "label": None}
    return line
