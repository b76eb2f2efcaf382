"""The labels alone, under the weak and the strong augmentation.

It is the control that separates what a method gains from unlabelled images from what it gains from
RandAugment and Cutout.
"""

import torch.nn.functional as F
from torch import Tensor

from vlssl.methods import Step, Targets, Use, View
from vlssl.methods.supervised import Supervised


class SupervisedStrong(Supervised):
    """L = L_s + the cross-entropy of the labelled images' strong views."""

    replayable = True
    views = {"strong": View(Use.ALL, strong=True, labelled=True)}

    def further_losses(self, step: Step, targets: Targets) -> dict[str, Tensor]:
        return {"labelled_strong": F.cross_entropy(step.seen["strong"].logits, step.labels)}
