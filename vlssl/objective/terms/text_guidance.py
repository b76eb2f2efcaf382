"""SemiVisBooster's text guidance (Zhang, Li, Gao and Marsic, ICCV 2025).

A trained linear projector maps a frozen bank of class texts to the width of the image features, giving T. The
contrastive loss L_c pulls each image towards its class's text, and TEDS (text embedding de-similarity) pushes
the classes' texts apart. Such a projector can send the classes anywhere, so we also offer one that keeps the
bank's cosines: frozen, or held to them by a penalty.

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
LOGGED_CLASSES = 256  # a statistic that no loss gives is taken over at most this many classes, evenly spaced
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


def _pair_cosines(texts: Tensor) -> Tensor:
    """cos(T_a, T_b) for a < b, of shape (pairs,)."""
    first, second = torch.triu_indices(len(texts), len(texts), 1, device=texts.device)
    return _cosines(texts, texts)[first, second]


def _logged_classes(texts: Tensor) -> Tensor:
    return texts.detach()[:: math.ceil(len(texts) / LOGGED_CLASSES)]


def cosine_correlation(texts: Tensor, bank: Tensor) -> Tensor:
    """Pearson's correlation between the cosines of `texts` and of `bank`, over the pairs of classes."""
    projected, original = _pair_cosines(texts), _pair_cosines(bank)
    return F.cosine_similarity(projected - projected.mean(), original - original.mean(), dim=0)


def geometry_loss(texts: Tensor, bank: Tensor) -> Tensor:
    """The mean over a ≠ b of (cos(T_a, T_b) − cos(bank_a, bank_b))²."""
    squares = (_cosines(texts, texts) - _cosines(bank, bank)).square()
    return squares.sum() / (len(bank) * (len(bank) - 1))


@torch.no_grad()
def make_isometry(projector: nn.Linear, bank: Tensor) -> None:
    """Turn a random `projector` into a random rotation of the span of `bank` (C, text width).

    It keeps every cosine if that span fits into the projector's output. Otherwise it keeps the span's leading
    principal directions. It draws nothing, so the rest of a run starts as it would with a trained projector.
    """
    directions = F.normalize(bank.to(projector.weight), dim=1)
    span = torch.linalg.svd(directions, full_matrices=False).Vh[: projector.out_features]
    rotation = torch.linalg.qr(projector.weight[:, : len(span)]).Q
    projector.weight.copy_(rotation @ span)
    projector.bias.zero_()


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
    """The projector and its losses.

    Args:
        bank: (C, text width), each class's frozen text embedding.
        width: The width of the image features.
        weight: λ_c.
        teds_weight: λ_t.
        temperature: Divides the cosines.
        loss: A key of `LOSSES`.
        weak_rows: Whether the selected weak views are contrasted too, as in the authors' code.
        projector: "trained", as in the paper. "frozen" is an isometry of the bank's span, on which TEDS has
            nothing to act. "held" starts as that isometry, and is trained with `geometry_loss` added.
        geometry_weight: The weight of that loss.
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
        projector: str = "trained",
        geometry_weight: float = 100.0,
    ) -> None:
        super().__init__()
        self.register_buffer("bank", bank)
        self.projector = nn.Linear(bank.shape[1], width)
        if projector != "trained":
            make_isometry(self.projector, bank)
        self.projector.requires_grad_(projector != "frozen")
        self.weight = weight
        self.teds_weight = 0.0 if projector == "frozen" else teds_weight
        self.geometry_weight = geometry_weight if projector == "held" else 0.0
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
        """λ_c · L_c, λ_t · L_TEDS, and for a held projector the weighted `geometry_loss`.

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
        terms = {"contrastive": self.weight * contrastive, "teds": self._teds(texts)}
        if self.geometry_weight:
            terms["geometry"] = self.geometry_weight * geometry_loss(texts, self.bank)
        if len(texts) > 2:  # a single pair has no correlation
            correlation = cosine_correlation(_logged_classes(texts), _logged_classes(self.bank))
            self._statistics["text_correlation"] = correlation
        return terms

    def _teds(self, texts: Tensor) -> Tensor:
        """λ_t · max(0, Σ_{a≠b} |cos(T_a, T_b)| / C² − margin). It also logs the mean absolute cosine."""
        if self.teds_weight:
            cosine_sum = _cosine_sum(texts)
            teds = self.teds_weight * (cosine_sum / len(texts) ** 2 - TEDS_MARGIN).relu()
        else:  # a C × C matrix is too slow to compute just for the log when there are thousands of classes
            teds = texts.new_zeros(())
            texts = _logged_classes(texts)
            cosine_sum = _cosine_sum(texts)
        pairs = len(texts) * (len(texts) - 1)
        self._statistics = {"text_cosine": cosine_sum.detach() / pairs}
        return teds

    def statistics(self) -> dict[str, Tensor]:
        """Numbers to log for the last call."""
        return self._statistics
