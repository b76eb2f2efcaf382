"""The patches of many images. They are far larger than other features, so they wait in a temporary file."""

import threading
import weakref
from collections.abc import Sequence
from tempfile import SpooledTemporaryFile
from typing import Any

import numpy as np

from vlssl.runtime.errors import VlsslError

MEMORY_BYTES = 32 << 20  # a smaller table never reaches the disk


class ByteRows:
    """A table (rows, width) of bytes, zero at first. It is read and written by row numbers, like an array."""

    def __init__(self, n_rows: int, width: int) -> None:
        self.shape = (n_rows, width)
        self._file = SpooledTemporaryFile(MEMORY_BYTES)  # noqa: SIM115 (it is closed with this table)
        self._lock = threading.Lock()
        weakref.finalize(self, self._file.close)
        if n_rows * width > MEMORY_BYTES:
            self._file.rollover()  # before a late row can fill the memory

    def __setitem__(self, rows: np.ndarray, values: np.ndarray) -> None:
        try:
            with self._lock:
                for row, value in zip(rows.tolist(), values, strict=True):
                    self._file.seek(row * self.shape[1])
                    self._file.write(value.astype(np.uint8).tobytes())
                self._file.flush()
        except OSError as error:
            megabytes = self.shape[0] * self.shape[1] / 1e6
            raise VlsslError(
                f"The images' patches need {megabytes:,.0f} MB in the temporary folder ({error.strerror}). "
                "Free some space, set TMPDIR to another folder, or fit with --no-patches."
            ) from error

    def __getitem__(self, rows: np.ndarray) -> np.ndarray:
        values = np.zeros((len(rows), self.shape[1]), np.uint8)
        with self._lock:
            for row, value in zip(rows.tolist(), values, strict=True):
                self._file.seek(row * self.shape[1])
                self._file.readinto(value.data)
        return values

    def __reduce__(self) -> tuple[Any, ...]:
        """The processes of a launch send each other what the cache holds."""
        return _filled, (self[np.arange(self.shape[0])],)


def _filled(values: np.ndarray) -> ByteRows:
    table = ByteRows(*values.shape)
    table[np.arange(len(values))] = values
    return table


class PatchTable:
    """Some images' patches (images, width), in the bytes of `patch_codes`. Only indexing reads them.

    Args:
        stores: Tables of one width.
        places: (images, 2), each image's table and its row there.
        channels: The width of a patch's token.
    """

    def __init__(self, stores: Sequence[ByteRows], places: np.ndarray, channels: int) -> None:
        self.channels = channels
        self._stores = list(stores)
        self._places = places

    @classmethod
    def of(cls, store: ByteRows, rows: np.ndarray, channels: int) -> "PatchTable":
        return cls([store], np.c_[np.zeros_like(rows), rows], channels)

    @property
    def shape(self) -> tuple[int, int]:
        return len(self._places), self._stores[0].shape[1]

    def __len__(self) -> int:
        return len(self._places)

    def __getitem__(self, images: np.ndarray | slice) -> np.ndarray:
        store_of, rows = self._places[images].T
        values = np.zeros((len(rows), self.shape[1]), np.uint8)
        for number in np.unique(store_of).tolist():
            values[store_of == number] = self._stores[number][rows[store_of == number]]
        return values

    def subset(self, images: np.ndarray | slice) -> "PatchTable":
        return PatchTable(self._stores, self._places[images], self.channels)

    def followed_by(self, other: "PatchTable") -> "PatchTable":
        later = other._places + np.array([len(self._stores), 0])
        return PatchTable(self._stores + other._stores, np.concatenate([self._places, later]), self.channels)
