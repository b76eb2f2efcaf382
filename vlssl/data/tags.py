"""Several labels as one cell of text, in a spelling that can be read back."""

import json
from collections.abc import Iterable, Sequence
from itertools import compress

NO_CLASS = "none"
SEPARATOR = "; "


def spell(names: Iterable[str]) -> str:
    """`cat; dog`, or `none`. Names that would be misread so are written as a JSON list."""
    names = list(names)
    if any(";" in name or name.startswith("[") or name.casefold() == NO_CLASS for name in names):
        return json.dumps(names, ensure_ascii=False)
    return SEPARATOR.join(names) or NO_CLASS


def spell_row(present: Iterable[bool], classes: Sequence[str]) -> str:
    return spell(compress(classes, present))


def unspell(text: str) -> list[str]:
    """The inverse of `spell`."""
    if text.startswith('["') and text.endswith('"]'):
        return json.loads(text)
    return [] if text == NO_CLASS else text.split(SEPARATOR)
