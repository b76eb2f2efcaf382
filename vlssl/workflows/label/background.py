"""Embedding, guessing and judging, each in its own thread, so that none holds up another or an answer.

Each publishes by replacing one immutable value, which readers take without a lock.
"""

import time
from collections.abc import Callable
from dataclasses import dataclass, field, replace

import numpy as np
import torch

from vlssl.features.changed_files import ImagesLost, without
from vlssl.probe.doubts import Suspect
from vlssl.probe.estimate import Estimate
from vlssl.runtime.console import warn
from vlssl.workflows.label.chore import Chore, Stopped
from vlssl.workflows.label.learning import Embedded, Learner, Lesson, NotYet
from vlssl.workflows.label.results import Accuracy, Embedding
from vlssl.workflows.label.snapshot import Album, Snapshot

FIRST_IMAGES = 24  # the model starts on these, and then takes half as many again each time
LIKELIEST = 10  # classes that are kept of each image's guess
PICKS = 72
ANSWERS_A_PICK = 6  # while labels keep coming, new guesses go first, and the queue is renewed this often


@dataclass(frozen=True, eq=False)
class Guesses:
    """For each row of the album, the likeliest of `classes` (-1 if it has no features) and their chances."""

    classes: list[str]
    best: np.ndarray
    confidence: np.ndarray
    time: float = 0


@dataclass(frozen=True, eq=False)
class Picks:
    rows: np.ndarray = field(default_factory=lambda: np.zeros(0, int))
    open: int = 0  # images, when these were picked
    time: float = 0


@dataclass(frozen=True, eq=False)
class Judgement:
    """Of the labels in `snapshot`."""

    snapshot: Snapshot
    estimate: Estimate | None = None
    accuracy: Accuracy | None = None
    suspects: list[Suspect] = field(default_factory=list)
    time: float = 0


class Background:
    def __init__(
        self,
        album: Album,
        learner: Learner,
        snapshot: Callable[[], Snapshot],
        note: Callable[[Accuracy], None],
    ) -> None:
        self._album, self._learner, self._snapshot, self._note = album, learner, snapshot, note
        self.embedder, self.guesser, self.judge = Chore(self._embed), Chore(self._guess), Chore(self._judge)
        self.chores = self.embedder, self.guesser, self.judge
        self.embedding: Embedding | None = Embedding()
        self.guesses = Guesses([], np.full((len(album), 2), -1), np.zeros((len(album), 2), np.float32))
        self.picks, self.judgement = Picks(), Judgement(snapshot())
        self.waiting: str | None = None
        self.lost = np.zeros(len(album), bool)  # files that changed or vanished before they were embedded
        self._embedded: Embedded | None = None
        self._lesson: Lesson | None = None
        self._guessed: tuple[np.ndarray, np.ndarray] | None = None
        self._learnt: tuple[str, int] | None = None  # which labels, and how many images
        self._rested_at = 0.0

    @property
    def fault(self) -> str | None:
        return next((chore.fault for chore in self.chores if chore.fault), None)

    def is_behind(self, snapshot: Snapshot) -> bool:
        return self._embedded is not None and self._learnt != (snapshot.lesson, len(self._embedded.rows))

    def embedding_order(self) -> np.ndarray:
        """The rows that have features, and then the others as they will get them."""
        done = self._embedded.rows if self._embedded else np.zeros(0, int)
        rest = ~self.lost
        rest[done] = False
        return np.concatenate([done, np.flatnonzero(rest)])

    def _left(self) -> np.ndarray:
        """Labelled images first, since the model has most to learn from them."""
        rows = self.embedding_order()[len(self._embedded.rows) if self._embedded else 0 :]
        return rows[np.argsort(self._snapshot().labels[rows] < 0, kind="stable")]

    def _embed(self) -> None:
        if not len(left := self._left()):
            return
        free = left[self._learner.cached(self._album.images.subset(left))]
        done, timed, since = len(self._album) - len(left) + len(free), 0, 0.0

        def advance(count: int) -> None:
            nonlocal done, timed, since
            if self.embedder.stopping.is_set():
                raise Stopped
            done, timed, since = done + count, timed + count * (since > 0), since or time.monotonic()
            pace = (time.monotonic() - since) / timed if timed >= FIRST_IMAGES else None
            self.embedding = Embedding(
                False, done, None if pace is None else round(pace * (len(self._album) - done))
            )

        self._add(free, advance)
        while len(left := self._left()):
            done = len(self._album) - len(left)
            self._add(left[: max(FIRST_IMAGES, timed // 2)], advance)
        self.embedding = None

    def _add(self, rows: np.ndarray, advance: Callable[[int], None]) -> None:
        if not len(rows):
            return
        try:
            new = self._learner.embed(self._album.images, rows, advance)
        except ImagesLost as error:  # the others are in the cache, and come with the next lot
            warn(str(error))
            self.lost[rows[~without(self._album.images.subset(rows), error.skipped)]] = True
            return
        self._embedded = self._embedded.join(new) if self._embedded else new
        self.guesser.wake()

    def _guess(self) -> None:
        if not (embedded := self._embedded):
            return
        snapshot = self._snapshot()
        if (task := (snapshot.lesson, len(embedded.rows))) != self._learnt:
            try:
                lesson = self._learner.lesson(snapshot, embedded)
                self._publish(lesson, lesson.guess())
            except NotYet as reason:
                self.waiting, self._guessed, self._lesson = str(reason), None, None
            self._learnt = task
            self.judge.wake()
        still_open = int(snapshot.open.sum())
        is_fresh = self.picks.time and abs(self.picks.open - still_open) < ANSWERS_A_PICK
        if not (is_fresh and self.is_behind(self._snapshot())):
            rows = self._learner.pick(snapshot, embedded, PICKS, self._guessed)
            self.picks = Picks(rows, still_open, time.time())

    def _publish(self, lesson: Lesson, probabilities: np.ndarray) -> None:
        top = torch.from_numpy(probabilities).topk(min(LIKELIEST, probabilities.shape[1]))
        best = np.full((len(self._album), top.indices.shape[1]), -1, np.int32)
        confidence = np.zeros(best.shape, np.float32)
        best[lesson.rows], confidence[lesson.rows] = top.indices.numpy(), top.values.numpy()
        self.guesses = Guesses(lesson.snapshot.classes, best, confidence, time.time())
        self.waiting, self._guessed, self._lesson = None, (lesson.rows, probabilities), lesson

    def _judge(self) -> None:
        """It rests for as long as it has worked, which leaves most of the processor to the guesses."""
        if self.judge.stopping.wait(self._rested_at - time.monotonic()):
            raise Stopped
        if not (lesson := self._lesson):
            self.judgement = Judgement(self._snapshot(), time=time.time())
            return
        start, accuracy = time.monotonic(), None
        if estimate := lesson.estimate():
            labels = int((lesson.snapshot.labels[lesson.rows] >= 0).sum())
            accuracy = Accuracy(labels, len(estimate.indices), estimate.accuracy, *estimate.interval)
            if labels == (lesson.snapshot.labels >= 0).sum():  # or it would stand for an earlier time
                self._note(accuracy)
        self.judgement = replace(self.judgement, accuracy=accuracy)  # without waiting for the suspects
        self.judgement = Judgement(lesson.snapshot, estimate, accuracy, lesson.suspects(), time.time())
        self._rested_at = 2 * time.monotonic() - start
