"""A hash of an image's pixels alone, by which a picture is recognised after its metadata is edited."""

import hashlib
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from functools import partial

from PIL import Image

from vlssl.data.collection import ImageSet
from vlssl.data.images import UnreadableImage, decode
from vlssl.data.pinning import pinned
from vlssl.runtime.console import progress_bar
from vlssl.runtime.cores import cores
from vlssl.storage.files import cache_folder

# Logs store these hashes, so a change to how they are computed would part edited images from their labels.
_DECODE_SIDE = 64  # a large JPEG is decoded at a fraction of its size, which is several times faster
_HASH_LENGTH = 32  # hexadecimal digits

_CACHE = "pixel-digests-1.sqlite"
_BATCH_SIZE = 256
_MOST_THREADS = 8


def pixel_digests(images: ImageSet) -> dict[str, str]:
    """The hash of each image's pixels, by its file's digest. A file that has changed or gone is left out.

    The hash is exact, because two photos from a fixed camera can look alike and still need different labels.
    """
    indices = {images.digest(index): index for index in range(len(images))}
    if not indices:
        return {}
    digests = list(indices)
    hash_image = partial(_hash_pixels, pinned(images, images.digests))
    found: dict[str, str] = {}
    with (
        closing(_open_cache()) as cache,
        ThreadPoolExecutor(min(_MOST_THREADS, cores())) as threads,
        progress_bar() as bar,
    ):
        is_long = len(digests) > _BATCH_SIZE
        task = bar.add_task("Recognising images", total=len(digests), status="", visible=is_long)
        for start in range(0, len(digests), _BATCH_SIZE):
            batch = digests[start : start + _BATCH_SIZE]
            with suppress(sqlite3.Error):
                marks = ",".join("?" * len(batch))
                found.update(
                    cache.execute(f"SELECT digest, hash FROM pixels WHERE digest IN ({marks})", batch)
                )
            missing = [digest for digest in batch if digest not in found]
            hashes = threads.map(hash_image, [indices[digest] for digest in missing])
            new = {digest: pixels for digest, pixels in zip(missing, hashes, strict=True) if pixels}
            with suppress(sqlite3.Error), cache:
                cache.executemany("INSERT OR REPLACE INTO pixels VALUES (?, ?)", new.items())
            found |= new
            bar.advance(task, len(batch))
    return found


def _open_cache() -> sqlite3.Connection:
    """A cache that cannot be used only costs time."""
    cache = sqlite3.connect(":memory:")
    with suppress(sqlite3.Error):
        cache = sqlite3.connect(cache_folder() / _CACHE)
        cache.execute("PRAGMA synchronous = OFF")
        cache.execute("CREATE TABLE IF NOT EXISTS pixels (digest TEXT PRIMARY KEY, hash TEXT) WITHOUT ROWID")
    return cache


def _hash_pixels(images: ImageSet, index: int) -> str | None:
    """The pixels are taken as stored, so turning a photo by its orientation tag does not change the hash."""
    try:
        pixels = decode(images.source(index), _DECODE_SIDE).pixels
    except UnreadableImage:
        return None
    if isinstance(pixels, Image.Image):
        layout, content = repr((pixels.mode, pixels.size, pixels.getpalette())), pixels.tobytes()
    else:
        layout, content = repr((pixels.samples.dtype.str, pixels.samples.shape)), pixels.samples.tobytes()
    return hashlib.sha256(layout.encode() + content).hexdigest()[:_HASH_LENGTH]
