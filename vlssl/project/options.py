"""The options of `fit` that a project keeps in its run.json, by the names of `fit`'s arguments."""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from vlssl.project.labels_file import LABELS
from vlssl.readers.common.sources import as_sources, is_path
from vlssl.readers.migration import migrate_options
from vlssl.runtime.errors import VlsslError
from vlssl.storage.files import check_format, write_json
from vlssl.storage.run_folder import RECORD, read_record

FORMAT = 2  # of the entry `project` in run.json. The releases wrote none, and their options are migrated.
IMAGES = ("source", "unlabelled", "val", "test")
# Text in these is a path if something lies there, and is kept as one that works from any folder.
PLACES = (*IMAGES, "classes", "labels", "encoders", "student")
_FOR_ONE_CALL = ("output", "device", "moved_to")


def _plain(value: Any, is_place: bool) -> Any:
    if is_path(value):
        path = os.path.expanduser(value)
        is_there = (is_place or not isinstance(value, str)) and os.path.exists(path)
        return os.path.abspath(path) if is_there else os.fspath(value)
    if isinstance(value, np.generic):
        return value.item()
    if isinstance(value, Mapping):
        return {str(key): _plain(own, False) for key, own in value.items()}
    if isinstance(value, Iterable) and not isinstance(value, bytes):
        return [_plain(own, is_place) for own in value]
    if not isinstance(value, bool | int | float | None):
        raise TypeError(value)
    return value


def storable(options: Mapping[str, Any]) -> dict[str, Any] | None:
    """As JSON, or None if images or labels that it names are only in memory."""
    kept = {key: value for key, value in options.items() if key not in _FOR_ONE_CALL and value is not None}
    if "labels" in kept:
        kept["labels"] = as_sources(kept["labels"])
    if not all(map(is_path, [*(kept[key] for key in IMAGES if key in kept), *kept.get("labels", ())])):
        return None
    if not is_path(classes := kept.get("classes", "")) and not isinstance(classes, Mapping):
        kept["classes"] = [own if isinstance(own, Mapping) else str(own) for own in classes]
    try:
        return {
            key: _plain(value, key in PLACES and (key != "classes" or is_path(value)))
            for key, value in kept.items()
        }
    except TypeError:
        return None


def is_project(folder: Any) -> bool:
    """Whether this is the folder of a fit, or of labelling that has had no fit yet."""
    if not is_path(folder):
        return False
    path = Path(folder).expanduser()
    try:
        return read_record(path).get("kind") == "fit"
    except VlsslError:  # a folder of images may have a run.json of its own
        if (path / LABELS).exists() or (path / "model" / "model.json").exists():
            raise
        return False


def label_files(record: Mapping[str, Any]) -> list[str]:
    """Every file or folder that --labels has named."""
    return record.get("project", {}).get("label_files", (record.get("inputs") or {}).get("labels", []))


def label_files_now(folder: Path, source: Any) -> list[str]:
    """The same, with those that have moved with the project, or inside a source that is now `source`."""
    record = read_record(folder)
    files, project = label_files(record), record.get("project", {})
    if project.get("options") and is_path(source):
        files = _followed(files, project["options"]["source"], Path(source).expanduser())
    return _followed(files, project.get("folder", folder), folder)


def entry(folder: Path, options: dict[str, Any] | None, files: Iterable[str]) -> dict[str, Any]:
    """What run.json holds for the project."""
    label_sources = list(dict.fromkeys(files))
    project = {"format": FORMAT, "folder": os.path.abspath(folder), "options": options}
    return {"project": project | {"label_files": label_sources}}


def write_options(folder: Path, options: dict[str, Any]) -> None:
    record = read_record(folder)
    write_json(folder / RECORD, record | entry(folder, options, label_files(record)))


def read_options(folder: Path) -> dict[str, Any] | None:
    """None if the images were in memory. `labels` lists the files whose labels labels.jsonl lacks."""
    record = read_record(folder)
    options = _stored_options(record, folder)
    version = record.get("project", {}).get("format", 1)
    check_format(version, FORMAT, folder / RECORD)
    return migrate_options(options) if options and version < FORMAT else options


def _stored_options(record: Mapping[str, Any], folder: Path) -> dict[str, Any] | None:
    if "project" in record:
        options, home = record["project"]["options"], record["project"]["folder"]
        return options and {
            key: _followed(value, home, folder) if key in PLACES else value for key, value in options.items()
        }
    if not record.get("inputs"):
        return None
    tuning = {} if record.get("tune") is None else {"tune": True, **record["tune"]}
    guesses = {"accept_guesses": bool(record["inputs"]["labels"])}  # a fit that does not say took them all
    options = guesses | record["inputs"] | record["settings"] | tuning
    return {key: value for key, value in options.items() if value is not None}


def _followed(value: Any, home: str, folder: Path) -> Any:
    """A path that is gone, if it has moved together with the project."""
    if isinstance(value, list):
        return [_followed(own, home, folder) for own in value]
    if not isinstance(value, str) or not os.path.isabs(value) or os.path.exists(value):
        return value
    moved = os.path.abspath(folder / os.path.relpath(value, home))
    return moved if os.path.exists(moved) else value


def is_gone(place: Any) -> bool:
    return isinstance(place, str) and os.path.isabs(place) and not os.path.exists(place)


def overridden(remembered: Mapping[str, Any], given: Mapping[str, Any]) -> dict[str, Any]:
    """An option that is given again wins."""
    is_off = any(given.get(key) is False and remembered.get(key) for key in ("tune", "small"))
    idle = ("student", "student_size", "steps") if is_off else ()
    return {key: value for key, value in remembered.items() if key not in idle} | dict(given)
