"""What a model is asked for: exactly one class for each image, or any number of classes.

The task is stored with the model. It turns logits into probabilities, and probabilities into an answer.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from torch import Tensor

from vlssl.models.decision import Rules, decide, decide_label_sets


@dataclass(frozen=True)
class SingleLabel:
    """The classes compete in a softmax, and the likeliest is the answer."""

    kind: ClassVar[str] = "single-label"

    def probabilities(self, logits: Tensor) -> Tensor:
        return logits.softmax(1)

    def choose(self, probabilities: np.ndarray) -> np.ndarray:
        """A mask of the chosen classes, in the shape of `probabilities`: (..., classes)."""
        return np.arange(probabilities.shape[-1]) == probabilities.argmax(-1)[..., None]

    def decide(
        self, probabilities: np.ndarray, classes: Sequence[str], rules: Rules = ()
    ) -> tuple[np.ndarray, np.ndarray]:
        """Under a user's thresholds, each image's class index (images,) and a mask of those to review."""
        return decide(probabilities, classes, rules)

    def confidence(self, probabilities: np.ndarray) -> float:
        """The probability that the answer for one image, of shape (classes,), is right."""
        return float(probabilities.max())

    def as_json(self) -> dict[str, Any]:
        return {"kind": self.kind}


@dataclass(frozen=True)
class MultiLabel:
    """Each class has a sigmoid, and is present if its probability reaches its threshold."""

    kind: ClassVar[str] = "multi-label"
    thresholds: tuple[float, ...]

    def probabilities(self, logits: Tensor) -> Tensor:
        return logits.sigmoid()

    def choose(self, probabilities: np.ndarray) -> np.ndarray:
        """A mask of the chosen classes, in the shape of `probabilities`: (..., classes)."""
        return probabilities >= np.array(self.thresholds)

    def decide(
        self, probabilities: np.ndarray, classes: Sequence[str], rules: Rules = ()
    ) -> tuple[np.ndarray, np.ndarray]:
        """Under a user's thresholds, the answers as a mask (images, classes), and the images to review."""
        return decide_label_sets(probabilities, classes, rules, self.thresholds)

    def confidence(self, probabilities: np.ndarray) -> float:
        """The probability that every class of one image is decided rightly, if they are independent."""
        return float(np.where(self.choose(probabilities), probabilities, 1 - probabilities).prod())

    def as_json(self) -> dict[str, Any]:
        return {"kind": self.kind, "thresholds": list(self.thresholds)}


Task = SingleLabel | MultiLabel


def task_from_json(stored: Mapping[str, Any]) -> Task:
    """The inverse of `as_json`."""
    if stored["kind"] == SingleLabel.kind:
        return SingleLabel()
    if stored["kind"] == MultiLabel.kind:
        return MultiLabel(tuple(stored["thresholds"]))
    raise ValueError(f"its task {stored['kind']!r} is unknown")
