"""Which label an image gets when several things say something about it.

A higher rank corrects a lower one:

| Rank | What gives the label                                                     | Applied by        |
|------|--------------------------------------------------------------------------|-------------------|
| 0    | A guess of vlssl's that nobody changed or confirmed: this is no label    | `without_guesses` |
| 1    | The image's folder, or its file name                                     |                   |
| 2    | A table in or above that folder                                          | `merge_tables`    |
| 3    | A copy that a person moved, in a sorted folder inside the source         | `apply_labels`    |
| 4    | Each source of --labels, with a later one above an earlier one           | `apply_labels`    |

A copy does not correct an original that has since been moved into a class's folder (`without_refiled`).

Within one source:

- Copies of one picture with different labels all lose their label (`settle_copies`), and so do near copies.
  With --multi-label, exact copies get all the labels. A published data set stays as its makers labelled it.
- One path with two labels is refused, and so is one path that is listed for training and held out, because
  that is a mistake in the tables (`merge_tables`).

A label never moves an image out of the validation or test set, and never changes a held-out label.
Tables drop their guesses as they are read, in `tables/guesses.py`.
"""

import os
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np

from vlssl.data.collection import ImageSet, counted, some
from vlssl.data.images import UnreadableImage
from vlssl.data.label_sets import format_label_set
from vlssl.readers.classes.matching import ClassList
from vlssl.readers.common.split_names import HELD_OUT
from vlssl.readers.common.walking import folder_text
from vlssl.readers.copies import near_copies
from vlssl.readers.notes import Notes, Topic
from vlssl.readers.records import ImageRecord, Labels, Records
from vlssl.readers.sorted_copies import read_placements
from vlssl.runtime.errors import VlsslError

MOST_LABELS_COMPARED = 20_000  # the search for near copies compares every pair of labelled images


def quoted(labels: Labels | None) -> str:
    """Labels for a message."""
    return repr(labels[0] if labels and len(labels) == 1 else format_label_set(labels or ()))


def merge_tables(
    from_folders: Iterable[ImageRecord],
    from_tables: Iterable[ImageRecord],
    role: Callable[[str], str | None],
    notes: Notes,
) -> Iterator[ImageRecord]:
    """One record for each file and split: those that the tables list in order, and then the others.

    Args:
        from_folders: What the folders say of each image.
        from_tables: The rows of the tables. A row's split is empty if its table does not say.
        role: The role of each of the folders' splits.
        notes: Gains a note on the labels that the tables correct.
    """
    by_folder = {record.path: record for record in from_folders}
    rows_by_path: dict[str, list[ImageRecord]] = defaultdict(list)
    for row in from_tables:
        rows_by_path[row.path].append(row)

    corrected = []
    for path, rows in rows_by_path.items():
        in_folder = by_folder.pop(path, None) or ImageRecord(path)
        labelled = _agreed_label(rows)
        if labelled and in_folder.labels and not _are_alike(in_folder.labels, labelled.labels):
            corrected.append(f"{path} from {quoted(in_folder.labels)} to {quoted(labelled.labels)}")
        winner = labelled or in_folder
        group = next((row.group for row in rows if row.group), in_folder.group)
        for split in _agreed_splits(rows, in_folder.split, role):
            yield ImageRecord(path, winner.labels, split, group, winner.origin)
    yield from by_folder.values()
    if corrected:
        count = counted(len(corrected), "label")
        notes.add(Topic.LABELS, f"The tables corrected {count} that the folders gave: {some(corrected, 3)}.")


def _are_alike(first: Labels, second: Labels | None) -> bool:
    return first == second or set(map(ClassList(first).spelling, second or ())) == set(first)


def _agreed_label(rows: list[ImageRecord]) -> ImageRecord | None:
    labelled = [row for row in rows if row.labels is not None]
    for row in labelled[1:]:
        first = labelled[0]
        if quoted(row.labels).casefold() != quoted(first.labels).casefold():
            raise VlsslError(
                f"{row.path} is {quoted(first.labels)} in {first.origin} and {quoted(row.labels)} in "
                f"{row.origin}. Keep one, or give the table that you mean as the source."
            )
    return labelled[0] if labelled else None


def _agreed_splits(
    rows: list[ImageRecord], folder_split: str, role: Callable[[str], str | None]
) -> list[str]:
    origins = {row.split: row.origin for row in rows if row.split}
    if role(folder_split) in HELD_OUT:  # a list called train.csv does not take an image out of test/
        origins.pop("train", None)
    for held_out in HELD_OUT:
        if held_out in origins and "train" in origins:
            raise VlsslError(
                f"The splits overlap: {rows[0].path} is listed for training in {origins['train']}, and as "
                f"{held_out} in {origins[held_out]}. List each image in one split, and keep only one "
                "division into splits in the folder."
            )
    return [folder_split if split == role(folder_split) else split for split in origins] or [folder_split]


