"""DeFixMatch (Schmutz et al., 2023): FixMatch, less its own loss on the labelled images, to unbias it."""

import torch.nn.functional as F
from torch import Tensor

from vlssl.methods import Method, Probability, Setup, Step, Targets, Use, View, confident


class DeFixMatch(Method):
    views = {"labelled_strong": View(Use.ALL, strong=True, labelled=True), **Method.views}
    default_weight = 0.5
    reads_weak_view = False

    def __init__(self, setup: Setup, *, threshold: Probability = 0.95) -> None:
        super().__init__(setup)
        self.threshold = threshold

    def select(self, probs: Tensor, index: Tensor, step: int) -> Targets:
        return confident(probs, self.threshold)

    def further_losses(self, step: Step, targets: Targets) -> dict[str, Tensor]:
        weak, strong = step.seen["labelled"].logits, step.seen["labelled_strong"].logits
        guessed = confident(weak.detach().softmax(1), self.threshold)
        return {
            "labelled": (F.cross_entropy(weak, step.labels) + F.cross_entropy(strong, step.labels)) / 2,
            "unlabelled_correction": -self.loss(strong, guessed, step.number),
        }
