"""Forwards to `vlssl.readers.records` and `vlssl.readers.context`, which new code imports instead."""

from vlssl.readers.context import Context
from vlssl.readers.records import Records

Part = Records.from_images


def Options(*, required: bool) -> Context:
    return Context(is_main=required)
