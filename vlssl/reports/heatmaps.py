"""The report's heat maps: for each class, images that the model is sure of, and some that it doubts."""

import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from math import inf
from typing import NamedTuple, Self

import numpy as np

from vlssl.data.images import UnreadableImage
from vlssl.data.previews import jpeg_uri
from vlssl.inference.classifier import Classifier, ScoredImages
from vlssl.inference.heatmaps.heat_map import MIN_SIDE
from vlssl.models.frozen import FrozenEncoder
from vlssl.project.record import KIND
from vlssl.project.saved_model import SavedModel
from vlssl.reports.findings import GalleryItem
from vlssl.runtime.defaults import REPORT_HEATMAPS

PAIRS_PER_CLASS = 2  # of a sure and a doubtful image
MIN_HEATMAPS = 4  # are drawn however long they take
SHARE_OF_FIT = 0.05  # of a fit's time, which its report may spend on heat maps


@dataclass(frozen=True)
class HeatmapBudget:
    """A report draws up to `count` heat maps, and starts no further pair after `seconds`."""

    count: int = REPORT_HEATMAPS
    seconds: float = inf

    @classmethod
    def after_run(cls, saved: SavedModel, seconds_of_run: float) -> Self:
        """A refit from the cache has read no weights, and stays that quick. A recipe's run has token maps."""
        is_loaded = all(each.is_loaded for each in saved.model.encoders if isinstance(each, FrozenEncoder))
        count = REPORT_HEATMAPS if is_loaded and saved.summary.kind == KIND else 0
        return cls(count, SHARE_OF_FIT * seconds_of_run)


class Example(NamedTuple):
    label: int
    row: int  # the image's index
    is_sure: bool


class ClassHeatmaps(NamedTuple):
    name: str
    pictures: list[GalleryItem]  # each image, and then its map


class Heatmaps(NamedTuple):
    classes: list[ClassHeatmaps]
    shown: int
    wanted: int  # the number of examples, which the budget may not allow


def examples(model: Classifier, scored: ScoredImages, labels: Sequence[int]) -> Iterator[Example]:
    """A sure and a doubtful image for each of the classes `labels` in turn, and then a second pair.

    Both are images that the model gives the class. The sure ones are those with a label that agrees, as far
    as there are any.
    """
    is_given = model.task.choose(scored.probabilities)
    is_true = scored.images.present(len(model.classes))
    is_labelled = scored.images.labels >= 0
    pairs_by_round: list[list[Example]] = [[] for _ in range(PAIRS_PER_CLASS)]
    for label in labels:
        members = np.flatnonzero(is_given[:, label])
        members = members[np.argsort(-scored.probabilities[members, label], kind="stable")]
        right = members[is_true[members, label]]
        sure = [*right, *members[~is_labelled[members]]][: min(PAIRS_PER_CLASS, (len(members) + 1) // 2)]
        doubtful = members[~np.isin(members, sure)][::-1]
        for number, of_round in enumerate(pairs_by_round):
            of_round += [Example(label, int(index), True) for index in sure[number : number + 1]]
            of_round += [Example(label, int(index), False) for index in doubtful[number : number + 1]]
    for of_round in pairs_by_round:
        yield from of_round


def _pictures(model: Classifier, scored: ScoredImages, example: Example) -> list[GalleryItem]:
    label, index, is_sure = example
    images, name = scored.images, model.classes[label]
    (heat_map,) = model.heatmaps_of(images.source(index), [name], side=MIN_SIDE)
    if images.labels[index] < 0:
        status = "Unlabelled"
    else:
        status = "Right" if images.subset([index]).present(len(model.classes))[0, label] else "Wrong"
    kind = "among the surest" if is_sure else "among the least sure"
    evidence = f"Evidence for {name} {scored.probabilities[index, label]:.0%}"
    return [
        GalleryItem(images.name(index), f"{status}, {kind}", jpeg_uri(heat_map.image, MIN_SIDE)),
        GalleryItem(images.name(index), evidence, jpeg_uri(heat_map.picture(), MIN_SIDE)),
    ]


def heatmaps(
    model: Classifier, scored: ScoredImages, names: Sequence[str], budget: HeatmapBudget
) -> Heatmaps:
    """The examples among `scored` that the budget allows, for the classes `names` in their order."""
    numbers = {name: number for number, name in enumerate(model.classes)}
    wanted = list(examples(model, scored, [numbers[name] for name in names]))
    by_class: dict[str, list[GalleryItem]] = {}
    end = time.monotonic() + budget.seconds
    tried = 0
    for example in islice(wanted, budget.count):
        if example.is_sure and tried >= MIN_HEATMAPS and time.monotonic() > end:
            break
        tried += 1
        try:
            pictures = _pictures(model, scored, example)
        except UnreadableImage:  # it has vanished since its features were cached
            continue
        by_class.setdefault(model.classes[example.label], []).extend(pictures)
    return Heatmaps([ClassHeatmaps(*entry) for entry in by_class.items()], tried, len(wanted))
