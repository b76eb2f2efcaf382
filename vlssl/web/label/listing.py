"""Which images to show, from today's answers and the model's latest guesses, which may be older."""

from collections.abc import Sequence

import numpy as np

from vlssl.web.label.background import Guesses
from vlssl.web.label.results import Card, Guess, Pile, PileKind, Unknown
from vlssl.web.label.snapshot import Album, Snapshot

QUEUED = 72  # open images that the page is sent at once


def card(album: Album, snapshot: Snapshot, guesses: Guesses, outsiders: np.ndarray, row: int) -> Card:
    probabilities: dict[str, float] = {}
    for best, confidence in zip(guesses.best[row].tolist(), guesses.confidence[row].tolist(), strict=True):
        place = snapshot.place(guesses.classes[best]) if best >= 0 else -1
        if place >= 0:
            name = snapshot.classes[place]
            # Two classes may have been merged since the guess, and then their probabilities add up.
            probabilities[name] = probabilities.get(name, 0) + confidence
    likeliest = sorted(probabilities, key=probabilities.__getitem__, reverse=True)
    ranked = [Guess(name, round(probabilities[name], 4)) for name in likeliest]
    return Card(album.ids[row], album.file(row), snapshot.mark(row), ranked, row in outsiders)


def queue(snapshot: Snapshot, picks: np.ndarray, others: np.ndarray, also: Sequence[int]) -> list[int]:
    """The open `picks`, made up with open `others`, and then the rows `also`, open or not."""
    rows = np.concatenate([picks, others])
    first = list(dict.fromkeys(rows[snapshot.open[rows]][: 2 * QUEUED].tolist()))[:QUEUED]
    return list(dict.fromkeys([*first, *also]))


def pile(
    album: Album,
    snapshot: Snapshot,
    guesses: Guesses,
    outsiders: np.ndarray,
    kind: PileKind,
    name: str | None,
    other: str | None,
) -> Pile:
    """`guessed` and `labelled` are of the class `name`, and `between` is torn between it and `other`."""
    named = {"guessed": [name], "labelled": [name], "between": [name, other]}.get(kind, [])
    places = [snapshot.place(class_name) for class_name in named]
    if -1 in places:
        raise Unknown(f"There is no class {named[places.index(-1)]!r}.")
    best, confidence = snapshot.places(guesses.classes)[guesses.best], guesses.confidence
    certainty = confidence[:, 0]
    match kind:
        case "guessed":
            mask = snapshot.open & (best[:, 0] == places[0])
        case "between":
            mask = snapshot.open & np.isin(best[:, :2], places).all(1)
            certainty = confidence[:, 0] - confidence[:, 1]
        case "labelled":
            mask, certainty = snapshot.labels == places[0], (confidence * (best == places[0])).sum(1)
        case _:
            mask = snapshot.none if kind == "none" else snapshot.skipped
    is_outsider = np.zeros(len(album), bool)
    is_outsider[outsiders] = snapshot.open[outsiders]
    rows = np.flatnonzero(mask)[np.lexsort((certainty[mask], ~is_outsider[mask]))]
    ids = [album.ids[row] for row in rows.tolist()]
    confidences = confidence[rows, 0].astype(float).round(3).tolist()
    return Pile(snapshot.classes, ids, best[rows, 0].tolist(), confidences, int(is_outsider[rows].sum()))
