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

LEAKY_SLOPE = 0.1  # of the leaky ReLU, as in FixMatch
STEM_WIDTH = 16
NORM_EPS = 1e-5
USB_LAST_NORM_EPS = 1e-3
DEFAULT_IMAGE_SIZE = 32
_PIXEL_MEAN = (0.5, 0.5, 0.5)
_PIXEL_STD = (0.25, 0.25, 0.25)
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
    usb: bool  # whether it is USB's variant
    strides: tuple[int, ...] = (1, 2, 2)  # one for each stage


def shape_of(name: str) -> Shape | None:
    """What an encoder's name says of its wide ResNet, or None if it names none."""
    if name == "wrn_var_37_2":  # for 96 px: WRN-28-2 with a fourth stage, and a stride in the first
        return Shape(28, 2, usb=True, strides=(2, 2, 2, 2))
    match = re.fullmatch(r"wrn([-_])([0-9]{1,99})\1([0-9]{1,99})", name)
    if not match:
        return None
    separator, depth, width = match.groups()
    return Shape(int(depth), int(width), usb=separator == "_")


def _norm_and_activation(width: int, eps: float = NORM_EPS) -> nn.Module:
    return nn.Sequential(nn.BatchNorm2d(width, eps), nn.LeakyReLU(LEAKY_SLOPE))


def _convolution(
    shape: Shape, inputs: int, outputs: int, side: int, stride: int = 1, bias: bool = False
) -> nn.Conv2d:
    layer = nn.Conv2d(inputs, outputs, side, stride, padding=side // 2, bias=bias)
    nn.init.kaiming_normal_(layer.weight, 0 if shape.usb else LEAKY_SLOPE, mode="fan_out")
    return layer


class Block(nn.Module):
    """A residual block that normalises and activates before it convolves, unless `activates` is off."""

    def __init__(self, shape: Shape, inputs: int, outputs: int, stride: int, activates: bool = True) -> None:
        super().__init__()
        self.before = _norm_and_activation(inputs) if activates else nn.Identity()
        self.branch = nn.Sequential(
            _convolution(shape, inputs, outputs, 3, stride),
            _norm_and_activation(outputs),
            _convolution(shape, outputs, outputs, 3),
        )
        self.shortcut = _convolution(shape, inputs, outputs, 1, stride) if inputs != outputs else None

    def forward(self, x: Tensor) -> Tensor:
        activated = self.before(x)
        return self.branch(activated) + (x if self.shortcut is None else self.shortcut(activated))


class WideResNet(Encoder):
    """A wide ResNet (Zagoruyko and Komodakis, 2016), the usual network of semi-supervised benchmarks."""

    library = "wide_resnet"

    def __init__(self, name: str, preprocess: Preprocess) -> None:
        shape = shape_of(name)
        if not shape or shape.depth < 10 or (shape.depth - 4) % 6 or shape.width < 1:
            raise VlsslError(
                f"encoder.name {name}: the depth must be 10, 16, 22, 28 and so on, as in wrn-28-8."
            )
        blocks_per_stage = (shape.depth - 4) // 6  # three stages, and two convolutions in a block
        stages = []
        inputs = STEM_WIDTH
        for stage, stride in enumerate(shape.strides):
            outputs = STEM_WIDTH * shape.width * 2**stage
            # USB's enters every stage but the first without normalising or activating.
            first = Block(shape, inputs, outputs, stride, activates=stage == 0 or not shape.usb)
            others = [Block(shape, outputs, outputs, 1) for _ in range(blocks_per_stage - 1)]
            stages.append(nn.Sequential(first, *others))
            inputs = outputs
        last_norm = _norm_and_activation(inputs, USB_LAST_NORM_EPS if shape.usb else NORM_EPS)
        parts = OrderedDict(
            stem=_convolution(shape, 3, STEM_WIDTH, 3, bias=shape.usb),
            stages=nn.Sequential(*stages),
            top=nn.Sequential(last_norm, nn.AdaptiveAvgPool2d(1), nn.Flatten()),
        )
        super().__init__(name, nn.Sequential(parts), preprocess)

    def stages(self) -> list[nn.Module]:
        return list(self.net.get_submodule("stages").children())


def _is_usb_variant(name: str) -> bool:
    shape = shape_of(name)
    return shape is not None and shape.usb


def initialise_head(head: nn.Linear, encoder_name: str) -> None:
    """USB's wide ResNets start their classifier from Xavier's normal. Any other keeps PyTorch's start."""
    if _is_usb_variant(encoder_name):
        nn.init.xavier_normal_(head.weight)
        nn.init.zeros_(head.bias)


def _our_name(key: str) -> str:
    """Our name for one of USB's tensors. Any other name stays as it is."""
    key = key.replace("backbone.", "")  # where USB's methods with heads of their own keep the network
    match = _USB_BLOCK.fullmatch(key)
    if match:
        stage, block, rest = match.groups()
        part, _, tensor = rest.partition(".")
        return f"stages.{int(stage) - 1}.{block}.{_USB_BLOCK_PARTS.get(part, part)}.{tensor}"
    part, dot, tensor = key.partition(".")
    return f"{_USB_OUTER_PARTS.get(part, part)}{dot}{tensor}"


def load(request: Request) -> Encoder:
    size = request.image_size or DEFAULT_IMAGE_SIZE
    encoder = WideResNet(request.name, Preprocess(size, size, _PIXEL_MEAN, _PIXEL_STD, "bilinear"))
    file = request.weights_file
    if file:
        state = read_weights(file)
        if _is_usb_variant(request.name):
            state = {_our_name(key): tensor for key, tensor in state.items()}
        fill(encoder.net, state, file)
    return encoder


def restore(name: str, stored: dict[str, Any], preprocess: Preprocess, folder: Path) -> Encoder:
    encoder = WideResNet(name, preprocess)
    fill(encoder.net, read_weights(folder / WEIGHTS), folder / WEIGHTS)
    return encoder
