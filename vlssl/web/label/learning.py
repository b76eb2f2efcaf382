"""A session's only way to the encoders and the solver. No other file of it looks inside the features."""

import threading
from collections.abc import Callable, Mapping
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from vlssl.data.collection import Data, ImageSet, some
from vlssl.evaluation.estimate import Estimate
from vlssl.features.embed import cached, embed_all
from vlssl.models.encoders import Encoder
from vlssl.models.encoders.details import parts_of
from vlssl.models.probe_head import OUTSIDER
from vlssl.probe.cross_validation import FOLD_POOL
from vlssl.probe.label_errors import Suspect
from vlssl.probe.out_of_distribution import OTHER
from vlssl.probe.pipeline import embed_names, load_frozen, wants_details
from vlssl.probe.selection import suggest
from vlssl.probe.solver import apply, guess, guess_in, solve
from vlssl.probe.space import Features, Names, Parts, Space, nearest, unit
from vlssl.readers.class_prior import read_shares
from vlssl.runtime.defaults import PROBE_DETAILS, PROBE_ENCODERS, PROBE_PROMPT, SEED
from vlssl.runtime.errors import SettingError, VlsslError
from vlssl.web.label.snapshot import Snapshot


class NotYet(Exception):
    """There can be no guesses until the user has done what the message says."""


class Embedded(NamedTuple):
    """The features of some rows of the album, by each encoder."""

    rows: np.ndarray
    features: Features
    parts: Parts

    def join(self, other: "Embedded") -> "Embedded":
        both = zip(self.features, other.features, strict=True)
        features = [np.concatenate(pair) for pair in both]
        return Embedded(np.concatenate([self.rows, other.rows]), features, self.parts)

    def where(self, mask: np.ndarray) -> "Embedded":
        """Those in a mask over the album."""
        return self if (kept := mask[self.rows]).all() else self.take(kept)

    def take(self, places: np.ndarray) -> "Embedded":
        return Embedded(self.rows[places], [own[places] for own in self.features], self.parts)


class Findings(NamedTuple):
    estimate: Estimate | None
    suspects: list[Suspect]
    outsiders: np.ndarray  # the rows that look like none of the classes


@dataclass(frozen=True, eq=False)
class Lesson:
    """Labels and features at one moment. Every index that it gives is a row of the album.

    One thread calls `guess`, while another calls `findings`.
    """

    snapshot: Snapshot
    embedded: Embedded
    text: Names
    shares: np.ndarray | None
    seed: int

    @property
    def rows(self) -> np.ndarray:
        return self.embedded.rows

    def _task(self) -> tuple[Features, np.ndarray, int, Names]:
        labels = np.where(self.snapshot.none, OTHER, self.snapshot.labels)[self.rows]
        return self.embedded.features, labels, len(self.snapshot.classes), self.text

    def guess(self, spaces: dict[object, Space], outsiders: np.ndarray) -> np.ndarray:
        """The probabilities of the classes for each of `rows`.

        With many images the slow parts are not redone: `spaces` keeps the space, and `outsiders` are given.
        """
        features, labels, n_classes, text = self._task()
        parts = self.embedded.parts
        if len(labels) <= FOLD_POOL:
            return guess(features, labels, n_classes, text, parts=parts, shares=self.shares, seed=self.seed)
        if (key := (tuple(self.snapshot.classes), len(features), self.rows.tobytes())) not in spaces:
            spaces.clear()
            among = np.argsort(self.rows)[:FOLD_POOL]  # the album's rows are in no order
            spaces[key] = Space(features, n_classes, text, parts, among)
        labels[(labels == -1) & np.isin(self.rows, outsiders)] = OTHER
        return guess_in(spaces[key], features, labels, self.shares, self.seed)

    def findings(self) -> Findings:
        """From `fit`'s own solution."""
        rows, features, parts = self.embedded
        groups = self.snapshot.data.train.groups[rows]
        found = solve(*self._task(), parts=parts, groups=groups, shares=self.shares, seed=self.seed)
        score: Any = found.head.outsider_scores
        return Findings(
            found.estimate and replace(found.estimate, indices=rows[found.estimate.indices]),
            [suspect._replace(index=int(rows[suspect.index])) for suspect in found.suspects],
            rows[apply(score, features) > OUTSIDER] if found.head.guard else rows[:0],
        )


def _like_those_turned_down(snapshot: Snapshot, embedded: Embedded, outsiders: np.ndarray) -> np.ndarray:
    """The open outsiders whose nearest answer is "none of these". The others may be a new class."""
    doubtful = np.zeros(len(snapshot.open), bool)
    doubtful[outsiders] = snapshot.open[outsiders]
    if not doubtful[embedded.rows].any() or not snapshot.none[embedded.rows].any():
        return outsiders[:0]
    asked, answered = embedded.where(doubtful), embedded.where(snapshot.none | (snapshot.labels >= 0))
    ours, theirs = (np.hstack([unit(x) for x in own.features]) for own in (asked, answered))
    return asked.rows[snapshot.none[answered.rows[nearest(ours, theirs, 1)[1][:, 0]]]]


