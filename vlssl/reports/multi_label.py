"""The report's contents for a model that gives several labels an image."""

from math import inf
from typing import Any, NamedTuple

import numpy as np

from vlssl.data.collection import Data
from vlssl.data.label_sets import format_label_row
from vlssl.evaluation.multi_label_scores import MultiLabelScores
from vlssl.evaluation.summary import Comparison
from vlssl.inference.classifier import ScoredImages
from vlssl.project.saved_model import SavedModel
from vlssl.reports.findings import GALLERY_SIZE, GalleryItem, gallery_item, likeliest_classes

CLASSES_PER_CAPTION = 4


class MultiLabelClassRow(NamedTuple):
    name: str
    threshold: float
    average_precision: float | None
    precision: float | None
    recall: float | None
    n_measured: int
    labelled: int | None
    pool: int | None


def _rows(
    saved: SavedModel, result: MultiLabelScores | None, data: Data | None, train: ScoredImages | None
) -> list[MultiLabelClassRow]:
    """The weakest first."""
    model = saved.model
    labelled = data.class_counts(data.train) if data else {}
    in_pool = {}
    if train:
        counts = model.task.choose(train.probabilities[train.images.labels < 0]).sum(0)
        in_pool = dict(zip(model.classes, counts.tolist(), strict=True))
    rows = [
        MultiLabelClassRow(
            name=name,
            threshold=threshold,
            average_precision=result.average_precision.get(name) if result else None,
            precision=result.precision.get(name) if result else None,
            recall=result.recall.get(name) if result else None,
            n_measured=result.counts.get(name, 0) if result else 0,
            labelled=labelled.get(name),
            pool=in_pool.get(name),
        )
        for name, threshold in zip(model.classes, model.thresholds or [], strict=True)
    ]
    return sorted(rows, key=lambda row: inf if row.average_precision is None else row.average_precision)


def _without_class(saved: SavedModel, train: ScoredImages) -> int:
    """The number of unlabelled images that reach no class's threshold."""
    chosen = saved.model.task.choose(train.probabilities[train.images.labels < 0])
    return int((~chosen.any(1)).sum())


def _mistakes(saved: SavedModel, held_out: ScoredImages) -> list[GalleryItem]:
    """The labelled images whose wrong decisions were the most confident."""
    classes, probabilities = saved.model.classes, held_out.probabilities
    present = held_out.images.present(len(classes))  # (images, classes)
    is_wrong = saved.model.task.choose(probabilities) != present
    worst_error = np.where(is_wrong, np.abs(present - probabilities), 0).max(1)
    count = min(GALLERY_SIZE, int(is_wrong.any(1).sum()))
    items = []
    for index in np.argsort(-worst_error, kind="stable")[:count]:
        lines = [f"Labelled {format_label_row(present[index], classes)}"]
        for label in np.flatnonzero(is_wrong[index])[:CLASSES_PER_CAPTION]:
            verb = "Missed" if present[index, label] else "Added"
            lines.append(f"{verb} {classes[label]} {probabilities[index, label]:.0%}")
        items.append(gallery_item(held_out, index, "\n".join(lines)))
    return items


def _least_certain(saved: SavedModel, train: ScoredImages) -> list[GalleryItem]:
    """The unlabelled images with the most expected errors, summed over the classes."""
    pool = np.flatnonzero(train.images.labels < 0)
    uncertainty = np.minimum(train.probabilities, 1 - train.probabilities)[pool].sum(1)
    return [
        gallery_item(train, index, likeliest_classes(train, index, saved.model.classes, CLASSES_PER_CAPTION))
        for index in pool[np.argsort(-uncertainty, kind="stable")[:GALLERY_SIZE]]
    ]


def contents(
    saved: SavedModel, measured: Comparison | None, data: Data | None, train: ScoredImages | None
) -> dict[str, Any]:
    """The values for multi_label.html. `train` holds the training images."""
    held_out = getattr(data, measured.key, None) if measured else None
    return {
        "classes": _rows(saved, measured.first if measured else None, data, train),
        "without_class": _without_class(saved, train) if train else None,
        "mistakes": _mistakes(saved, saved.score(held_out)) if held_out else None,
        "uncertain": _least_certain(saved, train) if train else [],
    }
