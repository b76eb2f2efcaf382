"""Encoders from transformers: ViT, MAE, DINOv2, CLIP, SigLIP, ResNet, ConvNeXt and their like."""

import inspect
import json
from itertools import chain
from pathlib import Path
from typing import Any

from PIL import Image
from torch import Tensor, nn

from vlssl.data.views import Preprocess
from vlssl.models.encoders.base import Encoder, resized
from vlssl.models.encoders.request import Request
from vlssl.models.pretrained import fetch, fetch_network, hushed
from vlssl.runtime.errors import SettingError, VlsslError

SETTING = "encoder.name (--encoder for `vlssl fit`)"
# The keys of MAE's configuration that describe its encoder.
_VIT_SIZES = ("hidden_size", "num_hidden_layers", "num_attention_heads", "intermediate_size", "image_size")
_VIT_DETAILS = ("patch_size", "hidden_act", "layer_norm_eps", "qkv_bias")
# Keys with these words can name code to import, a kernel to download, or other weights to open.
_UNSAFE = ("auto_map", "implementation", "quantization", "transformers_weights", "kernel")
# These say where a model came from or how it trains, and change no feature.
_INCIDENTAL = ("transformers_version", "architectures", "dtype", "id2label", "label2id", "drop_path_rate")
_CONVNEXT_SQUASH_SIZE = 384  # from this size on, ConvNeXt's processor does not crop


def _without_unsafe_keys(values: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in values.items() if not any(word in key for word in _UNSAFE)}


def architecture_of(config: dict[str, Any]) -> dict[str, Any]:
    """The values of a configuration on which the features may depend."""
    values = _without_unsafe_keys(config)
    return {key: value for key, value in values.items() if key not in _INCIDENTAL and key[0] != "_"}


class TransformersEncoder(Encoder):
    """A vision model from transformers, or the image tower of an image-text model."""

    library = "transformers"
    net: Any

    def pool(self, pixels: Tensor) -> Tensor:
        """CLIP's projected embedding, or else the network's pooled output, or else its class token."""
        options = {}
        has_fixed_positions = "interpolate_pos_encoding" in inspect.signature(self.net.forward).parameters
        if has_fixed_positions and self.preprocess.size != self.net.config.image_size:
            options["interpolate_pos_encoding"] = True
        output = self.net(pixel_values=pixels, **options)
        pooled = output.get("image_embeds", output.get("pooler_output"))
        return output.last_hidden_state[:, 0] if pooled is None else pooled.flatten(1)

    def stages(self) -> list[nn.Module]:
        return list(getattr(getattr(self.net, "encoder", None), "stages", []))

    def architecture(self) -> dict[str, Any]:
        return architecture_of(self.net.config.to_dict())

    def store(self, folder: Path) -> dict[str, Any]:
        # The library's own format, because it migrates its tensors' names between its versions.
        with hushed():
            self.net.save_pretrained(folder)
        return {}


def _vision_part(config: Any, name: str) -> tuple[Any, Any, dict[str, Any]]:
    """The class, configuration and arguments that build the image tower alone."""
    import transformers

    if config.model_type == "vit_mae":  # the same network without MAE's masking and shuffling of patches
        config = transformers.ViTConfig(**{key: getattr(config, key) for key in _VIT_SIZES + _VIT_DETAILS})
    if config.model_type == "clip":
        config.vision_config.projection_dim = config.projection_dim
    config = getattr(config, "vision_config", config)
    if config.model_type == "clip_vision_model":
        return transformers.CLIPVisionModelWithProjection, config, {}
    model_class = transformers.MODEL_MAPPING.get(type(config), None)
    model_class = model_class[0] if isinstance(model_class, tuple) else model_class
    if (
        model_class is None
        or model_class.main_input_name != "pixel_values"
        or config.model_type == "timm_wrapper"
    ):
        raise SettingError(
            f"{name} is a {config.model_type} model, not an image encoder. Choose a vision model.", SETTING
        )
    # A ViT's pooler is a dense layer that checkpoints leave untrained; its class token is the feature.
    return model_class, config, {"add_pooling_layer": False} if config.model_type in ("vit", "deit") else {}


def _preprocess(name: str) -> Preprocess:
    """What the model's own image processor does."""
    from transformers import AutoImageProcessor

    processor = fetch(AutoImageProcessor, name, SETTING)
    short_side = processor.size.get("shortest_edge")
    size = short_side or processor.size["height"]
    resize = short_side
    if getattr(processor, "crop_pct", None) and short_side:
        resize = int(short_side / processor.crop_pct) if short_side < _CONVNEXT_SQUASH_SIZE else None
    elif getattr(processor, "do_center_crop", False):
        resize = size
        size = processor.crop_size["height"]
    mean = tuple(processor.image_mean)
    std = tuple(processor.image_std)
    return Preprocess(
        size,
        resize,
        mean,
        std,
        "bicubic" if int(processor.resample) == Image.Resampling.BICUBIC else "bilinear",
    )


def load(request: Request) -> Encoder:
    from transformers import AutoConfig

    model_class, config, arguments = _vision_part(fetch(AutoConfig, request.name, SETTING), request.name)
    if hasattr(config, "drop_path_rate"):  # ViTs get ours, which grows with depth
        config.drop_path_rate = request.drop_path if hasattr(config, "depths") else 0.0
    if request.weights == "random":
        net = model_class(config, **arguments)
    else:
        net = fetch_network(model_class, request.name, SETTING, config=config, **arguments)
    return TransformersEncoder(request.name, net, resized(_preprocess(request.name), request.image_size))


def restore(
    name: str,
    stored: dict[str, Any],
    preprocess: Preprocess,
    folder: Path,
    wrapper: type[Encoder] = TransformersEncoder,
) -> Encoder:
    """Open a saved encoder as a `wrapper`. Nothing in its files can name code or another model."""
    from transformers import CONFIG_MAPPING

    values = _without_unsafe_keys(json.loads((folder / "config.json").read_text(encoding="utf-8")))
    if (folder / "adapter_config.json").exists() or any(key.endswith("_config") for key in values):
        raise VlsslError(
            f"{folder} refers to other models, so vlssl did not write it. Restore it from a copy."
        )
    model_class, config, arguments = _vision_part(
        CONFIG_MAPPING[values["model_type"]].from_dict(values), name
    )
    options = {"config": config, "use_safetensors": True, "local_files_only": True, **arguments}
    net = fetch_network(model_class, str(folder), "the model's path", **options)
    # A later fit replaces these files, which Windows and NFS refuse while they are mapped. One copy unmaps
    # them, where the library's `disable_mmap` makes two.
    for tensor in chain(net.parameters(), net.buffers()):
        tensor.data = tensor.data.clone()
    return wrapper(name, net, preprocess)
