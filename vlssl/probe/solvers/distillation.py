"""Distillation: a head on a cheap encoder's features, learnt from the probe's soft labels for the pool."""

import numpy as np
import torch
from scipy.special import softmax

from vlssl.evaluation.calibration import fitted_temperature
from vlssl.models.heads import apply_to_features
from vlssl.models.probe_head import ProbeHead
from vlssl.probe.solvers.arrays import Features, Layout, evenly_spaced
from vlssl.probe.solvers.gaussians import fit_gaussians
from vlssl.probe.solvers.out_of_distribution import MAX_CALIBRATION_IMAGES, fit_detector
from vlssl.probe.solvers.space import LinearModel, Space, principal_axes

PRIOR_MATCHING_STEPS = 20
PRIOR_MATCHING_SMOOTHING = 0.1  # images that are added to each class's size
PRIOR_ADJUSTMENT = 0.5  # of the bias that matches the teacher's prior; all of it would give up rare classes


def distil(
    features: Features, layout: Layout, teacher: np.ndarray, labels: np.ndarray, is_used: np.ndarray
) -> ProbeHead:
    """Fit a student by GDA, with the teacher's probabilities as the responsibilities.

    A regression on the soft labels would copy the teacher's mistakes, whereas class means average them away.
    The temperature is that at which the student's leave-one-out logits best match the teacher.

    Args:
        features: The student's.
        layout: Of those features.
        teacher: Probabilities (images, classes).
        labels: (images,). A label overrules the teacher.
        is_used: (images,), a mask of those to learn from.
    """
    n_classes = teacher.shape[1]
    one_hot = labels[:, None] == np.arange(n_classes)
    targets = np.where(labels[:, None] >= 0, one_hot, teacher).astype(np.float32)
    space = Space(features, n_classes, [None] * len(features), layout, is_used)
    axes = principal_axes(space.points[is_used], space.points.shape[1])  # GDA needs orthogonal columns
    points = space.points[is_used] @ axes
    model, left_out_logits = fit_gaussians(points, points**2, targets[is_used])

    logits = evenly_spaced(left_out_logits, MAX_CALIBRATION_IMAGES)
    wanted = evenly_spaced(targets[is_used], MAX_CALIBRATION_IMAGES)
    temperature = fitted_temperature(torch.from_numpy(logits), torch.from_numpy(wanted))
    bias = model.bias / temperature + PRIOR_ADJUSTMENT * _matching_bias(logits / temperature, wanted)
    head = space.head(LinearModel(0, axes @ model.weight / temperature, bias))

    student_logits = apply_to_features(head, features)
    head.guard = fit_detector(space, features, labels, is_used, targets.max(1), student_logits, text_trust=0)
    return head


def _matching_bias(logits: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """The bias (classes,) with which the logits give each class the same total mass as the targets do."""
    wanted = targets.sum(0) + PRIOR_MATCHING_SMOOTHING
    bias = np.zeros(targets.shape[1], np.float32)
    for _ in range(PRIOR_MATCHING_STEPS):
        bias += np.log(wanted / (softmax(logits + bias, 1).sum(0) + PRIOR_MATCHING_SMOOTHING))
    return bias
