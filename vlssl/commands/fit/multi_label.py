"""What `fit --multi-label` does between the features and the saved result."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from rich.table import Column, Table

from vlssl.data.collection import Data, ImageSet
from vlssl.evaluation.multi_label_scores import (
    KEY,
    Measured,
    Ranking,
    interval,
    ranking,
    tag_comparisons,
    tag_scores,
)
from vlssl.evaluation.summary import LABELS, MODEL, NAMES, FitSummary
from vlssl.inference.classifier import Classifier
from vlssl.models.encoders import Encoder
from vlssl.models.predictions import tag_row
from vlssl.probe.multi_label import HeldOutTags, labels_only, names_only, solve_tags
from vlssl.probe.space import Features, Names
from vlssl.project.pool import blank_rows
from vlssl.runtime.console import say
from vlssl.storage.run_folder import FORMAT

_COLUMNS = {MODEL: "this model", NAMES: "names only", LABELS: "labels only"}


def fit_tags(
    data: Data, encoders: Sequence[Encoder], sets: Sequence[Features], text: Names, seed: int
) -> Classifier:
    """The model, whose figures are printed and kept in `info`. `sets` are the three splits' features."""
    classes, tags, given = data.classes, data.train.present(len(data.classes)), data.train.labels >= 0
    groups = _together(data.train)
    solution = solve_tags(sets[0], tags, given, text, groups, seed=seed)
    head = solution.head.to(encoders[0].mean.device)
    model = Classifier(encoders, head, classes, thresholds=solution.thresholds.tolist())

    measured = {}
    for key, images, features in (("val", data.val, sets[1]), ("test", data.test, sets[2])):
        if (present := images.present(len(classes))).any():
            scores = model.probabilities_of(features)
            plain = labels_only([x[given] for x in sets[0]], tags[given], features) if tags.any() else None
            measured[key] = Measured(
                model=tag_scores(scores, scores >= solution.thresholds, present, classes),
                names_only=_ranked(names_only(features, text), present, classes),
                labels_only=_ranked(plain, present, classes),
            )
    if "test" not in measured and (held := solution.held_out):
        named = names_only([x[held.rows] for x in sets[0]], text)
        measured["estimate"] = _estimate(held, tags[held.rows], named, groups[held.rows], classes, seed)
    summary = FitSummary(
        format=FORMAT,
        kind="fit",
        classes=len(classes),
        labelled=int(given.sum()),
        unlabelled=int((~given).sum()),
        calibrated_on="held-out labels" if solution.held_out else None,
    )
    model.info = summary.as_json() | {KEY: {key: own.as_json() for key, own in measured.items()}}
    _announce(model)
    return model


def _together(images: ImageSet) -> np.ndarray:
    """The user's groups, and for the other images one for each picture, so that copies share a fold."""
    pictures = np.unique(images.digests, return_inverse=True)[1]
    return np.where(images.groups >= 0, images.groups, images.groups.max() + 1 + pictures)


def _ranked(scores: np.ndarray | None, present: np.ndarray, classes: list[str]) -> Ranking | None:
    return None if scores is None else ranking(scores, present, classes)


def _estimate(
    held: HeldOutTags,
    present: np.ndarray,
    named: np.ndarray | None,
    groups: np.ndarray,
    classes: list[str],
    seed: int,
) -> Measured:
    return Measured(
        model=tag_scores(held.scores, held.chosen, present, classes),
        names_only=_ranked(named, present, classes),
        labels_only=_ranked(held.labels_only, present, classes),
        interval=interval(held.scores, present, groups, seed),
    )


def _announce(model: Classifier) -> None:
    if not (comparisons := tag_comparisons(model.info)):
        say(
            "\nNo test image has a class, and the labels are too few to estimate the precision. "
            "Label eight or more images, of two or more groups, or give --test."
        )
    if not model.info["calibrated_on"]:
        say(
            "With so few labels, the scores rank the images, but the thresholds are little more than a guess."
        )
    for key, title, own, results in comparisons:
        columns = [Column(_COLUMNS[name], justify="right", no_wrap=True) for name in results]
        table = Table(Column(overflow="fold"), *columns, box=None, pad_edge=False)
        table.add_row(
            "mean average precision", *(f"{r.mean_average_precision:.1%}" for r in results.values())
        )
        if weakest := [name for name in own.weakest() if own.average_precision[name] < 1]:
            table.add_row("weakest classes (images)")
        for name in weakest:
            cells = (f"{r.average_precision[name]:.0%}" for r in results.values())
            table.add_row(f"  {name} ({own.counts[name]:,})", *cells)
        say(f"\n{'There is no test set. ' if key == 'estimate' else ''}{title}:")
        say(table)
        say(own.decisions())


def pool_rows(
    model: Classifier, data: Data, scored: Sequence[tuple[ImageSet, Features]], not_embedded: ImageSet
) -> list[Sequence[Any]]:
    """The rows of pool.csv, which has the columns of `predict`."""
    rows: list[Sequence[Any]] = [
        tag_row(model.decide(images.name(index), scores))
        for images, features in scored
        for index, scores in enumerate(model.probabilities_of(features))
        if images.labels[index] < 0
    ]
    return rows + [tag_row(model.failed(path, why)) for path, _, _, why, *_ in blank_rows(data, not_embedded)]
