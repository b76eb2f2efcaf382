"""A user's own `nn.Module`. Only its weights are stored, so whoever opens the model brings its code."""

from copy import deepcopy
from pathlib import Path
from typing import Any

from safetensors.torch import load_model
from torch import Tensor, nn

from vlssl.data.views import Preprocess
from vlssl.models.encoders.base import WEIGHTS, Encoder
from vlssl.models.encoders.request import Request, fill, read_weights
from vlssl.runtime.errors import VlsslError
from vlssl.runtime.user_objects import title_of

LIBRARY = "python"
DEFAULT_IMAGE_SIZE = 224


def _has_convolution(module: nn.Module) -> bool:
    return any(isinstance(part, nn.Conv2d) for part in module.modules())


class UserEncoder(Encoder):
    """A user's `nn.Module`, which maps (images, 3, size, size) to (images, width)."""

    library = LIBRARY

    def __init__(self, name: str, module: Any, preprocess: Preprocess) -> None:
        """`module` is a module, which is copied, or a class or function that makes one."""
        try:
            net = module if isinstance(module, nn.Module) else module()
        except TypeError as error:
            raise VlsslError(
                f"The encoder must be an nn.Module, or make one when called with no arguments: {error}."
            ) from error
        if not isinstance(net, nn.Module):
            raise VlsslError(f"The encoder must make an nn.Module, and it made a {type(net).__name__}.")
        try:
            super().__init__(name, deepcopy(net).cpu().float(), preprocess)
        except (RuntimeError, AssertionError, TypeError, ValueError) as error:
            raise VlsslError(
                f"{type(net).__name__} cannot take a batch of 1 × 3 × {preprocess.size} × {preprocess.size}: "
                f"{str(error).rstrip('.')}. Check its forward, and encoder.image_size."
            ) from error

    def pool(self, pixels: Tensor) -> Tensor:
        """The module may return features, tokens or a feature map. The last two are averaged."""
        output = self.net(pixels)
        if not isinstance(output, Tensor):
            raise self._wrong_output(f"a {type(output).__name__}")
        lacks_batch_axis = len(pixels) == 1 and output.ndim > 0 and len(output) > 1
        if output.ndim not in (2, 3, 4) or lacks_batch_axis:
            raise self._wrong_output(f"the shape {tuple(output.shape)}")
        if output.ndim == 4:  # (images, features, rows, columns)
            return output.mean((2, 3))
        if output.ndim == 3:  # (images, tokens, features)
            return output.mean(1)
        return output

    def _wrong_output(self, found: str) -> VlsslError:
        return VlsslError(f"{self.name} gave {found}. Its forward must return a tensor of images × features.")

    def stages(self) -> list[nn.Module]:
        """The children that hold a convolution. If only one does, its children are looked at instead."""
        stages = [self.net] if _has_convolution(self.net) else []
        while len(stages) == 1:
            children = [child for child in stages[0].children() if _has_convolution(child)]
            if not children:
                break
            stages = children
        return stages

    def _transformer_stacks(self) -> list[nn.Module]:
        """A transformer without a convolution has no patch embedding to take tokens from, so it is no ViT."""
        return super()._transformer_stacks() if _has_convolution(self.net) else []

    def architecture(self) -> dict[str, Any]:
        return {"name": self.name}  # which holds a hash of the code


def load(request: Request) -> Encoder:
    size = request.image_size or DEFAULT_IMAGE_SIZE
    mean = tuple(request.options["mean"])
    std = tuple(request.options["std"])
    encoder = UserEncoder(request.name, request.module, Preprocess(size, size, mean, std, "bilinear"))
    if request.weights_file:
        fill(encoder.net, read_weights(request.weights_file), request.weights_file)
    return encoder


def restore(name: str, preprocess: Preprocess, folder: Path, module: Any) -> Encoder:
    """Load the weights in `folder` into a copy of `module`, which is None if the caller gave none."""
    if module is None:
        raise VlsslError(
            f"The model in {folder.parent} was trained on a custom network, {title_of(name)}, "
            "whose code is not stored. Open it in Python, with vlssl.load(FOLDER, encoder=THE_MODULE)."
        )
    encoder = UserEncoder(name, module, preprocess)
    try:
        load_model(encoder.net, folder / WEIGHTS)
    except RuntimeError as error:
        raise VlsslError(
            f"The weights in {folder} do not fit this module. Give the one that was trained. "
            f"{' '.join(str(error).split())[:300]}"
        ) from error
    return encoder
