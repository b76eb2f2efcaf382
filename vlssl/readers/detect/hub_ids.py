"""Which sources are looked up on the Hugging Face Hub. A mistyped local path must never be sent there."""

import os
import re
from pathlib import Path

from vlssl.data.images import has_image_suffix
from vlssl.readers.common.archives import ARCHIVE_SUFFIXES
from vlssl.readers.tables.table import TABLE_SUFFIXES

HUB_PREFIX = "hf://"

# The data sets that the documentation and the shipped recipes name. Any other id needs HUB_PREFIX.
PUBLIC_DATASETS = (
    "Donghyun99/CUB-200-2011",
    "ethz/food101",
    "tanganke/stanford_cars",
    "timm/eurosat-rgb",
    "uoft-cs/cifar10",
    "uoft-cs/cifar100",
    "ylecun/mnist",
)

_ID = re.compile(r"\w[\w.-]{0,95}/[\w.-]{1,96}")


def hub_id(source: str) -> str | None:
    """The id that `source` means on the Hub, if it is marked as one, or is a public set and no local path."""
    if not source.startswith(HUB_PREFIX):
        return source if source in PUBLIC_DATASETS and not os.path.exists(source) else None
    name = source.removeprefix(HUB_PREFIX)
    name = name.removeprefix("datasets/") if name.count("/") == 2 else name  # the Hub's own spelling
    return name if _ID.fullmatch(name) else None


def looks_like_hub_id(source: str) -> bool:
    """Whether this is `owner/name`, and neither a file's name nor a path in a folder that exists."""
    is_file_name = has_image_suffix(source) or source.lower().endswith(TABLE_SUFFIXES + ARCHIVE_SUFFIXES)
    return bool(_ID.fullmatch(source)) and not is_file_name and not os.path.isdir(Path(source).parent)
