"""Features on disk, by an image's content and the spec of its features.

The cache is a folder of small files that are written once and appear whole. It needs no lock, so any number
of runs can share it, on a network drive too, and a run that is killed loses only its last few seconds.
"""

import os
import threading
import time
import uuid
import zlib
from collections.abc import Collection
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

import numpy as np
from numpy.typing import DTypeLike
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from vlssl.data.collection import DIGEST
from vlssl.data.conversion import Conversion
from vlssl.features.patch_table import ByteRows
from vlssl.runtime.console import warn_once
from vlssl.runtime.errors import VlsslError
from vlssl.storage.atomic import replacing
from vlssl.storage.files import cache_folder

FORMAT = 2  # raised whenever a file decodes to other pixels than before
SAVE_SECONDS = 5.0  # between writes
LISTED_ALWAYS = 256  # a folder with fewer files is listed again whenever an image is missing
LISTED_PER_MISS = 16  # a larger one is listed again once there is a missing image for every so many files
Table = np.ndarray | ByteRows  # (images, width)
_DAMAGE = (OSError, SafetensorError, ValueError, KeyError, TypeError)  # what reading a damaged file raises


def _checksum(digests: np.ndarray, features: np.ndarray) -> str:
    return str(zlib.crc32(features.data, zlib.crc32(digests.data)))


def empty_table(n_rows: int, width: int, dtype: DTypeLike) -> Table:
    """Zeros. Features in bytes are patches, which are too large to keep in memory."""
    return ByteRows(n_rows, width) if dtype == np.uint8 else np.zeros((n_rows, width), dtype)


class _Index:
    """Which file of one folder holds each digest. Files never change, so each is opened for this only once.

    Without it, a stream of predictions would open every file for each of its batches. Nor is the folder
    listed for each batch, which would take quadratic time. Another process's new files may therefore be
    noticed late, at the cost of embedding a few images again.
    """

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._lock = threading.Lock()
        self._file_of: dict[bytes, str] = {}
        self._indexed: set[str] = set()
        self._damaged: set[str] = set()
        self._misses = 0  # since the folder was last listed

    def files_with(self, digests: Collection[bytes]) -> set[str]:
        with self._lock:
            misses = sum(digest not in self._file_of for digest in digests)
            self._misses += misses
            if misses and len(self._indexed) < LISTED_ALWAYS + LISTED_PER_MISS * self._misses:
                self._misses = 0
                self._add_new_files()
            return {self._file_of[digest] for digest in digests if digest in self._file_of}

    def add(self, name: str, digests: np.ndarray) -> None:
        """Take in a file that this process has just written."""
        with self._lock:
            self._indexed.add(name)
            self._file_of |= dict.fromkeys(digests.view(DIGEST).tolist(), name)

    def _add_new_files(self) -> None:
        try:
            names = {name for name in os.listdir(self._folder) if name.endswith(".safetensors")}
        except OSError:  # nothing has been cached yet
            return
        for name in sorted(names - self._indexed - self._damaged):
            self._indexed.add(name)
            with suppress(*_DAMAGE), safe_open(self._folder / name, "numpy") as file:
                self._file_of |= dict.fromkeys(file.get_tensor("digests").view(DIGEST).tolist(), name)

    def discard(self, names: set[str]) -> None:
        """Forget damaged or deleted files. The rest are indexed again, as they may hold the same images."""
        with self._lock:
            self._damaged |= names
            self._indexed.clear()
            self._file_of.clear()


_index_of = lru_cache(maxsize=64)(_Index)  # far more folders than one model reads in turn


