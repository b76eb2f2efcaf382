"""For --multi-label: between a label for each combination of classes, and a column for each class."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from vlssl.data.collection import ImageSet
from vlssl.data.tags import spell_row, unspell
from vlssl.readers.classes import ClassList
from vlssl.readers.parts import Found, Part
from vlssl.readers.tag_cells import means_no_class


def take_apart(found: Found, known: ClassList) -> Found:
    """The source with single classes as its names. A table's labels are spelt, and a folder's are plain."""

    def classes_of(name: str) -> list[str]:
        if not found.is_folder:
            return unspell(name)
        pieces = [name] if known.index(name) is not None else map(str.strip, name.split(";"))
        return [piece for piece in pieces if piece and not means_no_class(piece, known)]

    for split, part in found.splits.items():
        combinations = [classes_of(name) for name in part.names]
        index = {name: n for n, name in enumerate(dict.fromkeys(c for row in combinations for c in row))}
        table = np.zeros((len(combinations), len(index)), bool)
        for row, names in enumerate(combinations):
            table[row, [index[name] for name in names]] = True
        found.splits[split] = Part(from_combinations(part.images, table), list(index), part.ordered)
    return found


def from_combinations(images: ImageSet, table: np.ndarray) -> ImageSet:
    """The images, whose labels index the rows of `table`, with those rows as their tags."""
    tags = np.pad(table, [(0, 1), (0, 0)])[images.labels]
    return replace(images, labels=np.minimum(images.labels, 0), tags=tags)


def as_combinations(images: ImageSet, classes: Sequence[str]) -> tuple[ImageSet, list[str], np.ndarray]:
    """The images with one label for each combination, the names of those, and their table."""
    table, labels = np.unique(images.present(len(classes)), axis=0, return_inverse=True)
    single = replace(images, labels=np.where(images.labels < 0, images.labels, labels.ravel()), tags=None)
    return single, [spell_row(row, classes) for row in table], table


def merge_copies(images: ImageSet) -> tuple[ImageSet, int]:
    """A picture that lies under several classes once, with all of them, and how many there are of those."""
    if images.tags is None:
        return images, 0
    given = np.flatnonzero(images.labels >= 0)
    _, first, picture = np.unique(images.digests[given], return_index=True, return_inverse=True)
    united = np.zeros((len(first), images.tags.shape[1]), bool)
    np.logical_or.at(united, picture, images.tags[given])
    torn = np.unique(picture[(united[picture] != images.tags[given]).any(1)])
    tags, keep = images.tags.copy(), np.ones(len(images), bool)
    tags[given] = united[picture]
    keep[given] = ~np.isin(picture, torn) | (first[picture] == np.arange(len(given)))
    return replace(images, tags=tags).subset(keep), len(torn)
