"""Decoding each image once before any long work: to find unreadable ones, and for its perceptual hash.

The results are cached, and so are the ranges of values from which `scale` works.
"""

import hashlib
import os
import sqlite3
import struct
from collections.abc import Generator, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from dataclasses import replace
from itertools import chain, repeat
from typing import NamedTuple

import numpy as np
from PIL import Image

from vlssl.data.collection import DIGEST, ImageSet, Skipped
from vlssl.data.deep_pixels import DeepPixels
from vlssl.data.images import (
    ImageInput,
    PixelsInMemory,
    UnreadableImage,
    decode,
    digest,
    may_be_deep,
    open_image,
)
from vlssl.data.perceptual_hash import DECODE_SIDE, HASH_BYTES, HASH_VERSION, NO_HASH, perceptual_hash
from vlssl.runtime.console import progress_bar
from vlssl.runtime.cores import cores
from vlssl.storage.files import cache_folder

_BATCH_SIZE = 512
_MOST_THREADS = 8
_DECODE_SIZE = 16  # pixels: the smallest decoding is enough to find damage
_KEY_BYTES = 16
_ENTRIES_PER_WRITE = 50_000  # the keys are random, so a small write to a large table touches a page an image

_DATABASE = "checked-images-3.sqlite"
_DIGESTS = "digests"  # the table of each readable file's digest, by its `_cache_key`
_HASHES = f"hashes_{HASH_VERSION}"  # the table of perceptual hashes, by digest
_RANGES = "ranges_2"  # the table of each image's packed `ContentRange`, or `_NO_RANGE`, by digest
_PACKED_RANGE = struct.Struct("<dd?")
_NO_RANGE = b""


class _Cache:
    """What is known of readable images. Unreadable ones are tried afresh, and a failure only costs time."""

    def __init__(self) -> None:
        self._unwritten: dict[str, list[tuple[bytes, bytes]]] = {_DIGESTS: [], _HASHES: [], _RANGES: []}
        self._database = sqlite3.connect(":memory:")
        with suppress(OSError, sqlite3.Error):
            cache_folder().mkdir(parents=True, exist_ok=True)
            self._database = sqlite3.connect(cache_folder() / _DATABASE, timeout=10)
            self._database.execute("PRAGMA synchronous = OFF")
            self._database.execute("PRAGMA cache_size = -65536")  # in KiB: about a million images
            for table in self._unwritten:
                self._database.execute(
                    f"CREATE TABLE IF NOT EXISTS {table} (key BLOB PRIMARY KEY, value BLOB) WITHOUT ROWID"
                )

    def look_up(self, table: str, keys: Sequence[bytes | None]) -> dict[bytes | None, bytes]:
        query = f"SELECT key, value FROM {table} WHERE key IN ({','.join('?' * len(keys))})"
        with suppress(sqlite3.Error):
            return dict(self._database.execute(query, keys))
        return {}

    def add(self, table: str, key: bytes, value: bytes) -> None:
        self._unwritten[table].append((key, value))
        if len(self._unwritten[table]) >= _ENTRIES_PER_WRITE:
            self._write(table)

    def _write(self, table: str) -> None:
        entries, self._unwritten[table] = sorted(self._unwritten[table]), []
        with suppress(sqlite3.Error), self._database:
            self._database.executemany(f"INSERT OR REPLACE INTO {table} VALUES (?, ?)", entries)

    def close(self) -> None:
        for table, entries in self._unwritten.items():
            if entries:
                self._write(table)
        self._database.close()


def _cache_key(source: ImageInput) -> bytes | None:
    """What stands for the image without decoding it. The change time catches edits that keep the mtime."""
    if isinstance(source, PixelsInMemory):
        return None
    if isinstance(source, bytes):
        return hashlib.sha256(source).digest()[:_KEY_BYTES]
    try:
        status = os.stat(source)
    except OSError:
        return None
    key = b"%b %d %d %d" % (os.fsencode(source), status.st_size, status.st_mtime_ns, status.st_ctime_ns)
    return hashlib.sha256(key).digest()[:_KEY_BYTES]


class _Decoded(NamedTuple):
    digest: bytes
    perceptual_hash: bytes | None


def _decode(source: ImageInput, with_hash: bool) -> _Decoded | UnreadableImage:
    try:
        image_hash = None
        if with_hash:
            image_hash = perceptual_hash(open_image(source, DECODE_SIDE))
        elif not isinstance(source, PixelsInMemory):  # whose digest decodes it anyway
            open_image(source, _DECODE_SIZE)
        return _Decoded(digest(source).encode(), image_hash)
    except UnreadableImage as error:
        return error


def _decode_all(
    sources: list[ImageInput], threads: ThreadPoolExecutor, with_hashes: Iterable[bool]
) -> Iterator[_Decoded | UnreadableImage]:
    # One PIL image may be in a list twice, and loading it in two threads at once is not safe.
    if any(isinstance(source, Image.Image) for source in sources):
        return map(_decode, sources, with_hashes)
    return threads.map(_decode, sources, with_hashes)


