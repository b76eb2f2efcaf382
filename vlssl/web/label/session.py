"""One project, open for labelling. Any thread may call any method, and only a search or a heat map waits."""

import hashlib
import os
import re
import threading
import time
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from functools import partial
from typing import Any

import numpy as np

from vlssl.commands.pool_sample import PoolSample
from vlssl.data.collection import NONE_OF_THESE, ImageSet, counted
from vlssl.data.images import UnreadableImage
from vlssl.data.stores import Memory
from vlssl.project.held_images import HeldImages
from vlssl.project.lines import DIGEST_PATTERN
from vlssl.project.project import Project
from vlssl.project.state import Answer
from vlssl.readers.classes.none_of_these import meaning_none
from vlssl.readers.common.text import tidy
from vlssl.runtime.defaults import DEVICE
from vlssl.runtime.errors import VlsslError
from vlssl.runtime.quoting import shell_words
from vlssl.web.label import listing, review
from vlssl.web.label.auditing import Auditor, is_audit_id
from vlssl.web.label.background import Background, Guesses
from vlssl.web.label.finishing import Finisher
from vlssl.web.label.heatmaps import HeatMapper
from vlssl.web.label.learning import LiveProbe
from vlssl.web.label.notes import SessionNotes
from vlssl.web.label.schema import (
    Delivery,
    ImageCard,
    NotFound,
    PageAnswer,
    Receipt,
    Review,
    SearchResults,
    Status,
    Subset,
    SubsetKind,
)
from vlssl.web.label.searching import Searcher
from vlssl.web.label.snapshot import SessionDataset, Size, Snapshot, encoded


def _is_digest(id: str) -> bool:
    return re.fullmatch(DIGEST_PATTERN, id) is not None


