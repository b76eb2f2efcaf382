"""Objects that a Python program lends to a run. A recipe or a stored model holds only their names.

Such a name is a key into what the program has handed over. Nothing is ever imported for it.
"""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from types import MappingProxyType
from typing import Any

from vlssl.runtime.errors import VlsslError

PREFIX = "python::"  # which no `module:Class` and no model's id can start with
_HELD: ContextVar[Mapping[str, Any]] = ContextVar("lent", default=MappingProxyType({}))


def held() -> dict[str, Any]:
    return dict(_HELD.get())


@contextmanager
def lending(objects: Mapping[str, Any]) -> Iterator[None]:
    token = _HELD.set(held() | dict(objects))
    try:
        yield
    finally:
        _HELD.reset(token)


def is_lent(value: object) -> bool:
    return isinstance(value, str) and value.startswith(PREFIX)


def borrow(value: Any, key: str) -> Any:
    """The object behind the setting `key`, or `value` itself if that names none."""
    if is_lent(value) and value not in held():
        raise VlsslError(f"{key} is {value}, an object of a Python program. Run that program again.")
    return held()[value] if is_lent(value) else value
