"""Forwards to `vlssl.readers.common.walking`, which new code imports instead."""

from vlssl.readers.common.walking import is_clutter

__all__ = ["is_clutter"]
