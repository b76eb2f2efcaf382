"""Files that change or vanish between their check and their use."""

from collections.abc import Sequence

import numpy as np

from vlssl.data.collection import ImageSet, Skipped, counted, some
from vlssl.readers.checks import check
from vlssl.runtime import processes
from vlssl.runtime.console import warn
from vlssl.runtime.errors import VlsslError


def _listed(lost: Sequence[Skipped]) -> str:
    return some([f"{path} ({reason})" for path, reason in lost])


class ImagesLost(VlsslError):
    """These images could not be embedded, and the work cannot go on without them."""

    def __init__(self, skipped: list[Skipped]) -> None:
        super().__init__(
            f"Images changed or vanished while in use: {_listed(skipped)}. Run the command again."
        )
        self.skipped = skipped


def warn_of_lost(lost: Sequence[Skipped]) -> None:
    warn(f"Skipped {counted(len(lost), 'image')}: {_listed(lost)}.")


def not_among(images: ImageSet, lost: Sequence[Skipped]) -> np.ndarray:
    """A mask of the images that are not `lost`."""
    if not lost:
        return np.ones(len(images), bool)
    paths = {path for path, _ in lost}
    return np.array([images.name(index) not in paths for index in range(len(images))], bool)


def unreadable_now(images: ImageSet) -> list[Skipped]:
    """Check the images again. Every process of a launch must ask, and all get the same answer."""
    return processes.collect(check(images)[1] if processes.is_main() else [])[0]
