"""Images that are read only while they are what their digests say."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from vlssl.data.collection import ImageSet
from vlssl.data.images import ImageInput, UnreadableImage, digest


class _Pinned:
    def __init__(self, images: ImageSet) -> None:
        self._images = images

    def __len__(self) -> int:
        return len(self._images)

    def name(self, row: int) -> str:
        return self._images.name(row)

    def source(self, row: int) -> ImageInput:
        source = self._images.source(row)
        try:
            source = Path(source).read_bytes() if isinstance(source, str) else source
        except OSError as error:
            raise UnreadableImage(self.name(row), str(error.strerror).lower()) from error
        if isinstance(source, bytes) and digest(source) != self._images.digest(row):
            raise UnreadableImage(self.name(row), "changed while in use")
        return source


def pinned(images: ImageSet, digests: np.ndarray) -> ImageSet:
    """`images`, each of which decodes from the very bytes that have its digest, or not at all."""
    store = _Pinned(replace(images, digests=digests))
    return replace(ImageSet.of(store, images.labels), digests=digests)
