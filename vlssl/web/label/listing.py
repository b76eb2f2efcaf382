"""Which images to show, from today's answers and the model's latest guesses, which may be older."""

from collections.abc import Sequence

import numpy as np

from vlssl.web.label.background import Guesses
from vlssl.web.label.schema import Guess, ImageCard, NotFound, Subset, SubsetKind
from vlssl.web.label.snapshot import SessionDataset, Snapshot

QUEUED = 72  # how many unanswered images the page is sent at once


def card(
    dataset: SessionDataset, snapshot: Snapshot, guesses: Guesses, outsiders: np.ndarray, row: int
) -> ImageCard:
    """One image, with its guesses under today's class names. One that an audit holds has none."""
    if snapshot.is_held[row]:
        return ImageCard(dataset.ids[row], dataset.file(row), snapshot.mark(row), [], False)
    probabilities: dict[str, float] = {}
    for best, confidence in zip(guesses.best[row].tolist(), guesses.confidence[row].tolist(), strict=True):
        index = snapshot.class_index(guesses.classes[best]) if best >= 0 else -1
        if index >= 0:
            name = snapshot.classes[index]
            # Two classes may have been merged since the guess, and then their probabilities add up.
            probabilities[name] = probabilities.get(name, 0) + confidence
    likeliest = sorted(probabilities, key=probabilities.__getitem__, reverse=True)
    ranked = [Guess(name, round(probabilities[name], 4)) for name in likeliest]
    return ImageCard(dataset.ids[row], dataset.file(row), snapshot.mark(row), ranked, row in outsiders)


def queue(snapshot: Snapshot, picks: np.ndarray, others: np.ndarray, also: Sequence[int]) -> list[int]:
    """The unanswered rows of `picks`, filled up from `others`, and then all the rows `also`."""
    rows = np.concatenate([picks, others])
    unanswered = rows[snapshot.is_unanswered[rows]][: 2 * QUEUED]  # enough, since a row occurs at most twice
    first = list(dict.fromkeys(unanswered.tolist()))[:QUEUED]
    return list(dict.fromkeys([*first, *also]))


def subset(
    dataset: SessionDataset,
    snapshot: Snapshot,
    guesses: Guesses,
    outsiders: np.ndarray,
    kind: SubsetKind,
    name: str | None,
    other: str | None,
) -> Subset:
    """The images of one kind, for the grid.

    `guessed` has the unanswered images whose best guess is the class `name`, and `between` those whose two
    best are `name` and `other`. Neither has any of the `outsiders`, whose one place is `flagged`. `labelled`
    has the images with the label `name`. `none` and `skip` have those that a person has marked so.
    """
    names = {"guessed": [name], "labelled": [name], "between": [name, other]}.get(kind, [])
    wanted = [snapshot.class_index(class_name) for class_name in names]
    if -1 in wanted:
        raise NotFound(f"There is no class {names[wanted.index(-1)]!r}.")
    best = snapshot.class_indices(guesses.classes)[guesses.best]  # (rows, k)
    confidence = guesses.confidence
    certainty = confidence[:, 0]
    is_flagged = snapshot.flagged(outsiders)
    has_guess = snapshot.is_unanswered & ~is_flagged
    match kind:
        case "guessed":
            mask = has_guess & (best[:, 0] == wanted[0])
        case "between":
            mask = has_guess & np.isin(best[:, :2], wanted).all(1)
            certainty = confidence[:, 0] - confidence[:, 1]  # the margin
        case "labelled":
            mask = snapshot.labels == wanted[0]
            certainty = (confidence * (best == wanted[0])).sum(1)  # the probability of the label
        case "flagged":
            mask = is_flagged
        case "none":
            mask = snapshot.is_none_of_these
        case "skip":
            mask = snapshot.is_skipped
    rows = np.flatnonzero(mask)[np.argsort(certainty[mask], kind="stable")]
    ids = [dataset.ids[row] for row in rows.tolist()]
    confidences = confidence[rows, 0].astype(float).round(3).tolist()
    return Subset(
        snapshot.classes, ids, best[rows, 0].tolist(), confidences, np.isin(rows, outsiders).tolist()
    )
