"""Quicker imports, for the commands whose first answer is waited for."""

import gc
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from importlib.util import find_spec
from types import ModuleType
from typing import Any

_SHAPE_RULES = "torch._meta_registrations"  # for tensors without data, as in tracing and in building a model


@contextmanager
def without_garbage_collection() -> Iterator[None]:
    """Imports make a million objects that all last, so searching them for garbage only takes time."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()  # or the next collection would search them all
        if was_enabled:
            gc.enable()


class _StandIn(ModuleType):
    """Takes the place of the rules of shapes. It loads them if any of their names is asked for."""

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        finish_importing_torch()
        return getattr(import_module(_SHAPE_RULES), name)


def import_torch_for_inference() -> None:
    """Import torch without its rules of shapes, which are slow to load and which no real tensor needs.

    Call `finish_importing_torch` before importing any library that builds on torch. Parts of torch, such as
    its compiler, import each other in cycles that resolve only in the order that the rules set.
    """
    if "torch" not in sys.modules:
        sys.modules[_SHAPE_RULES] = _StandIn(_SHAPE_RULES)
        import_module("torch")


def finish_importing_torch() -> None:
    if isinstance(sys.modules.get(_SHAPE_RULES), _StandIn):
        del sys.modules[_SHAPE_RULES]
        if find_spec(_SHAPE_RULES):  # another version of torch may have none
            import_module(_SHAPE_RULES)
