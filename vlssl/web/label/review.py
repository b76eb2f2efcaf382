"""What the held-out predictions say of today's labels and classes. A label changed since is left out."""

from collections import defaultdict

import numpy as np

from vlssl.data.collection import counted
from vlssl.web.label.background import Guesses, Judgement
from vlssl.web.label.results import Accuracy, ClassCounts, Dispute, Need, Pair
from vlssl.web.label.snapshot import Album, Snapshot

FEW_LABELS = 4
WELL_KNOWN = 0.8  # a class that is recognised this often needs nothing, however well the others do
PAIRS, EXAMPLES = 8, 4


def _held_out(snapshot: Snapshot, judgement: Judgement) -> tuple[np.ndarray, np.ndarray]:
    """Rows, and their predictions among today's classes."""
    if not (held := judgement.estimate):
        return np.zeros(0, int), np.zeros(0, int)
    table = snapshot.places(judgement.snapshot.classes)
    stands = (table[held.labels] == snapshot.labels[held.indices]) & (table[held.labels] >= 0)
    return held.indices[stands], table[held.predictions][stands]


def _dispute(album: Album, snapshot: Snapshot, row: int, likelier: int) -> Dispute:
    return Dispute(
        album.ids[row], album.file(row), snapshot.classes[snapshot.labels[row]], snapshot.classes[likelier]
    )


def suspects(album: Album, snapshot: Snapshot, judgement: Judgement, checked: set[str]) -> list[Dispute]:
    table, then = snapshot.places(judgement.snapshot.classes), judgement.snapshot.labels
    return [
        _dispute(album, snapshot, row, table[likelier])
        for row, likelier, _ in judgement.suspects
        if 0 <= table[likelier] != snapshot.labels[row] == table[then[row]] >= 0
        and album.ids[row] not in checked
    ]


def pairs(album: Album, snapshot: Snapshot, judgement: Judgement) -> list[Pair]:
    """The most confused first."""
    mistakes: dict[tuple[int, ...], list[tuple[int, int]]] = defaultdict(list)
    for row, guess in zip(*_held_out(snapshot, judgement), strict=True):
        if 0 <= guess != snapshot.labels[row]:
            mistakes[tuple(sorted([snapshot.labels[row], guess]))].append((row, guess))
    return [
        Pair(
            snapshot.classes[first],
            snapshot.classes[second],
            len(own),
            [_dispute(album, snapshot, *mistake) for mistake in own[:EXAMPLES]],
        )
        for (first, second), own in sorted(mistakes.items(), key=lambda item: -len(item[1]))[:PAIRS]
    ]


def class_counts(snapshot: Snapshot, guesses: Guesses, judgement: Judgement) -> list[ClassCounts]:
    rows, predictions = _held_out(snapshot, judgement)
    tested = snapshot.labels[rows]
    guessed = snapshot.places(guesses.classes)[guesses.best[snapshot.open, 0]]
    columns = [
        np.bincount(own + 1, minlength=len(snapshot.classes) + 1)[1:].tolist()
        for own in (snapshot.labels, guessed, tested, tested[tested == predictions])
    ]
    return [ClassCounts(*own) for own in zip(snapshot.classes, *columns, strict=True)]


def needs(classes: list[ClassCounts], overall: Accuracy | None) -> list[Need]:
    """The classes with few labels, and then those that are recognised less often than the rest."""
    bar = min(WELL_KNOWN, overall.accuracy) if overall else 0
    few = sorted((own for own in classes if own.labels < FEW_LABELS), key=lambda own: own.labels)
    weak = [own for own in classes if own.labels >= FEW_LABELS and own.right < bar * own.held_out]
    weak.sort(key=lambda own: own.right / own.held_out)
    return [Need(own.name, counted(own.labels, "label") if own.labels else "no labels") for own in few] + [
        Need(own.name, f"{own.right:,} of {own.held_out:,} right") for own in weak
    ]
