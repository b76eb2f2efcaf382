"""Embedding, guessing, judging and picking, each in its own thread, so that none holds up an answer.

Each publishes by replacing one immutable value, which readers take without a lock.
"""

import time
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
import torch

from vlssl.evaluation.estimate import Estimate
from vlssl.features.changed_files import ImagesLost, without
from vlssl.probe.label_errors import Suspect
from vlssl.probe.space import Space
from vlssl.runtime.console import warn
from vlssl.web.label.learning import Embedded, Learner, Lesson, NotYet
from vlssl.web.label.results import Accuracy, Embedding
from vlssl.web.label.snapshot import Album, Snapshot
from vlssl.web.label.worker import Chore, Stopped

FIRST_IMAGES = 24  # the model starts on these, and then takes half as many again each time
LIKELIEST = 10  # classes that are kept of each image's guess
PICKS = 72


@dataclass(frozen=True, eq=False)
class Guesses:
    """For each row of the album, the likeliest of `classes` (-1 if it has no features) and their chances."""

    classes: list[str]
    best: np.ndarray
    confidence: np.ndarray
    time: float = 0
    labels: int = 0  # that they were learnt from


@dataclass(frozen=True, eq=False)
class Picks:
    rows: np.ndarray = field(default_factory=lambda: np.zeros(0, int))
    time: float = 0


@dataclass(frozen=True, eq=False)
class Judgement:
    """Of the labels in `snapshot`."""

    snapshot: Snapshot
    estimate: Estimate | None = None
    accuracy: Accuracy | None = None
    suspects: list[Suspect] = field(default_factory=list)
    outsiders: np.ndarray = field(default_factory=lambda: np.zeros(0, int))  # rows
    time: float = 0


def _task(snapshot: Snapshot, embedded: Embedded) -> tuple[str, int, int]:
    """Which labels, how many images and how many encoders."""
    return snapshot.lesson, len(embedded.rows), len(embedded.features)


