"""Find unreadable images before any long work, and remember the files that were sound."""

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

_BATCH = 512
_SMALLEST_DECODE = 16
_WRITE_EVERY = 50_000  # the keys are random, so a small write to a large table touches a page an image


class _Remembered:
    """Digests of sound images. Bad ones are tried afresh, and a cache that fails only costs time."""

    def __init__(self) -> None:
        self._waiting: list[tuple[bytes, str]] = []
        self._database = sqlite3.connect(":memory:")
        with suppress(OSError, sqlite3.Error):
            cache_folder().mkdir(parents=True, exist_ok=True)
            self._database = sqlite3.connect(cache_folder() / "checked-images-2.sqlite", timeout=10)
            self._database.execute("PRAGMA synchronous = OFF")
            self._database.execute("PRAGMA cache_size = -65536")  # in KiB: about a million images
            self._database.execute(
                "CREATE TABLE IF NOT EXISTS sound (stamp BLOB PRIMARY KEY, digest TEXT) WITHOUT ROWID"
            )

    def look_up(self, stamps: list[bytes | None]) -> dict[bytes | None, str]:
        query = f"SELECT stamp, digest FROM sound WHERE stamp IN ({','.join('?' * len(stamps))})"
        with suppress(sqlite3.Error):
            return dict(self._database.execute(query, stamps))
        return {}

    def add(self, entries: list[tuple[bytes, str]]) -> None:
        self._waiting += entries
        if len(self._waiting) >= _WRITE_EVERY:
            self._write()

    def _write(self) -> None:
        with suppress(sqlite3.Error), self._database:
            self._database.executemany("INSERT OR REPLACE INTO sound VALUES (?, ?)", sorted(self._waiting))
        self._waiting = []

    def close(self) -> None:
        if self._waiting:
            self._write()
        self._database.close()


def _stamp(source: ImageInput) -> bytes | None:
    """What stands for the image without decoding it. The change time catches edits that keep the mtime."""
    if isinstance(source, Image.Image):
        return None
    if isinstance(source, bytes):
        return hashlib.sha256(source).digest()[:16]
    try:
        status = os.stat(source)
    except OSError:
        return None
    key = b"%b %d %d %d" % (os.fsencode(source), status.st_size, status.st_mtime_ns, status.st_ctime_ns)
    return hashlib.sha256(key).digest()[:16]


def _examine(source: ImageInput) -> str | UnreadableImage:
    try:
        if not isinstance(source, Image.Image):  # whose digest decodes it anyway
            open_image(source, _SMALLEST_DECODE)
        return digest(source)
    except UnreadableImage as error:
        return error


def check(images: ImageSet) -> tuple[ImageSet, list[Skipped]]:
    """The images that decode, with their digests, and the others with the reason."""
    digests = np.zeros(len(images), DIGEST)
    skipped = []
    threads = min(8, cores())
    with closing(_Remembered()) as remembered, ThreadPoolExecutor(threads) as pool, progress_bar() as bar:
        task = bar.add_task("Checking images", total=len(images), status="", visible=len(images) > _BATCH)
        for start in range(0, len(images), _BATCH):
            sources = [images.source(index) for index in range(start, min(start + _BATCH, len(images)))]
            stamps = [_stamp(source) for source in sources]
            known = remembered.look_up(stamps)
            digests[start : start + _BATCH] = [known.get(stamp, "") for stamp in stamps]
            new = [offset for offset, stamp in enumerate(stamps) if stamp not in known]
            # One PIL image may be in a list twice, and loading it in two threads at once is not safe.
            apply = map if None in stamps else pool.map
            sound = []
            for offset, result in zip(new, apply(_examine, [sources[i] for i in new]), strict=True):
                if isinstance(result, UnreadableImage):
                    skipped.append(Skipped(images.name(start + offset), result.reason))
                    continue
                digests[start + offset] = result
                if stamp := stamps[offset]:
                    sound.append((stamp, result))
            remembered.add(sound)
            bar.advance(task, len(sources))
    return replace(images, digests=digests).subset(digests != b""), skipped
