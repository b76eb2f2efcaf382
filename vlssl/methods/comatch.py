"""CoMatch (Li et al., 2021): embeddings smooth the pseudo-labels, whose graph then trains the embeddings."""

import torch
import torch.nn.functional as F
from torch import Tensor

from vlssl.methods import (
    Alignment,
    Count,
    Method,
    Positive,
    Probability,
    Projection,
    Queue,
    Setup,
    Step,
    Targets,
    Use,
    View,
    Weight,
    confident,
)


class CoMatch(Method):
    """Memory-smoothed pseudo-labels, and graph-based contrastive learning between two strong views.

    Args:
        threshold: The confidence from which a pseudo-label counts.
        graph_threshold: The similarity of two pseudo-labels from which their images are linked.
        graph_weight: Multiplies the contrastive loss.
        temperature: Divides the similarities of embeddings.
        smoothing: The neighbours' share of a pseudo-label, 1 − α in the paper.
        projection: The width of the embeddings.
        projection_heads: How many heads are averaged, as in EPASS.
        queue_batches: The length of the memory bank, in batches.
        align_batches: How many batches distribution alignment averages over.
        warmup: The share of the run before smoothing begins.
    """

    views = {
        "weak": View(Use.TEACHER),
        "strong": View(Use.ALL, strong=True),
        "second_strong": View(Use.ALL, strong=True),
    }

    def __init__(
        self,
        setup: Setup,
        *,
        threshold: Probability = 0.95,
        graph_threshold: Probability = 0.8,
        graph_weight: Weight = 1.0,
        temperature: Positive = 0.2,
        smoothing: Probability = 0.1,
        projection: Count = 64,
        projection_heads: Count = 1,
        queue_batches: Count = 32,
        align_batches: Count = 32,
        warmup: Probability = 0.0,
    ) -> None:
        super().__init__(setup)
        self.threshold = threshold
        self.graph_threshold = graph_threshold
        self.graph_weight = graph_weight
        self.temperature = temperature
        self.smoothing = smoothing
        self.start = max(warmup * setup.steps, queue_batches + 1)  # smoothing needs a full queue
        self.project = Projection(setup.width, projection, heads=projection_heads)
        self.align = Alignment(setup.classes, align_batches)
        length = queue_batches * (setup.batch_size + setup.labelled_batch_size)
        self.embeddings = Queue(length, projection)
        self.probs = Queue(length, setup.classes)

    def choose_targets(self, probs: Tensor, step: Step) -> Targets:
        """q = α · p + (1 − α) · softmax(e · Eᵀ / T) · P, where p (images, classes) is aligned.

        e (images, projection) embeds the weak views. E and P are the queues of embeddings and probabilities.
        """
        probs = self.align(probs)
        weak = self.project(step.seen["weak"].features)
        step.notes["comatch"] = probs, weak
        if step.number >= self.start:
            nearness = (weak @ self.embeddings.rows.T / self.temperature).softmax(1)
            probs = probs.lerp(nearness @ self.probs.rows, self.smoothing)
        return confident(probs, self.threshold, soft=probs)

    def further_losses(self, step: Step, targets: Targets) -> dict[str, Tensor]:
        """CE(e₁ · e₂ᵀ / T, W) between the two strong views' embeddings (images, projection).

        W (images, images) is q · qᵀ, with a diagonal of 1, cut at `graph_threshold` and normalised by row.
        """
        assert targets.soft is not None
        probs, weak = step.notes["comatch"]
        self.embeddings.push(torch.cat([weak, self.project(step.seen["labelled"].features)]))
        self.probs.push(torch.cat([probs, F.one_hot(step.labels, self.setup.classes)]))
        graph = (targets.soft @ targets.soft.T).fill_diagonal_(1)
        graph = F.normalize(graph * (graph >= self.graph_threshold), p=1, dim=1)
        first, second = (self.project(step.seen[name].features) for name in ("strong", "second_strong"))
        return {"graph": self.graph_weight * F.cross_entropy(first @ second.T / self.temperature, graph)}
