"""Forwards to `vlssl.readers.common.sources`, which new code imports instead."""

from vlssl.readers.common.sources import Source, as_sources, is_path

__all__ = ["Source", "as_sources", "is_path"]
