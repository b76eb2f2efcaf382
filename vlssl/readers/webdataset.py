"""WebDataset: tar shards, or their unpacked files, where `0001.cls` or `0001.json` labels `0001.jpg`."""

import os
import tarfile
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from vlssl.data.collection import Skipped
from vlssl.data.images import has_image_suffix
from vlssl.data.tags import spell, unspell
from vlssl.readers import archives
from vlssl.readers.cells import parse_json, read_text, whole_text
from vlssl.readers.classes import known_classes
from vlssl.readers.folders import Listing, list_folder
from vlssl.readers.headings import LABEL_HEADINGS, pick_column
from vlssl.readers.label_studio import choices_in
from vlssl.readers.parts import MULTI_LABEL, Found, Options, label_text
from vlssl.readers.splits import mention
from vlssl.readers.tables import as_parts
from vlssl.readers.tag_cells import spelt_cells
from vlssl.runtime.errors import VlsslError

_LABEL_SUFFIXES = (".cls", ".cls.txt", ".json")


def read(listing: Listing, where: str, options: Options) -> Found | None:
    """None if the folder holds neither shards nor images with such files beside them."""
    found = Found(where, {}, skipped=listing.skipped, layout="WebDataset shards")
    others = [(trail, file) for trail, files in listing.others.items() for file in files]
    shards = [(t, Path(f)) for t, f in others if f.endswith(archives.SUFFIXES[1:]) and os.path.isfile(f)]
    entries: list[tuple[str, str, str | None]] = []
    if shards and not any(listing.images.values()) and _is_shard(shards[0][1]):
        for trail, shard in shards:
            inner = list_folder(archives.unpack(shard, None, found.notes))
            entries += _samples(inner, (*trail, shard.name), options, found)
    elif any(file.endswith(_LABEL_SUFFIXES) for _, file in others):
        if not any(label for _, _, label in islice(_samples(listing, (), options, Found("", {})), 100)):
            return None
        entries += _samples(listing, (), options, found)
    else:
        return None
    found.splits = as_parts(entries, [])
    if not options.classes and os.path.isfile(file := listing.root / "classnames.txt"):
        names = {
            str(n): label_text(name) for n, name in enumerate(read_text(file, options.encoding).splitlines())
        }

        def renamed(label: str) -> str | None:
            if options.multi_label:
                return spell(names.get(name) or name for name in unspell(label))
            return names.get(label, label)

        found.splits = {split: p.renamed([*map(renamed, p.names)]) for split, p in found.splits.items()}
    return found


def _key(file: str) -> str:
    """What the files of one sample share: the path up to the first dot of the name."""
    folder, name = os.path.split(file)
    return os.path.join(folder, name.partition(".")[0])


def _is_shard(path: Path) -> bool:
    try:
        with tarfile.open(path) as tarred:
            names = [member.name for member in islice(tarred, 100) if member.isfile()]
    except Exception:  # unpacking it will say what is wrong
        return True
    images = {_key(name) for name in names if has_image_suffix(name)}
    return any(_key(name) in images for name in names if not has_image_suffix(name))


def _samples(
    listing: Listing, above: tuple[str, ...], options: Options, found: Found
) -> Iterator[tuple[str, str, str | None]]:
    for trail, images in listing.images.items():
        split = next(filter(None, map(mention, above or trail)), "train")
        beside, seen = set(listing.others[trail]), set()
        for image in sorted(images, key=lambda file: file.count(".")):
            files = [
                key + end for key in (os.path.splitext(image)[0], _key(image)) for end in _LABEL_SUFFIXES
            ]
            file = next((file for file in files if file in beside), None)
            if file and file in seen:
                found.skipped.append(Skipped(image, "a second picture of its WebDataset sample"))
            else:
                seen.add(file)
                yield image, split, _label(Path(file), options) if file else None


def _label(file: Path, options: Options) -> str | None:
    text = read_text(file, options.encoding)
    values = [] if text.strip() == "-1" else text.splitlines()
    if file.suffix == ".json":
        record = parse_json(text, file)
        keys = list(record) if isinstance(record, dict) else []
        key = pick_column(keys, [options.label or "cls", *LABEL_HEADINGS])
        values = choices_in(record[key]) if key else []
    if options.multi_label:
        cell = (
            values[0] if len(values) == 1 else values if values or (file.suffix == ".json" and key) else None
        )
        return spelt_cells([cell], known_classes(options), str(file), [])[0]
    labels = list(filter(None, map(label_text, values)))
    if len(labels) > 1:
        raise VlsslError(f"{file} gives its WebDataset sample several labels. Keep one. {MULTI_LABEL}")
    return whole_text(labels[0], str(file)) if labels else None
