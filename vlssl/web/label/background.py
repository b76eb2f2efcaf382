"""Embedding, guessing, validating and picking, each in a separate thread, so that none holds up an answer.

Each publishes by replacing one immutable value, which readers take without a lock.
"""

import time
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
import torch

from vlssl.evaluation.cross_validation import HeldOutPredictions
from vlssl.features.changed_files import warn_of_lost
from vlssl.features.progress import Progress
from vlssl.features.spec import ImageFeatures
from vlssl.models.probe_head import ProbeHead
from vlssl.probe.solvers.label_errors import LabelError
from vlssl.probe.solvers.single_label import Baseline
from vlssl.probe.solvers.space import Space
from vlssl.web.label.learning import EmbeddedRows, LiveProbe, LiveProblem, NotYet, PatchGuesses
from vlssl.web.label.schema import Accuracy, EmbeddingProgress
from vlssl.web.label.snapshot import SessionDataset, Snapshot
from vlssl.web.label.worker import Stopped, Worker

FIRST_IMAGES = 24  # the first guesses come after this many, and each later batch adds half of the total
TOP_CLASSES = 10  # how many of an image's likeliest classes are kept
PICKS = 72  # how many images are chosen for labelling at a time


@dataclass(frozen=True, eq=False)
class Guesses:
    """The model's latest guesses.

    Attributes:
        classes: The classes at that time.
        best: (rows, k) indices of each image's likeliest classes, or -1 for an image without features.
        confidence: (rows, k) probabilities of those classes.
        time: When they were made.
        labels: How many labels they were learnt from.
    """

    classes: list[str]
    best: np.ndarray
    confidence: np.ndarray
    time: float = 0
    labels: int = 0


@dataclass(frozen=True, eq=False)
class Queue:
    """The rows that are most worth a label."""

    rows: np.ndarray = field(default_factory=lambda: np.zeros(0, int))
    time: float = 0


@dataclass(frozen=True, eq=False)
class Validation:
    """What cross-validation says of the labels in `snapshot`. Every index is a row of the dataset."""

    snapshot: Snapshot
    held_out: HeldOutPredictions | None = None
    accuracy: Accuracy | None = None
    label_errors: list[LabelError] = field(default_factory=list)
    outsiders: np.ndarray = field(default_factory=lambda: np.zeros(0, int))
    time: float = 0
    baseline: Baseline | None = None
    head: ProbeHead | None = None  # as `fit` would make it
    features: ImageFeatures | None = None  # which that was solved on
    sources: list[np.ndarray] = field(default_factory=list)  # the rows of each that lacks labels
    by_patches: PatchGuesses | None = None

    @property
    def shifted(self) -> int:
        """How many images the estimate does not cover."""
        return sum(map(len, self.sources))

    @property
    def treatment(self) -> tuple[Baseline | None, int, PatchGuesses | None]:
        """What of this the guesses follow."""
        return self.baseline, self.shifted, self.by_patches


def _inputs_key(snapshot: Snapshot, embedded: EmbeddedRows) -> tuple[str, int, int]:
    """What the guesses depend on: which labels, how many images and how many encoders."""
    return snapshot.labels_hash, len(embedded.rows), len(embedded.features.inputs)