class FeatureCache:
    """The features of one spec. `add` collects rows, and writes them every few seconds and at `flush`."""

    def __init__(self, name: str, width: int, dtype: DTypeLike = np.float32) -> None:
        self.folder = cache_folder() / f"features-{FORMAT}" / name
        self.width = width
        self.dtype = dtype
        self._waiting: list[tuple[np.ndarray, np.ndarray]] = []
        self._saved_at = time.monotonic()
        self._writable = True

    def look_up(self, digests: np.ndarray, into: Table | None = None) -> tuple[Table, np.ndarray]:
        """The features (digests, width) of distinct digests, zero where unknown, and a mask of the known."""
        features = empty_table(len(digests), self.width, self.dtype) if into is None else into
        known = np.zeros(len(digests), bool)
        wanted = {digest: place for place, digest in enumerate(digests.tolist())}
        index = _index_of(self.folder.absolute())
        while names := index.files_with(wanted):
            damaged = set()
            for name in sorted(names):
                try:
                    places, rows = self._read(self.folder / name, wanted)
                except _DAMAGE:  # it only costs the time to embed its images again
                    damaged.add(name)
                    continue
                features[places] = rows
                known[places] = True
                for digest in digests[places].tolist():
                    wanted.pop(digest, None)
            if not damaged:
                break
            index.discard(damaged)
        return features, known

    def _read(self, path: Path, wanted: dict[bytes, int]) -> tuple[np.ndarray, np.ndarray]:
        """The places of the wanted images that this file holds, and their rows."""
        with safe_open(path, "numpy") as file:
            stored = file.get_tensor("digests")
            rows = file.get_tensor("features")
            checksum = file.metadata()["crc32"]
        places = np.array([wanted.get(digest, -1) for digest in stored.view(DIGEST).tolist()], np.int64)
        if rows.shape != (len(places), self.width) or _checksum(stored, rows) != checksum:
            raise ValueError(f"{path} is damaged")
        return places[places >= 0], rows[places >= 0]

    def add(self, digests: np.ndarray, features: np.ndarray) -> None:
        self._waiting.append((digests, features))
        if time.monotonic() - self._saved_at >= SAVE_SECONDS:
            self.flush()

    def flush(self) -> None:
        if self._waiting and self._writable:
            digests = np.concatenate([part[0] for part in self._waiting], dtype=DIGEST).view(np.uint8)
            features = np.concatenate([part[1] for part in self._waiting], dtype=self.dtype)
            notes = {"format": str(FORMAT), "crc32": _checksum(digests, features)}
            name = f"{uuid.uuid4().hex}.safetensors"
            try:
                with replacing(self.folder / name) as draft:
                    draft.write_bytes(save({"digests": digests, "features": features}, notes))
                _index_of(self.folder.absolute()).add(name, digests)
            except (VlsslError, OSError):
                self._writable = False
                warn_once(
                    f"Could not write to {self.folder}, so the next run will embed these images again. "
                    "Free some space, or set VLSSL_CACHE to another folder."
                )
        self._waiting, self._saved_at = [], time.monotonic()


class ImageFeatureCache:
    """The features of one spec under one conversion, in two caches.

    Those of ordinary images lie in one that all conversions share. Those of deep and transparent images lie
    in one that is named after the conversion. An image is sought in both, so it need not be decoded first.
    """

    def __init__(self, name: str, width: int, conversion: Conversion, dtype: DTypeLike = np.float32) -> None:
        self._shared = FeatureCache(name, width, dtype)
        self._converted = FeatureCache(f"{name}-pixels-{conversion.key}", width, dtype)

    def look_up(self, digests: np.ndarray) -> tuple[Table, np.ndarray]:
        """As `FeatureCache.look_up`."""
        features, known = self._shared.look_up(digests)
        if not known.all():
            known |= self._converted.look_up(digests, into=features)[1]
        return features, known

    def add(self, digests: np.ndarray, features: np.ndarray, depends_on_conversion: np.ndarray) -> None:
        for cache, mask in ((self._shared, ~depends_on_conversion), (self._converted, depends_on_conversion)):
            if mask.any():
                cache.add(digests[mask], features[mask])

    def flush(self) -> None:
        self._shared.flush()
        self._converted.flush()
