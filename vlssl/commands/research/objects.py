"""Settings as Python gives them, turned into plain values. Each object is lent under a name."""

import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from vlssl.commands.research.identity import identity
from vlssl.readers import torch_sets
from vlssl.readers.checks import check
from vlssl.readers.parts import Options
from vlssl.runtime.errors import VlsslError
from vlssl.runtime.user_objects import PREFIX

_SOURCES = {f"data.{key}" for key in ("source", "unlabelled", "val", "test", "outside")}
_CODE = {"encoder.name", "data.weak", "data.strong", "method.name", "method.base"}


@dataclass
class Objects:
    """A single run compares its data anyway. A study names its runs `by_content`, data included."""

    by_content: bool
    lent: dict[str, Any] = field(default_factory=dict)

    def settings(self, value: Any, key: str = "") -> Any:
        if isinstance(value, os.PathLike):
            return os.fspath(value)
        if key in _SOURCES | _CODE and not isinstance(value, str | None):
            return self._name(list(value) if isinstance(value, Iterator) else value, key)
        if isinstance(value, Mapping):
            return {str(k): self.settings(own, f"{key}.{k}".lstrip(".")) for k, own in value.items()}
        if isinstance(value, np.ndarray | np.generic):
            return value.tolist()
        return [self.settings(own) for own in value] if isinstance(value, list | tuple | range) else value

    def study(self, values: Mapping[str, Any]) -> dict[str, Any]:
        """Variants and named points hold settings, and an axis may be a list of one setting's values."""

        def points(axis: str, given: Any) -> Any:
            if isinstance(given, Mapping):
                return {str(name): self.settings(own) for name, own in given.items()}
            if not isinstance(given, list | tuple | range | np.ndarray):
                return given
            found = [self.settings(own, axis) for own in given]
            return [str(own).lower() if isinstance(own, bool) else own for own in found]

        def part(key: str, value: Any) -> Any:
            if key == "axes" and isinstance(value, Mapping):
                return {axis: points(axis, given) for axis, given in value.items()}
            return points("", value) if key == "variants" else self.settings(value)

        return {key: part(key, value) for key, value in values.items()}

    def _name(self, thing: Any, key: str) -> str:
        if known := next((name for name, own in self.lent.items() if own is thing), None):
            return known
        if key in _CODE and not callable(thing):
            raise VlsslError(
                f"{key} cannot be of type {type(thing).__name__}. docs/python.md says what it takes."
            )
        if key in _SOURCES and not self.by_content:
            mark = str(len(self.lent))
        elif key in _SOURCES and torch_sets.is_dataset(thing):
            part = torch_sets.read_dataset(thing, Options(required=False), "train").splits["train"]
            mark = identity([part.names, part.images.labels, check(part.images)[0].digests])
        else:
            mark = identity(thing)
        title = re.sub(r"\W", "", str(getattr(thing, "__name__", type(thing).__name__)))
        self.lent[name := f"{PREFIX}{title[:60]}-{mark}"] = thing
        return name
