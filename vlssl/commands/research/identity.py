"""A hash of what an object does and holds, which is the same in the next process."""

import hashlib
import sys
import sysconfig
from collections.abc import Mapping
from functools import partial
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn

from vlssl.readers.formats.frames import is_frame

_DEEPEST = 100
_PLAIN = (type(None), bool, int, float, str, range, np.generic)
_CONTAINERS = (Mapping, list, tuple, set, frozenset, np.ndarray, Tensor)
_BOOKKEEPING = set(vars(nn.Module())) - {"_parameters", "_buffers", "_modules"}  # hooks, and the mode


def _is_installed(thing: Any) -> bool:
    """Such code counts by its name, so that upgrading a library renames no run."""
    name = str(thing.__module__).partition(".")[0]
    file = getattr(sys.modules.get(name), "__file__", None) or ""
    return name in (*sys.stdlib_module_names, "vlssl") or file.startswith(sysconfig.get_path("purelib"))


def _names(code: CodeType) -> set[str]:
    return set(code.co_names).union(*(_names(own) for own in code.co_consts if isinstance(own, CodeType)))


def _parts(thing: Any) -> list[Any]:
    """What makes `thing` what it is, beside its type."""
    if isinstance(thing, Tensor):
        if nn.parameter.is_lazy(thing):
            return []
        content = thing.detach().cpu().contiguous().reshape(-1).view(torch.uint8).numpy().tobytes()
        return [str(thing.dtype), tuple(thing.shape), thing.requires_grad, content]
    if isinstance(thing, np.ndarray):
        return [str(thing.dtype), thing.shape, thing.tolist() if thing.dtype == object else thing.tobytes()]
    if isinstance(thing, Image.Image):
        return [thing.mode, thing.size, thing.tobytes()]
    if is_frame(thing):
        return [thing.to_dict("split")]
    if isinstance(thing, Mapping):
        return [part for pair in thing.items() for part in pair]
    if isinstance(thing, list | tuple | set | frozenset):
        return list(thing) if isinstance(thing, list | tuple) else sorted(map(identity, thing))
    if isinstance(thing, CodeType):
        return [thing.co_code, thing.co_consts, thing.co_names]
    if isinstance(thing, type | FunctionType) and _is_installed(thing):
        return [thing.__qualname__]
    if isinstance(thing, type):
        members = {
            name: own for name, own in vars(thing).items() if callable(own) or not name.startswith("__")
        }
        return [thing.__qualname__, thing.__bases__, members]
    if isinstance(thing, FunctionType):
        read = {name: thing.__globals__.get(name) for name in sorted(_names(thing.__code__))}
        used = {
            name: own for name, own in read.items() if callable(own) or isinstance(own, _PLAIN + _CONTAINERS)
        }
        closed = [cell.cell_contents for cell in thing.__closure__ or ()]
        return [thing.__code__, thing.__defaults__, thing.__kwdefaults__, closed, used]
    if isinstance(thing, MethodType | staticmethod | classmethod):
        return [thing.__func__, getattr(thing, "__self__", None)]
    if isinstance(thing, partial):
        return [thing.func, thing.args, thing.keywords]
    if isinstance(thing, property):
        return [thing.fget]
    if isinstance(thing, ModuleType):
        return [thing.__name__]
    if getattr(thing, "__dict__", None):
        return [{name: own for name, own in vars(thing).items() if name not in _BOOKKEEPING}]
    return [repr(thing).partition(" at 0x")[0]]


def identity(thing: Any) -> str:
    """It covers the caller's own code, the globals which that reads, attributes and weights."""
    digest = hashlib.sha256()
    met: dict[int, tuple[int, Any]] = {}  # each is kept alive, so that no id comes twice
    within: list[int] = []

    def take(own: Any) -> None:
        if isinstance(own, bytes):
            digest.update(own)
        elif isinstance(own, _PLAIN):
            digest.update(ascii(own).encode())
        elif id(own) not in within and len(within) < _DEEPEST and id(own) not in met:
            if not isinstance(own, (*_CONTAINERS, CodeType)):  # whether equal constants are shared may vary
                met[id(own)] = len(met), own
            within.append(id(own))
            digest.update(type(own).__name__.encode())
            for part in [*_parts(own), *[type(own)] * (not _is_installed(type(own)))]:
                take(part)
            within.pop()
        elif id(own) in met:
            digest.update(b"%d" % met[id(own)][0])
        digest.update(b";")

    take(thing)
    return digest.hexdigest()[:10]
