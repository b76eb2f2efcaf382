"""Forwards to `vlssl.readers.common.sources`, which new code imports instead."""

from vlssl.readers.common.sources import is_frame

__all__ = ["is_frame"]
