"""Where the images of a data set are stored. Every store is cheap to send to a DataLoader's worker."""

import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, Protocol

import numpy as np
from PIL import Image

from vlssl.data.images import ImageInput


class Store(Protocol):
    """A sequence of images that are not decoded yet."""

    def __len__(self) -> int: ...

    def name(self, row: int) -> str:
        """What tables and messages call the image: its absolute path, if it is a file."""

    def source(self, row: int) -> ImageInput:
        """The image in a form that `open_image` takes."""


class Files:
    """Image files.

    Their absolute paths are kept in one block of bytes, because reference counting would copy a list of
    strings into every forked worker.
    """

    def __init__(self, paths: Iterable[str | os.PathLike]) -> None:
        encoded = [os.fsencode(os.path.abspath(path)) for path in paths]
        self._paths = b"".join(encoded)
        self._offsets = np.cumsum([0, *map(len, encoded)])

    def __len__(self) -> int:
        return len(self._offsets) - 1

    def name(self, row: int) -> str:
        return os.fsdecode(self._paths[self._offsets[row] : self._offsets[row + 1]])

    def source(self, row: int) -> str:
        return self.name(row)


class Memory:
    """Images from a Python program: pixels, encoded bytes or paths. Unnamed ones are `prefix/row`."""

    def __init__(self, images: Sequence[ImageInput], prefix: str) -> None:
        self._images = [
            os.path.abspath(image) if isinstance(image, str | os.PathLike) else image for image in images
        ]
        self._prefix = prefix

    def __len__(self) -> int:
        return len(self._images)

    def name(self, row: int) -> str:
        image = self._images[row]
        return image if isinstance(image, str) else f"{self._prefix}/{row}"

    def source(self, row: int) -> ImageInput:
        return self._images[row]


class Rows:
    """A column of a `datasets.Dataset` that holds bytes or paths, with the library's decoding turned off."""

    def __init__(self, dataset: Any, column: str, prefix: str) -> None:
        self._dataset = dataset
        self._column = column
        self._prefix = prefix

    def __len__(self) -> int:
        return len(self._dataset)

    def name(self, row: int) -> str:
        return f"{self._prefix}/{row}"

    def source(self, row: int) -> ImageInput:
        cell = self._dataset[row][self._column]
        if isinstance(cell, dict):
            cell = cell.get("bytes") or cell.get("path")
        if isinstance(cell, str):
            return os.path.abspath(cell)
        return cell or b""  # an empty cell is then reported like an empty file


class Planes:
    """Square RGB images as the records of one binary file, as CIFAR and STL-10 are published.

    Args:
        file: The binary file. Each record ends with a red, a green and a blue plane.
        side: The width and height of an image, in pixels.
        skip: The number of bytes before the planes in each record, which hold its label.
        by_column: Whether a plane is stored column by column, and not row by row.
    """

    def __init__(self, file: Path, side: int, *, skip: int = 0, by_column: bool = False) -> None:
        self._file = file.absolute()
        self._side = side
        self._skip = skip
        self._axes = (2, 1, 0) if by_column else (1, 2, 0)  # to (height, width, channel)
        self.record_size = skip + 3 * side * side

    def __len__(self) -> int:
        return self._file.stat().st_size // self.record_size

    def name(self, row: int) -> str:
        return f"{self._file.stem}/{row}"

    def source(self, row: int) -> ImageInput:
        record = np.fromfile(self._file, np.uint8, count=self.record_size, offset=row * self.record_size)
        planes = record[self._skip :].reshape(3, self._side, self._side)
        return Image.fromarray(planes.transpose(self._axes))
