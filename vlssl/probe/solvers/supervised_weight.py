"""How much plain logistic regression on the labels counts in the head, beside the semi-supervised model.

Whitening and EM both give each class a like part of the pool. The plain regression uses no unlabelled image,
so it keeps a common class common. It also beats them where the classes form no clusters.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import log_softmax, softmax

from vlssl.probe.solvers.anchor import log_label_counts
from vlssl.probe.solvers.semi_supervised import HIGH_TRUST, SemiSupervisedFit

UNTRUSTED_WEIGHT = 0.3  # the regression's least weight when the pool's clusters have no trust
CANDIDATES = np.linspace(0, 1, 5)  # the weights among which held-out labels choose
LOGIT_SCALE = 1.5  # of the regression beside those, as its penalty leaves it underconfident
# With no more classes than this, EM readily splits the pool along something other than the classes. Held-out
# labels then choose the regression's weight. Without any it gains this weight, divided by the numbers of
# classes and labels. With more classes, any weight beyond the least one costs accuracy.
FEW_CLASSES = 5
FEW_CLASSES_WEIGHT = 64.0


class Weights(NamedTuple):
    """The factors on the two classifiers' logits."""

    semi_supervised: float
    supervised: float


def least_weights(fit: SemiSupervisedFit) -> Weights:
    """What the trust in the clusters alone asks for."""
    weight = UNTRUSTED_WEIGHT * (1 - fit.cluster_trust) if fit.cluster_trust < HIGH_TRUST else 0.0
    return Weights(1 - weight, weight)


def default_weights(fit: SemiSupervisedFit, labels: np.ndarray) -> Weights:
    """The weights beside `fit.default_blend()`."""
    weights = least_weights(fit)
    counts = np.bincount(labels[labels >= 0], minlength=len(fit.anchor.bias))
    if len(counts) > FEW_CLASSES or not counts.all():
        return weights
    added = fit.default_pool_weight * FEW_CLASSES_WEIGHT / float(len(counts) * counts.sum())
    return weights._replace(supervised=weights.supervised + added)


def stacked_weights(
    fit: SemiSupervisedFit,
    semi_supervised: np.ndarray,
    supervised: np.ndarray,
    labels: np.ndarray,
    rows: np.ndarray,
    groups: np.ndarray,
) -> tuple[Weights, np.ndarray]:
    """The posterior mean of the weights, and the held-out logits under those that the other groups choose.

    Args:
        fit: The fit to all the labels.
        semi_supervised: Out-of-fold logits (held out, classes).
        supervised: The regression's.
        labels: (images,).
        rows: (held out,), the images that the logits are for.
        groups: (held out,), numbered from 0.
    """
    n_classes = supervised.shape[1]
    if len(np.unique(labels[labels >= 0])) < n_classes:  # the regression would give up a class
        return Weights(1.0, 0.0), semi_supervised

    def mixed(weight: np.ndarray | float) -> np.ndarray:
        return (1 - weight) * semi_supervised + weight * LOGIT_SCALE * supervised

    least = least_weights(fit).supervised
    if n_classes > FEW_CLASSES:
        return Weights(1 - least, least * LOGIT_SCALE), mixed(least)

    offset = log_label_counts(labels[labels >= 0], n_classes)
    true_class = np.arange(len(rows)), labels[rows]
    columns = [log_softmax(mixed(weight) + offset, 1)[true_class] for weight in CANDIDATES]
    by_group = np.column_stack([np.bincount(groups, column) for column in columns])
    weight = max(least, float(softmax(by_group.sum(0)) @ CANDIDATES))
    by_others = np.maximum(least, softmax(by_group.sum(0) - by_group[groups], 1) @ CANDIDATES)
    return Weights(1 - weight, weight * LOGIT_SCALE), mixed(by_others[:, None])
