"""What a project keeps in its run.json: its source, and the options that it remembers."""

import os
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import BaseModel, ValidationError

from vlssl.options.data import DataOptions
from vlssl.options.fit import FitOptions
from vlssl.project.log import LABELS
from vlssl.project.state import State
from vlssl.readers.classes.matching import ClassList
from vlssl.readers.common.sources import is_path
from vlssl.readers.migration import migrate_options
from vlssl.runtime.errors import VlsslError
from vlssl.storage.files import as_path, check_format
from vlssl.storage.migrations.projects import migrate_project_entry
from vlssl.storage.run_folder import RECORD, read_record

FORMAT = 2  # of the entry `project` in run.json
KIND = "fit"
IMAGE_OPTIONS = FitOptions.names_with("holds_images")


class _Entry(BaseModel, strict=True):
    """The entry as it is stored. `options` includes the source."""

    format: int
    folder: str | None = None
    options: dict[str, Any] | None = None
    label_files: list[str] = []
    label_stamps: dict[str, str] = {}
    image_sample: list[str] = []
    class_sizes: dict[str, int] = {}
    earlier_renames: dict[str, int] = {}
    unread_labels: list[str] = []
    unread_labels_accept_guesses: bool = False


@dataclass(frozen=True)
class ProjectRecord:
    """What a project remembers, with paths that work from any folder.

    Attributes:
        source: None if the images were in memory.
        options: The remembered fields of `FitOptions` that were ever given, as JSON.
        label_files: Every source that --labels has named. They are never read as part of the source.
        label_stamps: The `content_stamp` of each of those that is in force, from when it was last read.
        image_sample: The digests of some training images, by which the source is known in another place.
        class_sizes: How many training images the source gave each class when it was last read.
        earlier_renames: For each option that names classes, how many renames the log held when it was given.
        unread_labels: Sources of labels that an older release had not taken into the log.
        unread_labels_accept_guesses: Whether that release took the guesses in them.
    """

    source: str | None = None
    options: dict[str, Any] = field(default_factory=dict)
    label_files: list[str] = field(default_factory=list)
    label_stamps: dict[str, str] = field(default_factory=dict)
    image_sample: list[str] = field(default_factory=list)
    class_sizes: dict[str, int] = field(default_factory=dict)
    earlier_renames: dict[str, int] = field(default_factory=dict)
    unread_labels: list[str] = field(default_factory=list)
    unread_labels_accept_guesses: bool = False

    def entry(self, folder: Path) -> dict[str, Any]:
        """What run.json in `folder` holds for the project. The unread labels must be in the log by now."""
        return {
            "format": FORMAT,
            "folder": os.path.abspath(folder),
            "options": {"source": self.source, **self.options},
            "label_files": self.label_files,
            "label_stamps": self.label_stamps,
            "image_sample": self.image_sample,
            "class_sizes": self.class_sizes,
            "earlier_renames": self.earlier_renames,
        }

    def settings(self) -> "ProjectRecord":
        """Without what was only observed of the source, which is not worth waiting for a fit to save."""
        return replace(self, image_sample=[], class_sizes={})

    def with_options_given_now(self, names: Collection[str]) -> "ProjectRecord":
        """The class names in these options are today's, so that no earlier rename applies to them."""
        counts = {name: count for name, count in self.earlier_renames.items() if name not in names}
        return replace(self, earlier_renames=counts)

    def renamed_in(self, option: str, state: State) -> dict[str, str | None]:
        """From each name that was ever renamed, to the class that it means in this option."""
        return state.classes.renamed_since(self.earlier_renames.get(option))

    def present_name_of_other(self, other: str, state: State) -> str:
        """Today's name of the class that --other named."""
        renamed = self.renamed_in("other", state)
        return renamed.get(ClassList(renamed).spelling(other)) or other

    def following(self, old_folder: str, new_folder: str | os.PathLike[str]) -> "ProjectRecord":
        """With the new place of every path that is gone, if it has moved together with a folder."""

        def follow(value: Any) -> Any:
            if isinstance(value, list):
                return [follow(item) for item in value]
            if not is_gone(value):
                return value
            moved = os.path.abspath(as_path(new_folder) / os.path.relpath(value, old_folder))
            return moved if os.path.exists(moved) else value

        options = {}
        for name, value in self.options.items():
            options[name] = follow(value) if FitOptions.traits(name).may_be_path else value
        return replace(
            self,
            source=follow(self.source),
            options=options,
            label_files=follow(self.label_files),
            label_stamps={follow(path): stamp for path, stamp in self.label_stamps.items()},
            unread_labels=follow(self.unread_labels),
        )


