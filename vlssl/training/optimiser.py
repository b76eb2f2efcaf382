"""The optimiser's groups and the papers' schedule."""

import math
from collections import defaultdict

import torch
from torch import nn

from vlssl.models.tuning import depths
from vlssl.objective.learner import Learner
from vlssl.training.recipe.settings import OptimizerSettings

_NO_DECAY = ("pos_embed", "position_embedding", "positional_embedding", "_token", "class_embedding")


def schedule(step: int, steps: int, warmup: int, shape: str = "cosine") -> float:
    """The factor on the learning rate: a linear warm-up, then FixMatch's 7/16 of a cosine, or 1."""
    if step < warmup:
        return step / warmup
    if shape == "constant":
        return 1.0
    return math.cos(7 * math.pi * (step - warmup) / (16 * max(1, steps - warmup)))


def build_optimiser(learner: Learner, settings: OptimizerSettings) -> torch.optim.Optimizer:
    encoder = learner.model.encoders[0]
    places, top = depths(encoder), len(encoder.blocks()) + 1
    if settings.decay_final_norm and encoder.is_vit:  # the first norm after the blocks goes with the last one
        norms = [module for module in encoder.modules() if isinstance(module, nn.LayerNorm | nn.RMSNorm)]
        for norm in [norm for norm in norms if any(places[p] == top for p in norm.parameters())][:1]:
            places |= dict.fromkeys(norm.parameters(), top - 1)
    groups: dict[tuple[float, float], list[nn.Parameter]] = defaultdict(list)
    for name, parameter in learner.named_parameters():
        if parameter.requires_grad:
            if parameter in places:
                rate = settings.lr * settings.layer_decay ** (top - places[parameter])
            else:  # the head, the adapter and the projector
                rate = settings.head_lr or settings.lr
            decays = parameter.ndim > 1 and not any(word in name for word in _NO_DECAY)
            groups[rate, settings.weight_decay if decays else 0.0].append(parameter)
    listed = [
        {"params": parameters, "lr": rate, "initial_lr": rate, "weight_decay": decay}
        for (rate, decay), parameters in groups.items()
    ]
    if settings.name == "sgd":
        return torch.optim.SGD(listed, momentum=settings.momentum, nesterov=settings.momentum > 0)
    return torch.optim.AdamW(listed, fused=learner.model.device.type in ("cuda", "cpu"))
