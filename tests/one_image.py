"""A method that leaves a different process without a selected image at each step, whatever the weights."""

import torch

from vlssl.methods import Targets
from vlssl.methods.fixmatch import FixMatch


class OneImage(FixMatch):
    def select(self, probs, index, step):
        return Targets(probs.argmax(1), (torch.arange(len(probs)) == step % len(probs)).to(probs))
