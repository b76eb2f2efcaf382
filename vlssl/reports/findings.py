"""The images that deserve a look: mistakes, uncertain images, likely label errors and outsiders.

Throughout, `train` holds the scored training images, labelled or not, and `held_out` scored images that the
model did not learn from. `pool` holds the indices in `train` of the unlabelled images that may have a class,
which leaves out those that are flagged or labelled as none of the classes.
"""

from collections import Counter
from collections.abc import Sequence
from math import inf
from typing import NamedTuple

import numpy as np

from vlssl.data.collection import counted
from vlssl.evaluation.scores import Scores
from vlssl.inference.classifier import ScoredImages
from vlssl.models.probe_head import OUTSIDER_THRESHOLD
from vlssl.probe.solvers.label_errors import LabelError
from vlssl.reports.pictures import thumbnail

GALLERY_SIZE = 12  # images
PAIRS_SHOWN = 6  # pairs of confused classes
EXAMPLES_PER_PAIR = 4
LABEL_ERRORS_PICTURED = 60  # the others are listed without a picture
CLOSE_CALL_RATIO = 0.5  # in a close call, the second class has over this share of the first's probability
MIN_EXAMPLE_PROBABILITY = 0.1  # both classes of a pair need this for an unlabelled image to illustrate it


class GalleryItem(NamedTuple):
    """An image in the report."""

    name: str
    caption: str
    picture: str | None  # a thumbnail as a data URI


class Confusion(NamedTuple):
    """The class `first` is taken for `second`. Without any measurement, the two are only hard to separate."""

    first: str
    second: str
    note: str  # how often
    examples: list[GalleryItem]


class ClassRow(NamedTuple):
    """One row of the table of classes. A count is None if the images are not available."""

    name: str
    recall: float | None
    precision: float | None
    n_measured: int  # the images that the recall was measured on
    labelled: int | None
    pool: int | None  # the unlabelled images that the model gives this class


def gallery_item(scored: ScoredImages, index: int, caption: str, with_picture: bool = True) -> GalleryItem:
    picture = thumbnail(scored.images, index, scored.conversion) if with_picture else None
    return GalleryItem(scored.images.name(index), caption, picture)


def likeliest_classes(scored: ScoredImages, index: int, classes: Sequence[str], count: int) -> str:
    """A caption with an image's `count` likeliest classes and their probabilities, one a line."""
    probabilities = scored.probabilities[index]
    best = np.argsort(-probabilities, kind="stable")[:count]
    return "\n".join(f"{classes[label]} {probabilities[label]:.0%}" for label in best)


def class_rows(
    classes: Sequence[str],
    result: Scores | None,
    labels: np.ndarray | None,
    train: ScoredImages | None,
    pool: np.ndarray,
) -> list[ClassRow]:
    """The table of classes, the weakest first, and then by rising count in the pool.

    Args:
        classes: The model's classes.
        result: Its measured scores, if it has any.
        labels: Those of all the training images, of which `train` may be a sample.
        train: The scored training images.
        pool: Those of them to count by their predicted class.
    """

    def per_class(class_indices: np.ndarray) -> dict[str, int]:
        return dict(zip(classes, np.bincount(class_indices, minlength=len(classes)).tolist(), strict=True))

    labelled = {} if labels is None else per_class(labels[labels >= 0])
    in_pool = per_class(train.probabilities[pool].argmax(1)) if train else {}
    recall, precision = (result.recall, result.precision) if result else ({}, {})
    strength = result.by_class() if result else {}
    measured = result.counts if result else {}
    rows = [
        ClassRow(
            name,
            recall.get(name),
            precision.get(name),
            measured.get(name, 0),
            labelled.get(name),
            in_pool.get(name),
        )
        for name in classes
    ]
    return sorted(rows, key=lambda row: (strength.get(row.name, inf), row.pool or 0))


def least_certain(train: ScoredImages, pool: np.ndarray, classes: Sequence[str]) -> list[GalleryItem]:
    """The unlabelled images with the lowest confidence."""
    order = np.argsort(train.probabilities[pool].max(1), kind="stable")
    chosen = pool[order[:GALLERY_SIZE]]
    return [gallery_item(train, index, likeliest_classes(train, index, classes, 2)) for index in chosen]


def shifted(train: ScoredImages, is_shifted: np.ndarray, classes: Sequence[str]) -> list[GalleryItem]:
    """Some of the images of the sources that lack labels, from the most confident to the least."""
    rows = np.flatnonzero(is_shifted)
    rows = rows[np.argsort(-train.probabilities[rows].max(1), kind="stable")]
    chosen = rows[np.linspace(0, len(rows) - 1, min(GALLERY_SIZE, len(rows))).astype(int)]
    return [gallery_item(train, index, likeliest_classes(train, index, classes, 1)) for index in chosen]


