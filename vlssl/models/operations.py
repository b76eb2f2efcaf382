"""How much arithmetic a network does. Unlike a timing, the count is the same in every run and process."""

from collections.abc import Callable

import torch
from torch import Tensor


def count_operations(network: Callable[..., Tensor], *pixels: Tensor) -> int:
    """The floating-point operations of one forward pass in float32."""
    from torch.utils.flop_counter import FlopCounterMode  # which imports Triton, and a probe needs neither

    with torch.enable_grad(), FlopCounterMode(display=False) as counter:  # it cannot count oneDNN's products
        network(*pixels)
    return counter.get_total_flops()
