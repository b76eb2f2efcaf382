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

from vlssl.data.view_makers import Use, View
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
from vlssl.methods.components import (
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
from vlssl.methods.source_files import require_unedited
from vlssl.methods.stacking import OnTop, stacked
from vlssl.runtime.errors import VlsslError, did_you_mean
from vlssl.runtime.user_objects import UserObjects, is_object_name, object_or_value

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


def find_method(
    name: str, options: Mapping[str, Any] | None = None, key: str = "name", objects: UserObjects | None = None
) -> type[Method]:
    """The class that a recipe's `method.name` stands for.

    Args:
        name: A shipped method's name, `module:Class` or `file.py:Class`.
        options: The method's other keys. An `OnTop` method is stacked on the `base` among them.
        key: The key under `method` that gave `name`, for messages.
        objects: A Python caller's objects, if `name` or the base is the name of one.
    """
    kind = _named(name, key, objects or {})
    if issubclass(kind, OnTop):
        base = find_method(_base(kind, options), key="base", objects=objects)
        return stacked(kind, base)  # type: ignore[arg-type]
    return kind


def code_digest(
    name: str, options: Mapping[str, Any] | None = None, objects: UserObjects | None = None
) -> str | None:
    """A hash of the files that define a user's method, its superclasses and its base. None if all ship."""
    kind = _named(name, "name", objects or {})
    base_digest = code_digest(_base(kind, options), objects=objects) if issubclass(kind, OnTop) else None
    if name in METHODS or is_object_name(name):  # the name of a Python object holds its hash already
        return base_digest
    files = [name.rpartition(":")[0]]
    for cls in kind.__mro__:
        if issubclass(cls, Method) and not cls.__module__.startswith("vlssl."):
            files.append(getattr(sys.modules.get(cls.__module__), "__file__", ""))
    contents = [*map(_content, files), (base_digest or "").encode()]
    return hashlib.sha256(b"".join(contents)).hexdigest()[:10]


def _base(kind: type[OnTop], options: Mapping[str, Any] | None) -> str:
    return str((options or {}).get("base", kind.default_base))


def _named(name: str, key: str, objects: UserObjects) -> type[Method]:
    if is_object_name(name):
        return _checked(object_or_value(name, f"method.{key}", objects), name, key)
    if name in METHODS:
        return METHODS[name]
    return _imported(name, _content(name.rpartition(":")[0]), key)


def _content(file: str | None) -> bytes:
    """The bytes of a Python file, or none if `file` is not one."""
    with suppress(OSError, ValueError):
        return Path(file).read_bytes() if file and file.endswith(".py") else b""
    return b""


@cache
def _imported(name: str, content: bytes, key: str) -> type[Method]:
    """Import `module:Class` or `file.py:Class`. `content` keys the cache, so an edited file runs again."""
    module, colon, attribute = name.rpartition(":")
    if not colon:
        raise VlsslError(f"method.{key} {name!r} is no method. {did_you_mean(name, METHODS)}")
    try:
        if module.endswith(".py"):
            found = runpy.run_path(module)[attribute]
        else:
            if str(Path.cwd()) not in sys.path:  # as under `python -m`; the `vlssl` command lacks it
                sys.path.append(str(Path.cwd()))
            found = getattr(import_module(module), attribute)
    except (ImportError, AttributeError, KeyError, OSError, TypeError, ValueError) as error:
        raise VlsslError(
            f"method.{key} {name!r} cannot be imported: {error}. Write file.py:Class."
        ) from error
    require_unedited(name)
    return _checked(found, name, key)


def _checked(found: Any, name: str, key: str) -> type[Method]:
    if not (isinstance(found, type) and issubclass(found, Method)):
        raise VlsslError(f"method.{key} {name!r} must be a subclass of vlssl.methods.Method.")
    return found
