"""Forwards to `vlssl.readers.classes.names`, which new code imports instead."""

from vlssl.readers.classes.names import clean_names, names_can_guide

__all__ = ["clean_names", "names_can_guide"]
