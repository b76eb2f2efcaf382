"""Labels that mean "none of the classes": the reserved one, and a class that the user names as such."""

from dataclasses import replace

import numpy as np

from vlssl.data.collection import NONE_OF_THESE, Data, counted, some
from vlssl.readers.classes import ClassList
from vlssl.readers.names import clean_name
from vlssl.runtime.errors import VlsslError

_LIKELY = {"other", "others", "none", "unknown", "junk", NONE_OF_THESE}


def meaning_none(classes: list[str], other: str | None) -> list[str]:
    named = None if other is None else ClassList(classes).index(other)
    return [name for place, name in enumerate(classes) if place == named or name.casefold() == NONE_OF_THESE]


def set_apart(data: Data, other: str | None = None) -> Data:
    """Without those classes. Their training images lose their label, and are noted in `none_of_these`."""
    if not (names := meaning_none(data.classes, other)):
        return data
    classes = [name for name in data.classes if name not in names]
    places = [None if name in names else classes.index(name) for name in data.classes]
    train, val, test = (own.relabelled(places, len(classes)) for own in (data.train, data.val, data.test))
    return replace(
        data,
        classes=classes,
        descriptions={name: text for name, text in data.descriptions.items() if name not in names},
        train=train,
        val=val.subset(val.labels >= 0),
        test=test.subset(test.labels >= 0),
        none_of_these=np.unique(data.train.digests[(data.train.labels >= 0) & (train.labels < 0)]),
    )


def for_fit(found: Data, other: str | None) -> tuple[Data, list[str]]:
    """`set_apart`, checked, with what to tell the user."""
    if other is not None and ClassList(found.classes).index(other) is None:
        raise VlsslError(
            f"--other names {other!r}, which is not among the classes: {some(found.classes, 30)}."
        )
    if (data := set_apart(found, other)) is found:
        likely = [name for name in found.classes if clean_name(name).casefold() in _LIKELY]
        hint = "{0!r} is learnt as a class. If it means none of the classes, name it with --other."
        return data, [hint.format(name) for name in likely[:1]]
    if len(data.classes) < 2:
        raise VlsslError(
            f"Beside the images of none of the classes, that leaves {counted(len(data.classes), 'class')}. "
            "To tell one class from all else, make the rest a class of its own, without --other."
        )
    lines = [
        f'Learning what to flag from {counted(len(data.none_of_these), "example")} of "{NONE_OF_THESE}".'
    ]
    if untested := len(found.val) + len(found.test) - len(data.val) - len(data.test):
        lines.append(f"The accuracy leaves out {counted(untested, 'held-out image')} of none of the classes.")
    return data, lines
