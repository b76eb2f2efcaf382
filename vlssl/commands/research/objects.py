"""Turns settings from Python into plain values. A user's object is replaced by a name that stands for it."""

import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from vlssl.commands.research.object_hash import object_hash
from vlssl.readers.checks import check
from vlssl.readers.common.sources import is_torch_dataset
from vlssl.readers.formats.torch_datasets import images_and_classes
from vlssl.runtime.errors import VlsslError
from vlssl.runtime.user_objects import PREFIX

LONGEST_TITLE = 60  # characters of an object's class or function name that go into its name
# The settings that may be objects: those that take images, and those that take code.
_SOURCES = {f"data.{key}" for key in ("source", "unlabelled", "val", "test", "outside")}
_CODE = {"encoder.name", "data.weak", "data.strong", "method.name", "method.base"}


@dataclass
class ObjectNamer:
    """Replaces a user's objects by names, and collects them in `by_name`.

    Code is named by its hash. Data is too if `by_content` is set, as a study needs to name its runs. A single
    run has no such need, since it compares its data's fingerprint.
    """

    by_content: bool
    by_name: dict[str, Any] = field(default_factory=dict)

    def settings(self, value: Any, key: str = "") -> Any:
        """`value`, which is the setting or section `key`, as plain values."""
        if isinstance(value, os.PathLike):
            return os.fspath(value)
        if key in _SOURCES | _CODE and not isinstance(value, str | None):
            return self._name(list(value) if isinstance(value, Iterator) else value, key)
        if isinstance(value, Mapping):
            return {
                str(name): self.settings(item, f"{key}.{name}".lstrip(".")) for name, item in value.items()
            }
        if isinstance(value, np.ndarray | np.generic):
            return value.tolist()
        return [self.settings(item) for item in value] if isinstance(value, list | tuple | range) else value

    def study(self, values: Mapping[str, Any]) -> dict[str, Any]:
        """Variants and named points hold settings, and an axis may be a list of one setting's values."""

        def points(axis: str, given: Any) -> Any:
            if isinstance(given, Mapping):
                return {str(name): self.settings(item) for name, item in given.items()}
            if not isinstance(given, list | tuple | range | np.ndarray):
                return given
            found = [self.settings(item, axis) for item in given]
            return [str(item).lower() if isinstance(item, bool) else item for item in found]

        def part(key: str, value: Any) -> Any:
            if key == "axes" and isinstance(value, Mapping):
                return {axis: points(axis, given) for axis, given in value.items()}
            return points("", value) if key == "variants" else self.settings(value)

        return {key: part(key, value) for key, value in values.items()}

    def _name(self, thing: Any, key: str) -> str:
        for name, known in self.by_name.items():
            if known is thing:
                return name
        if key in _CODE and not callable(thing):
            raise VlsslError(
                f"{key} cannot be of type {type(thing).__name__}. docs/python.md says what it takes."
            )
        if key in _SOURCES and not self.by_content:
            mark = str(len(self.by_name))
        elif key in _SOURCES and is_torch_dataset(thing):
            images, classes = images_and_classes(thing)
            mark = object_hash([classes, images.labels, check(images)[0].digests])
        else:
            mark = object_hash(thing)
        title = re.sub(r"\W", "", str(getattr(thing, "__name__", type(thing).__name__)))
        name = f"{PREFIX}{title[:LONGEST_TITLE]}-{mark}"
        self.by_name[name] = thing
        return name
