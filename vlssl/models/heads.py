"""From pooled features to logits."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from vlssl.models.regression import logistic_regression

COSINE_SCALE = 100.0  # CLIP's; at lower scales no image reaches a confidence threshold
CHUNK_ROWS = 2048  # of features that go through a head at once, which bounds the memory
CHUNK_VALUES = 1 << 20  # likewise, for the far wider rows that hold patches
WIDE_ROW = 1 << 14  # values, from which on a row counts as such


class LinearHead(nn.Linear):
    """A linear classifier. With `cosine` it compares directions, as an image-text model does."""

    def __init__(self, width: int, classes: int, cosine: bool = False) -> None:
        super().__init__(width, classes)
        self.cosine = cosine

    def config(self) -> dict[str, Any]:
        return {"width": self.in_features, "classes": self.out_features, "cosine": self.cosine}

    def forward(self, features: Tensor) -> Tensor:
        if not self.cosine:
            return super().forward(features)
        return COSINE_SCALE * F.normalize(features, dim=1) @ F.normalize(self.weight, dim=1).T + self.bias


class Adapter(nn.Module):
    """A residual MLP over frozen features. It starts as the identity."""

    def __init__(self, width: int, hidden: int) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(width)
        self.expand = nn.Linear(width, hidden)
        self.reduce = nn.Linear(hidden, width)
        nn.init.zeros_(self.reduce.weight)
        nn.init.zeros_(self.reduce.bias)

    def config(self) -> dict[str, int]:
        return {"width": self.expand.in_features, "hidden": self.expand.out_features}

    def forward(self, features: Tensor) -> Tensor:
        return features + self.reduce(F.gelu(self.expand(self.norm(features))))


def head_from_texts(texts: Tensor) -> LinearHead:
    """The zero-shot classifier of an image-text model, from its embeddings (classes, width) of the names."""
    head = LinearHead(texts.shape[1], len(texts), cosine=True)
    head.load_state_dict({"weight": F.normalize(texts, dim=1), "bias": torch.zeros(len(texts))})
    return head


def standardised(features: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """`features` (images, width) centred and at mean length 1, with that centre and length, in float64."""
    features = features.cpu().double()
    centre = features.mean(0)
    length = (features - centre).norm(dim=1).mean().clamp_min(1e-6)
    return (features - centre) / length, centre, length


def fitted_head(
    features: Tensor, targets: Tensor, penalty: float = 0.01, offset: Tensor | None = None
) -> LinearHead:
    """Logistic regression from `features` (images, width) to class probabilities (images, classes).

    It is solved on centred features of mean length 1, so that one `penalty` suits every encoder. `offset`
    (images, classes) holds any fixed logits to which the head's will be added.
    """
    points, centre, length = standardised(features)
    inputs = F.pad(points, (0, 1), value=1).numpy()
    fixed = 0 if offset is None else offset.cpu().double().numpy()
    solved = logistic_regression(
        inputs, targets.cpu().double().numpy(), fixed, 1 / penalty, maxiter=200, ftol=1e-12, maxcor=50
    )
    weight, bias = torch.from_numpy(solved[:-1].T) / length, torch.from_numpy(solved[-1])
    head = LinearHead(len(centre), len(bias))
    head.load_state_dict({"weight": weight, "bias": bias - weight @ centre})
    return head


@torch.no_grad()
def apply_to_features(
    function: Callable[[Tensor], Tensor], features: Sequence[Any], device: torch.device | str = "cpu"
) -> np.ndarray:
    """Run `function`, such as a head on `device`, over each encoder's features (images, width) in chunks."""
    width = sum(array.shape[1] for array in features)
    size = CHUNK_ROWS if width < WIDE_ROW else max(1, CHUNK_VALUES // width)

    def of_chunk(start: int) -> np.ndarray:
        chunk = np.hstack([array[start : start + size] for array in features])
        return function(torch.from_numpy(chunk).to(device)).cpu().numpy()

    first = of_chunk(0)
    # One array for all: small results that outlive each chunk's large tensors would fragment the heap.
    results = np.empty((len(features[0]), *first.shape[1:]), first.dtype)
    results[:size] = first
    for start in range(size, len(results), size):
        results[start : start + size] = of_chunk(start)
    return results
