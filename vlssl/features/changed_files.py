"""Files that change or vanish between their check and their use."""

import numpy as np

from vlssl.data.collection import ImageSet, Skipped, some
from vlssl.readers.checks import check
from vlssl.runtime import processes
from vlssl.runtime.errors import VlsslError


class ImagesLost(VlsslError):
    """These images could not be embedded. All the others were."""

    def __init__(self, skipped: list[Skipped]) -> None:
        listed = some([f"{path} ({reason})" for path, reason in skipped])
        super().__init__(f"Images changed or vanished while in use: {listed}. Run the command again.")
        self.skipped = skipped


def without(images: ImageSet, skipped: list[Skipped]) -> np.ndarray:
    """A mask of the images that are not `skipped`."""
    gone = {path for path, _ in skipped}
    return np.array([not gone or images.name(index) not in gone for index in range(len(images))], bool)


def unreadable_now(images: ImageSet) -> list[Skipped]:
    """The same on every process of a launch, and all must ask."""
    return processes.collect(check(images)[1] if processes.is_main() else [])[0]
