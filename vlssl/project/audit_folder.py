"""The folder of an audit. Its answers are kept apart from the project's labels, so no fit can read them.

audits/audit-1/
    audit.json    The classes, the sample's size and the answers. It is replaced whole, under a lock.
    batch.npz     Every image of the batch with the model's guess, in sampling order. It never changes.
"""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self
from zipfile import BadZipFile
from zlib import error as DecompressionError

import numpy as np
from pydantic import AwareDatetime, BaseModel, Field, NonNegativeInt, PositiveInt, model_validator

from vlssl.data.collection import NONE_OF_THESE
from vlssl.inference.model_folder import MANIFEST
from vlssl.runtime.errors import VlsslError
from vlssl.storage.atomic import replacing, settle_around
from vlssl.storage.files import write_json
from vlssl.storage.permissions import restrict_to_sources
from vlssl.storage.run_folder import RECORD, locked
from vlssl.storage.stored import Stored

FORMAT = 1  # of both files
AUDITS = "audits"
AUDIT_RECORD = "audit.json"
BATCH = "batch.npz"
_NAME = re.compile(r"audit-([1-9]\d*)")
_LOCK = ".lock"
_LOCK_SECONDS = 30


# A class or "none of these", a multi-label image's classes in the model's order, or None for a skip.
Label = str | tuple[str, ...] | None


class StoredAnswer(BaseModel):
    label: Label
    time: AwareDatetime


class StoredSheet(BaseModel):
    """A table of answers, as it was last read.

    Attributes:
        is_own: Whether the audit wrote it. Only then does emptying a cell take an answer back.
        digest: Of the file's content.
        answers: By image.
    """

    is_own: bool
    digest: str = ""
    answers: dict[int, Label] = Field(default_factory=dict)


class AuditRecord(Stored):
    """The content of audit.json. An image is known by its position in the batch.

    Attributes:
        classes: The model's, when the sample was drawn.
        multi_label: Whether an image can have several of them.
        model_fingerprint: Of that model.
        thresholds: The goals of its thresholds, if the guesses follow those.
        conversion: By which it read deep and transparent images.
        source: The batch. It is None for the model's pool, and empty for images in memory.
        reading: The options with which `source` was read.
        drawn: When the sample was drawn.
        size: How many of the batch's first images are in the sample.
        unreadable: How many files were left out of the batch.
        answers: By image.
        sheets: By their paths. A sheet in the audit's folder has only its name here.
        size_in_sheets: The sample's size when a sheet was last written.
        released: When the answers were given to the project.
    """

    format: int
    classes: list[str]
    multi_label: bool
    model_fingerprint: str
    thresholds: list[str]
    conversion: dict[str, Any]
    source: str | None
    reading: dict[str, Any]
    drawn: AwareDatetime
    size: PositiveInt
    unreadable: int
    answers: dict[NonNegativeInt, StoredAnswer] = Field(default_factory=dict)
    sheets: dict[str, StoredSheet] = Field(default_factory=dict)
    size_in_sheets: int = 0
    released: AwareDatetime | None = None

    @model_validator(mode="after")
    def _check_answers(self) -> Self:
        for position, answer in self.answers.items():
            if position >= self.size or not self._can_be(answer.label):
                raise ValueError(f"the answer for image {position} fits neither the sample nor the classes")
        return self

    def _can_be(self, label: Label) -> bool:
        if isinstance(label, tuple):
            return self.multi_label and all(name in self.classes for name in label)
        return label is None or (not self.multi_label and label in self.names)

    @property
    def names(self) -> list[str]:
        """What the results have a row for: the classes and then, with one class an image, "none of these"."""
        return self.classes if self.multi_label else [*self.classes, NONE_OF_THESE]


