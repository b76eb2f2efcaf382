"""How many images a report may embed, and which. A probe's are in the cache; a trained model's are not."""

import numpy as np

from vlssl.data.collection import ImageSet
from vlssl.inference.classifier import Classifier
from vlssl.models.operations import count_operations

CPU_OPERATIONS = 5e11  # five to ten seconds of a laptop
MIN_IMAGES = 32
MAX_IMAGES_ON_CPU = 1200
IMAGES_ON_ACCELERATOR = 8000


def affordable(model: Classifier) -> int:
    """How many images a trained model can embed in a few seconds."""
    if model.device.type != "cpu":
        return IMAGES_ON_ACCELERATOR
    operations = count_operations(model, *(encoder.blank() for encoder in model.encoders))
    return int(np.clip(CPU_OPERATIONS / max(1, operations), MIN_IMAGES, MAX_IMAGES_ON_CPU))


def draw(images: ImageSet, mask: np.ndarray, limit: int) -> ImageSet:
    """At most `limit` of the images under `mask`. A larger limit only adds to them, so the cache helps."""
    return images.subset(np.sort(np.random.default_rng(0).permutation(np.flatnonzero(mask))[:limit]))


def training_sample(train: ImageSet, limit: int) -> ImageSet:
    """Labelled images come first, but leave a quarter of `limit` to the pool."""
    if limit >= len(train):
        return train  # in the fit's order, in which its label errors were stored
    pool = train.labels < 0
    labelled = draw(train, ~pool, limit - min(limit // 4, int(pool.sum())))
    return ImageSet.join([labelled, draw(train, pool, limit - len(labelled))])
