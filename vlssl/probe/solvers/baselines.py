"""The two classifiers that the single-label solver has to beat: the names alone, and the labels alone."""

import numpy as np
import torch

from vlssl.models.probe_head import ProbeHead
from vlssl.probe.solvers.anchor import ZERO_SHOT_SCALE, fit_anchor
from vlssl.probe.solvers.arrays import (
    Features,
    Layout,
    TextEmbeddings,
    split_into_blocks,
    take,
    text_by_block,
    unit,
)
from vlssl.probe.solvers.space import text_directions


def names_only(features: Features, text: TextEmbeddings, layout: Layout | None = None) -> ProbeHead | None:
    """The zero-shot classifier, or None without names. Only the widths of `features` matter."""
    embeddings = [t for t in text if t is not None]
    if not embeddings:
        return None
    n_classes = len(embeddings[0])
    if layout:
        features, text = split_into_blocks(features, layout), text_by_block(text, layout)
    weight = ZERO_SHOT_SCALE * text_directions(features, text, n_classes)
    return _linear_head(features, weight, np.zeros(n_classes))


def labels_only(
    features: Features, labels: np.ndarray, n_classes: int, layout: Layout | None = None
) -> ProbeHead | None:
    """Logistic regression on the labelled images, or None unless two classes have a label.

    Each block is centred and scaled on those images, so that a block that varies little still counts.
    """
    is_labelled = labels >= 0
    if len(np.unique(labels[is_labelled])) < 2:
        return None
    features = take(features, is_labelled)
    blocks = [unit(x) for x in (split_into_blocks(features, layout) if layout else features)]
    deviations = [max(float(x.var(0).sum()) * len(blocks), 1e-8) ** 0.5 for x in blocks]
    scales = np.repeat(1 / np.array(deviations), [x.shape[1] for x in blocks]).astype(np.float32)
    points = np.hstack(blocks)
    centre = points.mean(0)
    no_text = np.zeros((len(points), n_classes), np.float32)
    model = fit_anchor((points - centre) * scales, no_text, labels[is_labelled], has_text=False)
    weight = scales[:, None] * model.weight
    return _linear_head(blocks, weight, model.bias - centre @ weight)


def _linear_head(blocks: Features, weight: np.ndarray, bias: np.ndarray) -> ProbeHead:
    head = ProbeHead([x.shape[1] for x in blocks], [1] * len(blocks), len(bias))
    head.direct.copy_(torch.from_numpy(weight))
    head.bias.copy_(torch.from_numpy(bias))
    return head
