"""The screen "Audit": a project's audits, and their answers, which never pass through the log of labels."""

import os
import re
import threading
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from PIL import Image

from vlssl.commands.audit.answers import SKIP, Answer
from vlssl.commands.audit.audits import Audit, list_audits
from vlssl.commands.audit.drawing import draw_audit
from vlssl.commands.audit.tallies import FIGURES
from vlssl.data.collection import NONE_OF_THESE, ImageSet, counted
from vlssl.data.conversion import Conversion
from vlssl.data.images import UnreadableImage
from vlssl.data.pinning import pinned
from vlssl.data.stores import Files
from vlssl.inference.model_folder import MANIFEST
from vlssl.options.audit import AuditOptions, default_size
from vlssl.project.audit_folder import AuditRecord
from vlssl.project.result_folder import MODEL
from vlssl.runtime.errors import VlsslError
from vlssl.web.label.learning import LiveProbe
from vlssl.web.label.schema import (
    AuditSample,
    AuditsStatus,
    AuditSummary,
    Mark,
    NotFound,
    PageAnswer,
    Receipt,
)
from vlssl.web.label.snapshot import SessionDataset
from vlssl.web.label.worker import Worker

_ID = re.compile(r"(audit-\d+)-(\d+)-([0-9a-f]+)")  # the audit, the image's position in it, and its digest


def is_audit_id(id: str) -> bool:
    """An image has another id in an audit than elsewhere, so that no answer can go astray."""
    return _ID.fullmatch(id) is not None


class _Known(NamedTuple):
    """An audit, as it was on disk at `stamp`."""

    audit: Audit
    stamp: tuple[int, ...]
    record: AuditRecord

    def id(self, position: int) -> str:
        return f"{self.audit.name}-{position}-{self.audit.batch.digests[position].decode()}"

    def mark(self, position: int) -> Mark:
        answer = self.record.answers.get(position)
        if answer is None or answer.label is None:
            return Mark("skip" if answer else "open")
        return Mark("class", str(answer.label)) if answer.label in self.record.classes else Mark("none")

    def takes(self, mark: Mark) -> bool:
        return not self.record.released and (mark.kind != "class" or mark.name in self.record.classes)


def _as_answer(mark: Mark) -> Answer:
    answers: dict[str, Answer] = {"class": mark.name, "none": NONE_OF_THESE, "skip": SKIP}
    return answers.get(mark.kind)


