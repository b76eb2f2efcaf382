"""Guards against files that change while they are in use, by checking each read against a digest."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from vlssl.data.collection import ImageSet
from vlssl.data.images import ImageInput, UnreadableImage, digest


class StoreOver:
    """The base of a store that has the images of a set, and reads them in another way in its `source`."""

    def __init__(self, images: ImageSet) -> None:
        self._images = images

    def __len__(self) -> int:
        return len(self._images)

    def name(self, row: int) -> str:
        return self._images.name(row)


class _VerifyingStore(StoreOver):
    """A store that returns a file's bytes, so that the bytes that were checked are the ones decoded."""

    def source(self, row: int) -> ImageInput:
        source = self._images.source(row)
        if isinstance(source, str):
            try:
                source = Path(source).read_bytes()
            except OSError as error:
                raise UnreadableImage(self.name(row), str(error.strerror).lower()) from error
        if isinstance(source, bytes) and digest(source) != self._images.digest(row):
            raise UnreadableImage(self.name(row), "changed while in use")
        return source


def pinned(images: ImageSet, digests: np.ndarray) -> ImageSet:
    """The same images, except that reading one whose digest has changed raises `UnreadableImage`."""
    store = _VerifyingStore(replace(images, digests=digests))
    return replace(ImageSet.of(store, images.labels), digests=digests)
