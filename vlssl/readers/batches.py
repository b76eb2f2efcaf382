"""--batch: which of the images the user says come from another source."""

import os
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from vlssl.data.collection import DIGEST, ImageSet
from vlssl.data.images import UnreadableImage, digest
from vlssl.readers.streaming import iter_images
from vlssl.runtime.errors import VlsslError

NO_BATCH = -1


class Batch(NamedTuple):
    path: str
    digests: np.ndarray  # of its images

    @property
    def name(self) -> str:
        """Without its folders, since it goes with the model."""
        return os.path.basename(os.path.abspath(self.path))


def read_batches(paths: Sequence[str], encoding: str | None = None) -> list[Batch]:
    """Each path is a folder, an archive or a table of images."""
    batches = []
    for path in paths:
        digests = []
        for _, image in iter_images(path, encoding) if os.path.exists(path) else ():
            with suppress(UnreadableImage):  # the reader of the data reports it
                digests.append(digest(image))
        if not digests:
            raise VlsslError(
                f"Found no images in the --batch {path}. Check the path, or give --forget batch if the "
                "project remembers it."
            )
        batches.append(Batch(path, np.array(digests, DIGEST)))
    return batches


def batch_numbers(batches: Sequence[Batch], images: ImageSet) -> np.ndarray:
    """Each image's batch (images,), or `NO_BATCH`. An image that is in several counts for the last."""
    numbers = np.full(len(images), NO_BATCH)
    for number, batch in enumerate(batches):
        numbers[np.isin(images.digests, batch.digests)] = number
    return numbers


def require_among(batches: Sequence[Batch], images: ImageSet) -> None:
    """Refuse a batch that has no image among the training `images`."""
    for batch in batches:
        if not np.isin(batch.digests, images.digests).any():
            raise VlsslError(
                f"No image of the --batch {batch.path} is among the training images. That option only says "
                "where images come from, so add them with --unlabelled too."
            )
