"""Forwards to `vlssl.readers.common.text`, which new code imports instead."""

from vlssl.readers.common.text import read_text, tidy

__all__ = ["read_text", "tidy"]
