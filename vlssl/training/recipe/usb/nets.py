"""USB's vision networks, as the `encoder` section of a recipe."""

from typing import Any, NamedTuple

from vlssl.models.encoders.wide_resnet import shape_of
from vlssl.training.recipe.usb.config import Config
from vlssl.training.recipe.usb.datasets import Normalisation

WRN_NORM_MOMENTUM = 0.001  # of BatchNorm in USB's wide ResNets


class Vit(NamedTuple):
    """One of USB's ViTs is timm's, whose tensors have the same names."""

    timm_name: str
    patch_size: int
    drop_path: float


VITS = {
    "vit_tiny_patch2_32": Vit("vit_tiny_patch16_224", 2, 0.1),
    "vit_small_patch2_32": Vit("vit_small_patch16_224", 2, 0.2),
    "vit_small_patch16_224": Vit("vit_small_patch16_224", 16, 0.2),
    "vit_base_patch16_96": Vit("vit_base_patch16_224", 16, 0.2),
    "vit_base_patch16_224": Vit("vit_base_patch16_224", 16, 0.2),
}


def _weights(config: Config) -> str:
    """The value of `encoder.weights`, which the user's own then replaces."""
    if not config["use_pretrain"]:
        return "random"
    if not config["pretrain_path"] and "encoder.weights" not in config.overridden:
        raise config.error("use_pretrain", "needs pretrain_path, a file of weights or its address.")
    return config["pretrain_path"] or "random"


def _vit(config: Config, vit: Vit) -> dict[str, Any]:
    weights = _weights(config)
    if weights == "random":
        config.cannot_honour("net", "Its random weights are drawn as timm draws them, not as USB does.")
    elif config["net"] == "vit_base_patch16_96":
        config.cannot_honour("net", "Position embeddings for another size are resampled with antialiasing.")
    return {
        "name": f"timm:{vit.timm_name}",
        "weights": weights,
        "options": {"patch_size": vit.patch_size},
        "drop_path": vit.drop_path,
    }


def _network(config: Config) -> dict[str, Any]:
    name = config["net"]
    if config["net_from_name"]:
        raise config.error("net_from_name", "asks for a model of torchvision's. Pass encoder.name=timm:NAME.")
    if name in VITS:
        return _vit(config, VITS[name])
    shape = shape_of(name)
    if shape and shape.usb:
        return {"name": name, "weights": _weights(config), "norm_momentum": WRN_NORM_MOMENTUM}
    if name == "resnet50":  # USB's never loads pretrained weights
        config.cannot_honour(
            "net", "timm's ResNet-50 starts each block's last BatchNorm at 0, and USB's at 1."
        )
        return {"name": "timm:resnet50", "weights": "random"}
    known = ", ".join(["wrn_28_2", "wrn_28_8", "wrn_var_37_2", "resnet50", *VITS])
    raise config.error("net", f"is {name}, which is none of USB's vision networks. Choose from {known}.")


def encoder_section(config: Config, normalisation: Normalisation) -> dict[str, Any]:
    """An encoder that the user names instead keeps its own weights and normalisation."""
    size = {"image_size": config["img_size"]}
    if "encoder.name" in config.overridden:
        return size
    return _network(config) | size | {"mean": list(normalisation.mean), "std": list(normalisation.std)}
