"""The data of a run, with the hidden labels taken out of it."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from vlssl.data import corruptions
from vlssl.data.batches import Stream, generator
from vlssl.data.collection import UNLABELLED, Data, ImageSet, counted
from vlssl.data.conversion import WITHOUT_SCALE, Conversion
from vlssl.data.label_choice import choose_labels
from vlssl.readers.classes.matching import ClassList
from vlssl.readers.copies import near_copies
from vlssl.readers.resolve.overlap import without_overlap
from vlssl.readers.tables.table import read_column
from vlssl.readers.usb_indices import read_indices
from vlssl.runtime.errors import VlsslError
from vlssl.storage.csv_files import write_csv
from vlssl.training.recipe.settings import DataSettings
from vlssl.training.run_data import read_outside


@dataclass(frozen=True)
class Split:
    """`data` is all that training may see. `truth` is for the log of pseudo-label accuracy."""

    data: Data
    truth: np.ndarray  # UNLABELLED where nobody knows, and OUTSIDE for an image of no class
    whole: ImageSet  # the training images before any were left out, without labels
    rows: np.ndarray  # the pool's places in those
    conversion: Conversion = WITHOUT_SCALE  # by which the run reads every image. `train` chooses it.
    outside_classes: tuple[str, ...] = ()  # the names of those that data.outside_classes removed

    @property
    def labelled(self) -> np.ndarray:
        """The indices of the pool images that keep their label."""
        return np.flatnonzero(self.data.train.labels >= 0)

    @property
    def label_share(self) -> float:
        return len(self.labelled) / len(self.truth)

    @property
    def hidden(self) -> np.ndarray:
        """A mask of the unlabelled images whose pseudo-labels can be judged."""
        return (self.data.train.labels < 0) & (self.truth != UNLABELLED)


def _read_chosen_labels(path: Path, images: ImageSet) -> np.ndarray:
    """The images that an earlier run's labels.csv lists, found by their content."""
    wanted = set(read_column(path, "digest"))
    digests = images.all_digests()
    chosen = np.flatnonzero(np.isin(digests, np.array(sorted(wanted), dtype="S")) & (images.labels >= 0))
    if not wanted or len(set(digests[chosen])) < len(wanted):
        raise VlsslError(
            f"{path} lists images that this data lacks. data.chosen_labels takes a run's labels.csv."
        )
    return chosen


def make_split(
    settings: DataSettings, seed: int, data: Data, outside: Data | None = None, *, among_copies: bool = False
) -> Split:
    """Choose the labels to keep, hide the others, and apply the recipe's task corruptions.

    First the exact copies, near copies and groups of held-out images leave the training set, as in `fit`.
    A published split stays whole, so that its figures compare with the papers'. So does one that USB's index
    files describe, and one that a release's run began with.

    Args:
        settings: The recipe's `data` section.
        seed: The run's seed, which `data.split_seed` replaces.
        data: What was read.
        outside: The images of `data.outside`, if they have been read already.
        among_copies: Whether each copy of a picture has its own chance to keep its label.
    """
    seed = seed if settings.split_seed is None else settings.split_seed
    labelled_list = _read_index_file(settings.labelled_indices, seed, data)
    unlabelled_list = _read_index_file(settings.unlabelled_indices, seed, data)
    is_indexed = labelled_list is not None or unlabelled_list is not None
    keeps_splits = data.keeps_splits or data.read_by_earlier_rules or is_indexed
    data = without_overlap(data, near=not keeps_splits, keep=keeps_splits)
    every_class = data.classes
    data = _with_outside_images(settings, data, outside or read_outside(settings, data))
    removed = tuple(sorted(set(every_class) - set(data.classes)))

    # In order of content, because the order of paths would tell the hidden classes.
    order = np.argsort(data.train.all_digests(), kind="stable")
    whole = data.train.subset(order)
    truth = whole.labels
    is_labelled = np.zeros(len(whole), bool)
    if labelled_list is not None:
        is_labelled = np.isin(order, labelled_list) & (truth >= 0)
    else:
        is_labelled[_choose_labelled(settings, seed, whole, data.classes, among_copies)] = True
    if not is_labelled.any():
        raise VlsslError(
            "The trainer needs labels, and the data has none. `vlssl fit` works from names alone."
        )

    is_listed = None if unlabelled_list is None else np.isin(order, unlabelled_list)
    is_unlabelled = _choose_unlabelled(settings, seed, truth, ~is_labelled, data.classes, is_listed)
    rows = np.flatnonzero(is_labelled | is_unlabelled)
    labels = np.where(is_labelled, truth, UNLABELLED)[rows]
    labels = corruptions.noisy(labels, len(data.classes), settings.label_noise, settings.label_errors, seed)
    if settings.all_labels:
        labels = np.where((labels < 0) & (truth[rows] >= 0), truth[rows], labels)
    if not settings.labelled_in_pool and (labels >= 0).all():
        raise VlsslError("data.labelled_in_pool=false leaves the pool empty. See data.labels_per_class.")

    test = data.test
    if settings.max_test and settings.max_test < len(test):  # the same images for every seed
        test = test.subset(np.sort(generator(0, Stream.ORDER).permutation(len(test))[: settings.max_test]))
    notes = [*data.notes, *_corruption_notes(truth, rows, labels)]
    data = replace(data, train=whole.subset(rows).with_labels(labels), test=test, notes=notes)
    return Split(
        data, truth[rows], whole.with_labels(np.full(len(whole), UNLABELLED)), rows, outside_classes=removed
    )


