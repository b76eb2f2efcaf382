"""The pool: the unlabelled images that a probe learns from."""

import numpy as np

from vlssl.data.collection import Data, ImageSet

SAMPLE_SIZE = "sample_size"  # in run.json: how many images of a large pool the probe learnt from
RANDOM_SHARE = 0.5  # of that sample, which is drawn first and shows which classes are rare
MIN_RANDOM_IMAGES = 10  # fewer would show nothing, so all of such a sample is random


def is_unanswered(data: Data, images: ImageSet) -> np.ndarray:
    """A mask of the images that have no class, and that nobody has labelled "none of these" either."""
    return (images.labels < 0) & ~data.others(images)


def choose_pool(data: Data, max_pool: int | None, seed: int, first: np.ndarray | None = None) -> np.ndarray:
    """A mask of the training images to learn from: all with a label, and at most `max_pool` others.

    Each image's random rank is a hash of its content, so new images or labels change the sample very little,
    and a second fit finds nearly all of it in the cache. The images with the digests `first` rank above all.
    """
    chosen = np.ones(len(data.train), bool)
    pool = np.flatnonzero(is_unanswered(data, data.train))
    if max_pool is not None and len(pool) > max_pool:
        contents = np.array([int(digest[:16], 16) for digest in data.train.digests[pool]], np.uint64)
        odd_multiplier = np.random.default_rng(seed).integers(2**64, dtype=np.uint64) | np.uint64(1)
        is_later = np.isin(data.train.digests[pool], [] if first is None else first, invert=True)
        chosen[pool[np.lexsort((contents * odd_multiplier, is_later))[max_pool:]]] = False
    return chosen


def random_part(data: Data, sample_size: int | None, seed: int) -> np.ndarray | None:
    """The digests of the unlabelled images that a sample draws before it chooses others, if it does so."""
    size = int(RANDOM_SHARE * (sample_size or 0))
    if size < MIN_RANDOM_IMAGES or data.multi_label:
        return None
    return data.train.digests[choose_pool(data, size, seed) & is_unanswered(data, data.train)]