@dataclass(frozen=True, eq=False)
class Batch:
    """The images that an audit speaks of, in their sampling order. Each array is (images,).

    Attributes:
        paths: Their names.
        digests: Of their content.
        guesses: The index of the predicted class. For a multi-label model, a mask (images, classes).
        strata: Those by which the images were put in order.
        groups: An index into `group_names`, or `NO_GROUP`.
        is_familiar: Whether the model learnt the label of the image, of a copy or of an image in its group.
        group_names: (groups,).
    """

    paths: list[str]
    digests: np.ndarray
    guesses: np.ndarray
    strata: np.ndarray
    groups: np.ndarray
    is_familiar: np.ndarray
    group_names: np.ndarray

    def samples_every_stratum(self, sample_size: int) -> bool:
        return bool(np.isin(self.strata, self.strata[:sample_size]).all())

    def write(self, file: Path) -> None:
        """The paths are stored as bytes with a zero between them, since they need not be Unicode."""
        paths = np.frombuffer(b"\0".join(map(os.fsencode, self.paths)), np.uint8)
        arrays: dict[str, Any] = vars(self) | {"paths": paths}
        np.savez_compressed(file, **arrays)

    @classmethod
    def read(cls, file: Path) -> Self:
        try:
            with np.load(file) as stored:
                arrays = dict(stored)
            paths = list(map(os.fsdecode, arrays.pop("paths").tobytes().split(b"\0")))
            return cls(paths, **arrays)
        except (OSError, ValueError, KeyError, TypeError, EOFError, BadZipFile, DecompressionError) as error:
            raise VlsslError(f"Could not read {file}: {error}. Restore the file from a copy.") from error


def audits_folder(folder: Path) -> Path:
    """Where the audits are of a project, a run or a model.

    A model's own folder is replaced by a fit and may be passed on, so it never holds them.
    """
    if not (folder / MANIFEST).is_file():
        return folder / AUDITS
    folder = Path(os.path.abspath(folder))
    if folder.name == "model" and (folder.parent / RECORD).is_file():
        return folder.parent / AUDITS
    return folder.with_name(f"{folder.name}-{AUDITS}")


def audit_number(folder: Path) -> int:
    """The number in an audit's name, or 0 for any other name."""
    match = _NAME.fullmatch(folder.name)
    return int(match[1]) if match else 0


def audit_folders(home: Path) -> list[Path]:
    """The audits in an `audits_folder`, the oldest first."""
    settle_around(home)
    folders = (record.parent for record in home.glob(f"*/{AUDIT_RECORD}"))
    return sorted(filter(audit_number, folders), key=audit_number)


@contextmanager
def next_audit_folder(home: Path) -> Iterator[Path]:
    """An unused name, which no other process can take meanwhile."""
    with _turn(home):
        yield home / f"audit-{max(map(audit_number, home.iterdir()), default=0) + 1}"


def create_audit(folder: Path, record: AuditRecord, batch: Batch) -> None:
    """Write both files or neither. They list the images, so they are no more open than those."""
    with replacing(folder) as draft:
        draft.mkdir()
        batch.write(draft / BATCH)
        _write_record(draft, record)
        restrict_to_sources(draft, [record.source or "", *batch.paths])


def read_audit_record(folder: Path) -> AuditRecord:
    return AuditRecord.read(folder / AUDIT_RECORD, FORMAT)


@contextmanager
def changing_audit(folder: Path) -> Iterator[AuditRecord]:
    """Yield the record, and save it if the block changes it and does not raise. Other writers wait."""
    with _turn(folder):
        record = read_audit_record(folder)
        before = record.model_dump()
        yield record
        if record.model_dump() != before:
            _write_record(folder, record)


def _write_record(folder: Path, record: AuditRecord) -> None:
    write_json(folder / AUDIT_RECORD, record.model_dump(mode="json"))


@contextmanager
def _turn(folder: Path) -> Iterator[None]:
    with locked(folder / _LOCK, _LOCK_SECONDS) as is_held:
        if not is_held:
            raise VlsslError(f"Another process keeps {folder} locked. Stop it, and try again.")
        yield
