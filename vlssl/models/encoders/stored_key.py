"""The `feature_key` of a stored DINOv2, SigLIP or ViT, from its files alone.

The key hashes the tensors in the order of transformers' modules, and its whole configuration. Both are
restated here, so that a model on a new machine starts without that library and still shares `fit`'s cache.
If a later version of the library differs, images are embedded again, but no wrong features are found.
"""

from collections.abc import Iterator

from vlssl.data.views import Preprocess
from vlssl.models.encoders import details
from vlssl.models.encoders.base import feature_key_of, identity_of
from vlssl.models.encoders.from_transformers import architecture_of
from vlssl.models.encoders.vit_weights import SIGLIP, VitWeights

_CLASS_NAMES = {
    "dinov2": "Dinov2Model",
    "dinov2_with_registers": "Dinov2WithRegistersModel",
    SIGLIP: "SiglipVisionModel",
    "vit": "ViTModel",
}
# Every configuration has these values, and leaves them out of its file.
_UNSTATED = {
    "chunk_size_feed_forward": 0,
    "is_encoder_decoder": False,
    "output_attentions": False,
    "output_hidden_states": False,
    "problem_type": None,
    "return_dict": True,
}
# The order of the tensors and layers before the blocks, within each block, and after the blocks.
_DINOV2_ORDER = (
    "cls_token mask_token positions register_tokens patches",
    "before_attn attn.q attn.k attn.v attn.out layer_scale1 before_mlp mlp.0 mlp.2 layer_scale2",
    "norm",
)
_ORDERS = {
    "dinov2": _DINOV2_ORDER,
    "dinov2_with_registers": _DINOV2_ORDER,
    SIGLIP: (
        "patches positions",
        "before_attn attn.k attn.v attn.q attn.out before_mlp mlp.0 mlp.2",
        "norm head.probe head.attention.qkv head.attention.out head.norm head.mlp.0 head.mlp.2",
    ),
    "vit": (
        "cls_token positions patches",
        "attn.q attn.k attn.v attn.out before_attn before_mlp mlp.0 mlp.2",
        "norm",
    ),
}


def _names_in_order(weights: VitWeights) -> Iterator[str]:
    before, within, after = map(str.split, _ORDERS[weights.config["model_type"]])
    blocks = range(weights.config["num_hidden_layers"])
    for part in [*before, *(f"blocks.{number}.{layer}" for number in blocks for layer in within), *after]:
        yield from (name for name in (part, f"{part}.weight", f"{part}.bias") if name in weights.tensors)


def stored_key(weights: VitWeights, library: str, preprocess: Preprocess) -> str:
    """This hashes the weights."""
    identity = identity_of(preprocess, (weights.tensors[name].float() for name in _names_in_order(weights)))
    architecture = architecture_of(_UNSTATED | weights.config)
    if library == "details":
        architecture |= details.ARCHITECTURE
    return feature_key_of(identity, _CLASS_NAMES[weights.config["model_type"]], architecture)
