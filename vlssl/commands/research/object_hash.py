"""A hash of a Python object's code and content, which is the same in the next process.

Stored runs are named by these hashes, so what goes into them must not change.
"""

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

from vlssl.readers.common.sources import is_frame

_DEEPEST = 100  # levels of nesting that are followed
_PLAIN = (type(None), bool, int, float, str, range, np.generic)
_CONTAINERS = (Mapping, list, tuple, set, frozenset, np.ndarray, Tensor)
_BOOKKEEPING = set(vars(nn.Module())) - {"_parameters", "_buffers", "_modules"}  # hooks, and the mode


def _is_installed(thing: Any) -> bool:
    """Whether a class or function is a library's. Such code counts by its name alone, so
    that upgrading a library renames no run.
    """
    name = str(thing.__module__).partition(".")[0]
    file = getattr(sys.modules.get(name), "__file__", None) or ""
    return name in (*sys.stdlib_module_names, "vlssl") or file.startswith(sysconfig.get_path("purelib"))


def _names(code: CodeType) -> set[str]:
    """The globals and attributes that `code` and its nested functions refer to."""
    nested = [constant for constant in code.co_consts if isinstance(constant, CodeType)]
    return set(code.co_names).union(*map(_names, nested))


def _parts(thing: Any) -> list[Any]:
    """The values that the hash of `thing` is made from, beside its type."""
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
        return list(thing) if isinstance(thing, list | tuple) else sorted(map(object_hash, thing))
    if isinstance(thing, CodeType):
        return [thing.co_code, thing.co_consts, thing.co_names]
    if isinstance(thing, type | FunctionType) and _is_installed(thing):
        return [thing.__qualname__]
    if isinstance(thing, type):
        members = {
            name: item for name, item in vars(thing).items() if callable(item) or not name.startswith("__")
        }
        return [thing.__qualname__, thing.__bases__, members]
    if isinstance(thing, FunctionType):
        read = {name: thing.__globals__.get(name) for name in sorted(_names(thing.__code__))}
        used = {
            name: item
            for name, item in read.items()
            if callable(item) or isinstance(item, _PLAIN + _CONTAINERS)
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
        return [{name: item for name, item in vars(thing).items() if name not in _BOOKKEEPING}]
    return [repr(thing).partition(" at 0x")[0]]


def object_hash(thing: Any) -> str:
    """The hash covers the caller's code, the globals which that reads, attributes and weights."""
    digest = hashlib.sha256()
    visited: dict[int, tuple[int, Any]] = {}  # by id: its number, and the object, so that no id is reused
    ancestors: list[int] = []

    def add(value: Any) -> None:
        if isinstance(value, bytes):
            digest.update(value)
        elif isinstance(value, _PLAIN):
            digest.update(ascii(value).encode())
        elif id(value) in visited:
            digest.update(b"%d" % visited[id(value)][0])
        elif id(value) not in ancestors and len(ancestors) < _DEEPEST:
            if not isinstance(value, (*_CONTAINERS, CodeType)):  # whether equal constants are shared may vary
                visited[id(value)] = len(visited), value
            ancestors.append(id(value))
            digest.update(type(value).__name__.encode())
            for part in _parts(value):
                add(part)
            if not _is_installed(type(value)):
                add(type(value))
            ancestors.pop()
        digest.update(b";")

    add(thing)
    return digest.hexdigest()[:10]
