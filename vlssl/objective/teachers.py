"""Frozen sources of the weak views' probabilities, in place of the model that is learning."""

from typing import Self

import numpy as np
import torch
from torch import Tensor, nn

from vlssl.data.batches import Batch
from vlssl.data.viewers import Use, View
from vlssl.models.network import Network

NEIGHBOURS = 3


class Teacher(nn.Module):
    """Called on a batch, it gives probabilities for this process's unlabelled images."""

    def views(self) -> dict[str, View]:
        """The renderings of the weak view that it needs in the batch."""
        return {}

    def train(self, mode: bool = True) -> Self:
        return super().train(False)


class ModelTeacher(Teacher):
    """A saved classifier, with its classes in the order of `classes`."""

    order: Tensor

    def __init__(self, model: Network, classes: list[str]) -> None:
        super().__init__()
        self.model = model.requires_grad_(False)
        self.model.temperature = 1.0  # it may come from validation labels, which must not steer training
        self.register_buffer("order", torch.tensor([model.classes.index(name) for name in classes]))

    def views(self) -> dict[str, View]:
        encoders = enumerate(self.model.encoders)
        return {f"teacher_{i}": View(Use.PIXELS, preprocess=encoder.preprocess) for i, encoder in encoders}

    def forward(self, batch: Batch) -> Tensor:
        return self.model(*(batch.views[name] for name in self.views()))[:, self.order].softmax(1)


class TableTeacher(Teacher):
    """One fixed row of probabilities for each pool image."""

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
) -> np.ndarray:
    """`truth` with all but a share `accuracy` made wrong. For studies only: it reads the hidden labels.

    A wrong label is one of the true class's three nearest in the text bank ("near"), one of three fixed at
    random ("fixed"), or any other ("any"). Which images are wrong does not depend on the kind.
    """
    wrong = rng.permutation(len(truth))[: round((1 - accuracy) * len(truth))]
    closeness = rng.random((classes, classes))
    if errors == "near":
        assert bank is not None
        unit = nn.functional.normalize(bank, dim=1)
        closeness = (unit @ unit.T).numpy()
    np.fill_diagonal(closeness, -np.inf)
    options = classes - 1 if errors == "any" else min(NEIGHBOURS, classes - 1)
    labels = truth.copy()
    labels[wrong] = np.argsort(-closeness, axis=1)[truth[wrong], rng.integers(options, size=len(wrong))]
    return labels


def transition_labels(truth: np.ndarray, matrix: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """A share matrix[i, j] of class i gets the label j, to within one image. It reads the hidden labels."""
    labels = truth.copy()
    for true, shares in enumerate(matrix):
        members = rng.permutation(np.flatnonzero(truth == true))
        evenly = (np.arange(len(members)) + rng.random()) / max(1, len(members))
        labels[members] = np.searchsorted(shares.cumsum()[:-1], evenly, side="right")
    return labels
