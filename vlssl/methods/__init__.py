"""The public interface for methods, and the shipped ones, a file each.

A recipe names one, or its own as `module:Class` or `file.py:Class`.
"""

import hashlib
import runpy
import sys
from collections.abc import Mapping
from contextlib import suppress
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import Any

from vlssl.data.viewers import Use, View
from vlssl.methods.base import (
    Count,
    Method,
    Momentum,
    Positive,
    Probability,
    Seen,
    Setup,
    Step,
    Targets,
    TextRows,
    Weight,
)
from vlssl.methods.on_top import OnTop, stacked
from vlssl.methods.parts import (
    Alignment,
    MovingMean,
    Projection,
    Queue,
    align,
    confident,
    mixup,
    sharpen,
    write_rows,
)
from vlssl.runtime.errors import VlsslError, did_you_mean
from vlssl.runtime.user_objects import borrow, is_lent

__all__ = [
    "Alignment",
    "Count",
    "Method",
    "Momentum",
    "MovingMean",
    "OnTop",
    "Positive",
    "Probability",
    "Projection",
    "Queue",
    "Seen",
    "Setup",
    "Step",
    "Targets",
    "TextRows",
    "Use",
    "View",
    "VlsslError",
    "Weight",
    "align",
    "confident",
    "mixup",
    "sharpen",
    "write_rows",
]

# Each name is its file's too. The files import the names above from here, as a user's would.
_CLASSES = {
    "supervised": "Supervised",
    "supervised_strong": "SupervisedStrong",
    "fixmatch": "FixMatch",
    "flexmatch": "FlexMatch",
    "freematch": "FreeMatch",
    "softmatch": "SoftMatch",
    "pi_model": "PiModel",
    "pseudo_label": "PseudoLabel",
    "dash": "Dash",
    "soc": "SoC",
    "pepl": "PEPL",
    "mean_teacher": "MeanTeacher",
    "vat": "VAT",
    "uda": "UDA",
    "mixmatch": "MixMatch",
    "remixmatch": "ReMixMatch",
    "adamatch": "AdaMatch",
    "defixmatch": "DeFixMatch",
    "comatch": "CoMatch",
    "simmatch": "SimMatch",
    "abc": "ABC",
    "darp": "DARP",
    "iomatch": "IOMatch",
}
METHODS: dict[str, type[Method]] = {
    name: getattr(import_module(f"{__name__}.{name}"), kind) for name, kind in _CLASSES.items()
}


def find_method(name: str, options: Mapping[str, Any] | None = None, key: str = "name") -> type[Method]:
    """The class of `method.name`. For one that sits on top, it is over the `base` among `options`."""
    kind = _named(name, key)
    if issubclass(kind, OnTop):
        return stacked(kind, find_method(_base(kind, options), key="base"))  # type: ignore[arg-type]
    return kind


def code_digest(name: str, options: Mapping[str, Any] | None = None) -> str | None:
    """A hash of the files that define a user's method and its own base classes. None for a shipped one."""
    kind = _named(name, "name")
    below = code_digest(_base(kind, options)) if issubclass(kind, OnTop) else None
    if name in METHODS or is_lent(name):  # whose name holds that hash
        return below
    modules = [own.__module__ for own in kind.__mro__ if issubclass(own, Method)]
    files = [getattr(sys.modules.get(own), "__file__", "") for own in modules if not own.startswith("vlssl.")]
    contents = [*map(_content, [name.rpartition(":")[0], *files]), (below or "").encode()]
    return hashlib.sha256(b"".join(contents)).hexdigest()[:10]


def _base(kind: type[OnTop], options: Mapping[str, Any] | None) -> str:
    return str((options or {}).get("base", kind.default_base))


def _named(name: str, key: str) -> type[Method]:
    if is_lent(name):
        return _checked(borrow(name, f"method.{key}"), name, key)
    return METHODS[name] if name in METHODS else _imported(name, _content(name.rpartition(":")[0]), key)


def _content(file: str | None) -> bytes:
    with suppress(OSError, ValueError):
        return Path(file).read_bytes() if file and file.endswith(".py") else b""
    return b""


@cache
def _imported(name: str, content: bytes, key: str) -> type[Method]:
    """`content` makes an edited file run again."""
    module, colon, attribute = name.rpartition(":")
    if not colon:
        raise VlsslError(f"method.{key} {name!r} is no method. {did_you_mean(name, METHODS)}")
    try:
        if module.endswith(".py"):
            found = runpy.run_path(module)[attribute]
        else:
            sys.path.append(str(Path.cwd()))
            found = getattr(import_module(module), attribute)
    except (ImportError, AttributeError, KeyError, OSError, TypeError, ValueError) as error:
        raise VlsslError(
            f"method.{key} {name!r} cannot be imported: {error}. Write file.py:Class."
        ) from error
    return _checked(found, name, key)


def _checked(found: Any, name: str, key: str) -> type[Method]:
    if not (isinstance(found, type) and issubclass(found, Method)):
        raise VlsslError(f"method.{key} {name!r} must be a subclass of vlssl.methods.Method.")
    return found
