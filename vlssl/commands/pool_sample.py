"""How `fit` would treat a large pool, for the commands that should reuse what it embeds."""

from pathlib import Path

import numpy as np

from vlssl.commands.fit.plan import plan_fit, sample_size
from vlssl.commands.fit.results import LoadedData
from vlssl.data.collection import Data, ImageSet
from vlssl.features.extractor import FeatureExtractor
from vlssl.options.fit import FitOptions
from vlssl.project.pool import choose_pool, random_part
from vlssl.project.result_folder import learnt_digests, next_conversion


class PoolSample:
    """The training images that the probe learns from. Those of the last fit in `folder` come first.

    Attributes:
        images: One of each training picture, sorted by digest.
        is_sampled: A mask of those that are labelled, or in the sample of the unlabelled ones.
        drawn_at_random: See `random_part`.
        conversion: By which the next fit will read them.
    """

    def __init__(self, data: Data, options: FitOptions, folder: Path | None) -> None:
        self.conversion = next_conversion(folder, data)
        self.images = data.train.distinct()
        self._loaded = LoadedData(data, ImageSet.join([]), None, self.conversion)
        self._options = options
        size = sample_size(self._loaded, options)
        chosen = choose_pool(data, size, options.seed, learnt_digests(folder) if size else None)
        self.is_sampled = np.isin(self.images.digests, data.train.digests[chosen])
        self.drawn_at_random = random_part(data, size, options.seed)

    def small_extractor(self) -> FeatureExtractor | None:
        """The small encoder with which `fit` looks through the images beyond the sample, if it has one."""
        return None if self.is_sampled.all() else plan_fit(self._loaded, self._options).student
