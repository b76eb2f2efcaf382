"""Seeded weights under the names of USB's wide ResNets. RandomState gives the same numbers in every NumPy."""

import numpy as np
import torch

BLOCKS_A_STAGE = 4
STAGE_WIDTHS = {"wrn_28_2": (32, 64, 128), "wrn_28_8": (128, 256, 512), "wrn_var_37_2": (32, 64, 128, 256)}


def wrn_weights(name):
    rng, state = np.random.RandomState(0), {}

    def convolution(layer, inputs, outputs, side):
        state[f"{layer}.weight"] = rng.uniform(-2, 2, (outputs, inputs, side, side)) / (side * inputs**0.5)

    def norm(layer, width):
        for tensor in ("weight", "running_var"):
            state[f"{layer}.{tensor}"] = rng.uniform(0.5, 1.5, width)
        for tensor in ("bias", "running_mean"):
            state[f"{layer}.{tensor}"] = rng.uniform(-0.3, 0.3, width)
        state[f"{layer}.num_batches_tracked"] = 0

    inputs = 16
    convolution("conv1", 3, inputs, 3)
    state["conv1.bias"] = rng.uniform(-1, 1, inputs)
    for stage, outputs in enumerate(STAGE_WIDTHS[name], 1):
        for block in (f"block{stage}.layer.{number}" for number in range(BLOCKS_A_STAGE)):
            norm(f"{block}.bn1", inputs)
            convolution(f"{block}.conv1", inputs, outputs, 3)
            norm(f"{block}.bn2", outputs)
            convolution(f"{block}.conv2", outputs, outputs, 3)
            if inputs != outputs:
                convolution(f"{block}.convShortcut", inputs, outputs, 1)
            inputs = outputs
    norm("bn1", inputs)
    return {key: torch.tensor(value, dtype=torch.float32) for key, value in state.items()}


def pixels(size):
    return torch.tensor(np.random.RandomState(1).uniform(0, 255, (2, 3, size, size)), dtype=torch.float32)
