"""The report's contents for a model that gives several labels an image."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from vlssl.data.collection import Data, ImageSet
from vlssl.data.tags import spell_row
from vlssl.evaluation.multi_label_scores import TagScores, tag_comparisons
from vlssl.reports.findings import SHOWN, Card
from vlssl.reports.pictures import thumbnail
from vlssl.reports.survey import Run, Survey, survey


class TagRow(NamedTuple):
    name: str
    threshold: float
    average_precision: float | None
    precision: float | None
    recall: float | None
    tested: int
    labelled: int | None
    pool: int | None


def _rows(run: Run, result: TagScores | None, data: Data | None, seen: Survey | None) -> list[TagRow]:
    """The weakest first."""
    classes, thresholds = run.model.classes, run.model.thresholds or []
    labelled = data.class_counts(data.train) if data else {}
    pool = (seen.probabilities[seen.images.labels < 0] >= thresholds).sum(0).tolist() if seen else None
    figures = [getattr(result, name, {}) for name in ("average_precision", "precision", "recall", "counts")]
    ranked, precision, recall, counts = figures
    rows = [
        TagRow(
            c,
            t,
            ranked.get(c),
            precision.get(c),
            recall.get(c),
            counts.get(c, 0),
            labelled.get(c),
            pool and pool[n],
        )
        for n, (c, t) in enumerate(zip(classes, thresholds, strict=True))
    ]
    return sorted(rows, key=lambda row: 2 if row.average_precision is None else row.average_precision)


def _card(images: ImageSet, index: int, lines: Sequence[str]) -> Card:
    return Card(images.name(index), "\n".join(lines), thumbnail(images, index))


def _mistakes(run: Run, seen: Survey) -> list[Card]:
    """The labelled images whose wrong decisions were the surest."""
    classes, scores = run.model.classes, seen.probabilities
    present = seen.images.present(len(classes))
    wrong = (scores >= run.model.thresholds) != present
    error = np.where(wrong, np.abs(present - scores), 0).max(1)
    cards = []
    for index in np.argsort(-error, kind="stable")[: min(SHOWN, int(wrong.any(1).sum()))]:
        lines = [
            f"{'Missed' if present[index, c] else 'Added'} {classes[c]} {scores[index, c]:.0%}"
            for c in np.flatnonzero(wrong[index])[:4]
        ]
        cards.append(_card(seen.images, index, [f"Labelled {spell_row(present[index], classes)}", *lines]))
    return cards


def _least_certain(run: Run, seen: Survey) -> list[Card]:
    pool = np.flatnonzero(seen.images.labels < 0)
    doubt = np.minimum(seen.probabilities, 1 - seen.probabilities)[pool].sum(1)
    cards = []
    for index in pool[np.argsort(-doubt, kind="stable")[:SHOWN]]:
        row = seen.probabilities[index]
        likeliest = np.argsort(-row, kind="stable")[:4]
        cards.append(_card(seen.images, index, [f"{run.model.classes[c]} {row[c]:.0%}" for c in likeliest]))
    return cards


def tag_contents(run: Run, data: Data | None, seen: Survey | None) -> dict[str, Any]:
    """`seen` holds the training images."""
    measured = tag_comparisons(run.model.info)
    key, result = (measured[0].key, measured[0].own) if measured else ("", None)
    held_out = getattr(data, key, None)
    return {
        "comparisons": measured,
        "measured_on": {"test": "Test", "val": "Validation", "estimate": "Held out"}.get(key),
        "classes": _rows(run, result, data, seen),
        "mistakes": _mistakes(run, survey(run.model, held_out)) if held_out else None,
        "uncertain": _least_certain(run, seen) if seen else [],
    }
