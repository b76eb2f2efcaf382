"""The report's contents for a model that gives several labels an image."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from vlssl.data.collection import Data
from vlssl.data.tags import spell_row
from vlssl.evaluation.multi_label_scores import MultiLabelScores
from vlssl.evaluation.summary import Comparison
from vlssl.inference.classifier import ScoredImages
from vlssl.reports.findings import SHOWN, Card
from vlssl.reports.pictures import thumbnail
from vlssl.reports.saved_model import SavedModel

CLASSES_PER_CAPTION = 4


class MultiLabelClassRow(NamedTuple):
    name: str
    threshold: float
    average_precision: float | None
    precision: float | None
    recall: float | None
    tested: int
    labelled: int | None
    pool: int | None


def _rows(
    saved: SavedModel, result: MultiLabelScores | None, data: Data | None, seen: ScoredImages | None
) -> list[MultiLabelClassRow]:
    """The weakest first."""
    model = saved.model
    labelled = data.class_counts(data.train) if data else {}
    in_pool = {}
    if seen:
        counts = model.task.choose(seen.probabilities[seen.images.labels < 0]).sum(0)
        in_pool = dict(zip(model.classes, counts.tolist(), strict=True))
    rows = [
        MultiLabelClassRow(
            name=name,
            threshold=threshold,
            average_precision=result.average_precision.get(name) if result else None,
            precision=result.precision.get(name) if result else None,
            recall=result.recall.get(name) if result else None,
            tested=result.counts.get(name, 0) if result else 0,
            labelled=labelled.get(name),
            pool=in_pool.get(name),
        )
        for name, threshold in zip(model.classes, model.thresholds or [], strict=True)
    ]
    return sorted(rows, key=lambda row: 2 if row.average_precision is None else row.average_precision)


def _card(seen: ScoredImages, index: int, lines: Sequence[str]) -> Card:
    return Card(seen.images.name(index), "\n".join(lines), thumbnail(seen.images, index, seen.conversion))


def _mistakes(saved: SavedModel, seen: ScoredImages) -> list[Card]:
    """The labelled images whose wrong decisions were the surest."""
    classes, scores = saved.model.classes, seen.probabilities
    present = seen.images.present(len(classes))
    wrong = saved.model.task.choose(scores) != present
    error = np.where(wrong, np.abs(present - scores), 0).max(1)
    cards = []
    for index in np.argsort(-error, kind="stable")[: min(SHOWN, int(wrong.any(1).sum()))]:
        lines = [
            f"{'Missed' if present[index, c] else 'Added'} {classes[c]} {scores[index, c]:.0%}"
            for c in np.flatnonzero(wrong[index])[:CLASSES_PER_CAPTION]
        ]
        cards.append(_card(seen, index, [f"Labelled {spell_row(present[index], classes)}", *lines]))
    return cards


def _least_certain(saved: SavedModel, seen: ScoredImages) -> list[Card]:
    pool = np.flatnonzero(seen.images.labels < 0)
    uncertainty = np.minimum(seen.probabilities, 1 - seen.probabilities)[pool].sum(1)
    cards = []
    for index in pool[np.argsort(-uncertainty, kind="stable")[:SHOWN]]:
        row = seen.probabilities[index]
        likeliest = np.argsort(-row, kind="stable")[:CLASSES_PER_CAPTION]
        cards.append(_card(seen, index, [f"{saved.model.classes[c]} {row[c]:.0%}" for c in likeliest]))
    return cards


def contents(
    saved: SavedModel, measured: Comparison | None, data: Data | None, seen: ScoredImages | None
) -> dict[str, Any]:
    """The values for multi_label.html. `seen` holds the training images."""
    held_out = getattr(data, measured.key, None) if measured else None
    return {
        "classes": _rows(saved, measured.first if measured else None, data, seen),
        "mistakes": _mistakes(saved, saved.score(held_out)) if held_out else None,
        "uncertain": _least_certain(saved, seen) if seen else [],
    }
