"""What was learnt from a pretrained model, remembered for as long as that model stays as it was.

An origin is a model's name or folder. Its stamp is told without reading weights or importing their library.
"""

import hashlib
import json
import os
import time
from collections.abc import Callable
from contextlib import suppress
from functools import cache, lru_cache
from importlib.metadata import version
from pathlib import Path
from typing import Any

from vlssl.models.encoders import library_of
from vlssl.models.encoders.licences import hub_repository
from vlssl.runtime import __version__
from vlssl.runtime.errors import VlsslError
from vlssl.storage.files import cache_folder, write_json

FORMAT = 1
HUB_SECONDS = 60  # for which the Hub's answer stands, so that one command asks once


def digest_of(*values: Any) -> str:
    return hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()[:32]


@cache
def _versions() -> list[str]:
    return [__version__, *map(version, ("transformers", "timm", "open_clip_torch"))]


def _folder(origin: str) -> str | None:
    path = origin.removeprefix("details:").removeprefix("open_clip:")
    return os.path.realpath(path) if os.path.isdir(path) else None


def _files(folder: str) -> list[Any]:
    """The change time catches an edit that keeps the size and the mtime, and a new hard link too."""
    found = []
    for parent, inner, names in os.walk(folder):
        inner[:] = [name for name in inner if not name.startswith(".")]
        for path in (os.path.join(parent, name) for name in names):
            with suppress(OSError):
                own = os.stat(path)
                found.append((path, own.st_ino, own.st_size, own.st_mtime_ns, own.st_ctime_ns))
    return sorted(found)


@lru_cache(64)
def _latest(repository: str, file: str, period: float) -> str | None:
    from huggingface_hub import get_hf_file_metadata, hf_hub_url

    with suppress(Exception):  # offline or refused: the libraries then load what they have downloaded
        return get_hf_file_metadata(hf_hub_url(repository, file), timeout=3).commit_hash
    return None


def _downloaded(repository: str) -> str | None:
    from huggingface_hub.constants import HF_HUB_CACHE

    with suppress(OSError, ValueError):
        return Path(HF_HUB_CACHE, f"models--{repository.replace('/', '--')}", "refs", "main").read_text()
    return None


def stamp(origin: str, *, downloaded: bool = False) -> str:
    """It changes with a folder's files, a Hub model's revision or the libraries that build it.

    The revision is the one that would be loaded now or, with `downloaded`, the one that was loaded last.
    """
    if folder := _folder(origin):
        return digest_of(_versions(), _files(folder))
    library = library_of(origin)
    repository = origin if library == "transformers" else _repository(origin)
    if not repository:
        return digest_of(_versions())
    file = "open_clip_config.json" if library == "open_clip" else "config.json"
    latest = None if downloaded else _latest(repository, file, time.monotonic() // HUB_SECONDS)
    return digest_of(_versions(), latest or _downloaded(repository))


def _repository(origin: str) -> str:
    """timm and open_clip look it up in tables of their own, which take seconds to import."""
    if (found := recall(["repository", origin], _versions())) is None:
        remember(["repository", origin], _versions(), found := hub_repository(origin, library_of(origin)))
    return found


def _path(subject: Any) -> Path:
    return cache_folder() / f"facts-{FORMAT}" / f"{digest_of(subject)}.json"


def recall(subject: Any, state: Any) -> Any:
    """What was remembered of `subject` in this very `state`, or None. All three are any JSON values."""
    with suppress(OSError, ValueError, KeyError, TypeError, RecursionError):
        kept = json.loads(_path(subject).read_bytes())
        if kept["check"] == digest_of(state, kept["facts"]):
            return kept["facts"]
    return None


def remember(subject: Any, state: Any, facts: Any) -> None:
    with suppress(VlsslError, OSError):  # a cache that cannot be written only costs time
        write_json(_path(subject), {"check": digest_of(state, facts), "facts": facts})


def learnt(origin: str, question: Any, answer: Callable[[], Any]) -> Any:
    """`answer()`, which loads from `origin` and gives JSON. It is called only if it is not remembered."""
    subject, before = [_folder(origin) or origin, question], stamp(origin)
    if (found := recall(subject, before)) is None:
        found = answer()
        if stamp(origin, downloaded=True) == before:  # or it changed meanwhile
            remember(subject, before, found)
    return found