class Auditor:
    """Follows the audits on disk, which `vlssl audit` and other sessions may change too."""

    def __init__(self, folder: Path, device: str, dataset: SessionDataset, probe: LiveProbe) -> None:
        self._folder = folder
        self._device = device
        self._dataset = dataset
        self._probe = probe
        self._lock = threading.RLock()
        self._known: dict[str, _Known] = {}
        self._damage: str | None = None
        self._given: dict[str, dict[str, Mark]] = {}  # by the key of a batch of answers, and then by id
        self._images: dict[tuple[Audit, int], ImageSet] = {}  # by the audit and its size
        self._bad_sheets: dict[Path, tuple[int, str]] = {}  # when each was saved, and what is wrong with it
        self._options = AuditOptions()
        self.worker = Worker(self._draw)

    def _audits(self) -> dict[str, _Known]:
        """Every audit that can be read, by name and the oldest first. This costs a `stat` for each."""
        with self._lock:
            earlier, self._known, self._damage = self._known, {}, None
            for audit in list_audits(self._folder):
                try:
                    known = _refreshed(audit, earlier.get(audit.name))
                    if not known.record.multi_label:  # the project was of that kind once
                        self._known[audit.name] = known
                except (VlsslError, OSError) as error:  # labelling goes on, and the screen says what is wrong
                    self._damage = str(error)
            return self._known

    def _named(self, name: str) -> _Known:
        if known := self._audits().get(name):
            return known
        raise NotFound(f"The project has no audit called {name!r}.")

    def _find(self, id: str) -> tuple[_Known, int] | None:
        """The audit and the position that an id stands for, among the audits as they were last read."""
        match = _ID.fullmatch(id)
        if not match or not (known := self._known.get(match[1])):
            return None
        position = int(match[2])
        return (known, position) if position < known.record.size and known.id(position) == id else None

    def status(self, n_classes: int) -> AuditsStatus:
        is_drawing = self.worker.busy  # read before the list that it is about
        saved_at = 0.0
        with suppress(OSError):  # there is no model yet, or a fit is replacing it
            saved_at = (self._folder / MODEL / MANIFEST).stat().st_mtime
        sheet_fault = self._read_sheets()
        audits = [
            AuditSummary(
                name=name,
                source=record.source,
                batch_size=audit.batch_size,
                size=record.size,
                answered=len(record.answers),
                is_released=record.released is not None,
                is_older_than_model=record.drawn.timestamp() < saved_at,
                revision=str(stamp),
            )
            for name, (audit, stamp, record) in self._audits().items()
        ]
        fault = self._damage or sheet_fault or (None if is_drawing else self.worker.fault)
        return AuditsStatus(audits, default_size(n_classes), is_drawing, fault)

    def _read_sheets(self) -> str | None:
        """Take the answers that were saved in a sheet meanwhile, and say what is wrong with any sheet."""
        faults = []
        with self._lock, suppress(VlsslError, OSError):  # a spreadsheet may be replacing the file just now
            for audit, _, record in self._audits().values():
                for file in audit.unread_sheets() if record.sheets and not record.released else ():
                    saved_at = file.stat().st_mtime_ns
                    try:
                        if self._bad_sheets.get(file, (0, ""))[0] != saved_at:
                            audit.read_sheet(file)
                            continue
                    except VlsslError as error:
                        self._bad_sheets[file] = saved_at, str(error)
                    faults.append(self._bad_sheets[file][1])
        return " ".join(faults) or None

    def last_release(self) -> float:
        """When an audit last gave its labels to the project, or 0."""
        with self._lock:
            times = [known.record.released for known in self._known.values()]
        return max((time.timestamp() for time in times if time), default=0)

    def draw(self, number: int | None) -> None:
        """Start an audit of the pool in the background. `status` tells how that goes."""
        if not self.worker.busy:
            self._options = AuditOptions.of(number=number, device=self._device)
            self.worker.wake()

    def _draw(self) -> None:
        with self._probe.loading:  # which also waits for a model that is being saved
            draw_audit(self._folder, None, self._options)

    def sample(self, name: str) -> AuditSample:
        known = self._named(name)
        positions = range(known.record.size)
        return AuditSample(known.record.classes, [*map(known.id, positions)], [*map(known.mark, positions)])

    def open_image(self, id: str, min_side: int) -> Image.Image:
        """The image as the audited model saw it. One file that is gone keeps no other from being shown."""
        with self._lock:
            self._audits()
            found = self._find(id)
        if not found:
            raise NotFound("No audit has such an image. Reload the page.")
        (audit, _, record), position = found
        digests, path = audit.batch.digests[[position]], audit.batch.paths[position]
        if (row := self._dataset.rows.get(digests[0].decode())) is not None:
            image = self._dataset.images.subset([row])
        elif os.path.isabs(path) and os.path.isfile(path):
            image = ImageSet.of(Files([path]))
        else:  # it has moved, or is in an archive
            image = self._all_images(audit, record.size).subset([position])
        try:
            return pinned(image, digests).open(0, min_side, Conversion.from_json(record.conversion))
        except UnreadableImage as error:
            raise NotFound(f"This image of the audit cannot be shown: {error.reason}.") from error

    def _all_images(self, audit: Audit, size: int) -> ImageSet:
        if (audit, size) not in self._images:
            self._images[audit, size] = audit.images()
        return self._images[audit, size]

    def answer(self, answers: Sequence[PageAnswer], key: str) -> Receipt:
        """Save answers, or take some back. An undo leaves alone what was answered elsewhere since.

        Raises:
            NotFound: After saving the rest, if an answer fits no open audit.
        """
        with self._lock:
            self._audits()
            changes: dict[Audit, dict[int, Answer]] = {}
            unexpected, refused = {}, 0
            for answer in answers:
                found = self._find(answer.id)
                if not found or not found[0].takes(answer.mark):
                    refused += 1
                    continue
                known, position = found
                mark = known.mark(position)
                given = self._given.get(answer.undoes or "", {}).get(answer.id, mark)
                if mark in (given, answer.mark):
                    changes.setdefault(known.audit, {})[position] = _as_answer(answer.mark)
                else:
                    unexpected[answer.id] = mark
            for audit, of_audit in changes.items():
                audit.record(of_audit)
            if key:
                self._given[key] = {answer.id: answer.mark for answer in answers}
        if refused:
            raise NotFound(f"No open audit takes {counted(refused, 'answer')}. It may have been released.")
        return Receipt(unexpected, len(unexpected))

    def results(self, name: str, width: float, class_name: str | None) -> dict[str, Any]:
        """The `AuditResults`, and by figure how many more answers make its interval `width` wide."""
        audit = self._named(name).audit
        results = audit.results()
        figures = FIGURES if results.answered else ()
        needed = {figure: audit.labels_needed(width, figure, class_name) for figure in figures}
        return results.as_json() | {"needed": needed}

    def enlarge(self, name: str, size: int) -> None:
        """Raise the sample to `size` images in all, so that a request that is sent twice counts once."""
        with self._lock:
            audit, _, record = self._named(name)
            if size > record.size:
                audit.enlarge(size - record.size)

    def release(self, name: str) -> int:
        return self._named(name).audit.release()


def _refreshed(audit: Audit, earlier: _Known | None) -> _Known:
    """Read the record if it has changed. The batch is kept, unless a new audit has taken the name."""
    stamp = audit.stamp()
    if earlier and earlier.stamp == stamp:
        return earlier
    record = audit.stored()
    if earlier and earlier.record.drawn == record.drawn:
        audit = earlier.audit
    audit.batch  # noqa: B018 (a damaged one fails here)
    return _Known(audit, stamp, record)
