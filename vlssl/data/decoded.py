"""A pool's decoded pixels, so that an image is not decoded again in each epoch.

Pillow's views are cut from `ImagesInMemory`. The device's come from `DecodedImages`, which all workers and
runs share: one file in the cache with a slot for each image, filled as images are first used. A slot carries
a checksum, so it needs no lock: one that is empty, half written or damaged only costs another decoding.
"""

import hashlib
import os
import struct
import zlib
from contextlib import suppress
from typing import BinaryIO, NamedTuple

import numpy as np
from PIL import Image
from torch.utils.data import get_worker_info

from vlssl.data.collection import DIGEST, ImageSet
from vlssl.data.pinning import pinned
from vlssl.storage.files import cache_folder

FORMAT = 1
MEMORY_BUDGET = 2**30  # bytes, for a process and its loader's workers together
_BYTES_A_PIXEL = 4  # Pillow pads RGB
_HEADER = struct.Struct("<5I")  # a checksum of the rest, the stored height and width, and the image's size


class ImagesInMemory:
    """Keeps the images that are opened first, until they fill `budget` bytes. Callers must not alter them.

    An epoch visits every image once in a new order, so evicting one for another would gain nothing.
    """

    def __init__(self, images: ImageSet, budget: int = MEMORY_BUDGET) -> None:
        self.images, self.budget = images, budget
        self._kept: dict[tuple[int, int], Image.Image] = {}
        self._size = 0

    def open(self, index: int, min_side: int) -> Image.Image:
        if (index, min_side) in self._kept:
            return self._kept[index, min_side]
        image = self.images.open(index, min_side)
        size = _BYTES_A_PIXEL * image.width * image.height
        sharers = worker.num_workers if (worker := get_worker_info()) else 1
        if self._size + size <= self.budget // sharers:
            self._kept[index, min_side] = image
            self._size += size
        return image


class Decoded(NamedTuple):
    pixels: np.ndarray  # height × width × 3, shrunk along any side that was too long
    size: tuple[int, int]  # the width and height before that


class DecodedImages:
    """Keeps as many of `images` as fit in `budget` bytes. Other pools' files make way, oldest first."""

    def __init__(self, images: ImageSet, min_side: int, budget: int) -> None:
        digests = [images.digest(index) for index in range(len(images))]
        # A file that has changed since the run began must not be stored as what it was.
        self.images, self.min_side = pinned(images, np.array(digests, DIGEST)), min_side
        self.longest = 3 * min_side // 2  # leaves a strong view's small crops some detail
        self._slot = _HEADER.size + 3 * self.longest**2
        self.kept = min(len(images), budget // self._slot)
        content = "".join([str(min_side), *digests])
        self.path = cache_folder() / f"pixels-{FORMAT}" / hashlib.sha256(content.encode()).hexdigest()[:32]
        with suppress(OSError):
            self._make_room(budget - self.kept * self._slot)

    def _make_room(self, spare: int) -> None:
        self.path.parent.mkdir(parents=True, exist_ok=True)
        self.path.touch()
        os.truncate(self.path, self.kept * self._slot)
        others = [path for path in self.path.parent.iterdir() if path != self.path]
        for path in sorted(others, key=os.path.getmtime, reverse=True):
            if (spare := spare - path.stat().st_size) < 0:
                path.unlink()

    def __getitem__(self, index: int) -> Decoded:
        if index < self.kept:
            with suppress(OSError, struct.error), self.path.open("rb") as file:
                if found := self._read(file, index):
                    return found
        image = self.images.open(index, self.min_side)
        fitting = (min(image.width, self.longest), min(image.height, self.longest))
        decoded = Decoded(np.asarray(image.resize(fitting, Image.Resampling.LANCZOS)), image.size)
        if index < self.kept:
            fields, content = (*decoded.pixels.shape[:2], *decoded.size), decoded.pixels.tobytes()
            with suppress(OSError), self.path.open("r+b") as slots:
                slots.seek(index * self._slot)
                slots.write(_HEADER.pack(_checksum(fields, content), *fields) + content)
        return decoded

    def _read(self, file: BinaryIO, index: int) -> Decoded | None:
        file.seek(index * self._slot)
        checksum, *fields = _HEADER.unpack(file.read(_HEADER.size))
        content = file.read(min(3 * fields[0] * fields[1], self._slot))
        if not content or checksum != _checksum(tuple(fields), content):
            return None
        return Decoded(np.frombuffer(content, np.uint8).reshape(*fields[:2], 3), (fields[2], fields[3]))


def _checksum(fields: tuple[int, ...], content: bytes) -> int:
    return zlib.crc32(content, zlib.crc32(repr(fields).encode()))
