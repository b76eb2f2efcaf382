"""The decoded images behind `train.device_views`, on disk so that all loader workers and runs share them.

A pool has one file in the cache, with a slot for each image that is filled when the image is first used. A
slot carries a checksum, so it needs no lock: one that is empty, half written or damaged is decoded again.
"""

import hashlib
import os
import struct
import zlib
from contextlib import suppress
from typing import BinaryIO, NamedTuple

import numpy as np
from PIL import Image

from vlssl.data.collection import DIGEST, ImageSet
from vlssl.data.conversion import WITHOUT_SCALE, Conversion
from vlssl.data.pinning import pinned
from vlssl.storage.files import cache_folder

FORMAT = 2  # raise it whenever the same file decodes to other pixels
_HEADER = struct.Struct("<5I")  # a checksum of the rest, the stored height and width, and the image's size


class Decoded(NamedTuple):
    pixels: np.ndarray  # height × width × 3, shrunk along any side that was too long
    size: tuple[int, int]  # the width and height before that


class DecodedImages:
    """Keeps as many of `images` as fit in `budget` bytes. Other pools' files make way, oldest first."""

    def __init__(
        self, images: ImageSet, min_side: int, budget: int, conversion: Conversion = WITHOUT_SCALE
    ) -> None:
        digests = [images.digest(index) for index in range(len(images))]
        # A file that has changed since the run began must not be stored as what it was.
        self.images = pinned(images, np.array(digests, DIGEST))
        self.min_side = min_side
        self.conversion = conversion
        self.longest = 3 * min_side // 2  # leaves a strong view's small crops some detail
        self._slot = _HEADER.size + 3 * self.longest**2
        self.kept = min(len(images), budget // self._slot)
        content = "".join([str(min_side), conversion.key, *digests])
        self.path = cache_folder() / f"pixels-{FORMAT}" / hashlib.sha256(content.encode()).hexdigest()[:32]
        with suppress(OSError):
            self._make_room(budget - self.kept * self._slot)

    def _make_room(self, spare: int) -> None:
        self.path.parent.mkdir(parents=True, exist_ok=True)
        self.path.touch()
        os.truncate(self.path, self.kept * self._slot)
        others = [path for path in self.path.parent.iterdir() if path != self.path]
        for path in sorted(others, key=os.path.getmtime, reverse=True):
            spare -= path.stat().st_size
            if spare < 0:
                path.unlink()

    def __getitem__(self, index: int) -> Decoded:
        if index < self.kept:
            with suppress(OSError, struct.error), self.path.open("rb") as file:
                stored = self._read(file, index)
                if stored:
                    return stored
        image = self.images.open(index, self.min_side, self.conversion)
        fitting = (min(image.width, self.longest), min(image.height, self.longest))
        decoded = Decoded(np.asarray(image.resize(fitting, Image.Resampling.LANCZOS)), image.size)
        if index < self.kept:
            fields = (*decoded.pixels.shape[:2], *decoded.size)
            content = decoded.pixels.tobytes()
            with suppress(OSError), self.path.open("r+b") as slots:
                slots.seek(index * self._slot)
                slots.write(_HEADER.pack(_checksum(fields, content), *fields) + content)
        return decoded

    def _read(self, file: BinaryIO, index: int) -> Decoded | None:
        file.seek(index * self._slot)
        checksum, *fields = _HEADER.unpack(file.read(_HEADER.size))
        height, width, original_width, original_height = fields
        content = file.read(min(3 * height * width, self._slot))
        if not content or checksum != _checksum(tuple(fields), content):
            return None
        pixels = np.frombuffer(content, np.uint8).reshape(height, width, 3)
        return Decoded(pixels, (original_width, original_height))


def _checksum(fields: tuple[int, ...], content: bytes) -> int:
    return zlib.crc32(content, zlib.crc32(repr(fields).encode()))
