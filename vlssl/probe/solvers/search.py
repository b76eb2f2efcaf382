"""Ranking a pool by its likeness to a text or to some images."""

import numpy as np
import torch

from vlssl.probe.solvers.arrays import Features, Layout, chunks, take, unit
from vlssl.probe.solvers.space import Space

SPACE_IMAGES = 2000  # enough to find the space in which images are compared
_ROWS_AT_ONCE = 256  # so that their float32 copy stays in the processor's cache


class SearchIndex:
    """Unit vectors of a pool's images, in float16. One thread may add images while others search.

    Images are compared with each other in the solvers' whitened space, which damps pose, light and
    background. A text is compared with the features of the image-text encoder, as they are.

    Args:
        size: The number of images in the pool.
        sample: The features of some of them, at random. The first `SPACE_IMAGES` give the space.
        layout: The blocks of those features.
        text_tower: Which of the encoders shares its space with a text model, if one does.

    Attributes:
        is_indexed: A mask of the images that have been added.
        sample_size: How many images gave the space.
    """

    def __init__(self, size: int, sample: Features, layout: Layout, text_tower: int | None) -> None:
        sample = take(sample, slice(SPACE_IMAGES))
        self.sample_size = len(sample[0])
        self.is_indexed = np.zeros(size, bool)
        self._space = Space(sample, 1, [None] * len(sample), layout)
        self._text_tower = text_tower
        text_width = 0 if text_tower is None else sample[text_tower].shape[1]
        self._points = np.zeros((size, self._space.points.shape[1]), np.float16)
        self._beside_texts = np.zeros((size, text_width), np.float16)

    def points_of(self, features: Features) -> np.ndarray:
        """Any images as unit vectors (images, dimensions), which `image_similarity` takes."""
        return unit(self._space.transform(features)[0])

    def points_at(self, rows: np.ndarray) -> np.ndarray:
        """The same for images that have been added."""
        return self._points[rows].astype(np.float32)

    def add(self, rows: np.ndarray, features: Features) -> None:
        """Take in the features of the pool's images at `rows`."""
        for chunk in chunks(len(rows)):
            self._points[rows[chunk]] = self.points_of(take(features, chunk))
            if self._text_tower is not None:
                self._beside_texts[rows[chunk]] = unit(features[self._text_tower][chunk])
            self.is_indexed[rows[chunk]] = True

    def text_similarity(self, embedding: np.ndarray) -> np.ndarray:
        """Each image's cosine (size,) with a text's embedding (width,), or NaN if it was not added."""
        return self._cosines(self._beside_texts, embedding)

    def image_similarity(self, examples: np.ndarray) -> np.ndarray:
        """Each image's cosine (size,) with the mean of some points (examples, dimensions), or NaN."""
        return self._cosines(self._points, examples.mean(0))

    def _cosines(self, vectors: np.ndarray, query: np.ndarray) -> np.ndarray:
        is_indexed = self.is_indexed.copy()  # first, since an image that is added meanwhile may be half there
        direction = torch.from_numpy(unit(query))
        cosines = [rows.float() @ direction for rows in torch.from_numpy(vectors).split(_ROWS_AT_ONCE)]
        return np.where(is_indexed, torch.cat(cosines).numpy(), np.nan)


def most_similar(similarity: np.ndarray, is_wanted: np.ndarray, count: int) -> np.ndarray:
    """The indices of up to `count` wanted images that have a similarity, the highest first."""
    rows = np.flatnonzero(is_wanted & ~np.isnan(similarity))
    return rows[np.argsort(-similarity[rows], kind="stable")[:count]]
