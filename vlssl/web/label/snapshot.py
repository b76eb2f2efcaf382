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
from vlssl.data.pinning import pinned
from vlssl.project.pool import choose_pool
from vlssl.project.project import Project
from vlssl.readers.none_of_these import meaning_none
from vlssl.web.label.results import Mark, Unknown

Size = Literal["small", "medium", "large"]
_SIDES = {"small": 320, "medium": 1280, "large": 3200}
_TINY = 128  # a picture this small is shown enlarged, where JPEG's flaws would be too


class Album:
    """One of each picture that `fit` would learn from. Its rows are sorted by digest, and so at random."""

    def __init__(self, data: Data, max_pool: int | None, seed: int) -> None:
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
        image = self._pinned.open(self.row(id), side // 2)
        image.thumbnail((side, side))
        kind = "png" if max(image.size) <= _TINY else "jpeg"
        image.save(file, kind, quality=88)
        return file.getvalue(), f"image/{kind}"


def _digest(*parts: bytes) -> str:
    return hashlib.sha256(b"".join(parts)).hexdigest()[:16]


@dataclass(frozen=True, eq=False)
class Snapshot:
    """`data.train` is the album, and the masks are over its rows. "None of these" is no class here."""

    data: Data
    none: np.ndarray
    skipped: np.ndarray
    gone: np.ndarray  # no longer in the source
    renamed: dict[str, str | None]
    positions: np.ndarray  # in the order in which `fit` reads the images

    @classmethod
    def of(cls, project: Project, album: Album) -> Self:
        state, data = project.state(), project.data()
        apart = meaning_none(data.classes, project.options.get("other"))
        classes = [name for name in data.classes if name not in apart]
        places = {name: place for place, name in enumerate(classes)}
        table = np.array([*(places.get(name, len(classes)) for name in data.classes), UNLABELLED])
        rows = np.array([album.rows.get(id, -1) for id in data.train.digests.astype(str).tolist()])
        labels = np.full(len(album), UNLABELLED - 1)
        np.maximum.at(labels, rows[rows >= 0], table[data.train.labels][rows >= 0])  # any copy's label counts
        gone, none = labels < UNLABELLED, labels == len(classes)
        skipped = np.zeros(len(album), bool)
        skipped[[album.rows[id] for id in state.skipped if id in album.rows]] = True
        train = album.images.with_labels(np.where(gone | none, UNLABELLED, labels))
        album_data = replace(data, classes=classes, train=train)
        positions = np.zeros(len(album), int)
        positions[rows[rows >= 0]] = np.flatnonzero(rows >= 0)
        return cls(album_data, none, skipped & (labels == UNLABELLED), gone, state.renamed, positions)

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

    def has(self, row: int, mark: Mark) -> bool:
        return self.labels[row] == self.place(mark.name) and self.mark(row).kind == mark.kind

    def knows(self, mark: Mark) -> bool:
        return mark.kind != "class" or self.place(mark.name) >= 0
