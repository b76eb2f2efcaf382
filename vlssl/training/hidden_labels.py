"""The data of a run, with the hidden labels taken out of it."""

import csv
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from vlssl.data import corruptions
from vlssl.data.batches import Stream, generator
from vlssl.data.collection import UNLABELLED, Data, ImageSet, counted
from vlssl.data.label_choice import choose_labels
from vlssl.readers.cells import read_text
from vlssl.readers.classes import ClassList
from vlssl.readers.reading import read_data
from vlssl.readers.tables import write_csv
from vlssl.readers.usb_indices import read_indices
from vlssl.runtime.errors import VlsslError
from vlssl.runtime.user_objects import borrow
from vlssl.training.recipe.settings import DataSettings

# The settings under `data` that the reader takes.
READER_KEYS = {
    *("source", "unlabelled", "val", "test", "classes"),
    *("path_column", "label_column", "train_split", "test_split", "encoding"),
}


@dataclass(frozen=True)
class Split:
    """`data` is all that training may see. `truth` is for the log of pseudo-label accuracy."""

    data: Data
    truth: np.ndarray  # UNLABELLED where nobody knows, and OUTSIDE for an image of no class
    whole: ImageSet  # the training images before any were left out, without labels
    rows: np.ndarray  # the pool's places in those

    @property
    def labelled(self) -> np.ndarray:
        return np.flatnonzero(self.data.train.labels >= 0)

    @property
    def label_share(self) -> float:
        return len(self.labelled) / len(self.truth)

    @property
    def hidden(self) -> np.ndarray:
        """A mask of the unlabelled images whose pseudo-labels can be judged."""
        return (self.data.train.labels < 0) & (self.truth != UNLABELLED)


def read_run_data(settings: DataSettings) -> Data:
    given = settings.model_dump(include=READER_KEYS)
    return read_data(**{key: borrow(value, f"data.{key}") for key, value in given.items()})


def read_outside(settings: DataSettings) -> Data | None:
    """The images of `data.outside`, which belong to no class."""
    if not settings.outside:
        return None
    return read_data(borrow(settings.outside, "data.outside"), allow_no_classes=True)


def _digests(images: ImageSet) -> np.ndarray:
    return np.array([images.digest(index) for index in range(len(images))], dtype="S")


def _listed(path: Path, images: ImageSet) -> np.ndarray:
    """The images that an earlier run's labels.csv lists, found by their content."""
    wanted = {row.get("digest") or "" for row in csv.DictReader(read_text(path).splitlines())}
    digests = _digests(images)
    chosen = np.flatnonzero(np.isin(digests, np.array(sorted(wanted), dtype="S")) & (images.labels >= 0))
    if len(set(digests[chosen])) < len(wanted):
        raise VlsslError(
            f"{path} lists images that this data lacks. data.chosen_labels takes a run's labels.csv."
        )
    return chosen


def make_split(
    settings: DataSettings,
    seed: int,
    data: Data,
    begun: dict[str, str] | None = None,
    outside: Data | None = None,
) -> Split:
    """`begun` is the fingerprint of a run under way. If release 0.1 began it, it drew among copies too.

    `outside` replaces reading `data.outside`.
    """
    outside = outside or read_outside(settings)
    split = _split(settings, seed, data, outside, among_copies=False)
    if begun and begun.get("train labels") != split.data.fingerprint()["train labels"]:
        earlier = _split(settings, seed, data, outside, among_copies=True)
        if begun.get("train labels") == earlier.data.fingerprint()["train labels"]:
            return earlier
    return split


