"""Combining a command's new lines with a log that others have written to: the page, or a copy's user."""

from collections.abc import Sequence
from typing import Any

from vlssl.project.class_history import follow_all
from vlssl.project.lines import Line
from vlssl.project.state import State


def rebased(lines: Sequence[Line], before: State, now: State) -> list[Line]:
    """Adapt lines that were worked out for the log as it was `before`, to the log as it is `now`.

    What was done in between, such as labelling on the page during a fit, came later and so is not overruled.
    """
    if now.length == before.length:
        return list(lines)
    new_renames = now.classes.renames[len(before.classes.renames) :]
    planned = before.after(lines)
    adapted = []
    for line in lines:
        content = line.as_json()
        if line.labels:
            labels = follow_all(line.labels, new_renames)
            content["label"] = labels[0] if isinstance(line.label, str) else list(labels)
        digests = (line.digest, planned.keys.get(line.digest, ""))
        has_later_line = any(now.picture(digest).last_line > before.length for digest in digests)
        if has_later_line:
            content.pop("source", None)  # the later line saw the source more recently
            if line.do == "label":
                content["late"] = True
            elif line.do == "forget" and not line.only:
                continue
        adapted.append(Line.model_validate(content))
    return adapted


def holds_all_acts(lines: Sequence[Line], others: Sequence[Line]) -> bool:
    """Whether `lines` has everything that people did in `others`."""
    return _acts(others) <= _acts(lines)


def _acts(lines: Sequence[Line]) -> set[tuple[Any, ...]]:
    """What people did, without what vlssl observed of the source."""
    acts = [line for line in lines if line.do != "found" and (line.do != "forget" or line.only)]
    return {(line.do, line.digest, line.labels, line.to) for line in acts}
