"""Wide residual networks (Zagoruyko and Komodakis, 2016). No library ships them.

`wrn-DEPTH-WIDTH` is the paper's. `wrn_DEPTH_WIDTH` and `wrn_var_37_2` are USB's, and load its weights.
"""

import re
from collections import OrderedDict
from pathlib import Path
from typing import Any, NamedTuple

from torch import Tensor, nn

from vlssl.data.views import Preprocess
from vlssl.models.encoders.base import WEIGHTS, Encoder
from vlssl.models.encoders.request import Request, fill, read_weights
from vlssl.runtime.errors import VlsslError

SLOPE = 0.1  # FixMatch's leaky ReLU
STEM_WIDTH = 16
NORM_EPS = 1e-5
USB_LAST_NORM_EPS = 1e-3
# USB's names for the layers, and ours.
_USB_BLOCK = re.compile(r"block(\d)\.layer\.(\d+)\.(.*)")
_USB_BLOCK_PARTS = {
    "bn1": "before.0",
    "conv1": "branch.0",
    "bn2": "branch.1.0",
    "conv2": "branch.2",
    "convShortcut": "shortcut",
}
_USB_OUTER_PARTS = {"conv1": "stem", "bn1": "top.0.0"}


class Shape(NamedTuple):
    depth: int  # as if there were three stages
    width: int  # the factor on each stage's channels
    usb: bool
    strides: tuple[int, ...] = (1, 2, 2)  # one for each stage


def shape_of(name: str) -> Shape | None:
    """What an encoder's name says of its wide ResNet, or None if it names none."""
    if name == "wrn_var_37_2":  # for 96 px: WRN-28-2 with a fourth stage, and a stride in the first
        return Shape(28, 2, usb=True, strides=(2, 2, 2, 2))
    match = re.fullmatch(r"wrn([-_])([0-9]{1,99})\1([0-9]{1,99})", name)
    return Shape(int(match[2]), int(match[3]), usb=match[1] == "_") if match else None


def _activation(width: int, eps: float = NORM_EPS) -> nn.Module:
    return nn.Sequential(nn.BatchNorm2d(width, eps), nn.LeakyReLU(SLOPE))


def _convolution(
    shape: Shape, inputs: int, outputs: int, side: int, stride: int = 1, bias: bool = False
) -> nn.Conv2d:
    layer = nn.Conv2d(inputs, outputs, side, stride, padding=side // 2, bias=bias)
    nn.init.kaiming_normal_(layer.weight, 0 if shape.usb else SLOPE, mode="fan_out")
    return layer


class Block(nn.Module):
    """A residual block that normalises and activates before it convolves, unless `activates` is off."""

    def __init__(self, shape: Shape, inputs: int, outputs: int, stride: int, activates: bool = True) -> None:
        super().__init__()
        self.before = _activation(inputs) if activates else nn.Identity()
        self.branch = nn.Sequential(
            _convolution(shape, inputs, outputs, 3, stride),
            _activation(outputs),
            _convolution(shape, outputs, outputs, 3),
        )
        self.shortcut = _convolution(shape, inputs, outputs, 1, stride) if inputs != outputs else None

    def forward(self, x: Tensor) -> Tensor:
        active = self.before(x)
        return self.branch(active) + (x if self.shortcut is None else self.shortcut(active))


class WideResNet(Encoder):
    library = "wide_resnet"

    def __init__(self, name: str, preprocess: Preprocess) -> None:
        shape = shape_of(name)
        if not shape or shape.depth < 10 or (shape.depth - 4) % 6 or shape.width < 1:
            raise VlsslError(
                f"encoder.name {name}: the depth must be 10, 16, 22, 28 and so on, as in wrn-28-8."
            )
        blocks_a_stage = (shape.depth - 4) // 6
        stages = []
        inputs = STEM_WIDTH
        for stage, stride in enumerate(shape.strides):
            outputs = STEM_WIDTH * shape.width * 2**stage
            # USB's enters every stage but the first without normalising or activating.
            first = Block(shape, inputs, outputs, stride, activates=stage == 0 or not shape.usb)
            others = [Block(shape, outputs, outputs, 1) for _ in range(blocks_a_stage - 1)]
            stages.append(nn.Sequential(first, *others))
            inputs = outputs
        last_norm = _activation(inputs, USB_LAST_NORM_EPS if shape.usb else NORM_EPS)
        parts = OrderedDict(
            stem=_convolution(shape, 3, STEM_WIDTH, 3, bias=shape.usb),
            stages=nn.Sequential(*stages),
            top=nn.Sequential(last_norm, nn.AdaptiveAvgPool2d(1), nn.Flatten()),
        )
        super().__init__(name, nn.Sequential(parts), preprocess)

    def stages(self) -> list[nn.Module]:
        return list(self.net.get_submodule("stages").children())


def initialise_head(head: nn.Linear, encoder_name: str) -> None:
    """USB's wide ResNets start their classifier from Xavier's normal. Any other keeps PyTorch's start."""
    if (shape := shape_of(encoder_name)) and shape.usb:
        nn.init.xavier_normal_(head.weight)
        nn.init.zeros_(head.bias)


def _our_name(key: str) -> str:
    """Our name for one of USB's tensors. Any other name stays as it is."""
    key = key.replace("backbone.", "")  # where USB's methods with heads of their own keep the network
    if block := _USB_BLOCK.fullmatch(key):
        part, _, tensor = block[3].partition(".")
        return f"stages.{int(block[1]) - 1}.{block[2]}.{_USB_BLOCK_PARTS.get(part, part)}.{tensor}"
    part, dot, tensor = key.partition(".")
    return f"{_USB_OUTER_PARTS.get(part, part)}{dot}{tensor}"


def load(request: Request) -> Encoder:
    size = request.image_size or 32
    encoder = WideResNet(request.name, Preprocess(size, size, (0.5,) * 3, (0.25,) * 3, "bilinear"))
    if file := request.weights_file:
        state = read_weights(file)
        if (shape := shape_of(request.name)) and shape.usb:
            state = {_our_name(key): tensor for key, tensor in state.items()}
        fill(encoder.net, state, file)
    return encoder


def restore(name: str, stored: dict[str, Any], preprocess: Preprocess, folder: Path) -> Encoder:
    encoder = WideResNet(name, preprocess)
    fill(encoder.net, read_weights(folder / WEIGHTS), folder / WEIGHTS)
    return encoder
