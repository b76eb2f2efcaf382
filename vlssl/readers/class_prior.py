"""`--shares`: how common each class is among the user's images."""

import math
import re
from collections.abc import Mapping

import numpy as np

from vlssl.data.collection import some
from vlssl.readers.classes import ClassList
from vlssl.runtime.errors import VlsslError

Shares = str | Mapping[str, float]
RAREST = 1e-4  # what a share of 0 counts as
_ENTRY = re.compile(r"\s*([^=]+?)\s*[=:]\s*(\d+(?:[.,]\d+)?|\.\d+)\s*(%?)\s*(?:[,;\n]|$)")
_FORM = 'Write it as "robin=70%,wren=20%", or as "equal".'


def _entries(text: str) -> list[tuple[str, float]]:
    signs: set[str] = set()
    entries, place = [], 0
    while text[place:].strip():
        if not (entry := _ENTRY.match(text, place)):
            raise VlsslError(f"--shares cannot be read from {text[place:].strip()!r} on. {_FORM}")
        entries.append((entry[1], float(entry[2].replace(",", ".")) / (100 if entry[3] else 1)))
        signs, place = signs | {entry[3]}, entry.end()
    if len(signs) > 1:
        raise VlsslError("--shares has numbers with % and without. Give it to all of them, or to none.")
    return entries


def read_shares(
    given: Shares | None, classes: list[str], renamed: Mapping[str, str | None] | None = None
) -> np.ndarray | None:
    """All classes take any numbers in proportion. With fractions for some, the others share the rest.

    The share of a class that a project has `renamed` or merged goes with its images.
    """
    if given is None or (isinstance(given, str) and given.strip().lower() == "auto"):
        return None
    if isinstance(given, str) and given.strip().lower() == "equal":
        return np.full(len(classes), 1 / len(classes), np.float32)
    if not isinstance(given, str | Mapping) or not given:
        raise VlsslError(f"--shares cannot be {given!r}. {_FORM}")
    former = {old: new for old, new in (renamed or {}).items() if old not in classes}
    known, shares = ClassList([*classes, *former]), np.full(len(classes) + len(former), np.nan)
    for name, value in _entries(given) if isinstance(given, str) else given.items():
        if (place := known.index(str(name))) is None:
            raise VlsslError(
                f"--shares names {known.describe([str(name)])}. The classes are {some(classes, 30)}."
            )
        if not np.isnan(shares[place]):
            raise VlsslError(f"--shares names {known.names[place]!r} twice. Keep one.")
        if not isinstance(value, int | float | np.number) or not 0 <= value < math.inf:
            raise VlsslError(f"--shares gives {name!r} the share {value!r}. Give a number from 0.")
        shares[place] = value
    for new, share in zip(former.values(), shares[len(classes) :], strict=True):
        if new in classes and not np.isnan(share):
            shares[classes.index(new)] = np.nansum([shares[classes.index(new)], share])
    shares = shares[: len(classes)]
    if (unnamed := np.isnan(shares)).any():
        if (rest := 1 - np.nansum(shares)) <= 1e-9:
            left = some([name for name, own in zip(classes, unnamed, strict=True) if own])
            raise VlsslError(f"--shares leaves nothing for {left}. Name every class, or give less than 100%.")
        shares[unnamed] = rest / unnamed.sum()
    if not shares.any():
        raise VlsslError(f"--shares gives every class 0. {_FORM}")
    shares = np.maximum(shares / shares.sum(), RAREST)
    return (shares / shares.sum()).astype(np.float32)
