"""Finish: the project's `fit` and its report, as the command runs them, in the background."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from vlssl.commands.fit.command import fit
from vlssl.evaluation.summary import MODEL, Summary
from vlssl.reports.ending import report_finished_run
from vlssl.reports.page import NAME
from vlssl.web.label.learning import Learner
from vlssl.web.label.results import Finish
from vlssl.web.label.snapshot import Snapshot
from vlssl.web.label.worker import Chore, Stopped


class Finisher:
    def __init__(
        self, folder: Path, device: str, learner: Learner, embedder: Chore, snapshot: Callable[[], Snapshot]
    ) -> None:
        self._folder, self._device, self._snapshot = folder, device, snapshot
        self._learner, self._embedder = learner, embedder
        self._progress, self._saved = Finish(), ""
        self.chore = Chore(self._finish)

    def start(self) -> None:
        if not self.chore.busy:
            self._progress = Finish("embedding")
            self.chore.wake()

    def status(self, snapshot: Snapshot) -> Finish:
        if self.chore.fault and not self.chore.busy:
            return Finish(fault=self.chore.fault)
        return replace(
            self._progress, is_current=self._progress.stage == "done" and self._saved == snapshot.lesson
        )

    def _finish(self) -> None:
        self._embedder.wait()  # or `fit` would embed the same images a second time
        if self.chore.stopping.is_set():
            raise Stopped
        self._progress, self._saved = Finish("fitting"), self._snapshot().lesson
        with self._learner.loading:
            model = fit(self._folder, device=self._device)
            self._progress = Finish("reporting")
            report_finished_run(self._folder, self._device, model=model)
        done = Finish("done", has_report=(self._folder / NAME).is_file())
        if best := next((own for own in Summary.of(model.info).comparisons() if MODEL in own.results), None):
            done = replace(done, accuracy=best.results[MODEL].accuracy, measured=best.title)
        self._progress = done