class Background:
    def __init__(
        self,
        album: Album,
        learner: Learner,
        snapshot: Callable[[], Snapshot],
        note: Callable[[Accuracy], None],
    ) -> None:
        self._album, self._learner, self._snapshot, self._note = album, learner, snapshot, note
        # The page comes first, then the guesses, and the others share what is left of the processor.
        self.embedder, self.guesser = Chore(self._embed, nice=10), Chore(self._guess, nice=3)
        self.judge, self.picker = Chore(self._judge, nice=10, rest=1), Chore(self._pick, nice=10, rest=1)
        self.chores = self.embedder, self.guesser, self.judge, self.picker
        self.embedding: Embedding | None = Embedding()
        self.guesses = Guesses([], np.full((len(album), 2), -1), np.zeros((len(album), 2), np.float32))
        self.picks, self.judgement = Picks(), Judgement(snapshot())
        self.waiting: str | None = None
        self.lost = np.zeros(len(album), bool)  # files that changed or vanished before they were embedded
        self._made: Embedded | None = None  # by the present encoders
        self._embedded: Embedded | None = None  # the same, or an earlier choice's while that has more images
        self._lesson: Lesson | None = None
        self._spaces: dict[object, Space] = {}
        self._guessed: tuple[Embedded, np.ndarray] | None = None
        self._to_pick_from: tuple[Snapshot, Embedded, np.ndarray | None] | None = None
        self._learnt: tuple[str, int, int] | None = None

    @property
    def fault(self) -> str | None:
        return next((chore.fault for chore in self.chores if chore.fault), None)

    def is_behind(self, snapshot: Snapshot) -> bool:
        return self._embedded is not None and self._learnt != _task(snapshot, self._embedded)

    def embedding_order(self) -> np.ndarray:
        """The rows that have features, and then the others as they will get them."""
        embedded = self._embedded
        return np.concatenate([embedded.rows if embedded else np.zeros(0, int), self._without(embedded)])

    def _without(self, embedded: Embedded | None) -> np.ndarray:
        rest = ~self.lost
        if embedded:
            rest[embedded.rows] = False
        return np.flatnonzero(rest)

    def _left(self) -> np.ndarray:
        """Labelled images first, since the model has most to learn from them."""
        rows, snapshot = self._without(self._made), self._snapshot()
        return rows[np.argsort(((snapshot.labels < 0) & ~snapshot.none)[rows], kind="stable")]

    def _embed(self) -> None:
        while len(self._left()):
            self._embed_until_a_change()
        self.embedding = None

    def _embed_until_a_change(self) -> None:
        """Other encoders start from the first image again, and find in the cache what they share."""
        left = self._left()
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

        lot = free if len(free) else left[:FIRST_IMAGES]
        while len(lot):
            self._add(lot, advance)
            if self._made and self._learner.changes_encoders(self._album.images, self._made):
                self._made, self.embedding = None, Embedding()
                return
            left = self._left()
            done, lot = len(self._album) - len(left), left[: max(FIRST_IMAGES, timed // 2)]

    def _add(self, rows: np.ndarray, advance: Callable[[int], None]) -> None:
        try:
            new = self._learner.embed(self._album.images, rows, advance)
        except ImagesLost as error:  # the others are in the cache, and come with the next lot
            warn(str(error))
            self.lost[rows[~without(self._album.images.subset(rows), error.skipped)]] = True
            return
        self._made = made = self._made.join(new) if self._made else new
        if not self._embedded or len(made.rows) >= (~self.lost[self._embedded.rows]).sum():
            self._embedded = made
            self.guesser.wake()

    def _guess(self) -> None:
        if not (embedded := self._embedded):
            return
        snapshot = self._snapshot()
        if (task := _task(snapshot, embedded)) != self._learnt:
            try:
                lesson = self._learner.lesson(snapshot, embedded)
                self._publish(lesson, probabilities := lesson.guess(self._spaces, self.judgement.outsiders))
                self._guessed = lesson.embedded, probabilities
            except NotYet as reason:
                self.waiting, self._guessed, self._lesson = str(reason), None, None
            self._learnt = task
            self.judge.wake()
        embedded, guessed = self._guessed or (embedded, None)
        self._to_pick_from = snapshot, embedded, guessed
        self.picker.wake()

    def _pick(self) -> None:
        if self._to_pick_from:
            snapshot, embedded, guessed = self._to_pick_from
            rows = self._learner.pick(snapshot, embedded, PICKS, guessed, self.judgement.outsiders)
            self.picks = Picks(rows, time.time())

    def _publish(self, lesson: Lesson, probabilities: np.ndarray) -> None:
        top = torch.from_numpy(probabilities).topk(min(LIKELIEST, probabilities.shape[1]))
        best = np.full((len(self._album), top.indices.shape[1]), -1, np.int32)
        confidence = np.zeros(best.shape, np.float32)
        best[lesson.rows], confidence[lesson.rows] = top.indices.numpy(), top.values.numpy()
        labels = int((lesson.snapshot.labels[lesson.rows] >= 0).sum())
        self.guesses = Guesses(lesson.snapshot.classes, best, confidence, time.time(), labels)
        self.waiting, self._lesson = None, lesson

    def _judge(self) -> None:
        if not (lesson := self._lesson):
            self.judgement = Judgement(self._snapshot(), time=time.time())
            return
        estimate, suspects, outsiders = lesson.findings()
        accuracy, before = None, self.judgement.outsiders
        if estimate:
            labels = int((lesson.snapshot.labels[lesson.rows] >= 0).sum())
            accuracy = Accuracy(labels, len(estimate.indices), estimate.accuracy, *estimate.interval)
            if labels == (lesson.snapshot.labels >= 0).sum():  # or it would stand for an earlier time
                self._note(accuracy)
        self.judgement = Judgement(lesson.snapshot, estimate, accuracy, suspects, outsiders, time.time())
        if not np.array_equal(before, outsiders):
            self.picker.wake()
