"""Forwards to `vlssl.readers.common.arrays`, which new code imports instead."""

from vlssl.readers.common.arrays import is_pixels, to_image

__all__ = ["is_pixels", "to_image"]
