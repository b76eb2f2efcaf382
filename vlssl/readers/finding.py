"""Tell what kind of source the user gave, and hand it to its reader."""

import os
import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeGuard

import numpy as np
from PIL import Image

from vlssl.data.collection import counted, some
from vlssl.data.images import ImageInput, has_image_suffix
from vlssl.data.stores import Files, Memory
from vlssl.data.tags import spell
from vlssl.readers import archives, arrays, companions, formats, hub, published, torch_sets, webdataset
from vlssl.readers.cells import too_deep
from vlssl.readers.class_folders import read_class_folders
from vlssl.readers.classes import known_classes
from vlssl.readers.folder_tables import with_tables
from vlssl.readers.folders import images_under, is_image, list_folder
from vlssl.readers.groups import lift_folders
from vlssl.readers.parts import Found, Options, Part, label_text
from vlssl.readers.splits import HELD_OUT, mention
from vlssl.readers.tables import is_table, read_table, table_images
from vlssl.readers.tag_cells import means_no_class, spelt_cells
from vlssl.runtime.errors import VlsslError, did_you_mean

# A path, an id, a data set, a DataFrame, a list of images or (image, label) pairs, or class -> images.
Source = Any
_SEVERAL = (tuple, set, frozenset, np.ndarray)


def is_path(source: object) -> TypeGuard[str | os.PathLike]:
    return isinstance(source, str | os.PathLike)


def as_sources(sources: Any) -> list[Source]:
    """One source of labels, or several, as a list."""
    is_one = is_path(sources) or isinstance(sources, Mapping) or is_table(sources) or hub.is_dataset(sources)
    return (
        [sources] if is_one or torch_sets.is_dataset(sources) or arrays.is_x_and_y(sources) else list(sources)
    )


def find(source: Source, options: Options, prefix: str) -> Found:
    """Read any source. `prefix` starts the names of images that have no file."""
    if hub.is_dataset(source):
        return hub.read_dataset(source, options, prefix=prefix)
    if torch_sets.is_dataset(source):
        return torch_sets.read_dataset(source, options, prefix)
    if not is_path(source):
        return (
            table_images(read_table(source, options))
            if is_table(source) and arrays.held_column(source) is None
            else _read_objects(source, options, prefix)
        )
    text = os.fspath(source)
    if text in published.BY_NAME:
        return replace(published.BY_NAME[text](), layout=published.LAYOUT)
    path = Path(os.path.expanduser(text))
    if not text or not os.path.exists(path):
        if isinstance(source, str) and _could_be_an_id(text):
            return hub.load(text, options)
        raise _not_found(path, text)
    try:
        if path.is_file() and path.name.lower().endswith(archives.SUFFIXES):
            companions.refuse_pointer(path)
            notes: list[str] = []
            found = _read_path(archives.unpack(path, options.encoding, notes), options, look_above=False)
            return replace(found, notes=notes + found.notes, layout=f"{found.layout}, in an archive")
        return _read_path(path, options, look_above=True)
    except OSError as error:
        raise VlsslError(f"Could not read {error.filename or path}: {error.strerror or error}.") from error
    except RecursionError as error:
        raise too_deep(path) from error


def _read_path(path: Path, options: Options, *, look_above: bool) -> Found:
    if (path.is_dir() or path.suffix.lower() == ".parquet") and hub.holds_dataset(path):
        return hub.load(path, options)
    if is_table(path):
        found = table_images(read_table(path, options))
        found.notes += _other_tables(path, options) if options.required else []
        return found
    if path.is_dir():
        return published.recognise(path) or _read_folder(path, options, look_above)
    if is_image(str(path)):
        return Found(str(path), {"train": Part.named(Files([path]), [None])}, layout="one image")
    raise VlsslError(
        f"{path} is not an image, a table or an archive. Give a folder, or save it as CSV "
        f"(these are read: {' '.join(formats.SUFFIXES + archives.SUFFIXES)})."
    )


def _read_folder(root: Path, options: Options, look_above: bool) -> Found:
    listing = list_folder(root, options.leave_out)
    companions.set_aside(listing)
    found = read_class_folders(listing, str(root), options.classes)
    groups: dict[str, str] = {}
    if options.group_level:
        lifted, groups = lift_folders(listing, options.group_level, is_pool=options.is_pool)
        inner = read_class_folders(lifted, str(root), options.classes)
        # A second source, such as a test set or sorted copies, may have only the classes' folders.
        if not options.required and _has_classes(found, options) and not _has_classes(inner, options):
            groups = {}
        else:
            found = inner
    found, used = with_tables(found, listing, options, look_above=look_above)
    found.groups = groups if options.group_level else found.groups
    has_classes = len({name for part in found.splits.values() for name in part.names}) > 1
    if not has_classes and (shards := webdataset.read(listing, str(root), options)):
        return shards
    if ignored := [file for files in listing.others.values() for file in files if file not in used]:
        ignored.sort(key=lambda file: not file.lower().endswith((".csv", ".xlsx", ".xls", ".ods")))
        names = [os.path.relpath(file, listing.root) for file in ignored[:3]] + ignored[3:]
        found.notes.insert(0, f"Ignored {counted(len(ignored), 'file')} of other kinds: {some(names, 3)}.")
    return found


