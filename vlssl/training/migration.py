"""Reads a run's data as releases 0.1 and 0.2 did, so that their runs resume.

This needs the readers, which `storage/migrations` lies below. The run's fingerprint shows afterwards whether
the result is the data that the run began with.
"""

from collections import defaultdict
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

from vlssl.data.collection import UNLABELLED, Data, ImageSet
from vlssl.data.conversion import Conversion
from vlssl.data.images import ImageInput, PixelsInMemory, digest, open_image
from vlssl.data.pinning import StoreOver
from vlssl.options.data import NO_GROUPS, DataOptions
from vlssl.readers.reading import read_source
from vlssl.readers.resolve.finish import finish
from vlssl.readers.tables.table import read_column
from vlssl.storage.migrations.pixels import EARLIER_CONVERSION


@dataclass(frozen=True)
class EarlierRules:
    """How the releases read data.

    They took folders such as `unsorted` for classes and vlssl's guesses for labels. They used no groups,
    trained on copies of held-out images, and kept both labels of a picture that lay in two class folders.

    Attributes:
        classes: The names that were classes in the run, whatever today's reader would make of them.
    """

    classes: tuple[str, ...]

    @classmethod
    def from_labels(cls, table: Path) -> Self:
        """The rules of the run whose labels.csv is `table`."""
        names = read_column(table, "label") if table.exists() else []
        return cls(tuple(sorted(set(names))))

    def read(self, source: Any, options: DataOptions, *, may_be_in_memory: bool) -> Data:
        """Read `source`. `may_be_in_memory` says whether any of the sources can be a Python object."""
        options = options.model_copy(update={"accept_guesses": True, "group_column": NO_GROUPS})
        draft = read_source(source, options, extra_classes=self.classes, by_earlier_rules=True)
        data = finish(draft, check_overlap=False)
        if may_be_in_memory:
            data = replace(
                data,
                train=_as_first_read(data.train),
                val=_as_first_read(data.val),
                test=_as_first_read(data.test),
            )
        return _with_copies_labelled_by_folder(replace(data, read_by_earlier_rules=True))


class _ConvertedInMemory(StoreOver):
    """A store of `images` in which those in memory are 8-bit RGB already, by the releases' conversion."""

    def source(self, row: int) -> ImageInput:
        source = self._images.source(row)
        if isinstance(source, PixelsInMemory):
            return open_image(source, conversion=Conversion.from_json(EARLIER_CONVERSION))
        return source


def _as_first_read(images: ImageSet) -> ImageSet:
    """The releases knew an image in memory by the digest of its converted pixels, and their runs store it."""
    store = _ConvertedInMemory(images)
    digests = images.digests.copy()
    for row in range(len(images)):
        source = store.source(row)
        if isinstance(source, PixelsInMemory):
            digests[row] = digest(source)
    return replace(ImageSet.of(store, images.labels), digests=digests, groups=images.groups)


def _with_copies_labelled_by_folder(data: Data) -> Data:
    """Give back the labels that the reader takes from copies of one picture in different class folders."""
    images = data.train
    class_numbers = {name: number for number, name in enumerate(data.classes)}
    copies: dict[str, dict[int, int]] = defaultdict(dict)  # by digest, the class of each copy's folder
    for row in (images.labels == UNLABELLED).nonzero()[0].tolist():
        class_folders = [part for part in Path(images.name(row)).parts[:-1] if part in class_numbers]
        if class_folders:
            copies[images.digest(row)][row] = class_numbers[class_folders[-1]]
    labels = images.labels.copy()
    for class_by_row in copies.values():
        if len(set(class_by_row.values())) > 1:
            labels[list(class_by_row)] = list(class_by_row.values())
    return replace(data, train=images.with_labels(labels))
