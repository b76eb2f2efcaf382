"""The folder that `predict --heatmaps` writes: CLASS/NAME-DIGEST.jpg for each image and predicted class.

Only vlssl's own untouched pictures are ever replaced or removed.
"""

import os
import re
from collections.abc import Sequence
from pathlib import Path

from vlssl.data.images import ImageInput, digest
from vlssl.inference.heatmaps.heat_map import HeatMap
from vlssl.readers.common.walking import HEATMAPS_MARKER
from vlssl.readers.sorted_copies import folder_name, start_of
from vlssl.runtime.errors import VlsslError, writing
from vlssl.storage.atomic import replacing
from vlssl.storage.files import Place
from vlssl.storage.overwriting import Folder, guard, numbered
from vlssl.storage.permissions import restrict_to_sources
from vlssl.storage.written import is_unedited, mark_as_written

_DIGEST_IN_NAME = 8  # hexadecimal digits, which tell apart images of one name
_MAX_STEM_BYTES = 200  # which leaves room for the rest of a file's name
_JPEG_QUALITY = 90


def check_heatmap_folder(root: Path, others: Sequence[Path]) -> None:
    """Refuse a folder that holds anything but heat maps, since the readers pass over all that is in one.

    `others` are the paths of the images, and of any sorted copies.
    """
    cure = "Give --heatmaps a new or empty folder."
    guard(root, Folder(HEATMAPS_MARKER), "heat maps", cure)
    for path in others:
        if path.resolve().is_relative_to(root.resolve()):
            raise VlsslError(f"The folder for heat maps cannot also hold {path}. {cure}")


class HeatmapFolder:
    """A folder that `check_heatmap_folder` accepts. See `SortedFolder` on `containers`."""

    def __init__(self, root: Path, containers: Sequence[Place] = ()) -> None:
        self._root = root
        self._containers = containers
        with writing(root):
            root.mkdir(parents=True, exist_ok=True)
            (root / HEATMAPS_MARKER).touch()
            self._earlier_folders = [entry for entry in root.iterdir() if entry.is_dir()]

    def add(self, name: str, image: ImageInput, maps: Sequence[HeatMap]) -> list[Path]:
        """Write an image's maps, and remove those of an earlier answer. Returns the new files."""
        file = image if isinstance(image, str | os.PathLike) else None
        stem = Path(file).stem if file else re.sub(r"[^\w-]", "_", name)
        file_name = f"{start_of(stem.lstrip('.'), _MAX_STEM_BYTES)}-{digest(image)[:_DIGEST_IN_NAME]}.jpg"
        written = []
        for heat_map in maps:
            folder = self._root / os.fsdecode(folder_name(heat_map.label).encode(errors="surrogateescape"))
            written.append(next(path for path in numbered(folder / file_name) if _is_replaceable(path)))
            with replacing(written[-1]) as draft:
                heat_map.picture().save(draft, "JPEG", quality=_JPEG_QUALITY)
                restrict_to_sources(draft, [file] if file else self._containers)
                mark_as_written(draft)
        with writing(self._root):
            for earlier in (folder / file_name for folder in self._earlier_folders):
                if earlier.is_file() and _is_replaceable(earlier) and not any(map(earlier.samefile, written)):
                    earlier.unlink()
        return written


def _is_replaceable(path: Path) -> bool:
    with writing(path):
        return not path.is_symlink() and (not path.exists() or is_unedited(path))
