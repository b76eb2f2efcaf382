"""The images that deserve a look: mistakes, uncertain images, likely label errors and outsiders."""

from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from vlssl.data.collection import counted
from vlssl.evaluation.scores import Scores
from vlssl.inference.classifier import ScoredImages
from vlssl.probe.solvers.label_errors import LabelError
from vlssl.reports.pictures import thumbnail

SHOWN = 12  # images in a gallery
PAIRS = 6  # of confused classes
MIN_CLOSE_CALL = 0.1  # the probability that both classes need for an image to be an example
EXAMPLES = 4  # of a pair
LABEL_ERRORS_SHOWN = 60  # the others are listed without a picture


class Card(NamedTuple):
    name: str
    caption: str
    picture: str | None


class Pair(NamedTuple):
    first: str
    second: str
    note: str
    cards: list[Card]


class ClassRow(NamedTuple):
    name: str
    recall: float | None
    tested: int
    labelled: int | None
    pool: int | None


def _card(seen: ScoredImages, index: int, caption: str, pictured: bool = True) -> Card:
    picture = thumbnail(seen.images, index, seen.conversion) if pictured else None
    return Card(seen.images.name(index), caption, picture)


def _guess(seen: ScoredImages, index: int, classes: Sequence[str], top: int) -> Card:
    row = seen.probabilities[index]
    best = np.argsort(-row, kind="stable")[:top]
    return _card(seen, index, "\n".join(f"{classes[c]} {row[c]:.0%}" for c in best))


def _pool(seen: ScoredImages) -> np.ndarray:
    return np.flatnonzero(seen.images.labels < 0)


def class_rows(
    classes: Sequence[str], result: Scores | None, labels: np.ndarray | None, seen: ScoredImages | None
) -> list[ClassRow]:
    """The weakest first: by recall, and then by how little of the pool a class wins."""

    def counts(numbers: np.ndarray | None) -> list[Any]:
        return [None] * len(classes) if numbers is None else np.bincount(numbers, None, len(classes)).tolist()

    recall, tested = (result.recall, result.counts) if result else ({}, {})
    labelled = counts(None if labels is None else labels[labels >= 0])
    pool = counts(seen.probabilities[_pool(seen)].argmax(1) if seen else None)
    rows = [ClassRow(c, recall.get(c), tested.get(c, 0), labelled[i], pool[i]) for i, c in enumerate(classes)]
    return sorted(rows, key=lambda row: (2 if row.recall is None else row.recall, row.pool or 0))


def least_certain(seen: ScoredImages, classes: Sequence[str]) -> list[Card]:
    pool = _pool(seen)
    order = np.argsort(seen.probabilities[pool].max(1), kind="stable")
    return [_guess(seen, index, classes, 2) for index in pool[order[:SHOWN]]]


def _close_calls(seen: ScoredImages, classes: Sequence[str]) -> list[tuple[str, str, str]]:
    """Where no mistake can be counted: the pairs between which the pool is most often torn."""
    rows = seen.probabilities[_pool(seen)]
    best = np.argsort(-rows, axis=1)[:, :2]
    first, second = np.take_along_axis(rows, best, 1).T
    torn = Counter(map(tuple, np.sort(best[second > first / 2]).tolist()))
    return [
        (classes[a], classes[b], f"a close call on {counted(n, 'unlabelled image')}")
        for (a, b), n in torn.most_common(PAIRS)
    ]


def _examples(
    a: int, b: int, classes: Sequence[str], seen: ScoredImages, tested: ScoredImages | None
) -> list[Card]:
    """Mistakes, or failing those the pool's closest calls, and then a typical image of each class."""
    cards = []
    if tested:
        wrong = np.flatnonzero((tested.images.labels == a) & (tested.probabilities.argmax(1) == b))
        caption = "Taken for {} {:.0%}".format
        for index in wrong[np.argsort(-tested.probabilities[wrong, b])][:EXAMPLES]:
            cards.append(_card(tested, index, caption(classes[b], tested.probabilities[index, b])))
    if not cards:
        pool = _pool(seen)
        lesser = seen.probabilities[:, [a, b]][pool].min(1)
        order = np.argsort(-lesser)[:EXAMPLES]
        cards = [_guess(seen, index, classes, 2) for index in pool[order[lesser[order] > MIN_CLOSE_CALL]]]
    for number in (a, b):
        members = np.flatnonzero(seen.images.labels == number)
        if len(members):
            index = members[seen.probabilities[members, number].argmax()]
            cards.append(_card(seen, index, f"Labelled {classes[number]}"))
    return cards


def confused_pairs(
    classes: Sequence[str], result: Scores | None, seen: ScoredImages | None, tested: ScoredImages | None
) -> list[Pair]:
    if result:
        pairs = [
            (a, b, f"{n:,} of {counted(result.counts[a], 'image')}") for a, b, n in result.confusions[:PAIRS]
        ]
    else:
        pairs = _close_calls(seen, classes) if seen else []
    return [
        Pair(a, b, note, _examples(classes.index(a), classes.index(b), classes, seen, tested) if seen else [])
        for a, b, note in pairs
    ]


def label_errors(seen: ScoredImages, classes: Sequence[str], found: Sequence[LabelError]) -> list[Card]:
    labels = seen.images.labels
    return [
        _card(
            seen,
            error.index,
            f"Labelled {classes[labels[error.index]]}\nLooks like {classes[error.likelier_class]}",
            rank < LABEL_ERRORS_SHOWN,
        )
        for rank, error in enumerate(found)
    ]


def outsiders(seen: ScoredImages, classes: Sequence[str], scores: np.ndarray) -> list[Card]:
    """An image whose score is NaN is passed over."""
    ranked = np.argsort(-scores, kind="stable")[: min(SHOWN, int(np.isfinite(scores).sum()))]
    return [_guess(seen, index, classes, 1) for index in ranked]
