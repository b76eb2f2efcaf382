"""Quicker imports, for the commands whose first answer is waited for."""

import gc
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from types import ModuleType

_SHAPE_RULES = "torch._meta_registrations"  # for tensors without data, as in tracing and in building a model
_postponed: list[str] = []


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


def import_torch_for_inference() -> None:
    """Import torch without its rules of shapes, which are slow to load and which no real tensor needs.

    Call `finish_importing_torch` before a model library is used.
    """
    if "torch" in sys.modules:
        return
    stand_in = sys.modules[_SHAPE_RULES] = ModuleType(_SHAPE_RULES)
    try:
        import torch
    finally:
        del sys.modules[_SHAPE_RULES]
    if getattr(torch, "_meta_registrations", None) is stand_in:  # another version may not import it at all
        del torch._meta_registrations
        _postponed.append(_SHAPE_RULES)


def finish_importing_torch() -> None:
    for name in _postponed:
        import_module(name)
