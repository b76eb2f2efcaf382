"""A session's images, and their labels at one moment."""

import hashlib
import io
import os
from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal, Self

import numpy as np
from PIL import Image

from vlssl.commands.pool_sample import PoolSample
from vlssl.data.collection import UNLABELLED, Data
from vlssl.data.images import ImageInput
from vlssl.data.pinning import pinned
from vlssl.probe.search import rows_by_digest
from vlssl.project.learnt_labels import labels_hash
from vlssl.project.project import Project
from vlssl.readers.classes.none_of_these import meaning_none
from vlssl.web.label.schema import Mark, NotFound

Size = Literal["small", "medium", "large"]
_SIDES = {"small": 320, "medium": 1280, "large": 3200}  # pixels
_JPEG_QUALITY = 88
RECENT_ANSWERS = 30  # a skip counts as recent until the log has this many further lines
_MAX_PNG_SIDE = 128  # a picture this small is shown enlarged, which would show JPEG's artefacts


class SessionDataset:
    """One of each training picture. Its rows are sorted by digest, and so at random.

    Attributes:
        is_sampled: A mask of those that `fit` would learn from at the start. A large pool has others.
    """

    def __init__(self, sample: PoolSample) -> None:
        self.conversion, self.images, self.is_sampled = sample.conversion, sample.images, sample.is_sampled
        self.ids: list[str] = self.images.digests.astype(str).tolist()
        self.rows = {id: row for row, id in enumerate(self.ids)}
        self._pinned = pinned(self.images, self.images.digests)

    def __len__(self) -> int:
        return len(self.ids)

    def row(self, id: str) -> int:
        if id not in self.rows:
            raise NotFound("The project has no such image. Reload the page.")
        return self.rows[id]

    def file(self, row: int) -> str:
        """The file's name with its folder, since many files may share a name."""
        folder, name = os.path.split(self.images.name(row))
        return os.path.join(os.path.basename(folder), name).encode(errors="replace").decode()

    def source(self, row: int) -> ImageInput:
        """The image itself. A file that has changed since the start is refused."""
        return self._pinned.source(row)

    def picture(self, id: str, size: Size) -> tuple[bytes, str]:
        """The pixels that the model sees, and their media type. A file that has changed since is refused."""
        return encoded(lambda side: self._pinned.open(self.row(id), side, self.conversion), size)