def settle_copies(records: Records, where: str, notes: Notes, *, near: bool = False) -> Records:
    """Give the copies of each picture the same labels. The images must have been checked.

    With `near`, one picture in another format, size or quality counts as a copy too.
    """
    conflicts = _conflicting_copies(records, near and not records.multi_label)
    if not conflicts:
        return records
    if not records.multi_label:
        described = [_describe_copies(records, copies) for copies in conflicts]
        notes.add(
            Topic.LABELS,
            f"{where} gives {counted(len(conflicts), 'picture')} two labels, so neither is used: "
            f"{some(described, 3)}.",
        )
        return records.with_labels({index: None for copies in conflicts for index in copies})

    united = {}
    keep = np.ones(len(records), bool)
    for first, *others in conflicts:
        united[first] = tuple(
            sorted({name for index in (first, *others) for name in records.labels(index) or ()})
        )
        keep[others] = False
    count = counted(len(conflicts), "picture")
    notes.add(Topic.LABELS, f"Gave {count} with several copies every class that any copy has.")
    return records.with_labels(united).subset(keep)


def _picture_numbers(images: ImageSet, near: bool) -> np.ndarray:
    """A number for each image, which it shares with its copies."""
    digests, numbers = np.unique(images.digests, return_inverse=True)
    pictures = np.arange(len(digests))
    if near and len(digests) <= MOST_LABELS_COMPARED and len(np.unique(images.labels)) > 1:
        for pair in near_copies(images, images):
            first, second = pictures[np.searchsorted(digests, pair)]
            pictures[pictures == second] = first
    return pictures[numbers]


def _conflicting_copies(records: Records, near: bool) -> list[list[int]]:
    """The indices of the labelled copies of each picture whose copies disagree."""
    labelled = np.flatnonzero(records.is_labelled)
    pictures = _picture_numbers(records.images.subset(labelled), near)
    order = np.argsort(pictures, kind="stable")
    in_order = labelled[order]
    sorted_pictures, sorted_labels = pictures[order], records.images.labels[in_order]
    differs_from_last = (sorted_pictures[1:] == sorted_pictures[:-1]) & (
        sorted_labels[1:] != sorted_labels[:-1]
    )
    disputed = np.unique(sorted_pictures[1:][differs_from_last])
    starts = np.searchsorted(sorted_pictures, disputed, "left")
    ends = np.searchsorted(sorted_pictures, disputed, "right")
    return sorted(in_order[start:end].tolist() for start, end in zip(starts, ends, strict=True))


def _describe_copies(records: Records, copies: list[int]) -> str:
    one_for_each_label = {records.labels(index): index for index in reversed(copies)}
    shown = sorted(one_for_each_label.values())
    return " = ".join(f"{records.images.name(index)} ({quoted(records.labels(index))})" for index in shown)


def without_guesses(records: Records, sorted_folders: Sequence[Path], notes: Notes) -> Records:
    """Take the label from each copy that still lies where vlssl sorted it."""
    for root in sorted_folders:
        if guesses := _unmoved_copies(records, root):
            records = records.with_labels(dict.fromkeys(guesses))
            notes.add(
                Topic.GUESSES,
                f"Left out {counted(len(guesses), 'unchanged guess')} in {root}. To use them, move "
                "those that you checked into a subfolder of their class, such as `checked`, "
                "or give --accept-guesses.",
            )
    return records


def _unmoved_copies(records: Records, root: Path) -> list[int]:
    placements = read_placements(root)
    digests_by_place = {(placement.folder, placement.file): placement.digest for placement in placements}
    guessed_folders = defaultdict(set)
    for placement in placements:
        guessed_folders[placement.digest].add(placement.folder)
    sorted_into = ClassList(dict.fromkeys(placement.folder for placement in placements))

    # For each picture, the subfolder of `root` that each of its copies lies in now.
    folders_now: dict[str, dict[int, str]] = defaultdict(dict)
    inside = os.path.join(root, "")
    for index in np.flatnonzero(records.is_labelled).tolist():
        path = records.images.name(index)
        if path.startswith(inside):
            folder, file = map(folder_text, os.path.split(path.removeprefix(inside)))
            if os.sep not in folder:
                folder = sorted_into.spelling(folder)  # `Cat` is still the class `cat`
            with suppress(UnreadableImage):
                picture = records.images.digest(index)
                if picture not in guessed_folders:  # an edited copy is known only by its name
                    picture = digests_by_place.get((folder, file), picture)
                folders_now[picture][index] = folder

    unmoved = []
    for picture, folders in folders_now.items():
        if not records.multi_label:
            unmoved += [index for index, folder in folders.items() if folder in guessed_folders[picture]]
        elif set(folders.values()) == guessed_folders[picture]:  # any change vouches for the whole set
            unmoved += folders
    return unmoved