def _read_index_file(file: str | None, seed: int, data: Data) -> np.ndarray | None:
    """The training images that one of USB's index files lists."""
    if not file:
        return None
    return np.flatnonzero(read_indices(Path(file.replace("{seed}", str(seed))), data))


def _with_outside_images(settings: DataSettings, data: Data, outside: Data | None) -> Data:
    """`data` as an open-set task, with `data.outside_classes` taken out and the `outside` images added."""
    if settings.outside_classes:
        data = corruptions.without_classes(data, _outside_classes(settings.outside_classes, data.classes))
    if not outside:
        return data
    images = outside.train
    is_copy = np.zeros(len(images), bool) if data.read_by_earlier_rules else _copies_held_out(images, data)
    if is_copy.any():
        count = counted(int(is_copy.sum()), "image")
        note = f"Left out {count} of data.outside for overlap with the test or validation images."
        data = replace(data, notes=[*data.notes, note])
    return corruptions.with_outsiders(data, images.subset(~is_copy))


def _copies_held_out(images: ImageSet, data: Data) -> np.ndarray:
    """A mask of the `images` that are exact or near copies of a validation or test image of `data`."""
    held_out = ImageSet.join([data.val, data.test])
    near = [copy for _, copy in near_copies(held_out, images)]
    return np.isin(images.all_digests(), [*held_out.all_digests(), *near])


def _outside_classes(wanted: int | list[str], classes: list[str]) -> list[int]:
    """The indices of the last `wanted` classes, or of those with these names."""
    numbers = []
    if isinstance(wanted, int):
        numbers = list(range(len(classes)))[-wanted:]
    else:
        known = ClassList(classes)
        for name in wanted:
            number = known.index(name)
            if number is None:
                raise VlsslError(
                    f"data.outside_classes names no class of the data: {known.describe([name])}."
                )
            numbers.append(number)
    if len(classes) - len(set(numbers)) < 2:
        raise VlsslError(f"data.outside_classes must leave two of the {len(classes)} classes. Name fewer.")
    return numbers


def _choose_labelled(
    settings: DataSettings, seed: int, images: ImageSet, classes: list[str], among_copies: bool
) -> np.ndarray:
    """The indices of the images that keep their label."""
    if settings.chosen_labels:
        return _read_chosen_labels(Path(settings.chosen_labels), images)
    return choose_labels(
        images.labels,
        classes,
        per_class=settings.labels_per_class,
        share=settings.label_share,
        seed=seed,
        digests=None if among_copies else images.all_digests(),
        imbalance=settings.label_imbalance,
    )


def _choose_unlabelled(
    settings: DataSettings,
    seed: int,
    truth: np.ndarray,
    is_hidden: np.ndarray,
    classes: list[str],
    is_listed: np.ndarray | None,
) -> np.ndarray:
    """A mask of the hidden images that stay in the pool. `is_listed` marks `data.unlabelled_indices`."""
    stays = is_hidden.copy()
    if is_listed is not None:
        stays &= is_listed | (truth < 0)
    elif settings.pool_ratio:
        most, ratio = settings.pool_per_class, settings.pool_ratio
        stays[corruptions.surplus_of_classes(truth, stays, classes, most, ratio, seed)] = False
    if settings.outside_share is not None:
        keep_inside = bool(settings.pool_per_class)
        stays[corruptions.surplus_for_share(truth, stays, settings.outside_share, seed, keep_inside)] = False
    return stays


def _corruption_notes(truth: np.ndarray, rows: np.ndarray, labels: np.ndarray) -> list[str]:
    counts = {
        "The recipe leaves {} out of the pool.": len(truth) - len(rows),
        "The pool holds {} from outside the classes.": (truth[rows] == corruptions.OUTSIDE).sum(),
        "The recipe gives {} a wrong label.": ((labels >= 0) & (labels != truth[rows])).sum(),
    }
    return [note.format(counted(int(count), "image")) for note, count in counts.items() if count]


def write_labels(path: Path, split: Split) -> None:
    """Write the run's labels.csv, which `data.chosen_labels` reads."""
    images, classes = split.data.train, split.data.classes
    rows = sorted((images.name(i), classes[images.labels[i]], images.digest(i)) for i in split.labelled)
    write_csv(path, ["path", "label", "digest"], rows)
