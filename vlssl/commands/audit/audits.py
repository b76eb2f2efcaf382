"""An audit that has been drawn: its sample, its answers and its results."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from datetime import UTC, datetime
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from vlssl.commands.audit import sheets
from vlssl.commands.audit.answers import SKIP, Answer, apply_answers, as_cell, class_index
from vlssl.commands.audit.batches import read_batch
from vlssl.commands.audit.releasing import RELEASED, release_answers
from vlssl.commands.audit.results import AuditResults, compute_results
from vlssl.commands.audit.tallies import FIGURES, further_labels
from vlssl.data.collection import ImageSet, counted, some
from vlssl.data.conversion import Conversion
from vlssl.data.stores import Files
from vlssl.inference.exports import model_fingerprint
from vlssl.project.audit_folder import (
    AUDIT_RECORD,
    BATCH,
    AuditRecord,
    Batch,
    Label,
    StoredSheet,
    audit_folders,
    audits_folder,
    changing_audit,
    read_audit_record,
)
from vlssl.project.record import is_gone
from vlssl.project.saved_model import open_saved_model, recorded_data
from vlssl.readers.checks import check
from vlssl.readers.common.sources import is_path
from vlssl.runtime.console import warn
from vlssl.runtime.errors import VlsslError
from vlssl.storage.files import Place, as_path
from vlssl.storage.overwriting import is_free, numbered
from vlssl.storage.tables import in_every_format
from vlssl.storage.written import is_unedited

if TYPE_CHECKING:
    import pandas

DEFAULT_SHEET = "sheet.csv"


class AuditItem(NamedTuple):
    """An image of the sample. It has no guess, since a guess would sway the answer."""

    id: int
    path: str
    digest: str
    label: Label  # from a multi-label model, a tuple of classes
    is_skipped: bool


class Audit:
    """A random sample of a batch, from `vlssl.audit`. Every change is on disk when its method returns.

    Attributes:
        folder: Where it is stored.
        name: Such as `audit-1`.
    """

    SKIP = SKIP

    def __init__(self, folder: Path, model_folder: Path) -> None:
        self.folder = Path(os.path.abspath(folder))
        self.name = folder.name
        self._model_folder = Path(os.path.abspath(model_folder))

    def __repr__(self) -> str:
        record = self.stored()
        return f"Audit({self.name}, {len(record.answers):,} of {record.size:,} answered)"

    def stored(self) -> AuditRecord:
        """Its record as it is on disk now."""
        return read_audit_record(self.folder)

    def stamp(self) -> tuple[int, ...]:
        """A value that changes whenever anybody changes the audit. It costs one `stat`."""
        status = (self.folder / AUDIT_RECORD).stat()
        return status.st_ino, status.st_size, status.st_mtime_ns

    @cached_property
    def batch(self) -> Batch:
        return Batch.read(self.folder / BATCH)

    @property
    def batch_size(self) -> int:
        return len(self.batch.paths)

    @property
    def classes(self) -> list[str]:
        """Those of the model when the sample was drawn."""
        return self.stored().classes

    @property
    def source(self) -> str | None:
        """The batch's path. It is None for the model's pool, and empty for images in memory."""
        return self.stored().source

    @property
    def conversion(self) -> Conversion:
        return Conversion.from_json(self.stored().conversion)

    @property
    def is_released(self) -> bool:
        return self.stored().released is not None

    def is_outdated(self) -> bool:
        """Whether the model has changed since the draw. The results are still those of the earlier one."""
        model = open_saved_model(self._model_folder, "cpu").model
        return model_fingerprint(model) != self.stored().model_fingerprint

    def items(self) -> list[AuditItem]:
        """The sample, in the order in which to label it."""
        record, items = self.stored(), []
        for position, path in enumerate(self.batch.paths[: record.size]):
            answer, digest = record.answers.get(position), self.batch.digests[position].decode()
            label = answer.label if answer else None
            items.append(AuditItem(position, path, digest, label, answer is not None and label is None))
        return items

    def to_frame(self) -> "pandas.DataFrame":
        """The sample as a table of `path` and `label`. Fill it in, and give it to `read_sheet`."""
        import pandas

        cells = {position: as_cell(answer.label) for position, answer in self.stored().answers.items()}
        rows = [(item.path, cells.get(item.id)) for item in self.items()]
        return pandas.DataFrame(rows, columns=["path", "label"], dtype=object)

    def images(self) -> ImageSet:
        """The sample's images, by id. Those that have moved within their source are found by content."""
        record = self.stored()
        paths, digests = self.batch.paths[: record.size], self.batch.digests[: record.size]
        if all(os.path.isabs(path) and os.path.isfile(path) for path in paths):
            images = check(ImageSet.of(Files(paths)))[0]
            if np.array_equal(images.digests, digests):
                return images
        images = self._source_images(record)
        rows = {digest: row for row, digest in enumerate(images.digests.tolist())}
        if gone := [path for path, digest in zip(paths, digests.tolist(), strict=True) if digest not in rows]:
            raise VlsslError(
                f"Some images of {self.name} are gone or have changed: {some(gone, 3)}. "
                "Put them back, or draw a new audit."
            )
        return images.subset([rows[digest] for digest in digests.tolist()])

    def record(self, answers: Mapping[int, Answer]) -> None:
        """Save answers by their item's id, all or none.

        An answer is a class, "none of these", `Audit.SKIP` for an image whose class cannot be told, or None
        to take an answer back. For a multi-label model it is a list of classes, which may be empty.
        """
        with self._changing() as record:
            apply_answers(record, answers)

    def enlarge(self, more: int) -> None:
        """Add `more` images to the sample, or all that are left."""
        if not isinstance(more, int | np.integer) or more < 1:
            raise VlsslError(f"An audit grows by a whole number of images from 1, and not by {more!r}.")
        with self._changing() as record:
            record.size = min(record.size + int(more), self.batch_size)

    def write_sheet(self, file: Place | None = None) -> Path:
        """Write the images that have no answer to a table, which `read_sheets` then reads."""
        with self._changing() as record:
            paths = {item.id: item.path for item in self.items() if item.id not in record.answers}
            if not paths:
                raise VlsslError(f"Every image of {self.name} has an answer. Enlarge it with -n.")
            if file is None:
                names = numbered(self.folder / DEFAULT_SHEET)
                file = next(name for name in names if all(map(_is_unused, in_every_format(name))))
            file = as_path(file)
            sheets.write_sheet(file, self.name, paths)
            record.sheets[self._sheet_key(file)] = StoredSheet(is_own=True, digest=sheets.sheet_digest(file))
            record.size_in_sheets = record.size
        return file

    def sheet_to_fill(self) -> Path | None:
        """A sheet that has every image without an answer. It is None if the audit needs no more answers."""
        record = self.stored()
        if record.released or len(record.answers) == record.size:
            return None
        files = self.sheets()
        return files[-1] if files and record.size_in_sheets == record.size else self.write_sheet()

    def sheets(self) -> list[Path]:
        """The tables that it reads, in any format that they were saved in, the last saved last."""
        places = [self.folder / key for key in self.stored().sheets]
        files = dict.fromkeys(file for place in places for file in [place, *in_every_format(place)])
        return sorted(filter(Path.is_file, files), key=os.path.getmtime)

    def read_sheet(self, table: Any, encoding: str | None = None) -> int:
        """Take the answers in a file or a DataFrame, and count those that are new.

        Of a file that was read before, only the rows that have changed are taken.
        """
        with self._changing() as record:
            if not is_path(table):
                return self._take_rows(record, table, StoredSheet(is_own=False), encoding)
            file = as_path(table)
            digest = sheets.sheet_digest(file)  # first, so that a save meanwhile is read the next time
            stored = record.sheets.setdefault(self._sheet_key(file), self._unread_sheet(record, file))
            if digest and digest == stored.digest:
                return 0
            stored.digest = digest
            return self._take_rows(record, file, stored, encoding)

    def _unread_sheet(self, record: AuditRecord, file: Path) -> StoredSheet:
        """A sheet that was saved in another format is still the audit's own."""
        own = (self.folder / key for key, sheet in record.sheets.items() if sheet.is_own)
        place = Path(os.path.abspath(file))
        return StoredSheet(is_own=any(place in in_every_format(each) for each in own))

    def _take_rows(self, record: AuditRecord, table: Any, stored: StoredSheet, encoding: str | None) -> int:
        rows = sheets.read_answers(table, self.batch.paths[: record.size], record, encoding)
        changes = sheets.follow_changes(stored, rows, record)
        if taken_back := list(changes.values()).count(None):
            warn(f"Took back {counted(taken_back, 'answer')} that you have removed from {table}.")
        return apply_answers(record, changes)

    def read_sheets(self, encoding: str | None = None) -> int:
        """`read_sheet` for each of `unread_sheets`."""
        return sum(self.read_sheet(file, encoding) for file in self.unread_sheets())

    def unread_sheets(self) -> list[Path]:
        """Those of `sheets` that have changed since they were written or read."""
        digests = {key: sheet.digest for key, sheet in self.stored().sheets.items()}
        return [
            file for file in self.sheets() if sheets.sheet_digest(file) != digests.get(self._sheet_key(file))
        ]

    def results(self) -> AuditResults:
        """The accuracy, and each class's count, precision and recall in the whole batch."""
        return compute_results(self.stored(), self.batch)

    def labels_needed(self, width: float, figure: str = "accuracy", name: str | None = None) -> int | None:
        """About how many more answers will make an interval no wider than `width`.

        Args:
            width: From the low end to the high end, so 0.1 is ±5 points. A count's is a share of the batch.
            figure: "accuracy", "count", "precision" or "recall".
            name: The class that matters. By default all that the model predicts do.

        Returns:
            None if no number would do, because too many images are skipped.
        """
        record = self.stored()
        if figure not in FIGURES or not 0 < width < 1:
            raise VlsslError(f"Give a width between 0 and 1, and one of these figures: {', '.join(FIGURES)}.")
        if all(answer.label is None for answer in record.answers.values()):
            raise VlsslError("That depends on how often the model errs. Label some of the sample first.")
        index = None if name is None else class_index(name, record)
        return further_labels(record, self.batch, width, figure, index)

    def release(self) -> int:
        """End the audit, give its labels to the project, and count them. The next fit learns from them.

        A model without a project gets them as a table, `released.jsonl` in the audit's folder.
        """
        self.read_sheets()  # since no answer is taken afterwards
        project = open_saved_model(self._model_folder, "cpu").project
        images = self.images()
        with self._changing() as record:
            count = release_answers(self.folder / RELEASED, record, self.batch, images, project)
            record.released = datetime.now(UTC)
        return count

    @contextmanager
    def _changing(self) -> Iterator[AuditRecord]:
        with changing_audit(self.folder) as record:
            if record.released:
                raise VlsslError(
                    f"{self.name} has been released, so it cannot change. Draw another with --new."
                )
            yield record

    def _sheet_key(self, file: Place) -> str:
        """A sheet in the audit's folder is known by its name, so that the project can move."""
        file = Path(os.path.abspath(file))
        return file.name if file.parent == self.folder else str(file)

    def _source_images(self, record: AuditRecord) -> ImageSet:
        if record.source is None:
            saved = open_saved_model(self._model_folder, "cpu")
            return recorded_data(saved, lenient=True, whole_pool=True).train
        if not record.source or is_gone(record.source):
            where = f"{record.source}, which is gone" if record.source else "memory"
            raise VlsslError(f"The images of {self.name} were in {where}. Audit them again from their files.")
        return read_batch(record.source, record.classes, record.reading).images


def list_audits(folder: Place) -> list[Audit]:
    """The audits of a project, a run or a model, the oldest first."""
    folder = as_path(folder)
    return [Audit(found, folder) for found in audit_folders(audits_folder(folder))]


def audit_named(folder: Place, name: str) -> Audit:
    audits = {audit.name: audit for audit in list_audits(folder)}
    if name not in audits:
        raise VlsslError(f"{folder} has no audit called {name!r}. It has: {some(list(audits)) or 'none'}.")
    return audits[name]


def _is_unused(file: Path) -> bool:
    return is_free(file, is_unedited)
