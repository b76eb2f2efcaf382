"""Forwards to `vlssl.readers.tables.guesses`, which new code imports instead."""

from vlssl.readers.tables.guesses import CONFIRMED, NOT_YET

__all__ = ["CONFIRMED", "NOT_YET"]
