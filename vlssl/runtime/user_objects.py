"""Objects that a Python program gives as settings, such as its data set or its `nn.Module`.

Settings and stored files hold only a name for each, `python::TITLE-HASH`. The objects travel beside the
settings, in a mapping from those names. Nothing is ever imported for such a name.
"""

from collections.abc import Mapping
from typing import Any

from vlssl.runtime.errors import VlsslError

PREFIX = "python::"  # which no `module:Class` and no model's id can start with
UserObjects = Mapping[str, Any]  # by name


def is_object_name(value: object) -> bool:
    """Whether a setting's value stands for an object that a Python caller gave."""
    return isinstance(value, str) and value.startswith(PREFIX)


def title_of(name: str) -> str:
    """The name of the object's class or function, without the hash."""
    return name.removeprefix(PREFIX).rpartition("-")[0]


def object_or_value(value: Any, key: str, objects: UserObjects) -> Any:
    """The object that the setting `key` names, or `value` itself if it names none."""
    if not is_object_name(value):
        return value
    if value not in objects:
        raise VlsslError(
            f"{key} is {value}, which stands for an object of a Python program. Run that program again."
        )
    return objects[value]
