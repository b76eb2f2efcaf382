"""A project's images as the reader found them, before any of the log is applied."""

import hashlib
import json
import os
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from vlssl.data.collection import ImageSet
from vlssl.data.stores import Files
from vlssl.project.pixel_digests import pixel_digests
from vlssl.project.state import Picture, State
from vlssl.readers.checks import check
from vlssl.readers.records import Labels, Records
from vlssl.readers.resolve.draft import Draft

_READING_LENGTH = 8  # hexadecimal digits


@dataclass(frozen=True, eq=False)
class SourceImages:
    """The source's images and labels, in the source's spelling.

    Attributes:
        draft: What the reader found. Its training images end with the `outside` ones, unlabelled.
        outside: The digests of the images that came with a label, and that the source lacks.
    """

    draft: Draft
    outside: frozenset[str] = frozenset()

    @cached_property
    def images(self) -> ImageSet:
        """The training images, and then the held-out ones."""
        return ImageSet.join([self.draft.train.images, self.draft.held_out])

    @cached_property
    def copies(self) -> dict[str, list[int]]:
        """For each digest, the indices of its files in `images`."""
        indices = defaultdict(list)
        for index, digest in enumerate(self.images.digests.astype(str).tolist()):
            indices[digest].append(index)
        return dict(indices)

    @cached_property
    def classes_with_images(self) -> list[str]:
        splits = (self.draft.train, self.draft.val, self.draft.test)
        return list(dict.fromkeys(name for records in splits for name in records.class_sizes()))

    @cached_property
    def reading(self) -> str:
        """A short hash of the options that select the source's labels. It is empty for the defaults.

        Under the same reading, a label can change only because somebody has edited the source.
        """
        draft, options = self.draft, self.draft.context.options
        choices = {name: getattr(options, name) for name in options.names_with("selects_labels")}
        if draft.labels_depend_on_class_list:
            choices["classes"] = [draft.listed.names, draft.listed.names_by_id]
        stated = {name: value for name, value in choices.items() if value}
        if not stated:
            return ""
        return hashlib.sha256(json.dumps(stated, sort_keys=True).encode()).hexdigest()[:_READING_LENGTH]

    def is_training(self, index: int) -> bool:
        return index < len(self.draft.train)

    def labels(self, index: int) -> Labels | None:
        """What the source says of a training image."""
        return self.draft.train.labels(index) if self.is_training(index) else None

    def deciding_copy(self, digests: Iterable[str], picture: Picture) -> int:
        """Which of a picture's files to track: one that the source labels, if possible as it did before."""

        def rank(index: int) -> tuple[bool, bool, bool]:
            labels = self.labels(index)
            return (
                labels is not None,
                labels == picture.source_labels,
                self.images.name(index) == picture.path,
            )

        return max((index for digest in digests for index in self.copies[digest]), key=rank)

    def facts(self, digests: Iterable[str], state: State) -> dict[str, dict[str, Any]]:
        """By digest, the fields that a new line states about each of these images, if it is present."""
        pictures = {digest: state.picture(digest) for digest in digests if digest in self.copies}
        hashes = self.pixel_digests(digest for digest, picture in pictures.items() if not picture.pixels)
        facts = {}
        for digest, picture in pictures.items():
            index = self.deciding_copy([digest], picture)
            facts[digest] = self.facts_of(index) | {"pixels": hashes.get(digest)}
        return facts

    def facts_of(self, index: int) -> dict[str, Any]:
        """The fields of a line that say where a file is, and what the source makes of it."""
        labels = self.labels(index)
        return {
            "path": self.images.name(index),
            "source": None if labels is None else list(labels),
            "reading": self.reading,
            "outside": self.images.digest(index) in self.outside,
        }

    def pixel_digests(self, digests: Iterable[str]) -> dict[str, str]:
        return pixel_digests(self.images.subset([self.copies[digest][0] for digest in digests]))

    def with_outside(self, images: ImageSet) -> "SourceImages":
        """With those of these readable images that it lacks."""
        images = images.subset(np.sort(np.unique(images.digests, return_index=True)[1]))
        images = images.subset(~np.isin(images.digests, self.images.digests))
        if not len(images):
            return self
        train = Records.join([self.draft.train, Records.bare(images)])
        digests = images.digests.astype(str).tolist()
        return SourceImages(replace(self.draft, train=train), self.outside.union(digests))

    def with_outside_of(self, state: State) -> "SourceImages":
        """With the images outside the source that the log has labels for."""
        present = state.present_keys(self.copies)
        paths = []
        for key, picture in state.pictures.items():
            if picture.last_label and key not in present and os.path.isfile(picture.outside_path):
                paths.append(picture.outside_path)
        return self.with_outside(check(ImageSet.of(Files(paths)))[0]) if paths else self
