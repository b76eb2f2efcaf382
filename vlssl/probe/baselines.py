"""The two classifiers that the solver has to beat: the names alone, and the labels alone."""

import numpy as np
import torch

from vlssl.models.probe_head import ProbeHead
from vlssl.probe.anchor import TEXT_SCALE, fit_anchor
from vlssl.probe.space import Features, Names, Parts, in_blocks, name_directions, names_in_blocks, unit


def names_only(features: Features, text: Names, parts: Parts | None = None) -> ProbeHead | None:
    """The zero-shot classifier, or None without names."""
    names = [t for t in text if t is not None]
    if not names:
        return None
    if parts:
        features, text = in_blocks(features, parts), names_in_blocks(text, parts)
    directions = name_directions(features, text, len(names[0]))
    return _linear_head(features, TEXT_SCALE * directions, np.zeros(len(names[0])))


def labels_only(
    features: Features, labels: np.ndarray, n_classes: int, parts: Parts | None = None
) -> ProbeHead | None:
    """Logistic regression on the labelled images, or None unless two classes have a label.

    Each block is centred and scaled on those images, or a block that varies little would have no say.
    """
    given = labels >= 0
    if len(np.unique(labels[given])) < 2:
        return None
    features = [x[given] for x in features]
    units = [unit(x) for x in (in_blocks(features, parts) if parts else features)]
    spreads = [max(float(x.var(0).sum()) * len(units), 1e-8) ** 0.5 for x in units]
    points, scales = np.hstack(units), np.repeat(1 / np.array(spreads), [x.shape[1] for x in units])
    centre, scales = points.mean(0), scales.astype(np.float32)
    blank = np.zeros((len(points), n_classes), np.float32)
    model = fit_anchor((points - centre) * scales, blank, labels[given], named=False)
    weight = scales[:, None] * model.weight
    return _linear_head(units, weight, model.bias - centre @ weight)


def _linear_head(features: Features, weight: np.ndarray, bias: np.ndarray) -> ProbeHead:
    head = ProbeHead([x.shape[1] for x in features], [1] * len(features), len(bias))
    head.direct.copy_(torch.from_numpy(weight))
    head.bias.copy_(torch.from_numpy(bias))
    return head
