"""Frozen encoders, which are known by a spec and load their weights only when an image needs them.

A refit whose features are all cached therefore imports no model library and reads no weights. New images
need no library either if the encoder has a plain form (see `encoders/plain.py`).
"""

import os
import threading
from collections.abc import Callable
from copy import deepcopy
from dataclasses import asdict, dataclass, replace
from enum import Enum, auto
from typing import Any, Self, cast

import torch
from torch import Tensor, nn

from vlssl.data.views import Preprocess
from vlssl.models.encoders import Encoder, preprocess_of
from vlssl.models.encoders.plain import LIBRARIES, MappedEncoder, open_plain, plain_form
from vlssl.models.fast import Approximated
from vlssl.models.revisions import pretrained_folder, recall, remember, revision_of
from vlssl.runtime.allocator import expect_large_blocks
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
    def of(cls, encoder: Encoder, key: str) -> Self:
        return cls(
            name=encoder.name,
            library=encoder.library,
            licence=encoder.licence,
            width=encoder.width,
            is_vit=encoder.is_vit,
            preprocess=encoder.preprocess,
            key=key,
        )


class Origin(Enum):
    """How an encoder relates to the files at its source's location."""

    PRETRAINED = auto()  # it is the pretrained model there, at any image size
    STORED = auto()  # it was stored there, and the source's settings are its entry in the model's manifest
    DERIVED = auto()  # in some other way, which only the source's `build` knows


@dataclass(frozen=True)
class EncoderSource:
    """Where an encoder's weights lie, and how to build it from there.

    Attributes:
        location: The name of a pretrained model, or a folder.
        settings: JSON values that hold everything else on which `build` depends.
        build: Makes the encoder.
        origin: Tells whether the files may be read directly, in place of `build`.
    """

    location: str
    settings: Any
    build: Callable[[], Encoder]
    origin: Origin = Origin.DERIVED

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

    def __init__(self, source: EncoderSource, *, defer_key: bool = False) -> None:
        """Look the spec up in the cache, or else read the encoder now to learn it.

        With `defer_key`, a stored model's weights are hashed only when the key is asked for, which a service
        never does. Its files must not have changed by then.
        """
        super().__init__()
        self.register_buffer("mean", torch.zeros(0), persistent=False)
        self._source = source
        self._revision = revision_of(source.location)
        self._loaded: list[Encoder] = []  # a list, which `nn.Module` does not look into
        self._runners: dict[tuple[torch.device, str | None, int | None], Encoder | Approximated] = {}
        self._unused: MappedEncoder | None = None  # what a deferred spec came from, until it is needed again
        self._mapped: list[Encoder] = []  # the runners that `unmap` has yet to copy
        self._spec = source.recall_spec(self._revision) or self._read_spec()
        if not defer_key:
            self.feature_key()

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"_runners": {}}  # packed integers can be neither copied nor pickled

    def _read_spec(self) -> EncoderSpec:
        """Its key is empty if the encoder is a stored one with a plain form."""
        if self._source.origin is Origin.STORED:
            entry = self._source.settings
            self._unused = self._map(entry["name"], entry["library"], preprocess_of(entry["preprocess"]))
            if self._unused:
                self._unused.encoder.licence = entry.get("licence")
                return EncoderSpec.of(self._unused.encoder, key="")
        encoder = self._build()
        self._loaded.append(encoder)
        spec = EncoderSpec.of(encoder, encoder.feature_key())
        self._source.remember_spec(self._revision, spec)
        return spec

    @property
    def spec(self) -> EncoderSpec:
        with _LOADING:
            if not self._spec.key:
                mapped = self._mapped_again()
                if mapped is None:
                    raise self._changed()
                self._spec = replace(self._spec, key=mapped.find_key())
                self._source.remember_spec(self._revision, self._spec)
        return self._spec

    @property
    def name(self) -> str:
        return self._spec.name

    @property
    def library(self) -> str:
        return self._spec.library

    @property
    def licence(self) -> str | None:
        return self._spec.licence

    @property
    def width(self) -> int:
        return self._spec.width

    @property
    def is_vit(self) -> bool:
        return self._spec.is_vit

    @property
    def preprocess(self) -> Preprocess:
        return self._spec.preprocess

    @property
    def is_loaded(self) -> bool:
        """Whether its weights have been read."""
        return bool(self._loaded or self._runners)

    def feature_key(self) -> str:
        return self.spec.key

    def _build(self) -> Encoder:
        # Building may draw random numbers, and the caller's results must not depend on whether it happens.
        with _LOADING, torch.inference_mode(False), torch.random.fork_rng([]):
            return self._source.build().requires_grad_(False).eval()

    def _is_untouched(self) -> bool:
        return revision_of(self._source.location, downloaded=True) == self._revision

    def _map(self, name: str, library: str, preprocess: Preprocess) -> MappedEncoder | None:
        """The plain form, straight from the source's files, if those are still the ones that were named."""
        if self._source.origin is Origin.DERIVED or library not in LIBRARIES:
            return None
        folder = pretrained_folder(self._source.location)
        mapped = open_plain(name, library, folder, preprocess) if folder else None
        return mapped if self._is_untouched() else None

    def _mapped_again(self) -> MappedEncoder | None:
        """`_map`, for an encoder whose spec is known."""
        unused, self._unused = self._unused, None
        if unused and self._is_untouched():
            return unused
        return self._map(self.name, self.library, self.preprocess)

    def _changed(self) -> VlsslError:
        return VlsslError(f"The weights of {self.name} changed while in use. Fit or open the model again.")

    def runner(self, arithmetic: str | None = None, *, mapped: bool = False) -> Encoder | Approximated:
        """The module that computes the features in `arithmetic`, on this module's device. It is made once.

        Its `net` is a `Vit` wherever the architecture allows. A stored model's weights are copied out of
        their file, since Windows and NFS refuse to replace a mapped one. `mapped` saves that time at first,
        and the caller must then soon call `unmap`.
        """
        process = os.getpid() if arithmetic == "int8" else None  # a compiled graph does not survive a fork
        key = (self.mean.device, arithmetic, process)
        with _LOADING, torch.inference_mode(False):
            if key not in self._runners:
                expect_large_blocks()
                found = None if self._loaded else self._mapped_again()
                encoder = found.encoder.to(self.mean.device) if found else plain_form(self.load())
                is_copied_anyway = arithmetic == "int8" or not self.mean.is_cpu
                if found and self._source.origin is Origin.STORED and not is_copied_anyway:
                    self._mapped.append(encoder)
                self._runners[key] = Approximated(encoder, arithmetic) if arithmetic else encoder
                if not mapped:
                    self.unmap()
            return self._runners[key]

    def unmap(self) -> None:
        """Copy the runners' weights out of a stored model's file. They may be running meanwhile."""
        while self._mapped:
            encoder = self._mapped.pop()
            encoder.net = deepcopy(encoder.net)

    def load(self) -> Encoder:
        """The library's encoder with its weights, on this module's device. It is built only once.

        Raises:
            VlsslError: If the source no longer holds the weights that the spec describes.
        """
        with _LOADING, torch.inference_mode(False):
            if not self._loaded:
                encoder = self._build()
                if not self._is_untouched() and encoder.feature_key() != self.spec.key:
                    raise self._changed()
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


def differentiable(encoder: AnyEncoder) -> Encoder:
    """The encoder in floating point, by the quickest way to load it."""
    return cast(Encoder, encoder.runner()) if isinstance(encoder, FrozenEncoder) else encoder
