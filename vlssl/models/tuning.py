"""Which parts of an encoder learn, and how: all, LoRA, the last blocks or none."""

from functools import partial

import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

from vlssl.models.encoders.base import Encoder
from vlssl.models.encoders.drop_path import hide_drop_rates
from vlssl.runtime.errors import VlsslError


def depths(encoder: Encoder) -> dict[nn.Parameter, int]:
    """Each parameter's depth: 0 before the n blocks, 1 to n within them, and n + 1 after them.

    A parameter between two blocks, as in a downsampling layer, has the depth of the block before it.
    """
    blocks = encoder.blocks()
    depth_in_block: dict[nn.Parameter, int] = {}
    for depth, block in enumerate(blocks, start=1):
        depth_in_block |= dict.fromkeys(block.parameters(), depth)

    depth_of = {}
    last_block = 0
    for name, parameter in encoder.net.named_parameters():
        if parameter in depth_in_block:
            last_block = depth_in_block[parameter]
            depth_of[parameter] = last_block
        elif last_block == len(blocks) or name == "proj":  # PyTorch lists open_clip's projection first
            depth_of[parameter] = len(blocks) + 1
        else:
            depth_of[parameter] = last_block
    return depth_of


def tune_last_blocks(encoder: Encoder, count: int) -> None:
    """Freeze all of the encoder but its last `count` blocks and what follows them."""
    available = len(encoder.blocks())
    if count > available:
        raise VlsslError(f"encoder.blocks is {count}, but {encoder.name} has {available}. Lower it.")
    for parameter, depth in depths(encoder).items():
        parameter.requires_grad_(depth > available - count)


def add_lora(encoder: Encoder, rank: int) -> None:
    """Freeze the encoder, and add low-rank adapters, as in LoRA (Hu et al., 2022).

    Each linear layer and ungrouped convolution of the blocks then has the weight W + B · A. Only
    A (rank, inputs) and B (outputs, rank) learn, and B starts at 0. The paper's α is set to the rank, so the
    product is not scaled.
    """
    from peft import LoraConfig, inject_adapter_in_model

    layers = {
        layer
        for block in encoder.blocks()
        for layer in block.modules()
        if type(layer) is nn.Linear or (type(layer) is nn.Conv2d and layer.groups == 1)
    }
    names = [name for name, layer in encoder.net.named_modules() if layer in layers]
    if not names:
        raise VlsslError(f"{encoder.name} has no layer that LoRA can adapt. Set encoder.tune=full.")
    inject_adapter_in_model(LoraConfig(r=rank, lora_alpha=rank, target_modules=names), encoder.net)


def merge_lora(encoder: Encoder) -> None:
    """Fold the adapters into the weights, which leaves the library's own architecture."""
    for name, layer in list(encoder.net.named_modules()):
        if hasattr(layer, "lora_A"):
            layer.merge()  # type: ignore[operator]
            encoder.net.set_submodule(name, layer.get_submodule("base_layer"))
    vars(encoder.net).pop("peft_config", None)


def freeze_unused(encoder: Encoder) -> None:
    """Freeze what the features do not depend on, such as a mask token: DDP would wait for its gradient."""
    learning = [parameter for parameter in encoder.parameters() if parameter.requires_grad]
    if learning:
        gradients = torch.autograd.grad(encoder(encoder.blank()).sum(), learning, allow_unused=True)
        for parameter, gradient in zip(learning, gradients, strict=True):
            parameter.requires_grad_(gradient is not None)


def checkpoint_blocks(encoder: Encoder) -> None:
    """Recompute each block in the backward pass, to save memory."""
    if not encoder.is_vit:  # a second pass would update BatchNorm twice
        raise VlsslError(
            f"train.gradient_checkpointing needs a ViT, and {encoder.name} is not one. Turn it off."
        )
    for block in encoder.blocks():
        block.forward = partial(checkpoint, block.forward, use_reentrant=False)


def compile_blocks(encoder: Encoder, fixed_shapes: bool = False) -> None:
    """Compile block by block, so that equal blocks share one graph and the token edits stay outside it."""
    import torch._functorch.config

    # Scoring tokens runs backward through a graph that is kept, for which PyTorch requires this setting.
    # It is read whenever a block is compiled or run backward, so it cannot be put back here.
    torch._functorch.config.donated_buffer = False
    hide_drop_rates(encoder)
    for block in encoder.blocks():
        block.compile(dynamic=False if fixed_shapes else None)
