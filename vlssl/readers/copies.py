"""The one search for copies of pictures. An exact copy has the same digest, and a near copy is found here."""

from contextlib import suppress

import numpy as np

from vlssl.data.collection import ImageSet
from vlssl.data.conversion import WITHOUT_SCALE
from vlssl.data.images import UnreadableImage, may_be_deep
from vlssl.data.learnt_images import LearntImages
from vlssl.data.perceptual_hash import BEFORE_PIXELS, DECODE_SIDE, WITHOUT_PIXELS, close_pairs, same_picture
from vlssl.readers.checks import perceptual_hashes
from vlssl.readers.scale import find_conversion


def near_copies(queries: ImageSet, references: ImageSet | LearntImages) -> list[tuple[bytes, bytes]]:
    """The digests of each query and reference that are different files of one picture.

    Pixels confirm each pair. A model remembers no pixels, so its hashes are held to stricter limits instead.
    """
    queries = queries.distinct()
    references = references.distinct() if isinstance(references, ImageSet) else references
    if not len(queries) or not len(references.digests):
        return []
    positions = np.searchsorted(references.digests, queries.digests).clip(max=len(references.digests) - 1)
    same_as = np.where(references.digests[positions] == queries.digests, positions, -1)
    hashes = perceptual_hashes(queries)
    if isinstance(references, LearntImages):
        pairs = list(close_pairs(hashes, references.hashes, WITHOUT_PIXELS, same_as))
    else:
        candidates = close_pairs(hashes, perceptual_hashes(references), BEFORE_PIXELS, same_as)
        pairs = [pair for pair in candidates if _pixels_agree(queries, references, *pair)]
    return [(queries.digests[query], references.digests[reference]) for query, reference in pairs]


def _pixels_agree(queries: ImageSet, references: ImageSet, query: int, reference: int) -> bool:
    with suppress(UnreadableImage):  # it has vanished since it was read, so nothing will learn from it
        pair = ImageSet.join([queries.subset([query]), references.subset([reference])])
        # Stretched alone, two deep frames of one scene at different levels would look the same.
        both_are_deep = may_be_deep(pair.source(0)) and may_be_deep(pair.source(1))
        conversion = find_conversion(pair) if both_are_deep else WITHOUT_SCALE
        return same_picture(pair.open(0, DECODE_SIDE, conversion), pair.open(1, DECODE_SIDE, conversion))
    return False


def copies_of_labelled(images: ImageSet) -> np.ndarray:
    """Pairs (pairs, 2) of indices that link each labelled image to its exact and near copies."""
    digests = images.all_digests()
    is_labelled = images.labels >= 0
    distinct, first, contents = np.unique(digests, return_index=True, return_inverse=True)
    is_repeat = first[contents] != np.arange(len(images))
    repeats = np.flatnonzero(is_repeat & np.isin(digests, digests[is_labelled]))
    near = np.array(near_copies(images.subset(is_labelled), images), digests.dtype).reshape(-1, 2)
    return np.concatenate([np.c_[repeats, first[contents[repeats]]], first[np.searchsorted(distinct, near)]])


def remember(images: ImageSet, is_labelled: np.ndarray) -> LearntImages:
    """The record of a model that learnt from `images`, and from the labels of those under the mask."""
    distinct = images.distinct()
    was_labelled = np.isin(distinct.digests, images.all_digests()[is_labelled])
    return LearntImages(distinct.digests, perceptual_hashes(distinct), was_labelled)


def find_learnt(images: ImageSet, learnt: LearntImages) -> tuple[np.ndarray, np.ndarray]:
    """Two masks: the `images` that are exact or near copies of a labelled image, and of any learnt image."""
    digests = images.all_digests()
    pairs = np.array(near_copies(images, learnt), digests.dtype).reshape(-1, 2)

    def copies_of(references: np.ndarray) -> np.ndarray:
        near = pairs[np.isin(pairs[:, 1], references), 0]
        return np.isin(digests, references) | np.isin(digests, near)

    return copies_of(learnt.digests[learnt.was_labelled]), copies_of(learnt.digests)
