"""Finish: the project's `fit` and its report, as the command runs them, in the background."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from vlssl.commands.fit.command import fit
from vlssl.evaluation.summary import MODEL, Summary
from vlssl.reports.after_run import report_finished_run
from vlssl.reports.page import NAME
from vlssl.web.label.learning import LiveProbe
from vlssl.web.label.schema import FinishStatus
from vlssl.web.label.snapshot import Snapshot
from vlssl.web.label.worker import Stopped, Worker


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
        self._progress = FinishStatus()
        self._saved = ""  # the digest of the labels that the saved model has learnt from
        self.worker = Worker(self._finish)

    def start(self) -> None:
        if not self.worker.busy:
            self._progress = FinishStatus("embedding")
            self.worker.wake()

    def status(self, snapshot: Snapshot) -> FinishStatus:
        if self.worker.fault and not self.worker.busy:
            return FinishStatus(fault=self.worker.fault)
        return replace(
            self._progress,
            is_current=self._progress.stage == "done" and self._saved == snapshot.labels_digest,
        )

    def _finish(self) -> None:
        self._embedder.wait()  # or `fit` would embed the same images a second time
        if self.worker.stopping.is_set():
            raise Stopped
        self._progress, self._saved = FinishStatus("fitting"), self._snapshot().labels_digest
        with self._probe.loading:
            model = fit(self._folder, device=self._device)
            self._progress = FinishStatus("reporting")
            report_finished_run(self._folder, self._device, model=model)
        done = FinishStatus("done", has_report=(self._folder / NAME).is_file())
        comparisons = Summary.of(model.info).comparisons()
        best = next((comparison for comparison in comparisons if MODEL in comparison.results), None)
        if best:
            done = replace(done, accuracy=best.results[MODEL].accuracy, measured=best.title)
        self._progress = done