def encoded(open_image: Callable[[int], Image.Image], size: Size) -> tuple[bytes, str]:
    """An image for the page, and its media type. `open_image` gets the shortest side that is needed."""
    side, file = _SIDES[size], io.BytesIO()
    image = open_image(side // 2)
    image.thumbnail((side, side))
    kind = "png" if max(image.size) <= _MAX_PNG_SIDE else "jpeg"
    image.save(file, kind, quality=_JPEG_QUALITY)
    return file.getvalue(), f"image/{kind}"


def _index_table(old_classes: list[str], new_classes: list[str]) -> np.ndarray:
    """A lookup table from labels to new labels. UNLABELLED and any class that is dropped give UNLABELLED."""
    new_indices = {name: index for index, name in enumerate(new_classes)}
    return np.array([*(new_indices.get(name, UNLABELLED) for name in old_classes), UNLABELLED])


@dataclass(frozen=True, eq=False)
class Snapshot:
    """The dataset's labels at one moment. The masks are over its rows.

    Attributes:
        data: Its training images are the dataset. "None of these" is not among its classes.
        is_none_of_these: The images that are labelled "none of these".
        is_skipped: The unlabelled images that a person has passed over.
        is_recently_skipped: Those of them that are among the last `RECENT_ANSWERS`.
        is_missing: The images that are no longer in the source.
        is_held: The unlabelled images of open audits. No other screen shows or answers them.
        renamed: Today's name for each name that no class has any more, or None if its class was removed.
        renamed_shares: Today's name for each renamed class in --shares.
        positions: Each image's place in the order in which `fit` reads them.
    """

    data: Data
    is_none_of_these: np.ndarray
    is_skipped: np.ndarray
    is_recently_skipped: np.ndarray
    is_missing: np.ndarray
    is_held: np.ndarray
    renamed: dict[str, str | None]
    renamed_shares: dict[str, str | None]
    positions: np.ndarray

    @classmethod
    def of(cls, project: Project, dataset: SessionDataset, held: Collection[str] = ()) -> Self:
        """The project's labels as they are now. `held` has the digests of its open audits."""
        state, data = project.state(), project.data()
        not_classes = meaning_none(data.classes, project.other_class())
        classes = [name for name in data.classes if name not in not_classes]

        # The project's training images that are in the dataset, and their rows there. Copies share a row.
        rows = rows_by_digest(dataset.images.digests, data.train.digests)
        indices = np.flatnonzero(rows >= 0)
        rows = rows[indices]
        positions = np.zeros(len(dataset), int)
        positions[rows] = indices
        is_missing = np.ones(len(dataset), bool)
        is_missing[rows] = False

        project_labels = data.train.labels[indices]
        is_none = np.zeros(len(dataset), bool)
        is_none[rows[np.isin(project_labels, [data.classes.index(name) for name in not_classes])]] = True
        labels = np.full(len(dataset), UNLABELLED)
        np.maximum.at(labels, rows, _index_table(data.classes, classes)[project_labels])  # any copy's label
        labels[is_none] = UNLABELLED

        is_held = np.zeros(len(dataset), bool)
        is_held[[dataset.rows[id] for id in held if id in dataset.rows]] = True
        is_held &= (labels == UNLABELLED) & ~is_none

        is_skipped = np.zeros(len(dataset), bool)
        is_skipped[[dataset.rows[id] for id in state.skipped if id in dataset.rows]] = True
        is_skipped &= (labels == UNLABELLED) & ~is_none & ~is_missing & ~is_held
        is_recently_skipped = is_skipped.copy()
        for row in np.flatnonzero(is_skipped).tolist():
            lines_since = state.length - state.picture(dataset.ids[row]).last_line
            is_recently_skipped[row] = lines_since < RECENT_ANSWERS
        return cls(
            data=replace(data, classes=classes, train=dataset.images.with_labels(labels)),
            is_none_of_these=is_none,
            is_skipped=is_skipped,
            is_recently_skipped=is_recently_skipped,
            is_missing=is_missing,
            is_held=is_held,
            renamed=state.classes.retired_names,
            renamed_shares=project.remembered.renamed_in("shares", state),
            positions=positions,
        )

    @property
    def classes(self) -> list[str]:
        return self.data.classes

    @property
    def labels(self) -> np.ndarray:
        return self.data.train.labels

    @cached_property
    def is_unanswered(self) -> np.ndarray:
        """The images that the page may still ask about."""
        return (self.labels < 0) & ~(self.is_none_of_these | self.is_skipped | self.is_missing | self.is_held)

    def flagged(self, outsiders: np.ndarray) -> np.ndarray:
        """A mask of the unanswered images among the rows `outsiders`."""
        is_flagged = np.zeros(len(self.labels), bool)
        is_flagged[outsiders] = self.is_unanswered[outsiders]
        return is_flagged

    @cached_property
    def labels_hash(self) -> str:
        """A hash of everything that the model learns from. A fit to these labels records the same."""
        return labels_hash(replace(self.data, none_of_these=self.data.train.digests[self.is_none_of_these]))

    @cached_property
    def revision(self) -> str:
        """A hash of every answer, including skips, and of the images that audits hold."""
        masks = self.is_skipped.tobytes() + self.is_held.tobytes()
        return hashlib.sha256(self.labels_hash.encode() + masks).hexdigest()[:16]

    @cached_property
    def _indices_by_name(self) -> dict[str | None, int]:
        return {name: index for index, name in enumerate(self.classes)}

    def class_index(self, name: str | None) -> int:
        """The index of the class that has or once had this name, or -1."""
        if name is not None and name not in self._indices_by_name:
            name = self.renamed.get(name)
        return self._indices_by_name.get(name, -1)

    def class_indices(self, earlier_classes: list[str]) -> np.ndarray:
        """A lookup table from the indices of earlier classes to today's. It also takes -1 to -1."""
        return np.array([*map(self.class_index, earlier_classes), -1])

    def mark(self, row: int) -> Mark:
        """The state of one image, for the page."""
        if self.labels[row] >= 0:
            return Mark("class", self.classes[self.labels[row]])
        if self.is_none_of_these[row]:
            return Mark("none")
        return Mark("skip" if self.is_skipped[row] else "open")

    def knows(self, mark: Mark) -> bool:
        """Whether the mark names no class, or one that the project has or once had."""
        return mark.kind != "class" or mark.name in self._indices_by_name or mark.name in self.renamed
