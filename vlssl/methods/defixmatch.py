"""DeFixMatch (Schmutz et al., 2023): FixMatch, less its own loss on the labelled images, to unbias it."""

import torch.nn.functional as F
from torch import Tensor

from vlssl.methods import Count, Method, Probability, Setup, Step, Targets, Use, View, confident


class DeFixMatch(Method):
    """L = the labelled loss on both views + λ_u · (L_u on the pool − L_u on the labelled images).

    Args:
        threshold: FixMatch's τ.
        ease_in: The steps over which the terms on strong views rise from 0.
    """

    views = {"labelled_strong": View(Use.ALL, strong=True, labelled=True), **Method.views}
    default_weight = 0.5
    reads_weak_view = False

    def __init__(self, setup: Setup, *, threshold: Probability = 0.95, ease_in: Count | None = None) -> None:
        super().__init__(setup)
        self.threshold = threshold
        self.ease_in = (ease_in or 0) / setup.steps  # as a share of the run, which may be above 1

    def select(self, probs: Tensor, index: Tensor, step: int) -> Targets:
        return confident(probs, self.threshold)

    def loss(self, logits: Tensor, targets: Targets, step: int) -> Tensor:
        return self.setup.ramp(step, self.ease_in) * super().loss(logits, targets, step)

    def further_losses(self, step: Step, targets: Targets) -> dict[str, Tensor]:
        """The labelled loss on both views, and the negative of FixMatch's L_u on the labelled images."""
        weak, strong = step.seen["labelled"].logits, step.seen["labelled_strong"].logits
        guessed = confident(weak.detach().softmax(1), self.threshold)
        strong_share = self.setup.ramp(step.number, self.ease_in) / 2
        weak_loss = F.cross_entropy(weak, step.labels)
        strong_loss = F.cross_entropy(strong, step.labels)
        return {
            "labelled": weak_loss.lerp(strong_loss, strong_share),
            "unlabelled_correction": -self.loss(strong, guessed, step.number),
        }
