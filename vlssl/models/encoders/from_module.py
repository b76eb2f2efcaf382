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


def _has_convolution(module: nn.Module) -> bool:
    return any(isinstance(part, nn.Conv2d) for part in module.modules())


class UserEncoder(Encoder):
    library = LIBRARY

    def __init__(self, name: str, given: Any, preprocess: Preprocess) -> None:
        """`given` is a module, which is copied, or a class or function that makes one."""
        try:
            net = given if isinstance(given, nn.Module) else given()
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
        made = self.net(pixels)
        if not isinstance(made, Tensor) or made.ndim not in (2, 3, 4) or len(made) > len(pixels) == 1:
            what = (
                f"the shape {tuple(made.shape)}" if isinstance(made, Tensor) else f"a {type(made).__name__}"
            )
            raise VlsslError(
                f"{self.name} gave {what}. Its forward must return a tensor of images × features."
            )
        return made if made.ndim == 2 else made.mean(1 if made.ndim == 3 else (2, 3))

    def stages(self) -> list[nn.Module]:
        """The children that convolve, looked for inside any that is the only one."""
        found = [self.net]
        while len(found) == 1 and (inner := [*filter(_has_convolution, found[0].children())]):
            found = inner
        return [*filter(_has_convolution, found)]

    def _transformer_stacks(self) -> list[nn.Module]:
        return super()._transformer_stacks() if _has_convolution(self.net) else []

    def architecture(self) -> dict[str, Any]:
        return {"name": self.name}  # which holds a hash of the code


def load(request: Request) -> Encoder:
    size, (mean, std) = request.image_size or 224, (tuple(request.options[key]) for key in ("mean", "std"))
    encoder = UserEncoder(request.name, request.module, Preprocess(size, size, mean, std, "bilinear"))
    if request.weights_file:
        fill(encoder.net, read_weights(request.weights_file), request.weights_file)
    return encoder


def restore(name: str, preprocess: Preprocess, folder: Path, module: Any) -> Encoder:
    """Load the weights in `folder` into a copy of `module`, which is None if the caller gave none."""
    if module is None:
        raise VlsslError(
            f"The model in {folder.parent} has its author's own network, {title_of(name)}, "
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
