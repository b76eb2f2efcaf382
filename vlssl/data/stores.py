"""The places where images lie. Each is cheap to send to a loader's worker."""

import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, Protocol

import numpy as np
from PIL import Image

from vlssl.data.images import ImageInput


class Store(Protocol):
    def __len__(self) -> int: ...

    def name(self, row: int) -> str: ...

    def source(self, row: int) -> ImageInput: ...


class Files:
    """Absolute paths in one block of bytes. A list of strings would be copied into every forked worker."""

    def __init__(self, paths: Iterable[str | os.PathLike]) -> None:
        encoded = [os.fsencode(os.path.abspath(path)) for path in paths]
        self._text = b"".join(encoded)
        self._starts = np.cumsum([0, *map(len, encoded)])

    def __len__(self) -> int:
        return len(self._starts) - 1

    def name(self, row: int) -> str:
        return os.fsdecode(self._text[self._starts[row] : self._starts[row + 1]])

    source = name


class Memory:
    """Images that the caller handed over: PIL images or encoded bytes, and any paths among them."""

    def __init__(self, images: Sequence[ImageInput], prefix: str) -> None:
        self._images = [os.path.abspath(i) if isinstance(i, str | os.PathLike) else i for i in images]
        self._prefix = prefix

    def __len__(self) -> int:
        return len(self._images)

    def name(self, row: int) -> str:
        image = self._images[row]
        return image if isinstance(image, str) else f"{self._prefix}/{row}"

    def source(self, row: int) -> ImageInput:
        return self._images[row]


class Rows:
    """One column of a `datasets.Dataset`, not decoded by it, holding bytes or paths."""

    def __init__(self, dataset: Any, column: str, prefix: str) -> None:
        self._dataset, self._column, self._prefix = dataset, column, prefix

    def __len__(self) -> int:
        return len(self._dataset)

    def name(self, row: int) -> str:
        return f"{self._prefix}/{row}"

    def source(self, row: int) -> ImageInput:
        cell = self._dataset[row][self._column]
        if isinstance(cell, dict):
            cell = cell.get("bytes") or cell.get("path")
        return os.path.abspath(cell) if isinstance(cell, str) else cell or b""


class Planes:
    """Square RGB images as records of one binary file: `skip` bytes, then three colour planes."""

    def __init__(self, file: Path, side: int, *, skip: int = 0, by_column: bool = False) -> None:
        self._file, self._side, self._skip = file.absolute(), side, skip
        self._axes = (2, 1, 0) if by_column else (1, 2, 0)
        self.record_size = skip + 3 * side * side

    def __len__(self) -> int:
        return self._file.stat().st_size // self.record_size

    def name(self, row: int) -> str:
        return f"{self._file.stem}/{row}"

    def source(self, row: int) -> ImageInput:
        record = np.fromfile(self._file, np.uint8, count=self.record_size, offset=row * self.record_size)
        return Image.fromarray(record[self._skip :].reshape(3, self._side, self._side).transpose(self._axes))
