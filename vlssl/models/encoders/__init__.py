"""Image encoders by name or from local files, one module for each library."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from types import ModuleType
from typing import Any

from vlssl.data.views import Preprocess
from vlssl.models.encoders import from_module
from vlssl.models.encoders.base import Encoder
from vlssl.models.encoders.drop_path import set_drop_path
from vlssl.models.encoders.licences import stated_licence
from vlssl.models.encoders.request import Request
from vlssl.models.encoders.wide_resnet import shape_of
from vlssl.runtime.errors import VlsslError
from vlssl.runtime.user_objects import is_object_name

__all__ = ["Encoder", "library_of", "load_encoder", "preprocess_of", "restore_encoder", "store_encoder"]


def library_of(name: str) -> str:
    folder = Path(name)
    if is_object_name(name):
        return "python"
    if name.startswith("details:"):
        return "details"
    if name.startswith("open_clip:") or os.path.isfile(folder / "open_clip_config.json"):
        return "open_clip"
    config = folder / "config.json"
    if name.startswith(("timm:", "timm/")) or (
        os.path.isfile(config) and b'"architecture"' in config.read_bytes()
    ):
        return "timm"
    return "wide_resnet" if shape_of(name) else "transformers"


def _module(library: str) -> ModuleType:
    from vlssl.models.encoders import (
        compact,
        details,
        from_open_clip,
        from_timm,
        from_transformers,
        wide_resnet,
    )

    modules = {
        "compact": compact,
        "details": details,
        "open_clip": from_open_clip,
        "python": from_module,
        "timm": from_timm,
        "transformers": from_transformers,
        "wide_resnet": wide_resnet,
    }
    if library not in modules:
        raise VlsslError(f"This model's encoder needs {library!r}, which vlssl does not know. Upgrade vlssl.")
    return modules[library]


def _normalise_by(encoder: Encoder, mean: Sequence[float], std: Sequence[float]) -> None:
    mean, std = tuple(map(float, mean)), tuple(map(float, std))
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
    """An encoder in evaluation mode. `weights` is "pretrained", "random", a file or its address.

    `mean` and `std` replace the encoder's own normalisation of pixels from 0 to 1.
    """
    request = Request(name, weights, image_size, drop_path, dict(options or {}), module)
    encoder: Encoder = _module(library_of(name)).load(request)
    if mean or std:
        _normalise_by(encoder, mean or encoder.preprocess.mean, std or encoder.preprocess.std)
    if weights == "pretrained" and not is_object_name(name):
        encoder.licence = stated_licence(name, encoder)
    if drop_path or not is_object_name(name):  # a user's module keeps its own
        set_drop_path(encoder, drop_path)
    return encoder


def store_encoder(encoder: Encoder, folder: Path) -> dict[str, Any]:
    folder.mkdir(parents=True)
    return {
        "library": encoder.library,
        "name": encoder.name,
        "licence": encoder.licence,
        "preprocess": asdict(encoder.preprocess),
        "config": encoder.store(folder),
    }


def preprocess_of(stored: Mapping[str, Any]) -> Preprocess:
    fields: Any = {key: tuple(value) if isinstance(value, list) else value for key, value in stored.items()}
    return Preprocess(**fields)


def restore_encoder(entry: Mapping[str, Any], folder: Path, module: Any = None) -> Encoder:
    """Rebuild what `store_encoder` wrote, with no network and no code from the folder."""
    preprocess = preprocess_of(entry["preprocess"])
    if entry["library"] == from_module.LIBRARY:
        encoder = from_module.restore(entry["name"], preprocess, folder, module)
    else:
        encoder = _module(entry["library"]).restore(entry["name"], entry["config"], preprocess, folder)
    encoder.licence = entry.get("licence")
    return encoder
