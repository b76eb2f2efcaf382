"""The report's heat maps: for each class, images that the model is sure of, and some that it doubts."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from vlssl.data.images import UnreadableImage
from vlssl.data.previews import jpeg_uri
from vlssl.inference.classifier import Classifier, ScoredImages
from vlssl.inference.heatmaps.heat_map import MIN_SIDE
from vlssl.models.frozen import FrozenEncoder
from vlssl.project.record import KIND
from vlssl.project.saved_model import SavedModel
from vlssl.reports.findings import GalleryItem

PAIRS_PER_CLASS = 2  # of a sure and a doubtful image
# A map costs about as much as embedding one to five images, so these add little to a fit's time.
MIN_AFTER_FIT, MAX_AFTER_FIT = 4, 12
IMAGES_PER_PAIR = 200  # training images, for each pair of maps after a fit


def count_after_run(saved: SavedModel) -> int:
    """How many heat maps the report at the end of a run draws.

    A refit from the cache has read no weights, and stays that quick. A recipe's run has token maps instead.
    """
    is_loaded = all(each.is_loaded for each in saved.model.encoders if isinstance(each, FrozenEncoder))
    if not is_loaded or saved.summary.kind != KIND:
        return 0
    images = (saved.summary.labelled or 0) + (saved.summary.unlabelled or 0)
    return int(np.clip(2 * (images // IMAGES_PER_PAIR), MIN_AFTER_FIT, MAX_AFTER_FIT))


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
    wanted: int  # the number of examples, shown or not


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


def heatmaps(model: Classifier, scored: ScoredImages, names: Sequence[str], count: int) -> Heatmaps:
    """Up to `count` examples among `scored`, for the classes `names` in their order."""
    numbers = {name: number for number, name in enumerate(model.classes)}
    wanted = list(examples(model, scored, [numbers[name] for name in names]))
    by_class: dict[str, list[GalleryItem]] = {}
    for example in wanted[:count]:
        try:
            pictures = _pictures(model, scored, example)
        except UnreadableImage:  # it has vanished since its features were cached
            continue
        by_class.setdefault(model.classes[example.label], []).extend(pictures)
    return Heatmaps(
        [ClassHeatmaps(*entry) for entry in by_class.items()], min(count, len(wanted)), len(wanted)
    )
