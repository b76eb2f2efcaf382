"""Labels that mean "none of the classes": the reserved one, and a class that the user names with --other."""

from dataclasses import replace

import numpy as np

from vlssl.data.collection import NONE_OF_THESE, Data, counted, some
from vlssl.readers.classes.matching import ClassList
from vlssl.readers.classes.names import clean_name
from vlssl.runtime.errors import VlsslError

_CATCH_ALL_NAMES = {"other", "others", "none", "unknown", "junk", NONE_OF_THESE}


def meaning_none(classes: list[str], other: str | None) -> list[str]:
    """The classes that mean "none of the classes". `other` is the value of --other."""
    named = None if other is None else ClassList(classes).spelling(other)
    return [name for name in classes if name == named or name.casefold() == NONE_OF_THESE]


def set_apart(data: Data, other: str | None = None) -> Data:
    """The data without those classes.

    Their training images lose their label and are listed in `Data.none_of_these`. Their held-out images go.
    """
    removed = meaning_none(data.classes, other)
    if not removed:
        return data
    classes = [name for name in data.classes if name not in removed]
    positions = [None if name in removed else classes.index(name) for name in data.classes]
    train = data.train.relabelled(positions, len(classes))
    val = data.val.relabelled(positions, len(classes))
    test = data.test.relabelled(positions, len(classes))
    lost_label = (data.train.labels >= 0) & (train.labels < 0)
    return replace(
        data,
        classes=classes,
        descriptions={name: text for name, text in data.descriptions.items() if name not in removed},
        train=train,
        val=val.subset(val.labels >= 0),
        test=test.subset(test.labels >= 0),
        none_of_these=np.unique(data.train.digests[lost_label]),
    )


def for_fit(found: Data, other: str | None) -> tuple[Data, list[str]]:
    """`set_apart` with the checks that a fit needs, and the lines to tell the user."""
    if other is not None and other not in ClassList(found.classes):
        raise VlsslError(
            f"--other names {other!r}, which is not among the classes: {some(found.classes, 30)}."
        )
    data = set_apart(found, other)
    if data is found:
        for name in found.classes:
            if clean_name(name).casefold() in _CATCH_ALL_NAMES:
                hint = (
                    f"{name!r} is learnt as a class. If it means none of the classes, name it with --other."
                )
                return data, [hint]
        return data, []
    if len(data.classes) < 2:
        raise VlsslError(
            f"Without the images of none of the classes, that leaves {counted(len(data.classes), 'class')}. "
            "To tell one class from all else, make the rest an ordinary class, without --other."
        )
    examples = counted(len(data.none_of_these), "example")
    lines = [f'Learning which images to flag from {examples} of "{NONE_OF_THESE}".']
    untested = len(found.val) + len(found.test) - len(data.val) - len(data.test)
    if untested:
        lines.append(f"The accuracy leaves out {counted(untested, 'held-out image')} of none of the classes.")
    return data, lines
