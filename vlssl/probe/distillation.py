"""A head on a cheap encoder's features, taught by the probabilities that the probe gives the pool."""

import numpy as np
import torch
from scipy.special import softmax

from vlssl.models.heads import fitted_temperature
from vlssl.models.probe_head import ProbeHead
from vlssl.probe.clusters import fit_gaussians
from vlssl.probe.out_of_distribution import MOST_TO_CALIBRATE, fit_guard
from vlssl.probe.solver import apply
from vlssl.probe.space import Features, Linear, Parts, Space, principal_axes

LEAN = 0.5  # of the bias that gives the classes the teacher's shares. All of it would give up the rare ones.


def teach(
    features: Features,
    parts: Parts,
    taught: np.ndarray,
    labels: np.ndarray,
    inside: np.ndarray,
) -> ProbeHead:
    """Gaussian classes, with the `taught` probabilities as the memberships of the images `inside`.

    A regression would copy the teacher's mistakes, where class centres average them away. The logits are as
    sharp as best matches the teacher on images left out of the centres.
    """
    n_classes = taught.shape[1]
    beliefs = np.where(labels[:, None] >= 0, labels[:, None] == np.arange(n_classes), taught)
    beliefs = beliefs.astype(np.float32)
    space = Space(features, n_classes, [None] * len(features), parts, inside)
    axes = principal_axes(
        space.points[inside], space.points.shape[1]
    )  # the Gaussians need orthogonal columns
    points = space.points[inside] @ axes
    model, left_out = fit_gaussians(points, points**2, beliefs[inside])
    some = slice(None, None, -(-len(points) // MOST_TO_CALIBRATE))
    logits, wanted = left_out[some], beliefs[inside][some]
    heat = fitted_temperature(torch.from_numpy(logits), torch.from_numpy(wanted))
    bias = np.zeros(n_classes, np.float32)
    for _ in range(20):
        bias += np.log((wanted.sum(0) + 0.1) / (softmax(logits / heat + bias, 1).sum(0) + 0.1))
    head = space.head(Linear(0, axes @ model.weight / heat, model.bias / heat + LEAN * bias))
    head.guard = fit_guard(space, features, labels, inside, beliefs.max(1), apply(head, features), 0)
    return head
