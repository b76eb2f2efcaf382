"""Ranking a pool by its likeness to a text or to some images."""

import numpy as np
import torch

from vlssl.probe.solvers.arrays import Features, Layout, chunks, evenly_spaced, take, unit
from vlssl.probe.solvers.space import Space

SPACE_IMAGES = 2000  # enough to find the space in which images are compared
REGRESSION_IMAGES = 4000  # the most from which the others' similarities are estimated
RIDGE = 1.0  # the penalty in that regression, whose inputs are unit vectors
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
        return self._products(self._beside_texts, unit(embedding))

    def image_similarity(self, examples: np.ndarray) -> np.ndarray:
        """Each image's cosine (size,) with the mean of some points (examples, dimensions), or NaN."""
        return self._products(self._points, unit(examples.mean(0)))

    def with_estimates(self, similarity: np.ndarray) -> np.ndarray:
        """Another index's `similarity` (size,), with an estimate in place of NaN wherever this has the image.

        A ridge regression from this index's points learns from the images that both have. So a text reaches
        the images that only a small encoder has seen.
        """
        is_known = ~np.isnan(similarity)
        shared = np.flatnonzero(is_known & self.is_indexed)
        if is_known.all() or not len(shared):
            return similarity
        shared = evenly_spaced(shared, REGRESSION_IMAGES)
        points, targets = self.points_at(shared), similarity[shared]
        centre = points.mean(0)
        points -= centre
        gram = points.T @ points + RIDGE * np.eye(len(centre), dtype=np.float32)
        weights = np.linalg.solve(gram, points.T @ targets)
        estimates = self._products(self._points, weights) - centre @ weights + targets.mean()
        return np.where(is_known, similarity, estimates)

    def _products(self, vectors: np.ndarray, query: np.ndarray) -> np.ndarray:
        is_indexed = self.is_indexed.copy()  # first, since an image that is added meanwhile may be half there
        direction = torch.from_numpy(query).float()
        products = [rows.float() @ direction for rows in torch.from_numpy(vectors).split(_ROWS_AT_ONCE)]
        return np.where(is_indexed, torch.cat(products).numpy(), np.nan)


def most_similar(similarity: np.ndarray, is_wanted: np.ndarray, count: int) -> np.ndarray:
    """The indices of up to `count` wanted images that have a similarity, the highest first."""
    rows = np.flatnonzero(is_wanted & ~np.isnan(similarity))
    return rows[np.argsort(-similarity[rows], kind="stable")[:count]]
