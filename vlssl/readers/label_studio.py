"""Forwards to `vlssl.readers.tables.formats.label_studio`, which new code imports instead."""

from vlssl.readers.tables.formats.label_studio import CHOICE

__all__ = ["CHOICE"]
