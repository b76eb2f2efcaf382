"""Images to classify, one at a time and without labels, for `predict`."""

import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

from vlssl.data.collection import ImageSet, Skipped
from vlssl.data.images import ImageInput, has_unsupported_suffix
from vlssl.options.data import DataOptions
from vlssl.readers.common.archives import is_archive
from vlssl.readers.common.arrays import is_one_image
from vlssl.readers.common.sources import (
    Source,
    image_column,
    is_hugging_face_dataset,
    is_path,
    is_torch_dataset,
)
from vlssl.readers.common.text import check_encoding
from vlssl.readers.common.walking import Listing, is_image, walk
from vlssl.readers.context import Context
from vlssl.readers.detect.dispatch import detect
from vlssl.readers.formats import READERS, hugging_face
from vlssl.readers.formats.python_objects import as_image
from vlssl.readers.resolve.paths import PathMatcher
from vlssl.readers.tables.table import is_table, read_table

Group = Iterable[tuple[str, ImageInput]]  # (name, image) pairs, which can be gone through more than once


@dataclass(frozen=True)
class _Folder:
    path: str | os.PathLike

    def __iter__(self) -> Iterator[tuple[str, ImageInput]]:
        unlisted: list[Skipped] = []
        for _, files in walk(self.path, unlisted):
            yield from ((file, file) for file in files if is_image(file) or _is_unsupported(file))
        yield from ((entry.path, entry.path) for entry in unlisted)


@dataclass(frozen=True)
class _Packed:
    images: ImageSet

    def __iter__(self) -> Iterator[tuple[str, ImageInput]]:
        return ((self.images.name(index), self.images.source(index)) for index in range(len(self.images)))


def iter_images(inputs: Source, encoding: str | None = None) -> Iterator[tuple[str, ImageInput]]:
    """Stream (name, image) from files, folders, tables and images, unreadable ones too, decoding none."""
    return chain.from_iterable(image_groups(inputs, encoding))


def names_in(group: Group) -> Iterator[str]:
    """The names alone, for which no image is read."""
    if isinstance(group, _Packed):
        return map(group.images.name, range(len(group.images)))
    return (name for name, _ in group)


def image_groups(inputs: Source, encoding: str | None = None) -> Iterator[Group]:
    """The images of `iter_images`, by the folder, table or archive that holds them."""
    check_encoding(encoding)
    context = Context(
        DataOptions(encoding=encoding), prefix="image", is_main=False, is_pool=True, seek_tables=False
    )
    if (column := image_column(inputs)) is not None:
        inputs = inputs[column]
    is_one = (
        isinstance(inputs, str | bytes) or _is_dataset(inputs) or is_table(inputs) or is_one_image(inputs)
    )
    for position, item in enumerate(inputs if isinstance(inputs, Iterable) and not is_one else [inputs]):
        if _is_dataset(item) or (is_path(item) and _is_packed(Path(item))):
            layout = detect(item, context)
            for records in READERS[layout.kind](layout, context).splits.values():
                yield _Packed(records.images)
            if layout.listing:
                yield [(file, file) for file in _set_aside(layout.listing)]
        elif is_table(item):
            matcher = PathMatcher(item)
            files = matcher.locate(read_table(item, context, matcher, with_labels=False)).files
            yield [(file, file) for file in files]
        elif not is_path(item):
            image = as_image(item)
            context.array_ranges.check(item)
            yield [(f"image/{position}", image)]
        elif os.path.isdir(item):
            yield _Folder(item)
        else:
            yield [(os.fspath(item), item)]


def _is_unsupported(file: str) -> bool:
    """Such a file gets an error's row, or a folder of RAW photos and videos would seem to be classified."""
    return has_unsupported_suffix(file) and os.path.isfile(file)


def _set_aside(listing: Listing) -> list[str]:
    """The files of an archive that are no images to train on, and that would have a row in a folder."""
    others = [file for files in listing.others.values() for file in files if _is_unsupported(file)]
    return [*(entry.path for entry in listing.skipped), *others]


def _is_dataset(source: Source) -> bool:
    return is_hugging_face_dataset(source) or is_torch_dataset(source)


def _is_packed(path: Path) -> bool:
    """Whether the images are inside an archive or a data set's files."""
    return is_archive(path) or (os.access(path, os.R_OK) and hugging_face.recognise(path))
