"""Environment variables in a recipe's paths, as in `output: $SCRATCH/run`."""

import os
import re
from functools import cache
from typing import Any, get_args, get_type_hints

from vlssl.runtime.errors import VlsslError
from vlssl.training.recipe.settings import Place, Recipe, Section

# $NAME or ${NAME}
_VARIABLE = re.compile(r"\$(?:(?P<bare>[A-Za-z_][A-Za-z0-9_]*)|\{(?P<braced>[^{}]+)\})")
# Where a file's name ends: at a separator, before the `:Class` of a method, or with the text.
_END_OF_NAME = re.compile(r"[/\\]|(?<=\.py):|\Z")
# These are not typed as paths, but may name a file.
_MAY_BE_FILES = ("method.name", "method.base", "data.weak", "data.strong", "probe.encoders")


@cache
def _path_keys(section: type[Section] = Recipe, prefix: str = "") -> frozenset[str]:
    """The dotted keys whose type is `Place`."""
    keys: set[str] = set()
    for name, hint in get_type_hints(section, include_extras=True).items():
        for kind in (hint, *get_args(hint)):  # the arguments are those of `X | None`
            if kind == Place:
                keys.add(prefix + name)
            elif isinstance(kind, type) and issubclass(kind, Section):
                keys |= _path_keys(kind, f"{name}.")
    return frozenset(keys)


def expand_path(path: str, where: str) -> str:
    """`path` with each $NAME or ${NAME} replaced, unless a file or folder really has that name.

    `where` begins the message about a variable that is not set, as in "In mine.yaml, data.source".
    """

    def value_of(variable: re.Match[str]) -> str:
        end_of_name = _END_OF_NAME.search(path, variable.end())
        assert end_of_name is not None
        literal_path = path[: end_of_name.start()]
        if os.path.lexists(os.path.expanduser(literal_path)):
            return variable[0]
        name = variable["bare"] or variable["braced"]
        if not os.environ.get(name):
            raise VlsslError(
                f"{where} uses the environment variable {name}, which is unset or empty. Export it, or write "
                f"the path out. If the $ is part of a name, {literal_path} must exist."
            )
        return os.environ[name]

    return _VARIABLE.sub(value_of, path)


def expand_setting(key: str, value: Any, origin: str) -> Any:
    """`value` with its variables replaced, if `key` is a path. A prompt or a class keeps its dollars."""
    if key == "data.classes":  # a file, or else the names themselves
        is_path = isinstance(value, str) and "," not in value
    else:
        is_path = key in _path_keys() or key in _MAY_BE_FILES
    if is_path and isinstance(value, list):
        return [expand_setting(key, item, origin) for item in value]
    if is_path and isinstance(value, str):
        return expand_path(value, f"In {origin}, {key}")
    return value
