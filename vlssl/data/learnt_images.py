"""What a model remembers of the images that it learnt from, so that it is never measured on them."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
from safetensors import safe_open
from safetensors.numpy import save_file

from vlssl.data.collection import DIGEST
from vlssl.data.perceptual_hash import HASH_BYTES
from vlssl.storage.files import check_format

FORMAT = 1  # its hashes are those of `HASH_VERSION` 1


@dataclass(frozen=True, eq=False)
class LearntImages:
    """One row for each distinct file, in the order of the digests. It holds no path, class or group.

    Attributes:
        digests: (images,), of the content.
        hashes: (images, HASH_BYTES), the perceptual hashes.
        was_labelled: (images,), false for an image that was only in the pool.
    """

    digests: np.ndarray
    hashes: np.ndarray
    was_labelled: np.ndarray

    def write(self, path: Path) -> None:
        arrays = {
            "digests": self.digests.astype(DIGEST).view(np.uint8).reshape(-1, DIGEST.itemsize),
            "hashes": self.hashes,
            "was_labelled": self.was_labelled,
        }
        save_file(arrays, path, {"format": str(FORMAT)})

    @classmethod
    def read(cls, path: Path) -> Self:
        with safe_open(path, "numpy") as file:
            check_format(int(file.metadata()["format"]), FORMAT, path)
            digests, hashes, was_labelled = map(file.get_tensor, ("digests", "hashes", "was_labelled"))
        digests = digests.view(DIGEST).ravel()
        if hashes.shape != (len(digests), HASH_BYTES) or was_labelled.shape != digests.shape:
            raise ValueError(f"the arrays in {path.name} do not fit each other")
        return cls(digests, hashes.astype(np.uint8), was_labelled.astype(bool))
