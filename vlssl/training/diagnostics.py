"""What a finished run reports beside its accuracy. None of it affects training or the choice of a model."""

import numpy as np

from vlssl.evaluation.feature_quality import LabelledFeatures, knn_accuracy, linear_accuracy
from vlssl.evaluation.scores import Scores
from vlssl.evaluation.severity import mistake_severity
from vlssl.evaluation.summary import FeatureScores, Severity
from vlssl.inference.scoring import features_and_logits
from vlssl.models.network import Network
from vlssl.runtime import processes
from vlssl.runtime.console import warn
from vlssl.runtime.errors import VlsslError
from vlssl.training.class_nearness import plain_name_bank, text_model_in_use
from vlssl.training.hidden_labels import Split
from vlssl.training.lost_images import ImageAudit
from vlssl.training.recipe import Recipe

MOST_FITTED_IMAGES = 5_000  # the pool is in order of its images' hashes, so the first are a random sample
MOST_CLASSES = 1_000  # with more, the linear probe would no longer be cheap


def feature_scores(
    recipe: Recipe, model: Network, split: Split, audit: ImageAudit, scored_on: LabelledFeatures
) -> FeatureScores | None:
    """The k-NN and linear-probe accuracy of the features that the model's head reads.

    Args:
        recipe: Its `diagnostics.features` says which labels the two are fitted on.
        model: The trained network.
        split: The run's data.
        audit: Knows which of its images can still be read.
        scored_on: The features and labels of the held-out images.
    """
    classes = len(model.classes)
    if recipe.diagnostics.features is None or classes > MOST_CLASSES:
        return None
    reads_hidden_labels = recipe.diagnostics.features == "hidden"
    labels = split.truth if reads_hidden_labels else split.data.train.labels
    labels = labels[audit.present("train")]
    rows = np.flatnonzero(labels >= 0)[:MOST_FITTED_IMAGES]
    features, _ = features_and_logits(model, audit.readable("train").subset(rows))
    fitted_on = LabelledFeatures(features.numpy(), labels[rows])
    return FeatureScores(
        knn_accuracy=knn_accuracy(fitted_on, scored_on, classes),
        linear_accuracy=linear_accuracy(fitted_on, scored_on, classes),
        fitted_images=len(rows),
        read_hidden_labels=reads_hidden_labels,
    )


def severity_of_mistakes(recipe: Recipe, split: Split, scores: Scores) -> Severity | None:
    """By `diagnostics.text_model`, or else by a text model that the run uses anyway."""
    model = recipe.diagnostics.text_model or text_model_in_use(recipe)
    if not model or not scores.confusions:
        return None
    classes = split.data.classes
    value = None
    if processes.is_main():
        try:
            bank = plain_name_bank(model, classes, split.data.descriptions)
            value = mistake_severity(scores, classes, bank.float().numpy())
        except VlsslError as error:
            warn(f"The severity of the mistakes is not measured. {error}")
    value = processes.collect(value)[0]
    return None if value is None else Severity(value=value, text_model=model)
