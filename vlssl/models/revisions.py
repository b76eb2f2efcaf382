"""Notice when a pretrained model changes, without reading its weights or importing its library.

A model's *source* is its name on the Hub, its name in timm or open_clip, or a local folder. What is slow to
find out about a source, such as the hash of its weights, is kept in the cache under the source's *revision*.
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
from vlssl.runtime.defaults import PATCHES_PREFIX
from vlssl.runtime.errors import VlsslError
from vlssl.storage.files import cache_folder, write_json
from vlssl.storage.fingerprint import hash_files, hash_weights

FORMAT = 2  # of the files in which facts are remembered
HUB_ANSWER_SECONDS = 60  # the Hub's answer is reused for this long, so that one command asks only once
HUB_TIMEOUT_SECONDS = 3
# Each library downloads at least one of these files when it loads a model.
_MODEL_FILES = (
    "config.json",
    "model.safetensors",
    "pytorch_model.bin",
    "open_clip_model.safetensors",
    "open_clip_pytorch_model.bin",
)
# The files that may hold a model's weights, in the order in which its library prefers them.
_WEIGHT_FILES = ("model.safetensors", "pytorch_model.bin")
_OPEN_CLIP_WEIGHT_FILES = ("open_clip_model.safetensors", "open_clip_pytorch_model.bin")


def digest_of(*values: Any) -> str:
    """A hash of any JSON values."""
    return hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()[:32]


@cache
def _library_versions() -> list[str]:
    return [__version__, *map(version, ("transformers", "timm", "open_clip_torch"))]


def _without_prefix(source: str) -> str:
    return PATCHES_PREFIX.sub("", source).removeprefix("details:").removeprefix("open_clip:")


def local_folder(source: str) -> str | None:
    """The real path of the folder that `source` names, or None if it names none."""
    path = _without_prefix(source)
    return os.path.realpath(path) if os.path.isdir(path) else None


def with_absolute_folder(source: str) -> str:
    """`source`, with an absolute path if it names a folder."""
    path = _without_prefix(source)
    return source.removesuffix(path) + os.path.abspath(path) if os.path.isdir(path) else source


def refuse_missing_folder(source: str, flag: str) -> None:
    """Refuse a mistyped local path before it can be sent to the Hub as a model's id."""
    path = _without_prefix(source)
    first_part, slash, _ = path.partition("/")
    if not slash or not os.path.isdir(first_part) or os.path.exists(path) or _downloaded_commit(path):
        return
    raise VlsslError(
        f"{flag} names {path}, which is not in the folder {first_part} here. Check the path. If it is an id "
        f"on the Hub, run the command from a folder that has no {first_part}."
    )


def _file_states(folder: str) -> list[Any]:
    """Each file's size and times. The change time reveals a new hard link, or an edit that hid its mtime."""
    states = []
    for parent, subfolders, names in os.walk(folder):
        subfolders[:] = [name for name in subfolders if not name.startswith(".")]
        for name in names:
            path = os.path.join(parent, name)
            with suppress(OSError):
                status = os.stat(path)
                states.append((path, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns))
    return sorted(states)


@lru_cache(64)
def _latest_commit(repository: str, file: str, period: float) -> str | None:
    """The Hub's newest commit. `period` only makes the remembered answer expire."""
    from huggingface_hub import get_hf_file_metadata, hf_hub_url

    with suppress(Exception):  # offline or refused: the libraries then load what they have downloaded
        return get_hf_file_metadata(hf_hub_url(repository, file), timeout=HUB_TIMEOUT_SECONDS).commit_hash
    return None


def _downloaded_commit(repository: str) -> str | None:
    from huggingface_hub import try_to_load_from_cache

    with suppress(OSError, ValueError):  # a name that is no valid id, which loading it will explain
        for file in _MODEL_FILES:
            cached = try_to_load_from_cache(repository, file)
            if isinstance(cached, str):
                return Path(cached).parent.name
    return None


