"""Other ways to use the same patches and labels. Each gives a class for every query image.

The last two know which class is the empty one, which `fit` is never told, and so serve only two classes.
"""

import numpy as np
import torch
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.linear_model import LogisticRegression
from torch import Tensor
from torch.nn.functional import normalize

from vlssl.features.patch_table import PatchTable
from vlssl.models import patch_codes

ANOMALY_SHARE = 0.01  # of an image's patches, whose distances make its score
POSITIVE_PATCHES, TOP_PATCHES = 3, 4
SHRINKAGE = 0.1
MAX_GOOD_IMAGES = 6  # whose patches are searched, which bounds the time


def unit_patches(patches: PatchTable) -> list[Tensor]:
    """Each image's patches (patches, channels), at unit length."""
    images = []
    for row in range(len(patches)):
        codes = torch.from_numpy(patches[row : row + 1]).float()
        tokens, is_patch = patch_codes.decode(codes, patches.channels)
        images.append(normalize(tokens[is_patch], dim=1))
    return images


def max_pooled_regression(labelled: list[Tensor], labels: np.ndarray, queries: list[Tensor]) -> np.ndarray:
    """Logistic regression on each channel's maximum, standardised over the labelled images."""
    known, asked = (np.stack([image.amax(0) for image in images]) for images in (labelled, queries))
    centre, scale = known.mean(0), known.std(0).mean()
    return LogisticRegression().fit((known - centre) / scale, labels).predict((asked - centre) / scale)


def _distances(image: Tensor, good: list[Tensor]) -> Tensor:
    """From each patch to the nearest one of the `good` images other than itself."""
    others = [other for other in good if other is not image][:MAX_GOOD_IMAGES]
    return 1 - (image @ torch.cat(others).T).amax(1)


def _by_midpoint(scores: np.ndarray, has_object: np.ndarray, query_scores: np.ndarray) -> np.ndarray:
    return query_scores > (scores[has_object].mean() + scores[~has_object].mean()) / 2


def nearest_good_patch(labelled: list[Tensor], has_object: np.ndarray, queries: list[Tensor]) -> np.ndarray:
    """As in AnomalyDINO (Damm et al., arXiv 2405.14529), with a threshold from the labelled images."""
    good = [image for image, has in zip(labelled, has_object, strict=True) if not has]

    def scores(images: list[Tensor]) -> np.ndarray:
        count = round(ANOMALY_SHARE * len(images[0]))
        return np.array([_distances(image, good).topk(count).values.mean() for image in images])

    return _by_midpoint(scores(labelled), has_object, scores(queries))


def rough_classifier(labelled: list[Tensor], has_object: np.ndarray, queries: list[Tensor]) -> np.ndarray:
    """A shrunk LDA between the good patches and the few furthest from them in each other image."""
    good = [image for image, has in zip(labelled, has_object, strict=True) if not has]
    bad = [image for image, has in zip(labelled, has_object, strict=True) if has]
    positives = torch.cat([image[_distances(image, good).topk(POSITIVE_PATCHES).indices] for image in bad])
    points = torch.cat([positives, *good]).numpy()
    is_positive = np.arange(len(points)) < len(positives)
    lda = LinearDiscriminantAnalysis(solver="lsqr", shrinkage=SHRINKAGE).fit(points, is_positive)
    weight = torch.from_numpy(lda.coef_[0]).float()

    def scores(images: list[Tensor]) -> np.ndarray:
        return np.array([(image @ weight).topk(TOP_PATCHES).values.mean() for image in images])

    return _by_midpoint(scores(labelled), has_object, scores(queries))
