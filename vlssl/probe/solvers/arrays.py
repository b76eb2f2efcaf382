"""The types of the solvers' arguments, and small operations on them."""

import math
from collections.abc import Iterator, Sequence
from typing import Protocol

import numpy as np

Features = Sequence[np.ndarray]
TextEmbeddings = Sequence[np.ndarray | None]
Layout = Sequence[Sequence[tuple[str, int]]]

UNLABELLED = -1
NO_CLASS = -2  # the label of an example of "none of these"
CHUNK_ROWS = 2048  # handled at once, which bounds the memory
MIN_PROBABILITY = 1e-30  # so that a logarithm is finite


class Patches(Protocol):
    """Each image's patches (images, width), in the bytes of `patch_codes`. They are read a few at a time."""

    channels: int  # the width of a patch's token

    @property
    def shape(self) -> tuple[int, int]: ...

    def __getitem__(self, images: np.ndarray | slice, /) -> np.ndarray: ...


def unit(x: np.ndarray, min_norm: float = 1e-12) -> np.ndarray:
    """`x` in float32, at unit length along its last axis."""
    x = np.asarray(x, np.float32)
    return x / np.maximum(np.linalg.norm(x, axis=-1, keepdims=True), min_norm)


def as_logits(probabilities: np.ndarray) -> np.ndarray:
    return np.log(np.maximum(probabilities, MIN_PROBABILITY))


def concatenated_units(features: Features) -> np.ndarray:
    """Each array's rows at unit length, side by side."""
    return np.hstack([unit(x) for x in features])


def take(features: Features, rows: np.ndarray | slice) -> list[np.ndarray]:
    """The same images of each array."""
    return [x[rows] for x in features]


def chunks(n_rows: int, size: int | None = None) -> Iterator[slice]:
    size = size or CHUNK_ROWS
    return (slice(start, start + size) for start in range(0, n_rows, size))


def evenly_spaced(rows: np.ndarray, limit: int) -> np.ndarray:
    """At most `limit` of the rows."""
    return rows[:: math.ceil(len(rows) / limit)]


def split_into_blocks(features: Features, layout: Layout) -> list[np.ndarray]:
    """One array for each block of each encoder."""
    blocks = []
    for x, encoder_blocks in zip(features, layout, strict=True):
        boundaries = np.cumsum([width for _, width in encoder_blocks])[:-1]
        blocks += np.split(x, boundaries, 1)
    return blocks


def text_by_block(text: TextEmbeddings, layout: Layout) -> list[np.ndarray | None]:
    """`text`, with an entry for each block. Only an encoder of a single block has a text tower."""
    by_block = []
    for embeddings, encoder_blocks in zip(text, layout, strict=True):
        by_block += [embeddings] * len(encoder_blocks)
    return by_block
