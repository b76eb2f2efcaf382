"""`--shares`: the class prior, which says how common each class is among the user's images."""

import math
import re
from collections.abc import Iterable, Mapping

import numpy as np

from vlssl.data.collection import some
from vlssl.readers.classes.matching import ClassList
from vlssl.runtime.errors import VlsslError

Shares = str | Mapping[str, float]

SMALLEST_SHARE = 1e-4  # a share of 0 counts as this, so that its logarithm is finite
_ROUNDING = 1e-9
_ENTRY = re.compile(r"\s*([^=]+?)\s*[=:]\s*(\d+(?:[.,]\d+)?|\.\d+)\s*(%?)\s*(?:[,;\n]|$)")
_USAGE = 'Write it as "robin=70%,wren=20%", or as "equal".'


def read_shares(
    given: Shares | None, classes: list[str], renamed: Mapping[str, str | None] | None = None
) -> np.ndarray | None:
    """Read the class prior.

    Args:
        given: `auto`, `equal`, text such as `robin=70%,wren=20%`, or a dict. If every class is named, any
            numbers do, in proportion. Otherwise they are fractions, and the other classes share the rest.
        classes: The classes, in order.
        renamed: Today's name for each name that has changed since the shares were given, or None if that
            class was removed. The shares of merged classes add up.

    Returns:
        Probabilities of shape (n_classes,), or None if the prior is to be estimated.
    """
    keyword = given.strip().lower() if isinstance(given, str) else None
    if given is None or keyword == "auto":
        return None
    if keyword == "equal":
        return np.full(len(classes), 1 / len(classes), np.float32)
    if not isinstance(given, str | Mapping) or not given:
        raise VlsslError(f"--shares cannot be {given!r}. {_USAGE}")
    entries = _parse(given) if isinstance(given, str) else given.items()
    stated = _by_class(entries, classes, renamed or {})

    shares = np.array([stated.get(name, 0.0) for name in classes], np.float64)
    if unnamed := [name for name in classes if name not in stated]:
        rest = 1 - shares.sum()
        if rest <= _ROUNDING:
            raise VlsslError(
                f"--shares leaves nothing for {some(unnamed)}. Name every class, or give less than 100%."
            )
        shares[[name not in stated for name in classes]] = rest / len(unnamed)
    if not shares.any():
        raise VlsslError(f"--shares gives every class 0. {_USAGE}")
    shares = np.maximum(shares / shares.sum(), SMALLEST_SHARE)
    return (shares / shares.sum()).astype(np.float32)


def _parse(text: str) -> list[tuple[str, float]]:
    entries, units = [], set()
    position = 0
    while text[position:].strip():
        match = _ENTRY.match(text, position)
        if not match:
            raise VlsslError(f"--shares cannot be read from {text[position:].strip()!r} on. {_USAGE}")
        name, number, percent = match.groups()
        entries.append((name, float(number.replace(",", ".")) / (100 if percent else 1)))
        units.add(percent)
        position = match.end()
    if len(units) > 1:
        raise VlsslError("--shares has numbers with % and without. Give it to all of them, or to none.")
    return entries


def _by_class(
    entries: Iterable[tuple[str, float]], classes: list[str], renamed: Mapping[str, str | None]
) -> dict[str, float]:
    former = {old: new for old, new in renamed.items() if new or old not in classes}
    known = ClassList(dict.fromkeys([*classes, *former]))
    seen = set()
    shares: dict[str, float] = {}
    for written, share in entries:
        if str(written) not in known:
            raise VlsslError(
                f"--shares names {known.describe([str(written)])}. The classes are {some(classes, 30)}."
            )
        name = known.spelling(str(written))
        if name in seen:
            raise VlsslError(f"--shares names {name!r} twice. Keep one.")
        seen.add(name)
        if not isinstance(share, int | float | np.number) or not 0 <= share < math.inf:
            raise VlsslError(f"--shares gives {written!r} the share {share!r}. Give a number from 0 up.")
        if current_name := former.get(name, name):
            shares[current_name] = shares.get(current_name, 0.0) + float(share)
    return shares
