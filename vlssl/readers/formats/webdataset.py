"""WebDataset: tar shards, or their unpacked files, in which `0001.cls` or `0001.json` labels `0001.jpg`."""

import os
import tarfile
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any

from vlssl.data.collection import Skipped
from vlssl.data.images import has_image_suffix
from vlssl.readers.classes.names import label_text
from vlssl.readers.common.archives import TAR_SUFFIXES, unpack
from vlssl.readers.common.split_names import mentioned_role
from vlssl.readers.common.text import checked_text, parse_json
from vlssl.readers.common.walking import Listing, Trail, list_folder
from vlssl.readers.context import Context
from vlssl.readers.layout import Layout
from vlssl.readers.notes import Notes
from vlssl.readers.records import Contents, ImageRecord, Labels, by_split
from vlssl.readers.tables.cell_values import values_in
from vlssl.readers.tables.multi_label import labels_in_cells
from vlssl.readers.tables.sheet import LABEL_HEADINGS, MULTI_LABEL_CURE, find_column
from vlssl.runtime.errors import VlsslError

_LABEL_SUFFIXES = (".cls", ".cls.txt", ".json")
_CLASS_NAMES = "classnames.txt"
_SAMPLE_SIZE = 100  # the first members of a shard, or the first images of a folder, tell what it is


def recognise(listing: Listing, context: Context) -> bool:
    """Whether a folder holds only shards, or images with a file of labels beside each."""
    if _shards(listing):
        return True
    if not any(file.endswith(_LABEL_SUFFIXES) for files in listing.others.values() for file in files):
        return False
    first = islice(_samples(listing, (), context, []), _SAMPLE_SIZE)
    return any(record.labels is not None for record in first)


def read(layout: Layout, context: Context) -> Contents:
    listing = layout.listing
    assert listing is not None
    skipped = list(listing.skipped)
    shards = _shards(listing)

    def records() -> Iterator[ImageRecord]:
        if not shards:
            yield from _samples(listing, (), context, skipped)
        for trail, shard in shards:
            yield from _samples(list_folder(unpack(shard)), (*trail, shard.name), context, skipped)

    splits = by_split(records())
    if not context.listed_names and os.path.isfile(listing.root / _CLASS_NAMES):
        lines = context.read_text(listing.root / _CLASS_NAMES).splitlines()
        names = {str(number): label_text(line) for number, line in enumerate(lines)}
        splits = {
            split: batch.renamed(lambda label: names.get(label, label)) for split, batch in splits.items()
        }
    columns = [context.options.label_column] if context.options.label_column else []  # a key of its JSON
    return Contents(layout.name, splits, skipped=skipped, columns=columns)


def _shards(listing: Listing) -> list[tuple[Trail, Path]]:
    if any(listing.images.values()):
        return []
    shards = []
    for trail, files in listing.others.items():
        shards += [
            (trail, Path(file)) for file in files if file.endswith(TAR_SUFFIXES) and os.path.isfile(file)
        ]
    return shards if shards and _holds_samples(shards[0][1]) else []


def _holds_samples(archive: Path) -> bool:
    try:
        with tarfile.open(archive) as tarred:
            names = [member.name for member in islice(tarred, _SAMPLE_SIZE) if member.isfile()]
    except Exception:  # unpacking it will say what is wrong
        return True
    image_keys = {_sample_key(name) for name in names if has_image_suffix(name)}
    return any(_sample_key(name) in image_keys for name in names if not has_image_suffix(name))


def _sample_key(file: str) -> str:
    """What the files of one sample share: the path up to the first dot of the name."""
    folder, name = os.path.split(file)
    return os.path.join(folder, name.partition(".")[0])


def _samples(
    listing: Listing, shard_trail: Trail, context: Context, skipped: list[Skipped]
) -> Iterator[ImageRecord]:
    """The path of the shard tells the split, or without one the path of the folder."""
    for trail, images in listing.images.items():
        split = next(filter(None, map(mentioned_role, shard_trail or trail)), "train")
        others, used = set(listing.others[trail]), set()
        for image in sorted(images, key=lambda file: file.count(".")):  # `1.jpg` before `1.seg.png`
            stems = (os.path.splitext(image)[0], _sample_key(image))
            candidates = [stem + suffix for stem in stems for suffix in _LABEL_SUFFIXES]
            label_file = next((file for file in candidates if file in others), None)
            if label_file is None:
                yield ImageRecord(image, None, split)
            elif label_file in used:
                skipped.append(Skipped(image, "a second picture of its WebDataset sample"))
            else:
                used.add(label_file)
                yield ImageRecord(image, _read_labels(Path(label_file), context), split, origin=label_file)


def _read_labels(file: Path, context: Context) -> Labels | None:
    values = _read_values(file, context)
    if values is None:
        return None
    if context.options.multi_label:
        cell = values[0] if len(values) == 1 else values
        return labels_in_cells([cell], context.known_classes, str(file), Notes())[0]
    names = list(filter(None, map(label_text, values)))
    if len(names) > 1:
        raise VlsslError(f"{file} gives its WebDataset sample several labels. Keep one. {MULTI_LABEL_CURE}")
    return (checked_text(names[0], str(file)),) if names else None


def _read_values(file: Path, context: Context) -> list[Any] | None:
    """None if the file says nothing about the labels."""
    text = context.read_text(file)
    if file.suffix != ".json":
        return None if text.strip() in ("", "-1") else text.splitlines()
    sample = parse_json(text, file)
    keys = list(sample) if isinstance(sample, dict) else []
    key = find_column(keys, [context.options.label_column or "cls", *LABEL_HEADINGS])
    return values_in(sample[key]) if key else None
