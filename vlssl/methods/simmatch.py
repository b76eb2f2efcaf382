"""SimMatch (Zheng et al., 2022): two views agree on the class, and on which labelled images are near."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from vlssl.methods import (
    Alignment,
    Count,
    Method,
    Momentum,
    Positive,
    Probability,
    Projection,
    Setup,
    Step,
    Targets,
    Use,
    View,
    Weight,
    confident,
    write_rows,
)


class SimMatch(Method):
    """Semantic and instance similarity, each adjusted by the other, over a bank of the labelled images.

    Args:
        threshold: The confidence from which a pseudo-label counts.
        instance_weight: Multiplies the loss on the similarities to the bank.
        temperature: Divides those similarities.
        smoothing: The bank's share of a pseudo-label, 1 − α in the paper.
        projection: The width of the embeddings.
        projection_heads: How many heads are averaged, as in EPASS.
        bank_momentum: Of each labelled image's embedding in the bank.
        align_batches: How many batches distribution alignment averages over.
        warmup: The share of the run before the bank is used.
    """

    views = {"weak": View(Use.TEACHER), "strong": View(Use.ALL, strong=True)}
    bank: Tensor
    labels: Tensor

    def __init__(
        self,
        setup: Setup,
        *,
        threshold: Probability = 0.95,
        instance_weight: Weight = 1.0,
        temperature: Positive = 0.1,
        smoothing: Probability = 0.1,
        projection: Count = 128,
        projection_heads: Count = 1,
        bank_momentum: Momentum = 0.7,
        align_batches: Count = 32,
        warmup: Probability = 0.005,
    ) -> None:
        super().__init__(setup)
        self.threshold = threshold
        self.instance_weight = instance_weight
        self.temperature = temperature
        self.smoothing = smoothing
        self.bank_momentum = bank_momentum
        # The bank is of no use until every labelled image has been through.
        self.start = max(warmup * setup.steps, math.ceil(len(setup.labels) / setup.labelled_batch_size))
        self.project = Projection(setup.width, projection, heads=projection_heads)
        self.align = Alignment(setup.classes, align_batches)
        self.register_buffer("bank", torch.zeros(len(setup.labels), projection))
        self.register_buffer("labels", torch.tensor(setup.labels))

    def _nearness(self, features: Tensor) -> Tensor:
        """The similarities (images, labelled images) of `features` (images, width) to the bank, as logits."""
        return self.project(features) @ self.bank.clone().T / self.temperature

    def choose_targets(self, probs: Tensor, step: Step) -> Targets:
        """Smooth `probs` (images, classes) by the bank's labels, and note the instance targets."""
        probs = self.align(probs)
        near = self._nearness(step.seen["weak"].features).softmax(1)
        step.notes["simmatch"] = F.normalize(near * probs[:, self.labels], p=1, dim=1, eps=1e-30)
        if step.number >= self.start:
            probs = probs.lerp(near @ F.one_hot(self.labels, self.setup.classes).to(near), self.smoothing)
        return confident(probs, self.threshold, soft=probs)

    def further_losses(self, step: Step, targets: Targets) -> dict[str, Tensor]:
        """Train the strong views' similarities towards the instance targets, and update the bank."""
        instance = F.cross_entropy(self._nearness(step.seen["strong"].features), step.notes["simmatch"])
        places = step.labelled_index
        new = self.project(step.seen["labelled"].features)
        write_rows(self.bank, places, F.normalize(new.lerp(self.bank[places], self.bank_momentum), dim=1))
        return {"instance": self.instance_weight * (step.number >= self.start) * instance}
