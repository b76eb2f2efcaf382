"""ABC (Lee et al., 2021): a second head, which predicts, learns from batches thinned to even classes."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from vlssl.methods import Method, OnTop, Probability, Setup, Step, Targets, Use, View, Weight, confident


class ABC(OnTop):
    """The auxiliary balanced classifier. An image of class c counts with probability min(n) / n_c.

    Args:
        abc_threshold: The confidence from which the second head trusts its pseudo-label.
        abc_weight: Multiplies both of its losses.
    """

    views = {
        "labelled": View(Use.ALL, labelled=True),
        "weak": View(Use.TEACHER),
        "strong": View(Use.ALL, strong=True),
    }
    counts: Tensor

    def __init__(
        self, setup: Setup, base: Method, *, abc_threshold: Probability = 0.95, abc_weight: Weight = 1.0
    ) -> None:
        super().__init__(setup, base)
        self.threshold = abc_threshold
        self.weight = abc_weight
        self.head = setup.new_head()
        self.register_buffer("counts", setup.class_counts())

    def _thinned(self, features: Tensor, labels: Tensor, chances: Tensor, weights: Tensor | int) -> Tensor:
        """The second head's loss, in which an image of class c is kept with probability chances[c]."""
        kept = weights * torch.bernoulli(chances[labels])
        return self.weight * (kept * F.cross_entropy(self.head(features), labels, reduction="none")).mean()

    def further_losses(self, step: Step, targets: Targets) -> dict[str, Tensor]:
        """The base method's terms, and the second head's balanced losses on labels and on its guesses."""
        labelled, weak, strong = (step.seen[name].features for name in ("labelled", "weak", "strong"))
        guessed = confident(self.head(weak).detach().softmax(1), self.threshold)
        chances = self.counts.min() / self.counts.to(weak)
        eased = 1 - step.number / self.setup.steps * (1 - chances)  # early pseudo-labels are too few to thin
        return super().further_losses(step, targets) | {
            "balanced_labelled": self._thinned(labelled, step.labels, chances, 1),
            "balanced_unlabelled": self._thinned(strong, guessed.labels, eased, guessed.weights),
        }

    def predicting_head(self) -> nn.Linear:
        return self.head
