"""Forwards to `vlssl.readers.classes.prior`, which new code imports instead."""

from vlssl.readers.classes.prior import Shares, read_shares

__all__ = ["Shares", "read_shares"]