def _has_classes(found: Found, options: Options) -> bool:
    known = known_classes(options)
    return any(known.index(name) is not None for part in found.splits.values() for name in part.names)


def _other_tables(table: Path, options: Options) -> list[str]:
    """A note on the held-out tables beside this one, or beside its folder."""
    home = table.absolute().parent
    others = []
    with suppress(OSError):
        others = [home / name for name in os.listdir(home) if name.endswith(table.suffix)]
        others = [file for file in others if mention(file.stem) in HELD_OUT]
        if mention(home.name) == "train":
            folders = [name for name in os.listdir(home.parent) if mention(name) in HELD_OUT]
            others += [home.parent / name / table.name for name in folders]
    taken = {os.path.realpath(table), *options.leave_out}
    names = sorted(
        str(f) for f in others if is_table(f) and not {str(f.resolve()), str(f.resolve().parent)} & taken
    )
    return (
        [f"Did not read {some(names)}. Give such a table with --test, or give its folder."] if names else []
    )


def _could_be_an_id(text: str) -> bool:
    """`owner/name`, unless it reads as a mistyped local path."""
    is_file = has_image_suffix(text) or text.lower().endswith(formats.SUFFIXES + archives.SUFFIXES)
    return (
        bool(re.fullmatch(r"\w[\w.-]{0,95}/[\w.-]{1,96}", text))
        and not is_file
        and not os.path.isdir(Path(text).parent)
    )


def _not_found(path: Path, text: str) -> VlsslError:
    if len(text) > 4095 or any(len(step) > 255 for step in path.parts):
        return VlsslError(f"The path {text[:100]}… is too long for the system. Check it.")
    if re.fullmatch(r"\w\w+:\w+", text):
        return VlsslError(f"There is no data set called {text}. {did_you_mean(text, published.BY_NAME)}")
    return VlsslError(
        f"There is nothing at {path.absolute() if text else 'an empty path'}. "
        "Give a folder, a table, an archive, or a Hugging Face id such as ethz/food101."
    )


def _read_objects(source: Source, options: Options, prefix: str) -> Found:
    empty: list[str] = []
    found = Found(f"the {prefix} images", {})
    source = arrays.as_pairs(source, options, found.notes)
    if isinstance(source, Mapping):
        empty = list(filter(None, map(label_text, source)))
        pairs = [(image, label) for label, images in source.items() for image in _several(images)]
    else:
        items = _several(source)
        pairs = [tuple(i) if isinstance(i, tuple | list) and len(i) == 2 else (i, None) for i in items]
    images: list[ImageInput] = []
    labels: list[str | None] = []
    if options.multi_label:
        cells = [
            [label] if empty else list(label) if isinstance(label, _SEVERAL) else label for _, label in pairs
        ]
        spelt = spelt_cells(cells, known_classes(options), found.where, found.notes)
        pairs = [(image, label) for (image, _), label in zip(pairs, spelt, strict=True)]
        empty = [spell([name]) for name in empty if not means_no_class(name, known_classes(options))]
    for image, label in pairs:
        members = [checked_image(image)]
        if is_path(image) and os.path.isdir(image):
            members = list(images_under(image, found.skipped))
        images += members
        labels += [label_text(label)] * len(members)
    paths = [image for image in images if is_path(image)]
    store = Files(paths) if len(paths) == len(images) else Memory(images, prefix)
    found.splits["train"] = Part.named(store, labels, empty)
    return found


def _several(images: Any) -> Iterable[Any]:
    is_one = (
        not isinstance(images, Iterable) or isinstance(images, str | bytes) or arrays.is_one_image(images)
    )
    return [images] if is_one else images


def checked_image(image: object) -> ImageInput:
    if arrays.is_pixels(image):
        return arrays.to_image(image)
    if not isinstance(image, str | os.PathLike | bytes | Image.Image):
        raise VlsslError(
            f"Expected a path, a file's bytes, a PIL image or an array, but got {type(image).__name__}."
        )
    return image
