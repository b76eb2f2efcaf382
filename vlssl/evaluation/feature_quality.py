"""How well simple classifiers do on a network's features, apart from its own head."""

from typing import NamedTuple

import numpy as np

from vlssl.models.regression import logistic_regression

MOST_NEIGHBOURS = 20
VOTE_TEMPERATURE = 0.07
PRIOR_VARIANCE = 100.0  # of the linear probe's weights, on centred features of mean length 1
_SOLVER = {"maxiter": 100, "ftol": 1e-6}
_CHUNK = 1024  # images that are classified at once


class LabelledFeatures(NamedTuple):
    features: np.ndarray  # (images, width)
    labels: np.ndarray  # (images,)


def _directions(features: np.ndarray) -> np.ndarray:
    return features / np.linalg.norm(features, axis=1, keepdims=True).clip(1e-12)


def knn_accuracy(fitted_on: LabelledFeatures, scored_on: LabelledFeatures, classes: int) -> float:
    """The k nearest images by cosine vote, each with the weight exp(cosine / 0.07).

    k is the mean number of images of a class, up to 20. Any more would have to be of other classes.
    """
    k = min(MOST_NEIGHBOURS, max(1, len(fitted_on.labels) // classes))
    known = _directions(fitted_on.features)
    predicted = []
    for start in range(0, len(scored_on.labels), _CHUNK):
        cosines = _directions(scored_on.features[start : start + _CHUNK]) @ known.T
        nearest = np.argpartition(-cosines, k - 1, axis=1)[:, :k]
        rows = np.arange(len(cosines))[:, None]
        votes = np.zeros((len(cosines), classes))
        np.add.at(votes, (rows, fitted_on.labels[nearest]), np.exp(cosines[rows, nearest] / VOTE_TEMPERATURE))
        predicted.append(votes.argmax(1))
    return float((np.concatenate(predicted) == scored_on.labels).mean())


def linear_accuracy(fitted_on: LabelledFeatures, scored_on: LabelledFeatures, classes: int) -> float:
    """Logistic regression with one fixed penalty, so that nothing is tuned on the scored images."""
    centre = fitted_on.features.mean(0)
    length = max(np.linalg.norm(fitted_on.features - centre, axis=1).mean(), 1e-6)

    def inputs(features: np.ndarray) -> np.ndarray:
        return np.pad((features - centre) / length, ((0, 0), (0, 1)), constant_values=1)  # 1 for the bias

    targets = np.eye(classes, dtype=centre.dtype)[fitted_on.labels]
    weights = logistic_regression(inputs(fitted_on.features), targets, 0, PRIOR_VARIANCE, **_SOLVER)
    return float(((inputs(scored_on.features) @ weights).argmax(1) == scored_on.labels).mean())
