"""Whether the encoders tell the images apart, or see one kind of picture in all of them."""

import numpy as np

from vlssl.probe.space import Features, unit

SAMPLE = 400
FEWEST = 8  # images, below which nothing is concluded
QUANTILE = 0.4  # under the median, so that outsiders in the pool do not move it
ALIKE = 0.31  # everyday photos lie at 0.39 to 0.48, and scans and micrographs at 0.04 to 0.28


def distance(features: Features, digests: np.ndarray) -> float:
    """A typical cosine distance between two images: the geometric mean over the default encoders.

    The sample is chosen by content, so new labels or another order of the files leave it as it is.
    """
    rows = np.unique(digests, return_index=True)[1][:SAMPLE]
    if len(rows) < FEWEST:
        return 1.0
    pairs = np.triu_indices(len(rows), 1)
    each = [np.maximum(1 - (own := unit(x[rows])) @ own.T, 1e-6)[pairs] for x in features]
    return float(np.quantile(np.exp(np.log(each).mean(0)), QUANTILE))


def look_alike(features: Features, digests: np.ndarray) -> bool:
    return distance(features, digests) < ALIKE
