"""The weights and configuration of transformers' DINOv2, SigLIP and ViT, read without that library.

Whatever is not understood in full gives None, and the caller then leaves the model to the library.
"""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor

from vlssl.models.encoders.base import WEIGHTS
from vlssl.models.vit import Vit

SIGLIP = "siglip_vision_model"
_BASE = {
    "hidden_size": 768,
    "num_hidden_layers": 12,
    "num_attention_heads": 12,
    "image_size": 224,
    "patch_size": 16,
    "hidden_act": "gelu",
    "layer_norm_eps": 1e-6,
}
# For each `model_type`, the library's values for the keys that a config.json may leave out.
DEFAULTS: dict[str, dict[str, Any]] = {
    "dinov2": _BASE | {"patch_size": 14},
    "dinov2_with_registers": _BASE,
    SIGLIP: _BASE | {"hidden_act": "gelu_pytorch_tanh"},
    "vit": _BASE | {"layer_norm_eps": 1e-12},
}
_GELUS = {"gelu": "none", "gelu_pytorch_tanh": "tanh"}

# The library's names of tensors differ between its models, its versions, and its files and its modules.
# Each pattern is replaced in turn, which leaves the names of `Vit`, or names that `_assembled` joins.
_RENAMINGS = {
    r"^(vision_model|vit|dinov2|dinov2_with_registers)\.": "",
    r"^embeddings\.(patch_embeddings\.projection|patch_embedding)\.": "patches.",
    r"^embeddings\.(position_embeddings|position_embedding\.weight)$": "positions",
    r"^embeddings\.": "",
    r"^(encoder\.)?layers?\.": "blocks.",
    r"^(post_)?layernorm\.": "norm.",
    r"^head\.layernorm\.": "head.norm.",
    r"^head\.attention\.in_proj_": "head.attention.qkv.",
    r"^head\.attention\.out_proj\.": "head.attention.out.",
    r"\.(norm1|layer_norm1|layernorm_before)\.": ".before_attn.",
    r"\.(norm2|layer_norm2|layernorm_after)\.": ".before_mlp.",
    r"\.(attention\.attention|attention|self_attn)\.([qkv])(uery|ey|alue|_proj)\.": r".attn.\2.",
    r"\.(attention\.output\.dense|attention\.o_proj|self_attn\.out_proj)\.": ".attn.out.",
    r"\.(mlp\.fc1|intermediate\.dense)\.": ".mlp.0.",
    r"\.(mlp\.fc2|output\.dense)\.": ".mlp.2.",
    r"\.lambda1$": "",
}
_COMPILED_RENAMINGS = [(re.compile(pattern), replacement) for pattern, replacement in _RENAMINGS.items()]
_OTHER_PARTS = ("text_model.", "logit_", "pooler.", "classifier.")  # of a checkpoint, beside the encoder


def _our_name(name: str) -> str:
    for pattern, replacement in _COMPILED_RENAMINGS:
        name = pattern.sub(replacement, name)
    return name


@dataclass(frozen=True)
class VitWeights:
    """One image encoder of the library.

    Attributes:
        config: The values of its configuration, with none of `DEFAULTS` left out.
        tensors: Its tensors as they were stored, by our names.
    """

    config: dict[str, Any]
    tensors: dict[str, Tensor]

    @classmethod
    def of(cls, config: Mapping[str, Any], tensors: Mapping[str, Tensor]) -> Self | None:
        """From the library's `config.to_dict()` and `state_dict()`, or from the files that hold them."""
        if config.get("model_type") == "siglip":
            config = (config.get("vision_config") or {}) | {"model_type": SIGLIP}
        if config.get("model_type") not in DEFAULTS or "quantization_config" in config:
            return None
        renamed = {_our_name(name): tensor for name, tensor in tensors.items()}
        ours = {name: tensor for name, tensor in renamed.items() if not name.startswith(_OTHER_PARTS)}
        return cls(DEFAULTS[config["model_type"]] | dict(config), ours)

    @classmethod
    def read(cls, folder: Path) -> Self | None:
        """The tensors are mapped from their file, so nothing is read before it is used."""
        if (folder / "adapter_config.json").exists():
            return None
        try:
            config = json.loads((folder / "config.json").read_bytes())
            return cls.of(config, load_file(folder / WEIGHTS))
        except (OSError, ValueError, TypeError, AttributeError, RecursionError, SafetensorError):
            return None  # the library knows more kinds of files, and names the damage

    def network(self, *, fused: bool = True) -> Vit | None:
        """A `Vit`, or None unless the tensors and the configuration fit one exactly.

        It shares the tensors, except that `fused` copies those of the queries, keys and values.
        """
        try:
            weights = self._assembled(fused)
            return Vit.of(self._shape(weights) | {"fused": fused}, weights)
        except (KeyError, RuntimeError, TypeError, ValueError, ArithmeticError):
            return None

    def _shape(self, weights: Mapping[str, Tensor]) -> dict[str, Any]:
        config = self.config
        kind = config["model_type"]
        leading = len(weights["start"]) - (config["image_size"] // config["patch_size"]) ** 2
        registers = config.get("num_register_tokens", 4) if kind == "dinov2_with_registers" else 0
        if leading != (kind != SIGLIP) + registers or not config.get("vision_use_head", True):
            raise ValueError("the tokens are not those of a plain ViT")
        if config["hidden_size"] % config["num_attention_heads"]:
            raise ValueError("the heads do not divide the width")
        return {
            "width": config["hidden_size"],
            "depth": config["num_hidden_layers"],
            "heads": config["num_attention_heads"],
            "hidden": len(weights["blocks.0.mlp.0.bias"]),
            "patch": config["patch_size"],
            "tokens": len(weights["start"]),
            "eps": config["layer_norm_eps"],
            "leading": leading,
            "gelu": _GELUS[config["hidden_act"]],
            "antialias": kind == "dinov2_with_registers",
        }

    def _assembled(self, fused: bool) -> dict[str, Tensor]:
        """The `state_dict` of a `Vit`."""
        weights = {name: tensor.float() for name, tensor in self.tensors.items()}
        weights.pop("mask_token", None)  # only pretraining uses it
        start = weights.pop("positions").flatten(0, -2)
        if "cls_token" in weights:
            registers = weights.pop("register_tokens")[0] if "register_tokens" in weights else start[:0]
            start = torch.cat([weights.pop("cls_token")[0] + start[:1], registers, start[1:]])
        weights["start"] = start
        if "head.probe" in weights:
            weights["head.probe"] = weights["head.probe"].flatten()

        for number in range(self.config["num_hidden_layers"]):
            block = f"blocks.{number}"
            for part in ("weight", "bias"):
                parts = {letter: weights.pop(f"{block}.attn.{letter}.{part}") for letter in "qkv"}
                if fused:
                    weights[f"{block}.attn.qkv.{part}"] = torch.cat(list(parts.values()))
                else:
                    weights |= {f"{block}.attn.qkv.{letter}.{part}": value for letter, value in parts.items()}
            if self.config["model_type"].startswith("dinov2"):
                scales = torch.stack([weights.pop(f"{block}.layer_scale{branch}") for branch in (1, 2)])
            else:
                scales = start.new_ones(2, start.shape[1])
            weights[f"{block}.scales"] = scales
        return weights
