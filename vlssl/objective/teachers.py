"""Frozen sources of the weak views' probabilities, in place of the model that is learning."""

from typing import Self

import numpy as np
import torch
from torch import Tensor, nn

from vlssl.data.batches import Batch
from vlssl.data.view_makers import Use, View
from vlssl.models.network import Network

NEIGHBOURS = 3  # how many classes a synthetic teacher's errors go to, unless they are "any" or "ranked"


class Teacher(nn.Module):
    """Called on a batch, it gives probabilities (images, classes) for this process's unlabelled images."""

    def views(self) -> dict[str, View]:
        """The renderings of the weak view that it needs in the batch."""
        return {}

    def train(self, mode: bool = True) -> Self:
        """A teacher stays in evaluation mode."""
        return super().train(False)


class ModelTeacher(Teacher):
    """A saved classifier, as in FixMatch_F. Its outputs are put into the order of the student's `classes`."""

    order: Tensor

    def __init__(self, model: Network, classes: list[str]) -> None:
        super().__init__()
        self.model = model.requires_grad_(False)
        self.model.temperature = 1.0  # it may come from validation labels, which must not steer training
        self.register_buffer("order", torch.tensor([model.classes.index(name) for name in classes]))

    def views(self) -> dict[str, View]:
        return {
            f"teacher_{number}": View(Use.PIXELS, preprocess=encoder.preprocess)
            for number, encoder in enumerate(self.model.encoders)
        }

    def forward(self, batch: Batch) -> Tensor:
        pixels = [batch.views[name] for name in self.views()]
        return self.model(*pixels)[:, self.order].softmax(1)


class TableTeacher(Teacher):
    """Looks the probabilities up in `table`, of shape (pool images, classes)."""

    table: Tensor

    def __init__(self, table: Tensor) -> None:
        super().__init__()
        self.register_buffer("table", table)

    def forward(self, batch: Batch) -> Tensor:
        return self.table[batch.index]


def synthetic_labels(
    truth: np.ndarray,
    classes: int,
    accuracy: float,
    errors: str,
    bank: Tensor | None,
    rng: np.random.Generator,
    rank: int | None = None,
) -> np.ndarray:
    """Pseudo-labels of a chosen accuracy. This reads the hidden labels, so it is for studies only.

    Args:
        truth: (images,), the true classes.
        classes: The number of classes.
        accuracy: The share of the labels that stay right. Which ones does not depend on `errors`.
        errors: Where a wrong label goes: to one of the true class's nearest classes in `bank` ("near" and
            "visual"), to one of its farthest ("far"), to the class at `rank` ("ranked"), to one of as many
            classes that are fixed at random ("fixed"), or to "any" other class.
        bank: (classes, width), the text embeddings or the visual class means. "fixed" and "any" need none.
        rng: The source of all the choices.
        rank: From 1 for the nearest class to `classes` − 1 for the farthest.
    """
    wrong = rng.permutation(len(truth))[: round((1 - accuracy) * len(truth))]
    closeness = rng.random((classes, classes))
    if errors not in ("fixed", "any"):
        assert bank is not None
        unit = nn.functional.normalize(bank, dim=1)
        closeness = (unit @ unit.T).numpy()
    np.fill_diagonal(closeness, -np.inf)
    closest_first = np.argsort(-closeness, axis=1)
    candidates = classes - 1 if errors == "any" else min(NEIGHBOURS, classes - 1)
    ranks = rng.integers(candidates, size=len(wrong))
    if errors == "far":
        ranks = classes - 2 - ranks  # the true class itself is last
    if errors == "ranked":
        assert rank is not None
        ranks = np.full(len(wrong), rank - 1)
    labels = truth.copy()
    labels[wrong] = closest_first[truth[wrong], ranks]
    return labels


def transition_labels(truth: np.ndarray, matrix: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Pseudo-labels in which a share matrix[i, j] of class i gets the label j, to within one image.

    `truth` holds the true classes (images,). This reads the hidden labels, so it is for studies only.
    """
    labels = truth.copy()
    for true_class, shares in enumerate(matrix):
        members = rng.permutation(np.flatnonzero(truth == true_class))
        quantiles = (np.arange(len(members)) + rng.random()) / max(1, len(members))
        labels[members] = np.searchsorted(shares.cumsum()[:-1], quantiles, side="right")
    return labels