def confused_pairs(
    classes: Sequence[str],
    result: Scores | None,
    train: ScoredImages | None,
    pool: np.ndarray,
    held_out: ScoredImages | None,
) -> list[Confusion]:
    """The commonest mistakes in `result`. Without one, the commonest close calls on unlabelled images."""
    pairs = []
    if result:
        for true_class, predicted, count in result.confusions[:PAIRS_SHOWN]:
            pairs.append(
                (true_class, predicted, f"{count:,} of {counted(result.counts[true_class], 'image')}")
            )
    elif train:
        pairs = _commonest_close_calls(train.probabilities[pool], classes)

    confusions = []
    with_close_calls = set()  # a pair's close calls are the same in both directions, so they are shown once
    for first, second, note in pairs:
        labels = classes.index(first), classes.index(second)
        examples = _mistakes(held_out, *labels, classes) if held_out else []
        if train and not examples and frozenset(labels) not in with_close_calls:
            with_close_calls.add(frozenset(labels))
            examples = _closest_calls(train, pool, labels, classes)
        if train:
            examples += _typical_images(train, labels, classes)
        confusions.append(Confusion(first, second, note, examples))
    return confusions


def _commonest_close_calls(probabilities: np.ndarray, classes: Sequence[str]) -> list[tuple[str, str, str]]:
    """The pairs of classes that are most often an unlabelled image's two likeliest, each with a note."""
    top_two = np.argsort(-probabilities, axis=1)[:, :2]
    best, runner_up = np.take_along_axis(probabilities, top_two, axis=1).T
    is_close = runner_up > CLOSE_CALL_RATIO * best
    counts = Counter(map(tuple, np.sort(top_two[is_close]).tolist()))
    return [
        (classes[first], classes[second], f"a close call on {counted(count, 'unlabelled image')}")
        for (first, second), count in counts.most_common(PAIRS_SHOWN)
    ]


def _mistakes(
    held_out: ScoredImages, label: int, predicted: int, classes: Sequence[str]
) -> list[GalleryItem]:
    """Images of the class `label` that the model takes for `predicted`, the most confident first."""
    is_mistake = (held_out.images.labels == label) & (held_out.probabilities.argmax(1) == predicted)
    mistakes = np.flatnonzero(is_mistake)
    confidence = held_out.probabilities[:, predicted]
    return [
        gallery_item(held_out, index, f"Taken for {classes[predicted]} {confidence[index]:.0%}")
        for index in mistakes[np.argsort(-confidence[mistakes])][:EXAMPLES_PER_PAIR]
    ]


def _closest_calls(
    train: ScoredImages, pool: np.ndarray, labels: tuple[int, int], classes: Sequence[str]
) -> list[GalleryItem]:
    """The unlabelled images for which both classes are likeliest. They are not known to be mistakes."""
    lower_probability = train.probabilities[:, list(labels)][pool].min(1)
    order = np.argsort(-lower_probability)[:EXAMPLES_PER_PAIR]
    chosen = pool[order[lower_probability[order] > MIN_EXAMPLE_PROBABILITY]]
    return [
        gallery_item(train, index, "Unlabelled, a close call\n" + likeliest_classes(train, index, classes, 2))
        for index in chosen
    ]


def _typical_images(
    train: ScoredImages, labels: tuple[int, int], classes: Sequence[str]
) -> list[GalleryItem]:
    """For each of these classes, its labelled image that the model is surest of."""
    items = []
    for label in labels:
        members = np.flatnonzero(train.images.labels == label)
        if len(members):
            surest = members[train.probabilities[members, label].argmax()]
            items.append(gallery_item(train, surest, f"Labelled {classes[label]}"))
    return items


def label_errors(
    train: ScoredImages, classes: Sequence[str], errors: Sequence[LabelError]
) -> list[GalleryItem]:
    """The likely label errors, in the order given."""
    items = []
    for rank, error in enumerate(errors):
        label = train.images.labels[error.index]
        caption = f"Labelled {classes[label]}\nLooks like {classes[error.likelier_class]}"
        items.append(gallery_item(train, error.index, caption, with_picture=rank < LABEL_ERRORS_PICTURED))
    return items


def outsiders(train: ScoredImages, classes: Sequence[str], scores: np.ndarray) -> list[GalleryItem]:
    """The images with the highest out-of-distribution `scores` (images,). A score of NaN is passed over."""
    count = min(GALLERY_SIZE, int(np.isfinite(scores).sum()))
    ranked = np.argsort(-scores, kind="stable")[:count]
    items = []
    for index in ranked:
        caption = likeliest_classes(train, index, classes, 1)
        if train.outsider_scores[index] > OUTSIDER_THRESHOLD:  # its probability would only mislead
            caption = f"None of the classes\nNearest: {classes[train.probabilities[index].argmax()]}"
        items.append(gallery_item(train, index, caption))
    return items
