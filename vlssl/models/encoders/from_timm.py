"""Encoders from timm: `timm/NAME`, `timm:NAME` or a folder that timm saved."""

import json
from pathlib import Path
from typing import Any

from torch import nn

from vlssl.data.views import Preprocess
from vlssl.models.encoders.base import WEIGHTS, Encoder, resized
from vlssl.models.encoders.request import Request, fill, read_weights
from vlssl.runtime.errors import VlsslError, did_you_mean, download_failed

# Arguments that only shape a network. Others, such as `checkpoint_path`, would open files.
OPTIONS = (
    *("act_layer", "channels", "depth", "embed_dim", "global_pool", "img_size", "in_chans"),
    *("layers", "mlp_ratio", "num_classes", "num_heads", "output_stride", "patch_size"),
)
_USUAL_IMAGE_SIZE = 224
_LONGEST_HINT = 200  # characters; without a near match, the hint would list all of timm's models


def timm_stages(net: nn.Module) -> list[nn.Module]:
    """The modules at whose ends timm extracts feature maps, without those that have no parameters."""
    info: Any = getattr(net, "feature_info", [])
    entries = getattr(info, "info", info)  # a list, or a `FeatureInfo` that holds one
    stages = [net.get_submodule(entry["module"]) for entry in entries]
    return [stage for stage in stages if list(stage.parameters())]


class TimmEncoder(Encoder):
    """A timm model without its classifier."""

    library = "timm"

    def __init__(self, name: str, net: Any, preprocess: Preprocess, options: dict[str, Any]) -> None:
        super().__init__(name, net, preprocess)
        self.config = {"architecture": net.pretrained_cfg["architecture"], "options": options}

    def stages(self) -> list[nn.Module]:
        return timm_stages(self.net)

    def architecture(self) -> dict[str, Any]:
        return self.config

    def store(self, folder: Path) -> dict[str, Any]:
        super().store(folder)
        return self.config


def check_architecture(architecture: str, options: dict[str, Any]) -> None:
    """Refuse a name or an option that could make timm open a file or an address, or that it does not know."""
    import timm

    if ":" in architecture or not timm.is_model(architecture):
        hint = did_you_mean(architecture, timm.list_models())
        raise VlsslError(
            f"timm has no model {architecture!r}. {hint if len(hint) < _LONGEST_HINT else 'Check the name.'}"
        )
    for key in options:
        if key not in OPTIONS:
            raise VlsslError(
                f"vlssl passes timm no key {key!r} (encoder.options). {did_you_mean(key, OPTIONS)}"
            )


def _look_up(name: str) -> tuple[str, str, dict[str, Any]]:
    """The name for `create_model`, the architecture, and what timm knows of the weights."""
    import timm

    if (Path(name) / "config.json").is_file():
        saved = json.loads((Path(name) / "config.json").read_text(encoding="utf-8"))
        weights_config = saved.get("pretrained_cfg", {}) | {"model_args": saved.get("model_args", {})}
        return f"local-dir:{name}", saved["architecture"], weights_config
    model = name[len("timm/") :]  # or "timm:"
    check_architecture(model, {})
    try:
        known = timm.get_pretrained_cfg(model)
    except RuntimeError as error:
        raise VlsslError(f"timm has no weights {model!r}. Check the part after the dot.") from error
    return model, model.split(".")[0], known.to_dict() if known else {}


def _network_options(
    request: Request, architecture: str, weights_config: dict[str, Any], size: int
) -> dict[str, Any]:
    """The arguments for `timm.create_model`. A saved model is rebuilt from these alone."""
    stated = weights_config.get("model_args", {}) | request.options
    check_architecture(architecture, stated)
    # A CLIP tower's "classifier" is its projection into the space of the texts, unless it was fine-tuned.
    is_fine_tuned = "_ft_" in (weights_config.get("tag") or "")
    keeps_projection = "_clip_" in architecture and not is_fine_tuned and not request.weights_file
    derived: dict[str, Any] = {"num_classes": weights_config.get("num_classes", 0) if keeps_projection else 0}
    if weights_config.get("fixed_input_size"):
        derived["img_size"] = size
    if "QuickGELU" in str(weights_config.get("notes")) and "quickgelu" not in architecture:
        derived["act_layer"] = "quick_gelu"
    return stated | derived | request.options


def _preprocess(net: nn.Module, native_size: int) -> Preprocess:
    import timm

    config = timm.data.resolve_model_data_config(net)
    resize = None if config["crop_mode"] == "squash" else int(native_size / config["crop_pct"])
    interpolation: Any = "bilinear" if config["interpolation"] == "bilinear" else "bicubic"
    return Preprocess(native_size, resize, tuple(config["mean"]), tuple(config["std"]), interpolation)


def load(request: Request) -> Encoder:
    import timm

    model, architecture, weights_config = _look_up(request.name)
    native_size = weights_config.get("input_size", [_USUAL_IMAGE_SIZE])[-1]
    default_size = _USUAL_IMAGE_SIZE if "dinov2" in architecture else native_size  # timm's DINOv2 says 518
    size = request.image_size or default_size
    options = _network_options(request, architecture, weights_config, size)
    drop_path = {"drop_path_rate": request.drop_path} if request.drop_path else {}
    try:
        net = timm.create_model(model, pretrained=request.weights == "pretrained", **options, **drop_path)
    except TypeError as error:
        raise VlsslError(f"{request.name} refuses a setting under `encoder`: {error}. Remove it.") from error
    except Exception as error:
        raise download_failed(f"the model {request.name!r}", error, "encoder.weights") from error
    if request.weights_file:
        state = read_weights(request.weights_file)
        if isinstance(net, timm.models.VisionTransformer):  # resamples the position embeddings
            state = timm.models.vision_transformer.checkpoint_filter_fn(state, net)
        fill(net, state, request.weights_file)
    return TimmEncoder(request.name, net, resized(_preprocess(net, native_size), size), options)


def restore(name: str, stored: dict[str, Any], preprocess: Preprocess, folder: Path) -> Encoder:
    import timm

    check_architecture(stored["architecture"], stored["options"])
    net = timm.create_model(stored["architecture"], pretrained=False, **stored["options"])
    fill(net, read_weights(folder / WEIGHTS), folder / WEIGHTS)
    return TimmEncoder(name, net, preprocess, stored["options"])