def _threads() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(min(_MOST_THREADS, cores()))


def _batches(indices: Sequence[int], title: str) -> Generator[Sequence[int], None, None]:
    """`indices` in batches, with a progress bar if there is more than one."""
    starts = range(0, len(indices), _BATCH_SIZE)
    if len(starts) < 2:
        yield indices
        return
    with progress_bar() as bar:
        task = bar.add_task(title, total=len(indices), status="")
        for start in starts:
            batch = indices[start : start + _BATCH_SIZE]
            yield batch
            bar.advance(task, len(batch))


def check(images: ImageSet, *, with_hashes: bool | np.ndarray = False) -> tuple[ImageSet, list[Skipped]]:
    """The images that decode, with their digests, and the others with the reason.

    Give `with_hashes` if `perceptual_hashes` will be called, which then need not decode a new file again.
    It may be a mask of the images.
    """
    digests = np.zeros(len(images), DIGEST)
    is_hashed = np.broadcast_to(with_hashes, len(images))
    skipped = []
    batches = _batches(range(len(images)), "Checking images")
    with closing(_Cache()) as cache, _threads() as threads, closing(batches):
        for batch in batches:
            sources = {index: images.source(index) for index in batch}
            keys = {index: _cache_key(source) for index, source in sources.items()}
            cached = cache.look_up(_DIGESTS, list(keys.values()))
            digests[list(batch)] = [cached.get(key, b"") for key in keys.values()]
            new = [index for index in batch if keys[index] not in cached]
            results = _decode_all([sources[index] for index in new], threads, is_hashed[new].tolist())
            for index, result in zip(new, results, strict=True):
                if isinstance(result, UnreadableImage):
                    skipped.append(Skipped(images.name(index), result.reason))
                    continue
                digests[index] = result.digest
                if key := keys[index]:
                    cache.add(_DIGESTS, key, result.digest)
                if result.perceptual_hash:
                    cache.add(_HASHES, result.digest, result.perceptual_hash)
    return replace(images, digests=digests).subset(digests != b""), skipped


def perceptual_hashes(images: ImageSet) -> np.ndarray:
    """The hashes (images, HASH_BYTES). An image that has changed or vanished since its check has none."""
    digests = images.all_digests().tolist()
    known: dict[bytes | None, bytes] = {}
    with closing(_Cache()) as cache:
        for start in range(0, len(digests), _BATCH_SIZE):
            known |= cache.look_up(_HASHES, digests[start : start + _BATCH_SIZE])
        batches = _batches([index for index, key in enumerate(digests) if key not in known], "Seeking copies")
        with _threads() as threads, closing(batches):
            for batch in batches:
                for result in _decode_all(_available_sources(images, batch), threads, repeat(True)):
                    if isinstance(result, _Decoded) and result.perceptual_hash:
                        known[result.digest] = result.perceptual_hash
                        cache.add(_HASHES, result.digest, result.perceptual_hash)
    hashes = b"".join(known.get(key, NO_HASH) for key in digests)
    return np.frombuffer(hashes, np.uint8).reshape(-1, HASH_BYTES)


def _available_sources(images: ImageSet, indices: Sequence[int]) -> list[ImageInput]:
    sources = []
    for index in indices:
        with suppress(UnreadableImage):  # a pinned store refuses a file that has changed
            sources.append(images.source(index))
    return sources


class ContentRange(NamedTuple):
    """See `DeepPixels.range_for_scale`."""

    low: float
    high: float
    is_float: bool


def content_ranges(images: ImageSet) -> list[ContentRange]:
    """The range of each readable image that needs a scale. Of the others, only the header is read, once."""
    digests = images.all_digests().tolist()
    known: dict[bytes | None, bytes] = {}
    with closing(_Cache()) as cache:
        for start in range(0, len(digests), _BATCH_SIZE):
            known |= cache.look_up(_RANGES, digests[start : start + _BATCH_SIZE])
        new = [index for index, key in enumerate(digests) if key not in known]
        with closing(_batches(new, "Measuring images")) as batches:
            for index in chain.from_iterable(batches):
                packed = _packed_range(images, index)
                if packed is not None:
                    known[digests[index]] = packed
                    cache.add(_RANGES, digests[index], packed)
    return [ContentRange(*_PACKED_RANGE.unpack(known[key])) for key in digests if known.get(key)]


def _packed_range(images: ImageSet, index: int) -> bytes | None:
    """None if the image has changed or vanished since its check."""
    with suppress(UnreadableImage):
        source = images.source(index)
        if not may_be_deep(source):
            return _NO_RANGE
        pixels = decode(source).pixels
        if digest(source) != images.digest(index):
            return None
        if not isinstance(pixels, DeepPixels) or pixels.levels is not None:
            return _NO_RANGE
        content = pixels.range_for_scale()
        return _PACKED_RANGE.pack(*content, pixels.is_float) if content else _NO_RANGE
    return None