class Background:
    """The four workers of a session, and their latest results."""

    def __init__(
        self,
        dataset: SessionDataset,
        probe: LiveProbe,
        snapshot: Callable[[], Snapshot],
        record_accuracy: Callable[[Accuracy], None],
    ) -> None:
        self._album = dataset
        self._probe = probe
        self._snapshot = snapshot
        self._record_accuracy = record_accuracy
        # The page comes first, then the guesses, and the others share what is left of the processor.
        self.embedder = Worker(self._embed, nice=10)
        self.guesser = Worker(self._guess, nice=3)
        self.validator = Worker(self._validate, nice=10, rest=1)
        self.picker = Worker(self._pick, nice=10, rest=1)
        self.workers = self.embedder, self.guesser, self.validator, self.picker

        self.embedding: EmbeddingProgress | None = EmbeddingProgress()
        self.guesses = Guesses([], np.full((len(dataset), 2), -1), np.zeros((len(dataset), 2), np.float32))
        self.queue = Queue()
        self.validation = Validation(snapshot())
        self.waiting: str | None = None  # what the user must do before there can be guesses
        self.lost = np.zeros(len(dataset), bool)  # files that changed or vanished before they were embedded

        self._newest: EmbeddedRows | None = None  # the features from the present encoders
        self._embedded: EmbeddedRows | None = None  # those, or older ones while they cover more images
        self._problem: LiveProblem | None = None
        self._spaces: dict[object, Space] = {}
        self._guessed: tuple[EmbeddedRows, np.ndarray] | None = None
        self._guessed_from: tuple[str, int, int] | None = None
        self._guessed_by = self.validation.treatment
        self._to_pick_from: tuple[Snapshot, EmbeddedRows, np.ndarray | None] | None = None

    @property
    def fault(self) -> str | None:
        return next((worker.fault for worker in self.workers if worker.fault), None)

    def is_behind(self, snapshot: Snapshot) -> bool:
        """Whether the guesses have yet to learn from `snapshot`, or from new features."""
        return self._embedded is not None and self._guessed_from != _inputs_key(snapshot, self._embedded)

    @property
    def embedded(self) -> EmbeddedRows | None:
        """The features that the model learns from."""
        return self._embedded

    def follow_labels(self) -> None:
        """Learn from the latest snapshot. A label may have gone to an image beyond --max-pool."""
        has_started = self._newest or self.embedding is None
        if has_started and not self.embedder.fault and len(self._rows_to_embed()):
            self.embedder.wake()
        self.guesser.wake()

    def embedding_order(self) -> np.ndarray:
        """The rows that have features, then the others as they will get them, and those beyond --max-pool."""
        embedded = self._embedded
        others = self._rows_not_in(embedded)
        others = others[np.argsort(~self._album.is_sampled[others], kind="stable")]
        return np.concatenate([embedded.rows if embedded else np.zeros(0, int), others])

    def _rows_not_in(self, embedded: EmbeddedRows | None) -> np.ndarray:
        is_left = ~self.lost
        if embedded:
            is_left[embedded.rows] = False
        return np.flatnonzero(is_left)

    def _rows_to_embed(self) -> np.ndarray:
        """Labelled images first, since the model has most to learn from them, and then the sample."""
        rows, snapshot = self._rows_not_in(self._newest), self._snapshot()
        is_unlabelled = (snapshot.labels < 0) & ~snapshot.is_none_of_these
        rows = rows[(self._album.is_sampled | ~is_unlabelled)[rows]]
        return rows[np.argsort(is_unlabelled[rows], kind="stable")]

    def _embed(self) -> None:
        self._follow_extras()
        while len(self._rows_to_embed()):
            self._embed_until_encoders_change()
        self.embedding = None

    def _embed_until_encoders_change(self) -> None:
        """Other encoders start from the first image again, and find in the cache what they share."""
        left = self._rows_to_embed()
        cached = left[self._probe.is_cached(self._album.images.subset(left))]
        is_wanted = self._album.is_sampled.copy()
        is_wanted[left] = True
        total = int(is_wanted.sum())
        done = total - len(left) + len(cached)
        timed_images = 0
        started: float | None = None

        def advance(count: int) -> None:
            nonlocal done, timed_images, started
            if self.embedder.stopping.is_set():
                raise Stopped
            done += count
            if started is None:  # the first batch includes the loading of the weights
                started = time.monotonic()
            else:
                timed_images += count
            seconds_left = None
            if timed_images >= FIRST_IMAGES:
                seconds_left = round((time.monotonic() - started) / timed_images * (total - done))
            self.embedding = EmbeddingProgress(False, done, total, seconds_left)

        rows = cached if len(cached) else left[:FIRST_IMAGES]
        while len(rows):
            self._add(rows, advance)
            if self._follow_extras():
                return
            left = self._rows_to_embed()
            done = max(0, total - len(left))
            rows = left[: max(FIRST_IMAGES, timed_images // 2)]

    def _follow_extras(self) -> bool:
        """Start again if the details or the patches come or go. True if they do."""
        if not self._newest or not self._probe.reconsider_extras(self._album.images, self._newest):
            return False
        self._newest = None
        self.embedding = EmbeddingProgress()
        return True

    def _add(self, rows: np.ndarray, progress: Progress) -> None:
        new, lost = self._probe.embed(self._album.images, rows, progress)
        if lost:
            warn_of_lost(lost)
            self.lost[np.setdiff1d(rows, new.rows)] = True
        if not len(new.rows):
            return
        self._newest = self._newest.followed_by(new) if self._newest else new
        if not self._embedded or len(self._newest.rows) >= (~self.lost[self._embedded.rows]).sum():
            self._embedded = self._newest
            self.guesser.wake()

    def _guess(self) -> None:
        embedded = self._embedded
        if not embedded:
            return
        snapshot = self._snapshot()
        key = _inputs_key(snapshot, embedded)
        validation, has_new_inputs = self.validation, key != self._guessed_from
        if has_new_inputs or validation.treatment != self._guessed_by:
            try:
                problem = self._probe.problem(snapshot, embedded)
                probabilities = problem.guess(
                    self._spaces, validation.outsiders, validation.baseline, validation.sources
                )
                if validation.by_patches:
                    probabilities = validation.by_patches.over(probabilities, problem)
                self._publish(problem, probabilities)
                self._guessed = problem.embedded, probabilities
            except NotYet as reason:
                self.waiting = str(reason)
                self._guessed = self._problem = None
            self._guessed_from, self._guessed_by = key, validation.treatment
            if has_new_inputs:
                self.validator.wake()
        embedded, guessed = self._guessed or (embedded, None)
        self._to_pick_from = snapshot, embedded, guessed
        self.picker.wake()

    def _pick(self) -> None:
        if self._to_pick_from:
            snapshot, embedded, guessed = self._to_pick_from
            found = self.validation
            rows = self._probe.pick(snapshot, embedded, PICKS, guessed, found.outsiders, found.sources)
            self.queue = Queue(rows, time.time())

    def _publish(self, problem: LiveProblem, probabilities: np.ndarray) -> None:
        top = torch.from_numpy(probabilities).topk(min(TOP_CLASSES, probabilities.shape[1]))
        best = np.full((len(self._album), top.indices.shape[1]), -1, np.int32)
        confidence = np.zeros(best.shape, np.float32)
        best[problem.rows] = top.indices.numpy()
        confidence[problem.rows] = top.values.numpy()
        n_labels = int((problem.snapshot.labels[problem.rows] >= 0).sum())
        self.guesses = Guesses(problem.snapshot.classes, best, confidence, time.time(), n_labels)
        self.waiting = None
        self._problem = problem

    def _validate(self) -> None:
        problem = self._problem
        if not problem:
            self.validation = Validation(self._snapshot(), time=time.time())
            return
        held_out, label_errors, outsiders, baseline, head, sources, by_patches, probe = problem.findings()
        accuracy = None
        if held_out:
            is_labelled = problem.snapshot.labels >= 0
            n_labels = int(is_labelled[problem.rows].sum())
            accuracy = Accuracy(n_labels, len(held_out.indices), held_out.accuracy, *held_out.interval)
            if n_labels == is_labelled.sum():  # otherwise some labelled images are not embedded yet
                self._record_accuracy(accuracy)
        earlier = self.validation
        self.validation = Validation(
            problem.snapshot,
            held_out,
            accuracy,
            label_errors,
            outsiders,
            time.time(),
            baseline,
            head,
            problem.embedded.features,
            sources,
            by_patches,
        )
        if self.validation.treatment != earlier.treatment:
            self.guesser.wake()
        if not np.array_equal(earlier.outsiders, outsiders):
            self.picker.wake()
        if self._probe.try_patches(probe):
            self.embedder.wake()
