"""An output folder belongs to one run, and to one process at a time."""

import os
import platform
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from typing import Any, Self

from filelock import FileLock, Timeout
from pydantic import Field, model_validator

from vlssl.runtime import __version__
from vlssl.runtime.errors import VlsslError, writing
from vlssl.storage.atomic import PARTIAL, remove, settle_around
from vlssl.storage.files import read_json, write_json
from vlssl.storage.migrations.runs import migrate_run_record
from vlssl.storage.overwriting import Folder, guard
from vlssl.storage.stored import Stored

FORMAT = 1  # of run.json, and of the tables and metrics beside it
RECORD = "run.json"
SUMMARY = "summary.json"
_LOCK = ".lock"
_LOCK_SECONDS = 7  # the loader workers of a killed run hold its lock for up to five seconds more
_LIBRARIES = (
    "torch",
    "torchvision",
    "transformers",
    "timm",
    "open_clip_torch",
    "accelerate",
    "numpy",
    "pillow",
)


@cache
def versions() -> dict[str, str]:
    """The versions of vlssl, Python and the libraries that a result depends on."""
    found = {"vlssl": __version__, "python": platform.python_version()}
    for library in _LIBRARIES:
        with suppress(PackageNotFoundError):
            found[library] = version(library)
    return found


class _Inputs(Stored):
    source: str
    unlabelled: str | None
    val: str | None
    test: str | None
    classes: str | list[Any] | dict[str, Any] | None
    labels: list[str]
    path_column: str | None
    label_column: str | None


class _FitSettings(Stored):
    encoders: list[str]
    prompt: str
    seed: int = Field(ge=0)
    fast: bool
    max_pool: int | None


class _Record(Stored, strict=True):
    """What readers of run.json rely on. Until a run begins, it holds only the kind."""

    kind: str
    inputs: _Inputs | None = None
    settings: _FitSettings = Field(None)  # type: ignore[assignment]
    tune: dict[str, Any] | None = None
    sample_size: int | None = Field(None, ge=0)
    recipe: dict[str, Any] = Field(default_factory=dict)
    data: dict[str, str] = Field(default_factory=dict)  # what releases 0.1 and 0.2 had for a fingerprint
    fingerprint: dict[str, str] = Field(default_factory=dict)
    settings_revision: int = 0
    id: str = ""
    found: str = ""
    started_in: str = ""

    @model_validator(mode="after")
    def _is_complete(self) -> Self:
        fit_keys = {"inputs", "settings"}
        train_keys = {"recipe", "id", "found", "started_in"}
        for keys in (fit_keys, train_keys):
            missing = keys - self.model_fields_set
            if missing and missing != keys:
                raise ValueError(f"{min(missing)} is missing")
        if "recipe" in self.model_fields_set and not {"fingerprint", "data"} & self.model_fields_set:
            raise ValueError("fingerprint is missing")
        sections = (self.recipe.get(name) for name in ("data", "encoder", "method", "train"))
        if "recipe" in self.model_fields_set and not all(isinstance(section, dict) for section in sections):
            raise ValueError("the recipe lacks a section")
        return self


def read_record(folder: Path) -> dict[str, Any]:
    """The content of run.json in today's format. It is empty if the folder holds no run."""
    settle_around(folder)
    if not os.path.isfile(folder / RECORD):
        return {}
    record = _Record.read(folder / RECORD, FORMAT).as_json()
    return migrate_run_record(record) if "recipe" in record else record


def write_record(folder: Path, kind: str, **entries: Any) -> None:
    """Write run.json with these entries, the format and the libraries' versions."""
    write_json(folder / RECORD, {"format": FORMAT, "kind": kind, "versions": versions(), **entries})


def update_record(folder: Path, **entries: Any) -> None:
    """Set these entries of run.json, and leave the rest as it was written."""
    write_json(folder / RECORD, read_json(folder / RECORD, FORMAT) | entries)


@contextmanager
def locked(file: Path, seconds: float = -1) -> Iterator[bool]:
    """Hold the lock `file`. Yields False if another process keeps it for longer than `seconds`."""
    lock = FileLock(file, timeout=seconds)
    with ExitStack() as stack:
        with writing(file.parent), suppress(Timeout):
            file.parent.mkdir(parents=True, exist_ok=True)
            stack.enter_context(lock)
        yield lock.is_locked


def _take(folder: Path, kind: str, way_out: str, stack: ExitStack) -> None:
    guard(folder, Folder(RECORD, harmless=r"\.lock"), "a run's", way_out)
    record = read_record(folder)
    if record and record.get("kind") != kind:
        raise VlsslError(f"{folder} holds the result of `vlssl {record.get('kind')}`. {way_out}")
    if not stack.enter_context(locked(folder / _LOCK, _LOCK_SECONDS)):
        raise VlsslError(f"Another run is writing to {folder}. Wait for it to end. {way_out}")
    with writing(folder):
        for leftover in [*folder.glob(f".*{PARTIAL}"), *folder.glob(f"checkpoints/.*{PARTIAL}")]:
            remove(leftover)
    if not (folder / RECORD).exists():
        write_record(folder, kind)


@contextmanager
def claim(folder: Path, kind: str, way_out: str) -> Iterator[None]:
    """Hold `folder` for a run of this kind. It must be new, empty or such a run's, and not in use.

    `way_out` is the sentence that ends a refusal, and tells the user how to choose another folder.
    """
    from vlssl.runtime import processes  # and so torch, which `inspect` reads a record without

    with ExitStack() as stack:
        processes.on_main(_take, folder, kind, way_out, stack)
        yield
