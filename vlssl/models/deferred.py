"""Frozen encoders that are built at their first use, so that work from the feature cache needs no weights."""

import threading
from collections.abc import Callable
from contextlib import suppress
from functools import cache, partial
from pathlib import Path
from typing import Any, Self, cast

import torch
from torch import nn

from vlssl.data.views import Preprocess
from vlssl.models.encoders import Encoder, preprocess_of, restore_encoder
from vlssl.models.origins import learnt
from vlssl.models.saved_encoders import saved_copy, saved_in
from vlssl.runtime.errors import VlsslError

_LOADING = threading.RLock()
_CHOSEN = ("name", "licence", "fast", "autocast")  # what a stand-in passes on to the encoder


class _StandIn(nn.Module):
    """It has an encoder's `facts` as attributes. Asked for anything else, it turns into that encoder."""

    def __init__(self, facts: dict[str, Any], build: Callable[[], Encoder]) -> None:
        super().__init__()
        vars(self).update(facts, fast=False, autocast=None, training=False, _facts=facts, _build=build)
        self.preprocess: Preprocess = preprocess_of(facts["preprocess"])
        self.register_buffer("mean", torch.zeros(()), persistent=False)  # which follows `.to`

    def facts(self) -> dict[str, Any]:
        return vars(self)["_facts"]

    def feature_key(self) -> str:
        return vars(self)["frozen_key"]

    def requires_grad_(self, requires_grad: bool = True) -> Self:
        return built(self).requires_grad_() if requires_grad else self

    def __getattr__(self, name: str) -> Any:
        if name == "mean" or name.startswith("_"):
            return super().__getattr__(name)
        return getattr(built(self), name)


def _once_built(name: str) -> Callable[..., Any]:
    return lambda self, *arguments, **options: getattr(built(self), name)(*arguments, **options)


# Every module has these, and a stand-in's own would answer as if the encoder had no weights.
for _name in ("forward", "named_modules", "state_dict", "_load_from_state_dict", "__reduce_ex__"):
    setattr(_StandIn, _name, _once_built(_name))


def built(encoder: Any) -> Any:
    """The same object, with its weights. Whoever holds it then holds an encoder like any other."""
    with _LOADING, torch.inference_mode(False), torch.random.fork_rng([]):
        if isinstance(encoder, _StandIn):
            own, place = vars(encoder), encoder._buffers["mean"]
            real = _load(own["frozen_key"], own["_build"])
            real.frozen_key = own["frozen_key"]
            real.requires_grad_(False).to(place).train(encoder.training)
            own.update({k: v for k, v in vars(real).items() if k not in _CHOSEN and "hook" not in k})
            encoder.__class__ = type(real)  # type: ignore[assignment]
            del own["_build"], own["_facts"]
    return encoder


def _load(key: str, build: Callable[[], Encoder]) -> Encoder:
    """A saved copy comes first: it needs no network, and outlasts any change to the origin."""
    if copy := saved_copy(key):
        with suppress(VlsslError, OSError):
            encoder = restore_encoder(copy.entry, copy.folder)
            if saved_in(copy.folder) == copy:  # or another fit replaced it meanwhile
                return encoder
    if (encoder := build()).feature_key() != key:
        raise VlsslError(f"The weights of {encoder.name} changed while in use. Fit or open the model again.")
    return encoder


def deferred(origin: str, description: Any, build: Callable[[], Encoder]) -> Encoder:
    """`build()`, frozen, and put off if its `facts` are remembered.

    It must depend on nothing but the model `origin` and `description`, which is any JSON value.
    """
    once = cache(build)
    facts = learnt(origin, ["encoder", origin, description], lambda: once().facts())
    if not once.cache_info().currsize:
        return cast(Encoder, _StandIn(facts, build))
    once().frozen_key = facts["frozen_key"]
    return once().requires_grad_(False)


def restore_deferred(entry: dict[str, Any], folder: Path) -> Encoder:
    """`restore_encoder`, put off if `folder` is as a fit left it."""
    build, saved = partial(restore_encoder, entry, folder.absolute()), saved_in(folder)
    return cast(Encoder, _StandIn(saved.facts, build)) if saved and saved.entry == entry else build()
