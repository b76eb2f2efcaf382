"""Bringing the options that releases 0.1 and 0.2 stored up to date, in memory."""

import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from vlssl.readers.common.archives import is_archive, unpack, zip_name_encoding
from vlssl.readers.common.text import WESTERN, WrongEncoding, read_text
from vlssl.readers.detect.hub_ids import migrate_hub_id
from vlssl.runtime.errors import VlsslError

_SOURCES = ("source", "unlabelled", "val", "test")
_TEXT_SUFFIXES = (".csv", ".tsv", ".txt", ".lst", ".json", ".jsonl", ".ndjson", ".cls", ".yaml", ".yml")
_FILES_PER_FOLDER = 20  # a folder with more has one for each image, and they are alike


def migrate_options(options: Mapping[str, Any]) -> dict[str, Any]:
    """Mark bare Hub ids, and state the encodings that those releases tried by themselves.

    They tried UTF-8, and then the stated encoding or else that of Windows in western countries.
    """
    migrated = dict(options)
    for key in _SOURCES:
        if isinstance(options.get(key), str):
            migrated[key] = migrate_hub_id(options[key])
    stated = options.get("encoding")
    places = [*(options.get(key) for key in (*_SOURCES, "classes")), *options.get("labels", ())]
    existing = [Path(place) for place in places if isinstance(place, str) and os.path.exists(place)]
    if any(_needs_two_encodings(place, stated) for place in existing):
        migrated["encoding"] = f"utf-8,{stated or WESTERN}"
    return migrated


def _needs_two_encodings(place: Path, stated: str | None) -> bool:
    """Whether anything here would be read differently in the one encoding that is stated, or in UTF-8."""
    both = f"utf-8,{stated or WESTERN}"
    try:
        if is_archive(place):
            is_zip = place.suffix.lower() == ".zip"
            if is_zip and zip_name_encoding(place, both) != (stated or "utf-8"):
                return True
            place = unpack(place, stated)
        return any(_text_or_none(file, stated) != _text_or_none(file, both) for file in _text_files(place))
    except (VlsslError, OSError):  # reading the data will report it
        return False


def _text_or_none(file: Path, encoding: str | None) -> str | None:
    try:
        return read_text(file, encoding)
    except WrongEncoding:
        return None


def _text_files(place: Path) -> Iterator[Path]:
    """The file itself, or those in a folder and just above it."""
    if not place.is_dir():
        if not place.name.lower().endswith((".xlsx", ".xlsm", ".parquet", ".xml")):
            yield place
        return
    above = next(os.walk(place.parent), (str(place.parent), [], []))
    for folder, _, names in [above, *os.walk(place)]:
        texts = sorted(name for name in names if name.lower().endswith(_TEXT_SUFFIXES) and name[0] != ".")
        yield from filter(Path.is_file, (Path(folder, name) for name in texts[:_FILES_PER_FOLDER]))
