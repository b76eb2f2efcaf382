"""Image encoders by name or from local files, with one module for each library.

A library's module has `load(request)` for pretrained or random weights, and `restore(...)` for a saved model.
To add a library, write that module, recognise its names in `library_of`, and list it in `_library_module`.
"""

import os
from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from types import ModuleType
from typing import Any

from vlssl.data.views import PatchPreprocess, Preprocess
from vlssl.models.encoders import from_module
from vlssl.models.encoders.base import Encoder
from vlssl.models.encoders.drop_path import set_drop_path
from vlssl.models.encoders.licences import stated_licence
from vlssl.models.encoders.request import Request
from vlssl.models.encoders.wide_resnet import shape_of
from vlssl.runtime.defaults import PATCHES_PREFIX
from vlssl.runtime.errors import VlsslError
from vlssl.runtime.importing import finish_importing_torch
from vlssl.runtime.user_objects import is_object_name

__all__ = ["Encoder", "library_of", "load_encoder", "preprocess_of", "restore_encoder", "store_encoder"]


def library_of(name: str) -> str:
    """The library that builds the encoder `name`, which is an id or a local folder."""
    if is_object_name(name):
        return from_module.LIBRARY
    if name.startswith("details:"):
        return "details"
    if PATCHES_PREFIX.match(name):
        return "patches"
    if name.startswith("open_clip:") or os.path.isfile(Path(name) / "open_clip_config.json"):
        return "open_clip"
    if name.startswith(("timm:", "timm/")) or _is_timm_folder(Path(name)):
        return "timm"
    return "wide_resnet" if shape_of(name) else "transformers"


def _is_timm_folder(folder: Path) -> bool:
    """timm's config.json has the key "architecture", where that of transformers has "architectures"."""
    config = folder / "config.json"
    return os.path.isfile(config) and b'"architecture"' in config.read_bytes()


def _library_module(library: str) -> ModuleType:
    from vlssl.models.encoders import (
        compact,
        details,
        from_open_clip,
        from_timm,
        from_transformers,
        patches,
        wide_resnet,
    )

    finish_importing_torch()
    modules = {
        "compact": compact,
        "details": details,
        "open_clip": from_open_clip,
        "patches": patches,
        "python": from_module,
        "timm": from_timm,
        "transformers": from_transformers,
        "wide_resnet": wide_resnet,
    }
    if library not in modules:
        raise VlsslError(f"This model's encoder needs {library!r}, which vlssl does not know. Upgrade vlssl.")
    return modules[library]


def _normalise_by(encoder: Encoder, mean: Sequence[float], std: Sequence[float]) -> None:
    """Replace the encoder's normalisation. `mean` and `std` are those of pixels from 0 to 1."""
    mean = tuple(map(float, mean))
    std = tuple(map(float, std))
    encoder.preprocess = replace(encoder.preprocess, mean=mean, std=std)
    for buffer, channels in ((encoder.mean, mean), (encoder.std, std)):
        buffer.copy_(255 * buffer.new_tensor(channels).view_as(buffer))


def load_encoder(
    name: str,
    *,
    weights: str = "pretrained",
    image_size: int | None = None,
    drop_path: float = 0.0,
    options: Mapping[str, Any] | None = None,
    mean: Sequence[float] | None = None,
    std: Sequence[float] | None = None,
    module: Any = None,
) -> Encoder:
    """Build an encoder, in evaluation mode.

    Args:
        name: An id on the Hub, in timm or in open_clip, a local folder, or a wide ResNet's name.
        weights: "pretrained", "random", or a file or its web address.
        image_size: The side of its images in pixels. By default it is the model's.
        drop_path: The rate of stochastic depth in the last block.
        options: Arguments for timm's constructor. For a user's module, its `mean` and `std`.
        mean: For each channel of pixels from 0 to 1, in place of the encoder's own normalisation.
        std: Likewise.
        module: The user's module or its factory, if `name` is the name of a Python object.
    """
    request = Request(name, weights, image_size, drop_path, dict(options or {}), module)
    encoder: Encoder = _library_module(library_of(name)).load(request)
    if mean or std:
        _normalise_by(encoder, mean or encoder.preprocess.mean, std or encoder.preprocess.std)
    if weights == "pretrained" and not is_object_name(name):
        encoder.licence = stated_licence(name, encoder)
    if drop_path or not is_object_name(name):  # a user's module keeps its own
        set_drop_path(encoder, drop_path)
    return encoder


def store_encoder(encoder: Encoder, folder: Path) -> dict[str, Any]:
    """Write the weights into the new `folder`, and return the encoder's entry for the model's manifest."""
    folder.mkdir(parents=True)
    return {
        "library": encoder.library,
        "name": encoder.name,
        "licence": encoder.licence,
        "preprocess": asdict(encoder.preprocess),
        "config": encoder.store(folder),
    }


def preprocess_of(stored: Mapping[str, Any]) -> Preprocess:
    """A `Preprocess` from its JSON form, in which its tuples are lists."""
    fields: Any = {key: tuple(value) if isinstance(value, list) else value for key, value in stored.items()}
    return PatchPreprocess(**fields) if "patch" in fields else Preprocess(**fields)


def restore_encoder(entry: Mapping[str, Any], folder: Path, module: Any = None) -> Encoder:
    """Rebuild what `store_encoder` wrote, with no network and no code from the folder.

    `module` is the code of an encoder that was a user's `nn.Module`.
    """
    preprocess = preprocess_of(entry["preprocess"])
    if entry["library"] == from_module.LIBRARY:
        encoder = from_module.restore(entry["name"], preprocess, folder, module)
    else:
        encoder = _library_module(entry["library"]).restore(
            entry["name"], entry["config"], preprocess, folder
        )
    encoder.licence = entry.get("licence")
    return encoder