class Session:
    """A project, and a model that learns from it. Its images are those that the source held at the start.

    Attributes:
        project: It holds every answer.
        dataset: The images.
        key: Tells this project from any other that is served at the same address.
        auditor: The project's audits.
        restart_options: The words that `vlssl label` needs to serve the project as it is served now.
    """

    def __init__(self, project: Project, device: str = DEVICE) -> None:
        options = project.options.model_copy(update={"device": device})
        self.project = project
        sample = PoolSample(project.data(), options, project.folder)
        self.dataset = SessionDataset(sample)
        self.key = hashlib.sha256(os.fsencode(project.folder.resolve())).hexdigest()[:16]
        self.restart_options: list[str] = []
        self._lock = threading.RLock()
        self._notes = SessionNotes(project.folder)
        self._last_given: dict[str, datetime] = {}  # by tab
        self._held = HeldImages(project.folder)
        self._stamp = project.stamp(), self._held.digests()
        self._snapshot = Snapshot.of(project, self.dataset, held=self._stamp[1])
        probe = LiveProbe(options, sample, project.folder)
        self._model = Background(self.dataset, probe, lambda: self._snapshot, self._notes.add)
        self._finisher = Finisher(project.folder, device, probe, self._model.embedder, self.snapshot)
        self._searcher = Searcher(self.dataset, probe, self._model, sample.small_extractor)
        self.auditor = Auditor(project.folder, device, self.dataset, probe)
        self._heat_mapper = HeatMapper(self.dataset, probe, self._model)
        self._workers = (
            *self._model.workers,
            self._finisher.worker,
            self.auditor.worker,
            *self._searcher.workers,
        )

    @property
    def commands(self) -> dict[str, str]:
        """The command lines that the page shows. They work from any folder."""
        folder = os.path.abspath(self.project.folder)
        return {
            "audit": shell_words("vlssl", "audit", folder),
            "label": shell_words("vlssl", "label", folder, *self.restart_options),
            "predict": shell_words("vlssl", "predict", folder),
            "serve": shell_words("vlssl", "serve", folder),
        }

    def start(self) -> None:
        """Set the model to work. After a fault, this tries again."""
        for worker in self._model.workers:
            worker.fault = None
        self._model.embedder.wake()
        self._model.guesser.wake()
        self._model.validator.wake()
        self._searcher.resume()

    def wait(self, seconds: float | None = None) -> bool:
        """Wait until the model has caught up. Gives False if that takes longer than `seconds`."""
        end = time.monotonic() + (seconds or 0)
        workers = 2 * self._workers  # the validator may wake the guesser again
        return all(worker.wait(seconds and end - time.monotonic()) for worker in workers)

    def close(self, seconds: float | None = None) -> bool:
        """Stop the model. Gives False if a thread is still at work after `seconds`."""
        for worker in self._workers:
            worker.stop()
        return self.wait(seconds)

    def snapshot(self) -> Snapshot:
        """The labels as they are now, with whatever another process has changed."""
        with self._lock:
            stamp = self.project.stamp(), self._held.digests()
            if stamp != self._stamp:
                self._stamp, self._snapshot = stamp, Snapshot.of(self.project, self.dataset, held=stamp[1])
                self._model.follow_labels()
            return self._snapshot

    def status(self) -> Status:
        """Everything that the page polls for."""
        snapshot, model, folder = self.snapshot(), self._model, self.project.folder
        is_behind = model.is_behind(snapshot)
        is_validating = model.guesser.busy or model.validator.busy  # read before the results that it is about
        guesses, validation = model.guesses, model.validation
        classes = review.class_counts(snapshot, guesses, validation)
        audits = self.auditor.status(len(classes))
        return Status(
            project=self.key,
            name=folder.resolve().name,
            folder=str(folder.resolve()),
            commands=self.commands,
            remarks=snapshot.data.remarks(),
            revision=snapshot.revision,
            guessed_at=guesses.time,
            picked_at=model.queue.time,
            validated_at=validation.time,
            images=len(self.dataset),
            labelled=sum(counts.labels for counts in classes),
            learnt_from=guesses.labels,
            none_of_these=int(snapshot.is_none_of_these.sum()),
            flagged=int(snapshot.flagged(validation.outsiders).sum()),
            skipped=int(snapshot.is_skipped.sum()),
            held=int(snapshot.is_held.sum()),
            classes=classes,
            renamed=[(old, new) for old, new in snapshot.renamed.items() if new],
            classes_in_need=review.classes_in_need(classes, validation.accuracy),
            estimate=validation.accuracy,
            shifted=validation.shifted,
            history=self._notes.history,
            label_errors=len(review.label_errors(self.dataset, snapshot, validation, self._notes.checked)),
            embedding=model.embedding,
            refitting=is_behind and not model.fault,
            validating=is_validating,
            waiting=None if is_behind else model.waiting,
            fault=model.fault or self._searcher.indexer.fault,
            finish=self._finisher.status(snapshot, self.auditor.last_release()),
            search=self._searcher.status(),
            audits=audits,
        )

    def _listing_inputs(self) -> tuple[SessionDataset, Snapshot, Guesses, np.ndarray]:
        return self.dataset, self.snapshot(), self._model.guesses, self._model.validation.outsiders

    def picture(self, id: str, size: Size) -> tuple[bytes, str]:
        """An image of the dataset or of an audit, and its media type."""
        if is_audit_id(id):
            return encoded(partial(self.auditor.open_image, id), size)
        return self.dataset.picture(id, size)

    def card(self, id: str) -> ImageCard:
        return listing.card(*self._listing_inputs(), self.dataset.row(id))

    def heatmap(self, id: str) -> dict[str, Any]:
        """Where the evidence for an image's guess lies. See `HeatMap.to_dict`."""
        return self._heat_mapper.draw(self.snapshot(), self.dataset.row(id))

    def next(self, also: Sequence[str] = ()) -> list[ImageCard]:
        """The unanswered images that are most worth a label, and then the cards of the ids `also`."""
        known, model = self._listing_inputs(), self._model
        wanted = [self.dataset.rows[id] for id in also if id in self.dataset.rows]
        rows = listing.queue(known[1], model.queue.rows, model.embedding_order(), wanted)
        return [listing.card(*known, row) for row in rows]

    def subset(self, kind: SubsetKind, name: str | None = None, other: str | None = None) -> Subset:
        return listing.subset(*self._listing_inputs(), kind, name, other)

    def prepare_search(self) -> None:
        """Index the whole pool in the background. `status` tells how far that is."""
        self._searcher.prepare()

    def search(
        self, text: str | None = None, like: Sequence[str] = (), name: str | None = None
    ) -> SearchResults:
        """Search by a text, by the images with the ids `like`, or by those that have the class `name`."""
        snapshot = self.snapshot()
        if text is not None:
            return self._searcher.by_text(snapshot, text)
        rows = [self.dataset.row(id) for id in like]
        if name is not None:
            if snapshot.class_index(name) < 0:
                raise NotFound(f"There is no class {name!r}.")
            rows += np.flatnonzero(snapshot.labels == snapshot.class_index(name)).tolist()
        if not rows:
            raise VlsslError("There is no example to search by. Label one first, or search by a text.")
        return self._searcher.by_images(snapshot, self.dataset.images.subset(rows))

    def search_by_file(self, content: bytes) -> SearchResults:
        """Search by an image that need not be in the pool. It is not kept."""
        try:
            return self._searcher.by_images(self.snapshot(), ImageSet.of(Memory([content], "file")))
        except UnreadableImage as error:
            raise VlsslError(f"Could not read that file: {error.reason}. Choose another image.") from error

    def review(self) -> Review:
        """The likely label errors, and the pairs of classes that the model confuses."""
        known = self.dataset, self.snapshot(), self._model.validation
        label_errors = review.label_errors(*known, self._notes.checked)
        left_out = self._notes.checked | {error.id for error in label_errors}
        return Review(label_errors, review.confused_pairs(*known, left_out))

    def answer(self, answers: Sequence[PageAnswer], delivery: Delivery | None = None) -> Receipt:
        """Save answers, or take some back. This returns once that is on disk.

        Raises:
            NotFound: After saving the rest, if an answer names a class that the project never had, or an
                image that an audit holds.
        """
        delivery = delivery or Delivery()
        if any(is_audit_id(answer.id) for answer in answers):  # one press never answers both kinds
            return self.auditor.answer(answers, delivery.key)
        snapshot = self.snapshot()
        undos = [answer for answer in answers if answer.undoes]
        wanted = [answer for answer in answers if not answer.undoes]
        held = [answer for answer in wanted if self._is_held(answer.id, snapshot)]
        wanted = [answer for answer in wanted if not self._is_held(answer.id, snapshot)]
        valid = [answer for answer in wanted if _is_digest(answer.id) and snapshot.knows(answer.mark)]

        changed: set[str] = set()
        for batch in dict.fromkeys(answer.undoes for answer in undos):
            changed |= self.project.undo(str(batch))
        if valid:
            self.project.record(map(self._as_answer, valid), delivery.key, self._time_given(delivery))
        self._notes.check({answer.id: answer.checked for answer in [*undos, *valid]})
        snapshot = self.snapshot()  # which sets the model to work
        if refused := len(wanted) - len(valid):
            raise NotFound(
                f"The project does not know the image or the class of {counted(refused, 'answer')}."
            )
        if held:
            raise NotFound(f"An open audit holds {counted(len(held), 'image')}, which only Audit can answer.")
        unexpected = {}
        for answer in answers:
            row = self.dataset.rows.get(answer.id)
            if row is not None and snapshot.mark(row) != answer.mark:
                unexpected[answer.id] = snapshot.mark(row)
        not_undone = sum(answer.id in unexpected and answer.id not in changed for answer in undos)
        return Receipt(unexpected, not_undone)

    def _is_held(self, id: str, snapshot: Snapshot) -> bool:
        return id in self.dataset.rows and bool(snapshot.is_held[self.dataset.rows[id]])

    def _as_answer(self, answer: PageAnswer) -> Answer:
        """An image may have left the source while its answer waited. The answer is kept for its return."""
        row = self.dataset.rows.get(answer.id)
        path = "" if row is None else self.dataset.images.name(row)
        match answer.mark.kind:
            case "skip":
                return Answer(answer.id, path, "skip")
            case "open":
                return Answer(answer.id, path, "clear")
            case "none":
                return Answer(answer.id, path, "label", NONE_OF_THESE)
        return Answer(answer.id, path, "label", answer.mark.name)

    def _time_given(self, delivery: Delivery) -> datetime:
        """By this machine's clock, since the browser's may be wrong.

        Time in transit is not part of `waited`, so one tab's answers are also held to their order of arrival.
        """
        given = datetime.now(UTC) - timedelta(seconds=delivery.waited)
        with self._lock:
            given = self._last_given[delivery.tab] = max(given, self._last_given.get(delivery.tab, given))
        return given

    def add_classes(self, names: Sequence[str]) -> list[str]:
        """Gives the names as the project spells them. A class that it has already is not an error."""
        other = self.project.other_class()
        for name in names:
            if meaning_none([tidy(name)], other):
                raise VlsslError(f"{name!r} stands for images of no class. Choose another name.")
        return self.project.add_classes(names)

    def finish(self) -> None:
        """Fit and save in the background. `status` tells how that goes."""
        self._finisher.start()
