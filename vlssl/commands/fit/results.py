"""What each step of `fit` hands to the next."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from vlssl.data.collection import Data, ImageSet
from vlssl.data.conversion import Conversion
from vlssl.evaluation.summary import FitSummary
from vlssl.features.extractor import FeatureExtractor
from vlssl.features.spec import ImageFeatures
from vlssl.inference.classifier import Classifier, ScoredImages
from vlssl.inference.predictions import Prediction
from vlssl.probe.pipeline import Probe
from vlssl.probe.solvers.arrays import TextEmbeddings
from vlssl.readers.batches import Batch


@dataclass(frozen=True)
class LoadedData:
    data: Data  # to learn from and to measure on
    rest: ImageSet  # the unlabelled images of a large pool that are not in its sample
    class_prior: np.ndarray | None  # from --shares
    conversion: Conversion
    batches: Sequence[Batch] = ()
    pool_prior: np.ndarray | None = None  # from --shares, if `class_prior` has become that of a sample
    drawn_at_random: np.ndarray | None = None  # the digests of those unlabelled images, if others were chosen
    patches_have_helped: bool = False  # in a trial or in the last fit, so they are embedded and weighed


@dataclass(frozen=True)
class SplitFeatures:
    """One extractor's features of each set of images in `EmbeddedData`."""

    extractor: FeatureExtractor
    train: ImageFeatures
    val: ImageFeatures
    test: ImageFeatures


@dataclass(frozen=True)
class EmbeddedData:
    data: Data  # in which the images that could not be embedded count as skipped
    names: TextEmbeddings
    features: SplitFeatures
    student_features: SplitFeatures | None  # for --small and --max-loss


@dataclass(frozen=True)
class FitResult:
    """A model that is ready to be saved. --small, --max-loss and --tune each turn one result into another."""

    model: Classifier
    summary: FitSummary
    data: Data
    train: ScoredImages  # by `model`
    probe: Probe
    probe_model: Classifier  # `model` itself, or its teacher
    notes: list[str]  # on the data
    warnings: list[str]  # reasons why an accuracy may be too high
    rest: ImageSet | None = None  # as in `LoadedData`, once `model` has labelled them
    rest_predictions: Sequence[Prediction] = ()

    def __post_init__(self) -> None:
        self.model.learnt_images = self.probe_model.learnt_images = self.probe.learnt_images
