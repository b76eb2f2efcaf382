"""The data after reading and before the last checks, while its labels and classes can still change."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from vlssl.data.collection import ImageSet, Skipped
from vlssl.readers.checks import check
from vlssl.readers.classes.lists import ListedClasses
from vlssl.readers.classes.numbers import NamesById
from vlssl.readers.context import Context
from vlssl.readers.layout import Layout
from vlssl.readers.notes import Notes
from vlssl.readers.records import Records


@dataclass(frozen=True, eq=False)
class Draft:
    """Labels here are names, so a caller can rename, merge and add classes with `dataclasses.replace`.

    There may be no classes yet, and held-out images may have classes that the training images lack.

    Attributes:
        layout: What the main source was found to be.
        context: The options, for reading more sources.
        classes: The classes in order. Every label in `train` is one of them.
        listed: What the user gave as --classes.
        names_by_id: What the main source's labels meant, if they were ids.
        labels_depend_on_class_list: Whether --classes decided the labels, as it does for ids and file names.
        train: The labelled and unlabelled images. They are all readable, and have their digests.
        val: The validation images, which are not checked yet.
        test: The test images, likewise.
        ignored_classes: The names that were read as no label, such as a folder that --classes omits.
        columns: The headings of all the tables that were read.
        containers: The files and folders that hold images which have no file of their own.
        notes: What to tell the user.
        skipped: The files that were set aside.
    """

    layout: Layout
    context: Context
    classes: list[str]
    listed: ListedClasses
    names_by_id: NamesById
    labels_depend_on_class_list: bool
    train: Records
    val: Records
    test: Records
    ignored_classes: set[str]
    columns: list[str]
    containers: list[str]
    notes: Notes
    skipped: list[Skipped]

    @cached_property
    def held_out(self) -> ImageSet:
        """The readable validation and test images, with their digests."""
        return check(ImageSet.join([self.val.images, self.test.images]), with_hashes=True)[0]


def readable(records: Records, skipped: list[Skipped], *, with_hashes: bool | np.ndarray = False) -> Records:
    """The records whose images decode, with their digests. `skipped` gains the others. See `check`."""
    images, unreadable = check(records.images, with_hashes=with_hashes)
    skipped += unreadable
    return replace(records, images=images)
