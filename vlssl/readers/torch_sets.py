"""Forwards to `vlssl.readers.formats.torch_datasets`, which new code imports instead."""

from types import SimpleNamespace
from typing import Any

from vlssl.readers.common.sources import is_torch_dataset as is_dataset
from vlssl.readers.context import Context
from vlssl.readers.formats.torch_datasets import images_and_classes

__all__ = ["is_dataset", "read_dataset"]


def read_dataset(dataset: Any, context: Context, prefix: str) -> SimpleNamespace:
    images, classes = images_and_classes(dataset)
    return SimpleNamespace(splits={"train": SimpleNamespace(images=images, names=classes)})
