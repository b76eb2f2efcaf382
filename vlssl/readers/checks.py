"""Finding unreadable images before any long work, with a cache of the files that were readable."""

import hashlib
import os
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from dataclasses import replace

import numpy as np
from PIL import Image

from vlssl.data.collection import DIGEST, ImageSet, Skipped
from vlssl.data.images import ImageInput, UnreadableImage, digest, open_image
from vlssl.runtime.console import progress_bar
from vlssl.runtime.cores import cores
from vlssl.storage.files import cache_folder

_BATCH_SIZE = 512
_MOST_THREADS = 8
_DECODE_SIZE = 16  # pixels: the smallest decoding is enough to find damage
_KEY_BYTES = 16
_ENTRIES_PER_WRITE = 50_000  # the keys are random, so a small write to a large table touches a page an image


class _DigestCache:
    """The digests of readable images. Unreadable ones are tried afresh, and a failure only costs time."""

    def __init__(self) -> None:
        self._unwritten: list[tuple[bytes, str]] = []
        self._database = sqlite3.connect(":memory:")
        with suppress(OSError, sqlite3.Error):
            cache_folder().mkdir(parents=True, exist_ok=True)
            self._database = sqlite3.connect(cache_folder() / "checked-images-2.sqlite", timeout=10)
            self._database.execute("PRAGMA synchronous = OFF")
            self._database.execute("PRAGMA cache_size = -65536")  # in KiB: about a million images
            self._database.execute(
                "CREATE TABLE IF NOT EXISTS sound (stamp BLOB PRIMARY KEY, digest TEXT) WITHOUT ROWID"
            )

    def look_up(self, keys: list[bytes | None]) -> dict[bytes | None, str]:
        query = f"SELECT stamp, digest FROM sound WHERE stamp IN ({','.join('?' * len(keys))})"
        with suppress(sqlite3.Error):
            return dict(self._database.execute(query, keys))
        return {}

    def add(self, key: bytes, content_digest: str) -> None:
        self._unwritten.append((key, content_digest))
        if len(self._unwritten) >= _ENTRIES_PER_WRITE:
            self._write()

    def _write(self) -> None:
        with suppress(sqlite3.Error), self._database:
            self._database.executemany("INSERT OR REPLACE INTO sound VALUES (?, ?)", sorted(self._unwritten))
        self._unwritten = []

    def close(self) -> None:
        if self._unwritten:
            self._write()
        self._database.close()


def _cache_key(source: ImageInput) -> bytes | None:
    """What stands for the image without decoding it. The change time catches edits that keep the mtime."""
    if isinstance(source, Image.Image):
        return None
    if isinstance(source, bytes):
        return hashlib.sha256(source).digest()[:_KEY_BYTES]
    try:
        status = os.stat(source)
    except OSError:
        return None
    key = b"%b %d %d %d" % (os.fsencode(source), status.st_size, status.st_mtime_ns, status.st_ctime_ns)
    return hashlib.sha256(key).digest()[:_KEY_BYTES]


def _digest_or_error(source: ImageInput) -> str | UnreadableImage:
    try:
        if not isinstance(source, Image.Image):  # the digest of a PIL image decodes it anyway
            open_image(source, _DECODE_SIZE)
        return digest(source)
    except UnreadableImage as error:
        return error


def check(images: ImageSet) -> tuple[ImageSet, list[Skipped]]:
    """The images that decode, with their digests, and the others with the reason."""
    digests = np.zeros(len(images), DIGEST)
    skipped = []
    with (
        closing(_DigestCache()) as cache,
        ThreadPoolExecutor(min(_MOST_THREADS, cores())) as threads,
        progress_bar() as bar,
    ):
        task = bar.add_task(
            "Checking images", total=len(images), status="", visible=len(images) > _BATCH_SIZE
        )
        for start in range(0, len(images), _BATCH_SIZE):
            end = min(start + _BATCH_SIZE, len(images))
            sources = [images.source(index) for index in range(start, end)]
            keys = [_cache_key(source) for source in sources]
            cached = cache.look_up(keys)
            digests[start:end] = [cached.get(key, "") for key in keys]
            new = [offset for offset, key in enumerate(keys) if key not in cached]
            # One PIL image may be in a list twice, and loading it in two threads at once is not safe.
            mapper = map if None in keys else threads.map
            results = mapper(_digest_or_error, [sources[offset] for offset in new])
            for offset, result in zip(new, results, strict=True):
                if isinstance(result, UnreadableImage):
                    skipped.append(Skipped(images.name(start + offset), result.reason))
                    continue
                digests[start + offset] = result
                if key := keys[offset]:
                    cache.add(key, result)
            bar.advance(task, len(sources))
    return replace(images, digests=digests).subset(digests != b""), skipped
