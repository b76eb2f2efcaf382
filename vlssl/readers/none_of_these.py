"""Forwards to `vlssl.readers.classes.none_of_these`, which new code imports instead."""

from vlssl.readers.classes.none_of_these import for_fit, meaning_none, set_apart

__all__ = ["for_fit", "meaning_none", "set_apart"]
