"""Brings the reading options that releases 0.1 and 0.2 stored up to date, in memory.

This step lies with the readers, and not in `vlssl.storage.migrations`, because it needs their rule for what
looks like the id of a data set.
"""

from collections.abc import Mapping
from typing import Any

from vlssl.options.data import DataOptions
from vlssl.readers.detect.hub_ids import HUB_PREFIX, PUBLIC_DATASETS, looks_like_hub_id

_EARLIER_RULES = ("utf8_first", "scale_each_array", "add_unlisted_labels", "allow_many_classes")


def migrate_options(options: Mapping[str, Any]) -> dict[str, Any]:
    """Mark bare Hub ids with `hf://`, and keep the way in which those releases read text, arrays and labels.

    Args:
        options: Fields of `DataOptions`, and the main source under `source`.
    """
    migrated = {**options, **dict.fromkeys(_EARLIER_RULES, True)}
    for key in ("source", *DataOptions.names_with("holds_images")):
        if isinstance(options.get(key), str):
            migrated[key] = _with_hub_prefix(options[key])
    return migrated


def _with_hub_prefix(source: str) -> str:
    """A stored source, with the prefix that it now needs if it meant a data set on the Hub."""
    return HUB_PREFIX + source if looks_like_hub_id(source) and source not in PUBLIC_DATASETS else source
