"""Markdown for model cards and studies, in which users' names must appear as they were written."""

import re
from collections.abc import Sequence

_SPECIAL_CHARACTER = re.compile(
    r"""
    [\\`*\[\]<>|&~$]
    | (?<![^\W_])_  # an underscore at the start of a word
    | _(?![^\W_])  # or at its end. Within a word it has no meaning.
    """,
    re.VERBOSE,
)


def plain(text: str) -> str:
    """Put `text` on one line, and escape whatever Markdown would interpret in it."""
    one_line = " ".join(text.split())
    return _SPECIAL_CHARACTER.sub(r"\\\g<0>", one_line)


def table(header: Sequence[str], *rows: Sequence[str]) -> str:
    """A Markdown table, whose cells are escaped."""
    rule = ["---"] * len(header)
    lines = [" | ".join(map(plain, row)) for row in (header, rule, *rows)]
    return "\n".join(f"| {line} |" for line in lines)
