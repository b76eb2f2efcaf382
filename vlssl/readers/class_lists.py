"""Forwards to `vlssl.readers.classes.lists`, which new code imports instead."""

from vlssl.readers.classes.lists import ClassSpec, read_classes

__all__ = ["ClassSpec", "read_classes"]