def _repository_of(source: str, library: str) -> str:
    """timm and open_clip look the repository up in tables that take seconds to import, so it is cached."""
    if library == "transformers":
        return source
    subject = ["repository", source]
    repository = _read_fact(subject, _library_versions())
    if repository is None:
        repository = hub_repository(source, library)
        _write_fact(subject, _library_versions(), repository)
    return repository


def revision_of(source: str, *, downloaded: bool = False) -> str:
    """A hash that changes with a folder's files, a Hub model's commit, or the libraries that build it.

    For a Hub model this describes what would be loaded now or, with `downloaded`, what was loaded last.
    """
    folder = local_folder(source)
    if folder:
        return digest_of(_library_versions(), _file_states(folder))
    library = library_of(source)
    repository = _repository_of(source, library)
    if not repository:
        return digest_of(_library_versions())
    commit = None
    if not downloaded:
        file = "open_clip_config.json" if library == "open_clip" else "config.json"
        commit = _latest_commit(repository, file, time.monotonic() // HUB_ANSWER_SECONDS)
    return digest_of(_library_versions(), commit or _downloaded_commit(repository))


def downloaded_weights(source: str) -> Path | None:
    """The file in the Hub's local cache that holds the weights of `source`, or None. The Hub is not asked."""
    from huggingface_hub import try_to_load_from_cache

    library = library_of(source)
    repository = _repository_of(source, library)
    with suppress(OSError, ValueError):  # a name that is no valid id, which loading it will explain
        for file in _OPEN_CLIP_WEIGHT_FILES if library == "open_clip" else _WEIGHT_FILES:
            cached = try_to_load_from_cache(repository, file) if repository else None
            if isinstance(cached, str):
                return Path(cached)
    return None


def pretrained_folder(source: str) -> Path | None:
    """The folder that `source` names, or the one in the Hub's local cache that holds its weights, or None."""
    folder = local_folder(source)
    if folder:
        return Path(folder)
    weights = downloaded_weights(source)
    return weights.parent if weights else None


def weights_hash(source: str) -> str | None:
    """The hash of the weights in a model's folder or in the Hub's local cache, or None if there are none."""
    folder = local_folder(source)
    if folder:
        return hash_weights(Path(folder))
    weights = downloaded_weights(source)
    return hash_files([weights]) if weights else None


def _fact_file(subject: Any) -> Path:
    return cache_folder() / f"facts-{FORMAT}" / f"{digest_of(subject)}.json"


def _read_fact(subject: Any, state: Any) -> Any:
    with suppress(OSError, ValueError, KeyError, TypeError, RecursionError):  # absent or damaged
        stored = json.loads(_fact_file(subject).read_bytes())
        if stored["check"] == digest_of(state, stored["fact"]):
            return stored["fact"]
    return None


def _write_fact(subject: Any, state: Any, fact: Any) -> None:
    with suppress(VlsslError, OSError):  # a cache that cannot be written only costs time
        write_json(_fact_file(subject), {"check": digest_of(state, fact), "fact": fact})


def recall(source: str, revision: str, question: Any) -> Any:
    """The answer that was remembered for this revision of `source`, or None. Both are any JSON values."""
    return _read_fact([local_folder(source) or source, question], revision)


def remember(source: str, revision: str, question: Any, answer: Any) -> None:
    """Keep an answer that was found by loading `source`, unless `source` has left `revision` meanwhile."""
    if revision_of(source, downloaded=True) == revision:
        _write_fact([local_folder(source) or source, question], revision, answer)


def memoised(source: str, question: Any, find_answer: Callable[[], Any]) -> Any:
    """`find_answer()`, which loads from `source` and returns JSON. It runs once for each revision."""
    revision = revision_of(source)
    answer = recall(source, revision, question)
    if answer is None:
        answer = find_answer()
        remember(source, revision, question, answer)
    return answer


def remembered_weights_hash(source: str) -> str | None:
    """`weights_hash`, for which each revision's weights are read only once."""
    return memoised(source, "weights hash", lambda: weights_hash(source))