class Learner:
    """`options` are the project's. `loading` keeps apart the threads that may load a model."""

    def __init__(self, options: Mapping[str, Any], device: str) -> None:
        given = options.get("encoders", PROBE_ENCODERS)
        self._names = list(dict.fromkeys([given] if isinstance(given, str) else given))
        self._prompt, self._fast = options.get("prompt", PROBE_PROMPT), options.get("fast", False)
        self._seed, self._device = options.get("seed", SEED), device
        self._shares = options.get("shares")
        self._details: bool | None = False if PROBE_DETAILS in self._names else options.get("details")
        self._has_details, self._judged = bool(self._details), 0  # and on how many images that rests
        self.loading = threading.RLock()
        self._is_warm = False
        self._text: tuple[Any, Names] = None, []

    @cached_property
    def _named(self) -> list[Encoder]:
        with self.loading:
            return load_frozen(self._names, self._device, self._fast)

    @cached_property
    def _of_details(self) -> list[Encoder]:
        with self.loading:
            return load_frozen([PROBE_DETAILS], self._device, self._fast)

    @property
    def _encoders(self) -> list[Encoder]:
        return self._named + self._of_details if self._has_details else self._named

    def changes_encoders(self, images: ImageSet, embedded: Embedded) -> bool:
        """Take up or drop the encoder of details, as `fit` would on these images. True if that is a change.

        Both go by the album's first rows, so the choice is `fit`'s own once those are embedded.
        """
        if self._details is not None or len(embedded.rows) <= self._judged:
            return False
        self._judged = len(embedded.rows)
        features, seen = embedded.features[: len(self._names)], images.subset(embedded.rows)
        if wants_details(self._names, features, seen) == self._has_details:
            return False
        self._has_details, self._is_warm = not self._has_details, False
        return True

    def cached(self, images: ImageSet) -> np.ndarray:
        """A mask of the images whose features cost nothing."""
        return cached(self._encoders, images)

    def embed(self, images: ImageSet, rows: np.ndarray, advance: Callable[[int], None]) -> Embedded:
        """`advance` is told the size of each batch that goes through the encoders, and may raise to stop."""

        def warm(count: int) -> None:
            self._is_warm = True
            advance(count)

        with nullcontext() if self._is_warm else self.loading:  # an encoder may load at its first image
            features = embed_all(self._encoders, images.subset(rows), warm)
        return Embedded(rows, features, [parts_of(encoder) for encoder in self._encoders])

    def _embed_names(self, data: Data) -> Names:
        if len(data.classes) < 2:
            raise NotYet("Name at least two classes.")
        bare = [name for name, count in data.class_counts(data.train).items() if not count]
        if (key := (data.classes, data.descriptions, bare)) != self._text[0]:
            try:
                with self.loading:
                    self._text = key, embed_names(data, self._names, self._prompt)
            except VlsslError as error:
                if isinstance(error, SettingError) or not bare or "{}" not in self._prompt:
                    raise
                raise NotYet(
                    f"The model cannot go by the names, so it needs a label for {some([*map(repr, bare)])}."
                ) from error
        return self._text[1]

    def lesson(self, snapshot: Snapshot, embedded: Embedded) -> Lesson:
        """Its images are in `fit`'s order, or the folds and so the estimate would differ from `fit`'s."""
        order = np.argsort(snapshot.positions[embedded.rows])
        if snapshot.none[(embedded := embedded.take(order[~snapshot.gone[embedded.rows[order]]])).rows].all():
            raise NotYet("No image is left to learn from.")
        text = self._embed_names(replace(snapshot.data, train=snapshot.data.train.subset(embedded.rows)))
        text = [*text, *[None] * (len(embedded.features) - len(text))]
        try:
            shares = read_shares(self._shares, snapshot.classes, snapshot.renamed)
        except VlsslError as error:
            raise VlsslError(f"{error} Start `vlssl label` again with other --shares, or `auto`.") from error
        return Lesson(snapshot, embedded, text, shares, self._seed)

    def pick(
        self,
        snapshot: Snapshot,
        embedded: Embedded,
        count: int,
        guessed: np.ndarray | None,
        outsiders: np.ndarray,
    ) -> np.ndarray:
        """The open rows that are most worth a label. `guessed` has a row for each of `embedded`."""
        wanted = snapshot.open | (snapshot.labels >= 0)
        wanted[_like_those_turned_down(snapshot, embedded, outsiders)] = False
        rows, features, parts = embedded.where(wanted)
        probabilities = None if guessed is None else guessed[wanted[embedded.rows]]
        labels = snapshot.labels[rows]
        return rows[suggest(features, labels, probabilities, count, parts=parts, seed=self._seed)]
