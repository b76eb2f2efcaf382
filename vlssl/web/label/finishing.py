"""Finish: the project's `fit` and its report in the background, and the model that the project has saved."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from vlssl.commands.fit.command import fit
from vlssl.evaluation.summary import MODEL, Summary
from vlssl.project import learnt_labels
from vlssl.reports.after_run import report_finished_run
from vlssl.reports.page import NAME
from vlssl.runtime.errors import VlsslError
from vlssl.storage.run_folder import FORMAT, SUMMARY, read_record
from vlssl.web.label.learning import LiveProbe
from vlssl.web.label.schema import FinishStage, FinishStatus
from vlssl.web.label.snapshot import Snapshot
from vlssl.web.label.worker import Stopped, Worker


class _SavedModel(NamedTuple):
    """What the project's folder says of its model, whichever command made it."""

    stamp: int | None = None  # when its summary was written
    status: FinishStatus = FinishStatus()
    labels_hash: str | None = None  # of the labels that it learnt from


def _read_saved_model(folder: Path, stamp: int) -> _SavedModel:
    status = FinishStatus("done")
    comparisons = Summary.read(folder / SUMMARY, FORMAT).comparisons()
    best = next((comparison for comparison in comparisons if MODEL in comparison.results), None)
    if best:
        status = replace(status, accuracy=best.results[MODEL].accuracy, measured=best.title)
    return _SavedModel(stamp, status, read_record(folder).get(learnt_labels.KEY))


class Finisher:
    """Runs one fit at a time, and tells the page how far it is."""

    def __init__(
        self, folder: Path, device: str, probe: LiveProbe, embedder: Worker, snapshot: Callable[[], Snapshot]
    ) -> None:
        self._folder = folder
        self._device = device
        self._probe = probe
        self._embedder = embedder
        self._snapshot = snapshot
        self._stage: FinishStage = "idle"
        self._saved = _SavedModel()
        self._finished_with: str | None = None  # the hash of the session's labels at its last fit
        self.worker = Worker(self._finish)

    def start(self) -> None:
        if not self.worker.busy:
            self._stage = "embedding"
            self.worker.wake()

    def status(self, snapshot: Snapshot, last_release: float) -> FinishStatus:
        """`last_release` is when an audit last gave labels, which may be of images that `snapshot` lacks."""
        if self.worker.busy:
            return FinishStatus(self._stage)
        saved = self._saved_model()
        # A fit also learns from labelled images that joined the source after this session had read it.
        up_to_date = (saved.labels_hash, self._finished_with)
        is_newer = saved.stamp is not None and saved.stamp / 1e9 >= last_release
        return replace(
            saved.status,
            fault=self.worker.fault,
            is_current=is_newer and snapshot.labels_hash in up_to_date,
            has_report=(self._folder / NAME).is_file(),
        )

    def _saved_model(self) -> _SavedModel:
        with suppress(OSError, VlsslError):  # there is no model yet, or a damaged one that a fit will replace
            stamp = (self._folder / SUMMARY).stat().st_mtime_ns
            if stamp != self._saved.stamp:
                self._saved = _read_saved_model(self._folder, stamp)
            return self._saved
        return _SavedModel()

    def _finish(self) -> None:
        self._embedder.wait()  # or `fit` would embed the same images a second time
        if self.worker.stopping.is_set():
            raise Stopped
        self._stage = "fitting"
        labels_hash = self._snapshot().labels_hash
        with self._probe.loading:
            model = fit(self._folder, device=self._device)
            self._finished_with = labels_hash
            self._stage = "reporting"
            report_finished_run(self._folder, self._device, model=model)
