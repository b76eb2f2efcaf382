"""Quicker imports, for the commands whose first answer is waited for."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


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
