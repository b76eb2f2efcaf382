"""Which unlabelled images the probe learns from, and the table of what the model makes of each."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from vlssl.data.collection import Data, ImageSet
from vlssl.models.predictions import OUTSIDER_COLUMNS, outsider_cells
from vlssl.readers.guesses import CONFIRMED, NOT_YET

HEADER = ("path", "label", "confidence", "error", "guess", CONFIRMED, *OUTSIDER_COLUMNS)
NOT_EMBEDDED = "beyond --max-pool, so not embedded; `vlssl predict` can classify it"


def held_out_twins(data: Data) -> np.ndarray:
    """A mask of the unlabelled images that are copies of a test or validation image."""
    held_out = np.concatenate([data.val.digests, data.test.digests])
    return (data.train.labels < 0) & np.isin(data.train.digests, held_out)


def choose_pool(data: Data, max_pool: int | None, seed: int) -> np.ndarray:
    """A mask of the images to learn from: all with a label, and at most `max_pool` others.

    Each image draws its lot from its content, so new images or labels change the sample very little,
    and a second fit finds nearly all of it in the cache.
    """
    chosen = ~held_out_twins(data)
    pool = np.flatnonzero(chosen & (data.train.labels < 0) & ~data.others(data.train))
    if max_pool is not None and len(pool) > max_pool:
        contents = np.array([int(digest[:16], 16) for digest in data.train.digests[pool]], np.uint64)
        lots = contents * (np.random.default_rng(seed).integers(2**64, dtype=np.uint64) | np.uint64(1))
        chosen[pool[np.argsort(lots, kind="stable")[max_pool:]]] = False
    return chosen


def predicted_rows(
    data: Data, images: ImageSet, probabilities: np.ndarray, outsider_scores: np.ndarray | None
) -> Iterator[tuple[Any, ...]]:
    for index in np.flatnonzero((images.labels < 0) & ~data.others(images)).tolist():
        guess, confidence = data.classes[probabilities[index].argmax()], f"{probabilities[index].max():.4f}"
        flags = outsider_cells(None if outsider_scores is None else outsider_scores[index])
        yield images.name(index), guess, confidence, "", guess, NOT_YET, *flags


def blank_rows(data: Data, not_embedded: ImageSet) -> Iterator[tuple[Any, ...]]:
    waiting = [(not_embedded.name(index), NOT_EMBEDDED) for index in range(len(not_embedded))]
    return ((path, "", "", why, *[""] * (len(HEADER) - 4)) for path, why in [*waiting, *data.skipped])