def _split(settings: DataSettings, seed: int, data: Data, outside: Data | None, among_copies: bool) -> Split:
    seed = seed if settings.split_seed is None else settings.split_seed
    indexed = [
        read_indices(Path(file.replace("{seed}", str(seed))), data)
        for file in (settings.labelled_indices, settings.unlabelled_indices)
        if file
    ]
    data = _opened(settings, data, outside)
    # In order of content, because the order of paths would tell the hidden classes.
    order = np.argsort(_digests(data.train), kind="stable")
    whole, listed = data.train.subset(order), [np.isin(order, np.flatnonzero(mask)) for mask in indexed]
    truth = whole.labels
    chosen = (
        listed[0] & (truth >= 0) if listed else _chosen(settings, seed, whole, data.classes, among_copies)
    )
    visible = np.full(len(whole), UNLABELLED)
    visible[chosen] = truth[chosen]
    if (visible < 0).all():
        raise VlsslError(
            "The trainer needs labels, and the data has none. `vlssl fit` works from names alone."
        )

    hidden = visible < 0
    if len(listed) == 2:
        hidden &= listed[1] | (truth < 0)
    elif ratio := settings.pool_ratio:
        hidden[
            corruptions.surplus_of_classes(truth, hidden, data.classes, settings.pool_per_class, ratio, seed)
        ] = 0
    if (share := settings.outside_share) is not None:
        hidden[corruptions.surplus_for_share(truth, hidden, share, seed, bool(settings.pool_per_class))] = 0
    rows = np.flatnonzero(hidden | (visible >= 0))
    given = corruptions.noisy(
        visible[rows], len(data.classes), settings.label_noise, settings.label_errors, seed
    )
    if settings.all_labels:
        given = np.where((given < 0) & (truth[rows] >= 0), truth[rows], given)

    if not settings.labelled_in_pool and (given >= 0).all():
        raise VlsslError("data.labelled_in_pool=false leaves the pool empty. See data.labels_per_class.")

    test = data.test
    if settings.max_test and settings.max_test < len(test):  # the same images for every seed
        test = test.subset(np.sort(generator(0, Stream.ORDER).permutation(len(test))[: settings.max_test]))
    pool, notes = whole.subset(rows).with_labels(given), [*data.notes, *_changes(truth, rows, given)]
    data = replace(data, train=pool, test=test, notes=notes)
    return Split(data, truth[rows], whole.with_labels(np.full(len(whole), UNLABELLED)), rows)


def _opened(settings: DataSettings, data: Data, outside: Data | None) -> Data:
    """With the images from outside the classes."""
    if wanted := settings.outside_classes:
        known, count = ClassList(data.classes), len(data.classes)
        gone = list(range(count))[-wanted:] if isinstance(wanted, int) else []
        for name in wanted if isinstance(wanted, list) else ():
            if (number := known.index(name)) is None:
                raise VlsslError(
                    f"data.outside_classes names no class of the data: {known.describe([name])}."
                )
            gone.append(number)
        if count - len(set(gone)) < 2:
            raise VlsslError(f"data.outside_classes must leave two of the {count} classes. Take fewer.")
        data = corruptions.without_classes(data, gone)
    if outside:
        data = corruptions.with_outsiders(data, outside.train)
    return data


def _chosen(
    settings: DataSettings, seed: int, images: ImageSet, classes: list[str], among_copies: bool
) -> np.ndarray:
    if settings.chosen_labels:
        return _listed(Path(settings.chosen_labels), images)
    return choose_labels(
        images.labels,
        classes,
        per_class=settings.labels_per_class,
        share=settings.label_share,
        seed=seed,
        digests=None if among_copies else _digests(images),
        imbalance=settings.label_imbalance,
    )


def _changes(truth: np.ndarray, rows: np.ndarray, given: np.ndarray) -> list[str]:
    counts = {
        "The recipe leaves {} out of the pool.": len(truth) - len(rows),
        "The pool holds {} from outside the classes.": (truth[rows] == corruptions.OUTSIDE).sum(),
        "The recipe gives {} a wrong label.": ((given >= 0) & (given != truth[rows])).sum(),
    }
    return [note.format(counted(int(count), "image")) for note, count in counts.items() if count]


def write_labels(path: Path, split: Split) -> None:
    images, classes = split.data.train, split.data.classes
    rows = sorted((images.name(i), classes[images.labels[i]], images.digest(i)) for i in split.labelled)
    write_csv(path, ["path", "label", "digest"], rows)