def is_project(folder: Any) -> bool:
    """Whether this is the folder of a fit, or of labelling that has had no fit yet."""
    if not is_path(folder):
        return False
    path = as_path(folder)
    try:
        return read_record(path).get("kind") == KIND
    except VlsslError:  # a folder of images may have an unrelated run.json
        if (path / LABELS).exists() or (path / "model" / "model.json").exists():
            raise
        return False


def is_gone(place: Any) -> bool:
    """Whether `place` is an absolute path with nothing at it. Any other text may name a data set."""
    return isinstance(place, str) and os.path.isabs(place) and not os.path.exists(place)


def read_project_record(folder: Path) -> ProjectRecord:
    """The record of the project in `folder`, from any release. It is empty if there is no project."""
    if not is_project(folder):
        return ProjectRecord()
    stored = migrate_project_entry(read_record(folder))
    check_format(stored.get("format") if isinstance(stored, dict) else None, FORMAT, folder / RECORD)
    try:
        entry = _Entry.model_validate(stored)
    except ValidationError as error:
        key = error.errors()[0]["loc"][0]
        raise VlsslError(f"{folder / RECORD} is damaged at project.{key}. Restore it from a copy.") from error

    options = dict(entry.options or {})
    if entry.format < FORMAT and options:
        options = migrate_options(options)
    source = options.pop("source", None)
    for name in options:
        if name not in FitOptions.model_fields:
            raise VlsslError(f"The project {folder} has the option {name!r}, which is new. Upgrade vlssl.")
    record = ProjectRecord(
        source,
        options,
        entry.label_files,
        entry.label_stamps,
        entry.image_sample,
        entry.class_sizes,
        entry.earlier_renames,
        entry.unread_labels,
        entry.unread_labels_accept_guesses,
    )
    if entry.folder:
        record = record.following(entry.folder, folder)
    return record


def stored_place(place: Any) -> str | None:
    """A source as text that works from any folder, or None if it is in memory."""
    if not is_path(place):
        return None
    path = os.path.expanduser(place)
    return os.path.abspath(path) if os.path.exists(path) else os.fspath(place)


def source_paths(source: Any, options: DataOptions) -> list[str]:
    """The paths of the main source and of the other sources of images, without those in memory."""
    sources = [source, *(getattr(options, name) for name in IMAGE_OPTIONS)]
    return list(filter(None, map(stored_place, sources)))


def stored_options(options: FitOptions, names: Iterable[str]) -> dict[str, Any]:
    """These options as JSON. One that holds images in memory is left out."""
    stored = {}
    for name in names:
        value = getattr(options, name)
        if name in IMAGE_OPTIONS and value is not None and not is_path(value):
            continue
        if name == "classes" and not isinstance(value, str | os.PathLike | Mapping | None):
            stored[name] = [_as_json(item) if isinstance(item, Mapping) else str(item) for item in value]
        else:
            stored[name] = _as_json(value, FitOptions.traits(name).may_be_path)
    return stored


def _as_json(value: Any, may_be_path: bool = False) -> Any:
    if is_path(value):
        return stored_place(value) if may_be_path else os.fspath(value)
    if isinstance(value, np.generic):
        return value.item()
    if isinstance(value, Mapping):
        return {str(key): _as_json(item) for key, item in value.items()}
    if isinstance(value, Iterable):
        return [_as_json(item, may_be_path) for item in value]
    return value
