"""A session's images, and their labels at one moment."""

import hashlib
import io
import json
import os
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal, Self

import numpy as np

from vlssl.data.collection import UNLABELLED, Data
from vlssl.data.conversion import Conversion
from vlssl.data.pinning import pinned
from vlssl.project.pool import choose_pool
from vlssl.project.project import Project
from vlssl.readers.classes.none_of_these import meaning_none
from vlssl.web.label.results import Mark, Unknown

Size = Literal["small", "medium", "large"]
_SIDES = {"small": 320, "medium": 1280, "large": 3200}  # pixels
_JPEG_QUALITY = 88
_TINY = 128  # a picture this small is shown enlarged, where JPEG's flaws would be too


class Album:
    """One of each picture that `fit` would learn from. Its rows are sorted by digest, and so at random."""

    def __init__(self, data: Data, max_pool: int | None, seed: int, conversion: Conversion) -> None:
        self.conversion = conversion
        images = data.train.subset(choose_pool(data, max_pool, seed))
        self.images = images.subset(np.unique(images.digests, return_index=True)[1])
        self.ids: list[str] = self.images.digests.astype(str).tolist()
        self.rows = {id: row for row, id in enumerate(self.ids)}
        self._pinned = pinned(self.images, self.images.digests)

    def __len__(self) -> int:
        return len(self.ids)

    def row(self, id: str) -> int:
        if id not in self.rows:
            raise Unknown("The project has no such image. Reload the page.")
        return self.rows[id]

    def file(self, row: int) -> str:
        """The name with its folder, which is often what tells two apart."""
        folder, name = os.path.split(self.images.name(row))
        return os.path.join(os.path.basename(folder), name).encode(errors="replace").decode()

    def picture(self, id: str, size: Size) -> tuple[bytes, str]:
        """The pixels that the model sees, and their media type. A file that has changed since is refused."""
        side, file = _SIDES[size], io.BytesIO()
        image = self._pinned.open(self.row(id), side // 2, self.conversion)
        image.thumbnail((side, side))
        kind = "png" if max(image.size) <= _TINY else "jpeg"
        image.save(file, kind, quality=_JPEG_QUALITY)
        return file.getvalue(), f"image/{kind}"


def _digest(*parts: bytes) -> str:
    return hashlib.sha256(b"".join(parts)).hexdigest()[:16]


@dataclass(frozen=True, eq=False)
class Snapshot:
    """The album's labels at one moment. The masks are over its rows.

    Attributes:
        data: Its training images are the album. "None of these" is not among its classes.
        none: The images that are labelled "none of these".
        skipped: The unlabelled images that a person has passed over.
        gone: The images that are no longer in the source.
        renamed: Today's name for each former name of a class.
        positions: Each image's place in the order in which `fit` reads them.
    """

    data: Data
    none: np.ndarray
    skipped: np.ndarray
    gone: np.ndarray
    renamed: dict[str, str | None]
    renamed_shares: dict[str, str | None]
    positions: np.ndarray

    @classmethod
    def of(cls, project: Project, album: Album) -> Self:
        state, data = project.state(), project.data()
        meaning_no_class = meaning_none(data.classes, project.other_class())
        classes = [name for name in data.classes if name not in meaning_no_class]

        # Each image gets one code: a class's index, UNLABELLED, or one of these two.
        gone_code, none_code = UNLABELLED - 1, len(classes)
        places = {name: place for place, name in enumerate(classes)}
        codes_by_label = np.array([*(places.get(name, none_code) for name in data.classes), UNLABELLED])
        rows = np.array([album.rows.get(id, -1) for id in data.train.digests.astype(str).tolist()])
        in_album = np.flatnonzero(rows >= 0)
        codes = np.full(len(album), gone_code)
        np.maximum.at(codes, rows[in_album], codes_by_label[data.train.labels[in_album]])  # of any copy
        gone, none = codes == gone_code, codes == none_code

        skipped = np.zeros(len(album), bool)
        skipped[[album.rows[id] for id in state.skipped if id in album.rows]] = True
        positions = np.zeros(len(album), int)
        positions[rows[in_album]] = in_album
        train = album.images.with_labels(np.where(gone | none, UNLABELLED, codes))
        album_data = replace(data, classes=classes, train=train)
        return cls(
            album_data,
            none,
            skipped & (codes == UNLABELLED),
            gone,
            state.classes.original_names,
            project.remembered.renamed_in("shares", state),
            positions,
        )

    @property
    def classes(self) -> list[str]:
        return self.data.classes

    @property
    def labels(self) -> np.ndarray:
        return self.data.train.labels

    @cached_property
    def open(self) -> np.ndarray:
        return (self.labels < 0) & ~(self.none | self.skipped | self.gone)

    @cached_property
    def labels_digest(self) -> str:
        """Changes with anything that the model learns from."""
        return _digest(json.dumps(self.classes).encode(), self.labels.tobytes(), self.none.tobytes())

    @cached_property
    def revision(self) -> str:
        return _digest(self.labels_digest.encode(), self.skipped.tobytes())

    @cached_property
    def _places(self) -> dict[str, int]:
        return {name: place for place, name in enumerate(self.classes)}

    def place(self, name: str | None) -> int:
        """Where the class that has or once had this name is now, or -1."""
        return self._places.get(name or "", self._places.get(self.renamed.get(name or "") or "", -1))

    def places(self, names: list[str]) -> np.ndarray:
        """A table from earlier classes to today's, which also takes -1 to -1."""
        return np.array([*map(self.place, names), -1])

    def mark(self, row: int) -> Mark:
        if self.labels[row] >= 0:
            return Mark("class", self.classes[self.labels[row]])
        return Mark("none" if self.none[row] else "skip" if self.skipped[row] else "open")

    def knows(self, mark: Mark) -> bool:
        """Whether the mark names no class, or one that the project has or once had."""
        return mark.kind != "class" or mark.name in self._places or mark.name in self.renamed
