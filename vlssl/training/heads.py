"""The student's head: its kind, and the weights that `head.init` starts it from."""

from typing import cast

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from vlssl.data.collection import Data
from vlssl.inference.scoring import features_and_logits
from vlssl.models.aligned_head import AlignedHead, fit_projection
from vlssl.models.encoders import Encoder
from vlssl.models.encoders.wide_resnet import initialise_head
from vlssl.models.heads import LinearHead, fitted_head, head_from_texts
from vlssl.models.network import Network
from vlssl.runtime.errors import VlsslError
from vlssl.training.lost_images import checked_pool, readable_mask
from vlssl.training.precomputed import class_vectors
from vlssl.training.recipe import Recipe

# The most unlabelled images that a start is fitted to. The pool is in order of digest, so they are random.
HEAD_IMAGES = 20_000  # for a head that starts from the probe
PROJECTION_IMAGES = 3_000


def random_head(recipe: Recipe, encoder: Encoder, classes: int, bank: Tensor | None) -> LinearHead:
    """The recipe's kind of head. `bank` (classes, text width) is needed by one with a projection."""
    settings = recipe.head
    if not recipe.has_projection:
        head = LinearHead(encoder.width, classes, cosine=settings.init == "names")
        initialise_head(head, encoder.name)
        return head
    assert bank is not None
    scale = settings.scale if settings.kind == "text" else 0.0
    return AlignedHead.for_bank(encoder.width, bank, scale, settings.residual)


def start_head(
    recipe: Recipe, model: Network, data: Data, probe: Tensor | None, embeddings: Tensor | None
) -> None:
    """Apply `head.init`: the classes' texts, or a fit to the labels and to what the teachers know.

    Args:
        recipe: Its `head.init` is not "random".
        model: The student, whose head is changed.
        data: The run's data.
        probe: The probe's probabilities (pool images, classes), if the recipe needs them.
        embeddings: What `alignment` pulls towards (pool images, text width), if it is on.
    """
    head = cast(LinearHead, model.head)
    if recipe.head.init == "names":
        by_own_tower = {"model": recipe.encoder.name, "token_pooling": "auto", "vectors": None}
        settings = recipe.text.model_copy(update=by_own_tower)
        texts = class_vectors(settings, recipe.seed, data, recipe.data.encoding)
        head.load_state_dict(head_from_texts(texts).state_dict())
        return

    labels = torch.from_numpy(data.train.labels)
    has_target = labels >= 0
    targets = F.one_hot(labels.clamp_min(0), len(data.classes)).float()
    if recipe.head.init == "probe":
        assert probe is not None
        targets = torch.where(has_target[:, None], targets, probe)
        has_target[:HEAD_IMAGES] = True
    is_used = has_target.clone()
    if embeddings is not None:
        is_used[:PROJECTION_IMAGES] = True
    rows = np.flatnonzero(is_used.numpy())
    rows = rows[readable_mask(data.train.subset(rows))]
    has_target, targets = has_target[rows], targets[rows]
    if not has_target.any():
        raise VlsslError("No labelled image can be read any more. Restore the data, and run again.")
    features, _ = features_and_logits(model, checked_pool(data).subset(rows))

    offset = None
    if isinstance(head, AlignedHead):
        wanted = targets @ head.texts.cpu() if embeddings is None else embeddings[rows]
        fit_projection(head.projection, features, wanted)
        offset = head.text_logits(features[has_target].to(model.device)).detach()
    if head.weight.requires_grad:  # which a text head without a residual does not
        linear = fitted_head(features[has_target], targets[has_target], offset=offset)
        head.load_state_dict(linear.state_dict(), strict=False)
