"""Which images a person has been asked about already, whether or not they answered."""

import os
from collections.abc import Sequence
from contextlib import suppress
from itertools import chain, takewhile
from pathlib import Path
from typing import NamedTuple

import numpy as np

from vlssl.data.collection import ImageSet
from vlssl.options.data import DataOptions
from vlssl.readers.common.text import simplified
from vlssl.readers.context import Context
from vlssl.readers.resolve.paths import PathMatcher
from vlssl.readers.tables.formats import label_studio
from vlssl.readers.tables.guesses import is_round_of_suggestions
from vlssl.readers.tables.sheet import find_column
from vlssl.readers.tables.table import read_sheet
from vlssl.runtime.errors import VlsslError
from vlssl.storage.files import read_json, write_json
from vlssl.storage.overwriting import numbered
from vlssl.storage.tables import in_every_format

FORMAT = 1  # of the list beside a folder of copies
DEFAULT_TABLE = Path("suggestions.csv")


class _Round(NamedTuple):
    paths: list[str]  # of the images that it asked about
    has_answers: bool = False


def _list_beside(folder: Path) -> Path:
    folder = folder.resolve()
    return folder.parent / f".{folder.name}.suggested.json"


def remember_copies(folder: Path, images: ImageSet) -> None:
    """A deleted copy leaves no trace in `folder`, so a hidden file beside it lists them all."""
    paths = [images.name(index) for index in range(len(images))]
    with suppress(VlsslError):  # at worst an image is suggested twice
        write_json(_list_beside(folder), {"format": FORMAT, "paths": paths})


def _read_round(answers: Path, images: ImageSet, options: DataOptions | None) -> _Round:
    """A table, an export or a folder that began with `suggest`. Anything else asked about nothing."""
    with suppress(VlsslError, KeyError):
        if answers.is_dir():
            return _Round(read_json(_list_beside(answers), FORMAT)["paths"])
        sheet = read_sheet(answers, Context(options or DataOptions()))
        headings = [simplified(column) for column in sheet.columns]
        are_our_tasks = label_studio.is_export(sheet) and {"image", "path"} <= set(headings)
        if is_round_of_suggestions(sheet) or are_our_tasks:
            matcher = PathMatcher(answers, known=images, search_folder=False)
            paths = matcher.match(sheet.texts(find_column(sheet.columns, ["path"]))).files
            return _Round(paths, any(sheet.texts(find_column(sheet.columns, ["label"]))))
    return _Round([])


def rounds_so_far(
    images: ImageSet, given: Sequence[str], options: DataOptions | None = None
) -> tuple[list[str], np.ndarray]:
    """The sources of labels, and a mask of the images that they asked about.

    To those `given` it adds the answered tables of these images that lie here under the default names.
    """
    names = [images.name(index) for index in range(len(images))]
    sources = list(given)
    for table in chain.from_iterable(takewhile(bool, map(in_every_format, numbered(DEFAULT_TABLE)))):
        found = _read_round(table, images, options)
        if found.has_answers and set(found.paths) <= set(names) and not is_among(table, given):
            sources.append(str(table))
    asked = set()
    for source in sources:
        asked.update(_read_round(Path(source).expanduser(), images, options).paths)
    return sources, np.array([name in asked for name in names], bool)


def is_among(path: Path, sources: Sequence[str]) -> bool:
    """Whether one of `sources` is the file or folder `path`, under any spelling."""
    return os.path.realpath(path) in [os.path.realpath(os.path.expanduser(source)) for source in sources]
