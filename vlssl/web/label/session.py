"""One project, open for labelling. Any thread may call any method, and none waits for the model."""

import hashlib
import os
import shlex
import threading
import time
from collections.abc import Sequence

import numpy as np

from vlssl.data.collection import NONE_OF_THESE, counted
from vlssl.project.project import Project
from vlssl.project.state import Action, Answer
from vlssl.readers.cells import tidy
from vlssl.readers.none_of_these import meaning_none
from vlssl.runtime.defaults import DEVICE, SEED
from vlssl.runtime.errors import VlsslError
from vlssl.web.label import listing, review
from vlssl.web.label.background import Background, Guesses
from vlssl.web.label.finishing import Finisher
from vlssl.web.label.learning import LiveProbe
from vlssl.web.label.notes import Notes
from vlssl.web.label.results import Card, Doubts, Mark, Marking, Pile, PileKind, Status, Unknown
from vlssl.web.label.snapshot import Album, Snapshot


class Session:
    """Its images are those that the source held at the start. `start` sets the model to work."""

    def __init__(self, project: Project, device: str = DEVICE) -> None:
        self.project, options, folder = project, project.options, project.folder
        self.album = Album(project.data(), options.get("max_pool"), options.get("seed", SEED))
        self.key = hashlib.sha256(os.fsencode(folder.resolve())).hexdigest()[:16]
        word = shlex.quote(str(folder))
        self.commands = {name: f"vlssl {name} {word}" for name in ("label", "predict", "serve")}
        self._lock = threading.RLock()
        self._notes = Notes(folder)
        self._batches: set[str] = set()  # the keys of those that have been saved
        self._stamp, self._snapshot = project.stamp(), Snapshot.of(project, self.album)
        probe = LiveProbe(options, device)
        self._model = Background(self.album, probe, lambda: self._snapshot, self._notes.add)
        self._finisher = Finisher(folder, device, probe, self._model.embedder, self.snapshot)
        self._workers = (*self._model.workers, self._finisher.worker)

    def start(self) -> None:
        """Also after a fault, to try again."""
        for worker in self._model.workers:
            worker.fault = None
        self._model.embedder.wake()
        self._model.guesser.wake()
        self._model.validator.wake()

    def wait(self, seconds: float | None = None) -> bool:
        """Until the model has caught up. False if that takes longer."""
        end = time.monotonic() + (seconds or 0)
        return all(worker.wait(seconds and end - time.monotonic()) for worker in self._workers)

    def close(self, seconds: float | None = None) -> bool:
        """Every answer is on disk already. False if a thread is still at work after `seconds`."""
        for worker in self._workers:
            worker.stop()
        return self.wait(seconds)

    def snapshot(self) -> Snapshot:
        """With whatever another process has changed."""
        with self._lock:
            if (stamp := self.project.stamp()) != self._stamp:
                self._stamp, self._snapshot = stamp, Snapshot.of(self.project, self.album)
                self._model.guesser.wake()
            return self._snapshot

    def status(self) -> Status:
        snapshot, model, folder = self.snapshot(), self._model, self.project.folder
        is_behind, is_judging = model.is_behind(snapshot), model.guesser.busy or model.validator.busy
        guesses, validation = model.guesses, model.validation
        classes = review.class_counts(snapshot, guesses, validation)
        return Status(
            project=self.key,
            name=folder.resolve().name,
            folder=str(folder.resolve()),
            commands=self.commands,
            remarks=snapshot.data.remarks(),
            revision=snapshot.revision,
            guessed=guesses.time,
            picked=model.queue.time,
            judged=validation.time,
            images=len(self.album),
            labelled=sum(counts.labels for counts in classes),
            learnt_from=guesses.labels,
            none=int(snapshot.none.sum()),
            skipped=int(snapshot.skipped.sum()),
            classes=classes,
            needs=review.needs(classes, validation.accuracy),
            estimate=validation.accuracy,
            history=self._notes.history,
            doubts=len(review.label_errors(self.album, snapshot, validation, self._notes.checked)),
            embedding=model.embedding,
            refitting=is_behind and not model.fault,
            judging=is_judging,
            waiting=None if is_behind else model.waiting,
            fault=model.fault,
            finish=self._finisher.status(snapshot),
        )

    def _known(self) -> tuple[Album, Snapshot, Guesses, np.ndarray]:
        return self.album, self.snapshot(), self._model.guesses, self._model.validation.outsiders

    def card(self, id: str) -> Card:
        return listing.card(*self._known(), self.album.row(id))

    def next(self, also: Sequence[str] = ()) -> list[Card]:
        """The open images that are most worth a label, and then the cards of the ids `also`."""
        known, model = self._known(), self._model
        wanted = [self.album.rows[id] for id in also if id in self.album.rows]
        rows = listing.queue(known[1], model.queue.rows, model.embedding_order(), wanted)
        return [listing.card(*known, row) for row in rows]

    def pile(self, kind: PileKind, name: str | None = None, other: str | None = None) -> Pile:
        return listing.pile(*self._known(), kind, name, other)

    def doubts(self) -> Doubts:
        known = self.album, self.snapshot(), self._model.validation
        return Doubts(review.label_errors(*known, self._notes.checked), review.pairs(*known))

    def answer(self, markings: Sequence[Marking], key: str | None = None) -> None:
        """Returns once they are on disk. A batch whose `key` has been saved before is passed over."""
        with self._lock:
            if key in self._batches:
                return
            snapshot, rows = self.snapshot(), self.album.rows
            known = [marking for marking in markings if marking.id in rows and snapshot.knows(marking.mark)]
            due = {
                marking.id: marking
                for marking in known
                if not marking.expected or snapshot.has(rows[marking.id], marking.expected)
            }
            marks = {id: marking.mark for id, marking in due.items()}
            self._record(marks, "forget")
            # An image whose label comes from its folder or a table has that again, once its answer is gone.
            after = self.snapshot()
            unlabelled = {id: mark for id, mark in marks.items() if mark.kind in ("open", "skip")}
            self._record(
                {id: mark for id, mark in unlabelled.items() if not after.has(rows[id], mark)}, "clear"
            )
            self._notes.check({id: marking.checked for id, marking in due.items()})
            self._batches |= {key} if key else set()
        if lost := len(markings) - len(known):
            raise Unknown(f"The project no longer has the image or the class of {counted(lost, 'answer')}.")

    def _record(self, marks: dict[str, Mark], unlabel: Action) -> None:
        answers = []
        for id, mark in marks.items():
            path = self.album.images.name(self.album.rows[id])
            label = {"class": mark.name, "none": NONE_OF_THESE}.get(mark.kind)
            if label or unlabel == "clear" or id in self.project.state().answers:
                answers.append(Answer(id, path, "label" if label else unlabel, label))
            if mark.kind == "skip":
                answers.append(Answer(id, path, "skip"))
        if answers:
            self.project.record(answers)

    def add_classes(self, names: Sequence[str]) -> list[str]:
        """Gives them as the project spells them. One that it has already is no fault."""

        def add(name: str) -> str:
            if meaning_none([tidy(name)], self.project.options.get("other")):
                raise VlsslError(f"{name!r} stands for images of no class. Choose another name.")
            twins = (known for known in self.project.classes() if known.casefold() == tidy(name).casefold())
            return next(twins, None) or self.project.add_class(name)

        with self._lock:
            return [add(name) for name in names]

    def remove_class(self, name: str) -> None:
        """Only one without labels, of which another tab may have given some."""
        with self._lock:
            data = self.snapshot().data
            if count := data.class_counts(data.train).get(name):
                raise VlsslError(f"{name!r} has {counted(count, 'label')}. Merge it into another class.")
            self.project.merge_classes(name, None)

    def finish(self) -> None:
        """Fit and save in the background. `status` tells how that goes."""
        self._finisher.start()
