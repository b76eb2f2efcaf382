"""The optimiser's groups and the papers' schedule."""

import math
from collections import defaultdict

import torch
from torch import nn

from vlssl.models.encoders import Encoder
from vlssl.models.tuning import depths
from vlssl.objective.loss import Objective
from vlssl.training.recipe.settings import OptimizerSettings
from vlssl.training.soap import Soap

_NO_DECAY = ("pos_embed", "position_embedding", "positional_embedding", "_token", "class_embedding")


def schedule(step: int, steps: int, warmup: int, shape: str = "cosine") -> float:
    """The factor on the learning rate: a linear warm-up, then FixMatch's 7/16 of a cosine, or 1."""
    if step < warmup:
        return step / warmup
    if shape == "constant":
        return 1.0
    return math.cos(7 * math.pi * (step - warmup) / (16 * max(1, steps - warmup)))


def _layer_depths(encoder: Encoder, decay_final_norm: bool) -> dict[nn.Parameter, int]:
    """For each of the encoder's parameters, how many layers lie between it and the head."""
    layers = depths(encoder)
    top = len(encoder.blocks()) + 1
    if decay_final_norm and encoder.is_vit:  # the first norm after the blocks goes with the last block
        for module in encoder.modules():
            is_norm = isinstance(module, nn.LayerNorm | nn.RMSNorm)
            if is_norm and any(layers[parameter] == top for parameter in module.parameters()):
                layers |= dict.fromkeys(module.parameters(), top - 1)
                break
    return {parameter: top - layer for parameter, layer in layers.items()}


def build_optimiser(objective: Objective, settings: OptimizerSettings) -> torch.optim.Optimizer:
    """The optimiser, with layer-wise decay of the rate. Biases, norms and embeddings get no weight decay."""
    layer_depths = _layer_depths(objective.model.encoders[0], settings.decay_final_norm)
    groups: dict[tuple[float, float], list[nn.Parameter]] = defaultdict(list)
    for name, parameter in objective.named_parameters():
        if not parameter.requires_grad:
            continue
        if parameter in layer_depths:
            rate = settings.lr * settings.layer_decay ** layer_depths[parameter]
        else:  # the head, the adapter, the projector and the method's layers
            rate = settings.head_lr or settings.lr
        decays = parameter.ndim > 1 and not any(word in name for word in _NO_DECAY)
        groups[rate, settings.weight_decay if decays else 0.0].append(parameter)
    listed = [
        {"params": parameters, "lr": rate, "initial_lr": rate, "weight_decay": decay}
        for (rate, decay), parameters in groups.items()
    ]
    if settings.name == "sgd":
        return torch.optim.SGD(listed, momentum=settings.momentum, nesterov=settings.momentum > 0)
    if settings.name == "soap":
        return Soap(listed)
    return torch.optim.AdamW(listed, fused=objective.model.device.type in ("cuda", "cpu"))
