"""Encoders from open_clip: `open_clip:ARCHITECTURE/TAG`, `open_clip:hf-hub:ID` or a folder that it saved."""

import json
from pathlib import Path
from typing import Any

from torch import nn

from vlssl.data.views import Preprocess
from vlssl.models.encoders.base import WEIGHTS, Encoder
from vlssl.models.encoders.from_timm import check_architecture, timm_stages
from vlssl.models.encoders.request import Request, fill, read_weights
from vlssl.runtime.errors import VlsslError, download_failed

# An image tower is rebuilt inside a CLIP, beside the smallest text tower that open_clip will make.
_MINIMAL_TEXT_TOWER = {"context_length": 2, "vocab_size": 2, "width": 8, "heads": 1, "layers": 1}
_DEFAULT_IMAGE_SIZE = 224  # open_clip's, for a configuration that states none


class OpenClipEncoder(Encoder):
    """The image tower of an open_clip model."""

    library = "open_clip"

    def __init__(self, name: str, net: nn.Module, preprocess: Preprocess, config: dict[str, Any]) -> None:
        super().__init__(name, net, preprocess)
        self.config = config

    def stages(self) -> list[nn.Module]:
        """Those of a timm network inside the tower, or else the layers of CLIP's ResNet."""
        if hasattr(self.net, "trunk"):
            return timm_stages(self.net.get_submodule("trunk"))
        return [stage for name, stage in self.net.named_children() if name.startswith("layer")]

    def architecture(self) -> dict[str, Any]:
        return self.config

    def store(self, folder: Path) -> dict[str, Any]:
        super().store(folder)
        return self.config


def resolve(name: str) -> tuple[str, str | None]:
    """open_clip's name of the model, and the tag of its weights."""
    import open_clip

    model = name.removeprefix("open_clip:")
    if Path(model).is_dir():
        return f"local-dir:{model}", None
    if model.startswith("hf-hub:"):
        return model, None
    architecture, _, tag = model.partition("/")
    # open_clip only warns when weights that were trained with QuickGELU meet another activation.
    if open_clip.get_pretrained_cfg(architecture, tag).get("quick_gelu") and "quickgelu" not in architecture:
        architecture += "-quickgelu"
    return architecture, tag or None


def create(name: str, setting: str, weights: str = "pretrained", **options: Any) -> Any:
    """Both towers of an open_clip model. `setting` is the key that gave `name`, for messages."""
    import open_clip

    model, tag = resolve(name)
    if weights == "pretrained" and tag is None and ":" not in model:
        raise VlsslError(f"{name} names no weights. Add a tag to {setting}, as in open_clip:ViT-B-32/openai.")
    tag_or_file = {"pretrained": tag, "random": None}.get(weights, weights)
    has_weights = weights != "random"
    try:
        return open_clip.create_model(
            model,
            tag_or_file,
            load_weights=has_weights,
            require_pretrained=has_weights,
            pretrained_text=False,
            **options,
        ).eval()
    except Exception as error:
        raise download_failed(f"the model {name!r}", error, setting) from error


def _model_config(name: str) -> dict[str, Any]:
    import open_clip

    model, _ = resolve(name)
    if not model.startswith("local-dir:"):
        return open_clip.get_model_config(model)
    file = Path(model.removeprefix("local-dir:")) / "open_clip_config.json"
    return json.loads(file.read_text(encoding="utf-8"))["model_cfg"]


def load(request: Request) -> Encoder:
    clip = create(request.name, "encoder.name", request.weights, force_image_size=request.image_size)
    config = _model_config(request.name)
    size = request.image_size or config["vision_cfg"].get("image_size", _DEFAULT_IMAGE_SIZE)
    stated = clip.visual.preprocess_cfg
    resize = None if stated["resize_mode"] == "squash" else size
    interpolation: Any = "bilinear" if stated["interpolation"] == "bilinear" else "bicubic"
    preprocess = Preprocess(size, resize, tuple(stated["mean"]), tuple(stated["std"]), interpolation)
    tower_config = {
        "embed_dim": config["embed_dim"],
        "vision_cfg": config["vision_cfg"] | {"image_size": size},
        "quick_gelu": config.get("quick_gelu", False),
    }
    return OpenClipEncoder(request.name, clip.visual, preprocess, tower_config)


def restore(name: str, stored: dict[str, Any], preprocess: Preprocess, folder: Path) -> Encoder:
    import open_clip

    vision = dict(stored["vision_cfg"])
    if vision.get("timm_model_name"):
        check_architecture(vision["timm_model_name"], vision.get("timm_model_kwargs") or {})
        vision["timm_model_pretrained"] = False
    net = open_clip.CLIP(
        stored["embed_dim"], vision, _MINIMAL_TEXT_TOWER, quick_gelu=stored["quick_gelu"]
    ).visual
    fill(net, read_weights(folder / WEIGHTS), folder / WEIGHTS)
    return OpenClipEncoder(name, net, preprocess, stored)
