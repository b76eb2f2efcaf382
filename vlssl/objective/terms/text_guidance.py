"""SemiVisBooster's text guidance (Zhang, Li, Gao and Marsic, ICCV 2025).

A trained linear projector maps a frozen bank of class texts to the width of the image features, giving T. The
contrastive loss L_c pulls each image towards its class's text, and TEDS (text embedding de-similarity) pushes
the classes' texts apart.

The three contrastive losses take the same arguments, over N images and C classes:
    similarity: (N, C), cos(v_i, T_c) / temperature.
    labels: (N,), the labels and pseudo-labels.
    weights: (N,). An image of weight 0 is as if absent.
"""

import math
from collections.abc import Callable, Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from vlssl.data.view_makers import WITH_GRADIENT
from vlssl.methods.base import Targets, TextRows, histogram
from vlssl.objective.forward_passes import ForwardPasses

TEDS_MARGIN = 1e-5  # the mean absolute cosine below which TEDS is zero
LOGGED_CLASSES = 256  # without TEDS, `text_cosine` is taken over at most this many classes, evenly spaced
LOG_OF_ZERO = -1e4  # finite, so that an image of weight 0 adds 0 to a loss and not NaN


def _cosines(a: Tensor, b: Tensor) -> Tensor:
    return F.normalize(a, dim=1) @ F.normalize(b, dim=1).T


def _finite_log(weights: Tensor) -> Tensor:
    return weights.log().clamp_min(LOG_OF_ZERO)


def all_classes_loss(similarity: Tensor, labels: Tensor, weights: Tensor) -> Tensor:
    """The weighted mean cross-entropy over the texts of all classes."""
    return weights @ F.cross_entropy(similarity, labels, reduction="none") / weights.sum()


def class_aware_loss(similarity: Tensor, labels: Tensor, weights: Tensor) -> Tensor:
    """The paper's loss: L_c = mean_i −log(Σ_{j: y_j = y_i} exp S_ij / Σ_j exp S_ij).

    S_ij compares image i with the text of image j's class. Images of one class share a text, so this equals
    cross-entropy over the classes with log n_c added, where n_c is the weight of class c in the batch.
    """
    class_weights = histogram(labels, weights, similarity.shape[1])
    return all_classes_loss(similarity + _finite_log(class_weights), labels, weights)


def symmetric_loss(similarity: Tensor, labels: Tensor, weights: Tensor) -> Tensor:
    """CLIP's loss (Radford et al., 2021), which treats another image of the same class as a negative."""
    pairs = similarity[:, labels]  # (N, N)
    diagonal = torch.arange(len(labels), device=labels.device)
    image_to_text = all_classes_loss(pairs + _finite_log(weights), diagonal, weights)
    text_to_image = all_classes_loss(pairs.T + _finite_log(weights), diagonal, weights)
    return (image_to_text + text_to_image) / 2


LOSSES = {"class_aware": class_aware_loss, "symmetric": symmetric_loss, "all_classes": all_classes_loss}


def _cosine_sum(texts: Tensor) -> Tensor:
    """Σ_{a≠b} |cos(T_a, T_b)|, for `texts` of shape (C, width)."""
    return 2 * _cosines(texts, texts).triu(1).abs().sum()


def contrastive_inputs(
    step: ForwardPasses, targets: Targets, views: Sequence[str]
) -> tuple[Tensor, Tensor, Tensor]:
    """The features, labels and weights of the pseudo-labelled `views`, and then of the labelled images."""

    def features_of(view: str) -> Tensor:
        if step.views[view].use in WITH_GRADIENT:
            return step.outputs[view].features
        return step.run(step.pixels(view)).features

    unlabelled = [features_of(view) for view in views]
    labelled = features_of("labelled")
    features = torch.cat([*unlabelled, labelled])
    labels = torch.cat([targets.labels] * len(views) + [step.labels])
    weights = torch.cat([targets.weights] * len(views) + [torch.ones_like(labelled[:, 0])])
    return features, labels, weights


class Guidance(nn.Module):
    """The projector and its two losses.

    Args:
        bank: (C, text width), each class's frozen text embedding.
        width: The width of the image features.
        weight: λ_c.
        teds_weight: λ_t.
        temperature: Divides the cosines.
        loss: A key of `LOSSES`.
        weak_rows: Whether the selected weak views are contrasted too, as in the authors' code.
    """

    bank: Tensor

    def __init__(
        self,
        bank: Tensor,
        width: int,
        *,
        weight: float = 1.0,
        teds_weight: float = 0.01,
        temperature: float = 0.07,
        loss: str = "class_aware",
        weak_rows: bool = False,
    ) -> None:
        super().__init__()
        self.register_buffer("bank", bank)
        self.projector = nn.Linear(bank.shape[1], width)
        self.weight = weight
        self.teds_weight = teds_weight
        self.temperature = temperature
        self.contrastive_loss = LOSSES[loss]
        self.weak_rows = weak_rows
        self._statistics: dict[str, Tensor] = {}

    def texts(self) -> Tensor:
        """T, of shape (C, width)."""
        return self.projector(self.bank)

    def forward(
        self,
        features: Tensor,
        labels: Tensor,
        weights: Tensor,
        text_loss: Callable[[TextRows], Tensor] = lambda rows: rows.usual_loss,
    ) -> dict[str, Tensor]:
        """λ_c · L_c and λ_t · L_TEDS.

        Args:
            features: (N, width).
            labels: (N,), the labels and pseudo-labels.
            weights: (N,).
            text_loss: The method's hook, which may replace L_c.
        """
        texts = self.texts()
        similarity = _cosines(features, texts) / self.temperature
        usual_loss = self.contrastive_loss(similarity, labels, weights)
        contrastive = text_loss(TextRows(features, labels, weights, texts, self.bank, similarity, usual_loss))
        teds = self._teds(texts)
        return {"contrastive": self.weight * contrastive, "teds": teds}

    def _teds(self, texts: Tensor) -> Tensor:
        """λ_t · max(0, Σ_{a≠b} |cos(T_a, T_b)| / C² − margin). It also logs the mean absolute cosine."""
        if self.teds_weight:
            cosine_sum = _cosine_sum(texts)
            teds = self.teds_weight * (cosine_sum / len(texts) ** 2 - TEDS_MARGIN).relu()
        else:  # a C × C matrix is too slow to compute just for the log when there are thousands of classes
            teds = texts.new_zeros(())
            texts = texts.detach()[:: math.ceil(len(texts) / LOGGED_CLASSES)]
            cosine_sum = _cosine_sum(texts)
        pairs = len(texts) * (len(texts) - 1)
        self._statistics = {"text_cosine": cosine_sum.detach() / pairs}
        return teds

    def statistics(self) -> dict[str, Tensor]:
        """Numbers to log for the last call."""
        return self._statistics
