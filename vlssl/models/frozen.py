"""Frozen encoders, which are known by a spec and load their weights only when an image needs them.

A refit whose features are all cached therefore imports no model library and reads no weights.
"""

import threading
from collections.abc import Callable
from dataclasses import asdict, dataclass
from typing import Any, Self

import torch
from torch import Tensor, nn

from vlssl.data.views import Preprocess
from vlssl.models.encoders import Encoder, preprocess_of
from vlssl.models.revisions import recall, remember, revision_of
from vlssl.runtime.errors import VlsslError

_LOADING = threading.RLock()  # the libraries change global state while they build a model


@dataclass(frozen=True)
class EncoderSpec:
    """All that can be said of an encoder without its weights. `key` is its `Encoder.feature_key`."""

    name: str
    library: str
    licence: str | None
    width: int
    is_vit: bool
    preprocess: Preprocess
    key: str

    @classmethod
    def of(cls, encoder: Encoder) -> Self:
        """This hashes the weights."""
        return cls(
            name=encoder.name,
            library=encoder.library,
            licence=encoder.licence,
            width=encoder.width,
            is_vit=encoder.is_vit,
            preprocess=encoder.preprocess,
            key=encoder.feature_key(),
        )


@dataclass(frozen=True)
class EncoderSource:
    """Where an encoder's weights lie, and how to build it from there.

    Attributes:
        location: The name of a pretrained model, or a folder.
        settings: JSON values that hold everything else on which `build` depends.
        build: Makes the encoder.
    """

    location: str
    settings: Any
    build: Callable[[], Encoder]

    def recall_spec(self, revision: str) -> EncoderSpec | None:
        stored = recall(self.location, revision, ["encoder", self.location, self.settings])
        if stored is None:
            return None
        return EncoderSpec(**stored | {"preprocess": preprocess_of(stored["preprocess"])})

    def remember_spec(self, revision: str, spec: EncoderSpec) -> None:
        remember(self.location, revision, ["encoder", self.location, self.settings], asdict(spec))


class FrozenEncoder(nn.Module):
    """An encoder whose weights never change, so that its features can be cached under `spec.key`.

    The loaded encoder is deliberately no submodule. Casting or training the model that holds this one cannot
    reach the weights, and so cannot put other features under the same key. Moving it to a device works.
    """

    mean: Tensor  # empty; like `Encoder.mean`, it tells the device

    def __init__(self, source: EncoderSource) -> None:
        """Look the spec up in the cache, or else load the encoder now to learn it."""
        super().__init__()
        self.register_buffer("mean", torch.zeros(0), persistent=False)
        self._source = source
        self._revision = revision_of(source.location)
        self._loaded: list[Encoder] = []  # a list, which `nn.Module` does not look into
        spec = source.recall_spec(self._revision)
        if spec is None:
            self._loaded.append(self._build())
            spec = EncoderSpec.of(self._loaded[0])
            source.remember_spec(self._revision, spec)
        self.spec = spec

    @property
    def name(self) -> str:
        return self.spec.name

    @property
    def library(self) -> str:
        return self.spec.library

    @property
    def licence(self) -> str | None:
        return self.spec.licence

    @property
    def width(self) -> int:
        return self.spec.width

    @property
    def is_vit(self) -> bool:
        return self.spec.is_vit

    @property
    def preprocess(self) -> Preprocess:
        return self.spec.preprocess

    def feature_key(self) -> str:
        return self.spec.key

    def _build(self) -> Encoder:
        # Building may draw random numbers, and the caller's results must not depend on whether it happens.
        with _LOADING, torch.inference_mode(False), torch.random.fork_rng([]):
            return self._source.build().requires_grad_(False).eval()

    def load(self) -> Encoder:
        """The encoder with its weights, on this module's device. It is built only once.

        Raises:
            VlsslError: If the source no longer holds the weights that the spec describes.
        """
        with _LOADING, torch.inference_mode(False):
            if not self._loaded:
                encoder = self._build()
                is_untouched = revision_of(self._source.location, downloaded=True) == self._revision
                if not is_untouched and encoder.feature_key() != self.spec.key:
                    raise VlsslError(
                        f"The weights of {self.name} changed while in use. Fit or open the model again."
                    )
                self._loaded.append(encoder)
            encoder = self._loaded[0]
            if encoder.mean.device != self.mean.device:
                encoder.to(self.mean.device)
        return encoder

    def forward(self, pixels: Tensor, edit: None = None) -> Tensor:
        return self.load()(pixels, edit)


AnyEncoder = Encoder | FrozenEncoder


def with_weights(encoder: AnyEncoder) -> Encoder:
    """The encoder itself, or the one that a frozen encoder loads."""
    return encoder.load() if isinstance(encoder, FrozenEncoder) else encoder
