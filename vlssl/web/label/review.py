"""What the held-out predictions say of today's labels and classes. A label changed since is left out."""

from collections import defaultdict

import numpy as np

from vlssl.data.collection import counted
from vlssl.web.label.background import Guesses, Validation
from vlssl.web.label.results import Accuracy, ClassCounts, Dispute, Need, Pair
from vlssl.web.label.snapshot import Album, Snapshot

FEW_LABELS = 4  # a class with fewer needs more
WELL_KNOWN = 0.8  # a class that is recognised this often needs nothing, however well the others do
PAIRS = 8  # of confused classes that are shown
EXAMPLES = 4  # of each pair


def _held_out(snapshot: Snapshot, validation: Validation) -> tuple[np.ndarray, np.ndarray]:
    """Rows, and their predictions among today's classes."""
    held = validation.held_out
    if not held:
        return np.zeros(0, int), np.zeros(0, int)
    table = snapshot.places(validation.snapshot.classes)
    stands = (table[held.labels] == snapshot.labels[held.indices]) & (table[held.labels] >= 0)
    return held.indices[stands], table[held.predictions][stands]


def _dispute(album: Album, snapshot: Snapshot, row: int, likelier: int) -> Dispute:
    return Dispute(
        album.ids[row], album.file(row), snapshot.classes[snapshot.labels[row]], snapshot.classes[likelier]
    )


def label_errors(
    album: Album, snapshot: Snapshot, validation: Validation, checked: set[str]
) -> list[Dispute]:
    """The likely errors whose label still stands, and that nobody has checked."""
    today = snapshot.places(validation.snapshot.classes)
    disputes = []
    for row, likelier_then, _ in validation.label_errors:
        label, likelier = snapshot.labels[row], today[likelier_then]
        is_unchanged = label >= 0 and label == today[validation.snapshot.labels[row]]
        if is_unchanged and likelier >= 0 and likelier != label and album.ids[row] not in checked:
            disputes.append(_dispute(album, snapshot, row, likelier))
    return disputes


def pairs(album: Album, snapshot: Snapshot, validation: Validation) -> list[Pair]:
    """The most confused first."""
    mistakes: dict[tuple[int, ...], list[tuple[int, int]]] = defaultdict(list)
    for row, guess in zip(*_held_out(snapshot, validation), strict=True):
        if 0 <= guess != snapshot.labels[row]:
            mistakes[tuple(sorted([snapshot.labels[row], guess]))].append((row, guess))
    return [
        Pair(
            snapshot.classes[first],
            snapshot.classes[second],
            len(found),
            [_dispute(album, snapshot, *mistake) for mistake in found[:EXAMPLES]],
        )
        for (first, second), found in sorted(mistakes.items(), key=lambda item: -len(item[1]))[:PAIRS]
    ]


def class_counts(snapshot: Snapshot, guesses: Guesses, validation: Validation) -> list[ClassCounts]:
    rows, predictions = _held_out(snapshot, validation)
    tested = snapshot.labels[rows]
    guessed = snapshot.places(guesses.classes)[guesses.best[snapshot.open, 0]]
    columns = [
        np.bincount(numbers + 1, minlength=len(snapshot.classes) + 1)[1:].tolist()
        for numbers in (snapshot.labels, guessed, tested, tested[tested == predictions])
    ]
    return [ClassCounts(*fields) for fields in zip(snapshot.classes, *columns, strict=True)]


def needs(classes: list[ClassCounts], overall: Accuracy | None) -> list[Need]:
    """The classes with few labels, and then those that are recognised less often than the rest."""
    bar = min(WELL_KNOWN, overall.accuracy) if overall else 0
    few = sorted((row for row in classes if row.labels < FEW_LABELS), key=lambda row: row.labels)
    weak = [row for row in classes if row.labels >= FEW_LABELS and row.right < bar * row.held_out]
    weak.sort(key=lambda row: row.right / row.held_out)
    for_labels = [Need(row.name, counted(row.labels, "label") if row.labels else "no labels") for row in few]
    return for_labels + [Need(row.name, f"{row.right:,} of {row.held_out:,} right") for row in weak]
