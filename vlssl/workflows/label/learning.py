"""A session's only way to the encoders and the solver. No other file of it looks inside the features."""

import threading
from collections.abc import Callable, Mapping
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from vlssl.data.collection import Data, ImageSet, some
from vlssl.features.embed import cached, embed_all
from vlssl.models.encoders import Encoder
from vlssl.probe.doubts import Suspect
from vlssl.probe.estimate import Estimate
from vlssl.probe.selection import suggest
from vlssl.probe.solver import Solution, guess, solve
from vlssl.probe.space import Features, Names
from vlssl.runtime.defaults import SEED
from vlssl.runtime.errors import SettingError, VlsslError
from vlssl.training.probing import embed_names, load_frozen
from vlssl.training.recipe.settings import PROBE_ENCODERS, PROBE_PROMPT
from vlssl.workflows.label.snapshot import Snapshot


class NotYet(Exception):
    """There can be no guesses until the user has done what the message says."""


class Embedded(NamedTuple):
    """The features of some rows of the album."""

    rows: np.ndarray
    features: Features

    def join(self, other: "Embedded") -> "Embedded":
        both = zip(self.features, other.features, strict=True)
        return Embedded(np.concatenate([self.rows, other.rows]), [np.concatenate(pair) for pair in both])

    def where(self, mask: np.ndarray) -> "Embedded":
        """Those in a mask over the album."""
        kept = mask[self.rows]
        return self if kept.all() else Embedded(self.rows[kept], [own[kept] for own in self.features])


@dataclass(frozen=True, eq=False)
class Lesson:
    """Labels and features at one moment. Every index that it gives is a row of the album.

    One thread calls `guess` and `pick`, while another calls `estimate` and `suspects`.
    """

    snapshot: Snapshot
    embedded: Embedded
    text: Names
    seed: int

    @property
    def rows(self) -> np.ndarray:
        return self.embedded.rows

    def _task(self) -> tuple[Features, np.ndarray, int, Names]:
        return self.embedded.features, self.snapshot.labels[self.rows], len(self.snapshot.classes), self.text

    def guess(self) -> np.ndarray:
        """The probabilities of the classes for each of `rows`."""
        return guess(*self._task(), seed=self.seed)

    @cached_property
    def _solution(self) -> Solution:
        return solve(*self._task(), groups=self.snapshot.data.train.groups[self.rows], seed=self.seed)

    def estimate(self) -> Estimate | None:
        held = self._solution.estimate
        return held and replace(held, indices=self.rows[held.indices])

    def suspects(self) -> list[Suspect]:
        found = self._solution.suspects
        return [own._replace(index=int(self.rows[own.index])) for own in found]


class Learner:
    """`options` are the project's. `loading` keeps apart the threads that may load a model."""

    def __init__(self, options: Mapping[str, Any], device: str) -> None:
        given = options.get("encoders", PROBE_ENCODERS)
        self._names = list(dict.fromkeys([given] if isinstance(given, str) else given))
        self._prompt, self._fast = options.get("prompt", PROBE_PROMPT), options.get("fast", False)
        self._seed, self._device = options.get("seed", SEED), device
        self.loading = threading.RLock()
        self._is_warm = False
        self._text: tuple[Any, Names] = None, []

    @cached_property
    def _encoders(self) -> list[Encoder]:
        with self.loading:
            return load_frozen(self._names, self._device, self._fast)

    def cached(self, images: ImageSet) -> np.ndarray:
        """A mask of the images whose features cost nothing."""
        return cached(self._encoders, images)

    def embed(self, images: ImageSet, rows: np.ndarray, advance: Callable[[int], None]) -> Embedded:
        """`advance` is told the size of each batch that goes through the encoders, and may raise to stop."""

        def warm(count: int) -> None:
            self._is_warm = True
            advance(count)

        with nullcontext() if self._is_warm else self.loading:  # an encoder may load at its first image
            return Embedded(rows, embed_all(self._encoders, images.subset(rows), warm))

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
        if not len((embedded := embedded.where(~snapshot.none & ~snapshot.gone)).rows):
            raise NotYet("No image is left to learn from.")
        text = self._embed_names(replace(snapshot.data, train=snapshot.data.train.subset(embedded.rows)))
        return Lesson(snapshot, embedded, text, self._seed)

    def pick(
        self,
        snapshot: Snapshot,
        embedded: Embedded,
        count: int,
        guessed: tuple[np.ndarray, np.ndarray] | None,
    ) -> np.ndarray:
        """The open rows that are most worth a label. `guessed` is a lesson's rows and its guess."""
        wanted = snapshot.open | (snapshot.labels >= 0)
        rows, features = embedded.where(wanted)
        probabilities = None if guessed is None else guessed[1][wanted[guessed[0]]]
        return rows[suggest(features, snapshot.labels[rows], probabilities, count, seed=self._seed)]
