"""transformers' DINOv2, SigLIP and ViT, run by `Vit`. They give the library's features, within rounding.

A plain encoder only computes features. It is the library's encoder that is trained, stored and exported.
"""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from torch import Tensor

from vlssl.data.views import Preprocess
from vlssl.models.encoders import details
from vlssl.models.encoders.base import Encoder
from vlssl.models.encoders.stored_key import stored_key
from vlssl.models.encoders.vit_weights import VitWeights
from vlssl.models.vit import Vit

LIBRARIES = ("transformers", "details")  # whose encoders may have a plain form


class PlainEncoder(Encoder):
    """Stands in for an encoder of `library`. Making one reads none of the weights."""

    net: Vit

    def __init__(self, name: str, library: str, net: Vit, preprocess: Preprocess) -> None:
        self.library = library
        blocks_of_features = details.FEATURE_BLOCKS if library == "details" else 1
        super().__init__(name, net, preprocess, blocks_of_features * net.shape["width"])

    def pool(self, pixels: Tensor) -> Tensor:
        if self.library != "details":
            return self.net(pixels)
        states = self.net.states(details.views_of(pixels))
        return details.pooled(states, self.net.norm(states[-1]))


class MappedEncoder(NamedTuple):
    """An encoder whose weights are mapped from their file, and how to find its key if vlssl stored it."""

    encoder: PlainEncoder
    find_key: Callable[[], str]


def vit_of(encoder: Encoder, *, fused: bool = True) -> Vit | None:
    """The network of `encoder` as a `Vit` that shares most of its weights, or None if it is no such thing."""
    net: Any = encoder.net
    if isinstance(net, Vit):
        return net
    if encoder.library not in LIBRARIES:
        return None
    weights = VitWeights.of(net.config.to_dict(), net.state_dict())
    return weights.network(fused=fused) if weights else None


def plain_form(encoder: Encoder) -> Encoder:
    """An encoder with the same features whose network is a `Vit`, or `encoder` itself if there is none."""
    vit = vit_of(encoder, fused=False)
    if vit is None or vit is encoder.net:
        return encoder
    return PlainEncoder(encoder.name, encoder.library, vit, encoder.preprocess).to(encoder.mean.device)


def open_plain(name: str, library: str, folder: Path, preprocess: Preprocess) -> MappedEncoder | None:
    """The encoder in the library's files in `folder`, or None if it has no plain form."""
    weights = VitWeights.read(folder) if library in LIBRARIES else None
    vit = weights.network(fused=False) if weights else None
    if weights is None or vit is None:
        return None
    key = partial(stored_key, weights, library, preprocess)
    return MappedEncoder(PlainEncoder(name, library, vit, preprocess), key)
