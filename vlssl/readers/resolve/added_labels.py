"""Labels that arrive later, in a table, a labelling tool's export or a folder of sorted copies."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from vlssl.data.collection import ImageSet, Skipped, counted, some
from vlssl.data.stores import Files
from vlssl.readers.classes.matching import ClassList
from vlssl.readers.classes.numbers import decode_ids, with_names
from vlssl.readers.common.split_names import HELD_OUT
from vlssl.readers.context import Context
from vlssl.readers.notes import Notes, Topic
from vlssl.readers.records import Contents, Labels, Records
from vlssl.readers.resolve.class_names import extend_classes, refuse_typos, respelled
from vlssl.readers.resolve.draft import Draft, readable
from vlssl.readers.resolve.groups import group_at_level, with_missing_groups
from vlssl.readers.resolve.paths import PathMatcher, ambiguous_row
from vlssl.readers.resolve.precedence import quoted, settle_copies
from vlssl.readers.resolve.splits import joined, preferred_splits
from vlssl.readers.sorted_copies import class_name, folder_key, read_placements
from vlssl.readers.tables.guesses import refuse_audit_sheet
from vlssl.readers.tables.table import read_table


class LabelRecord(NamedTuple):
    """A label for one picture, with today's spelling of its classes."""

    image: str  # its name among the training images, or else the path of the file that came with the label
    digest: str
    labels: Labels
    group: str | None
    origin: str


class Correction(NamedTuple):
    """A label that replaced another."""

    image: str
    before: Labels | None
    after: Labels


@dataclass(frozen=True, eq=False)
class AddedLabels:
    """One source of labels, resolved against a draft. Iterating gives a `LabelRecord` for each picture.

    Attributes:
        origin: The source, as messages call it.
        records: One record a picture. None is a validation or test image.
        copies: For each record, the indices of its picture among the draft's training images.
        classes: The draft's classes, and then any that this source adds.
        groups: The group of each image that the source names, labelled or not.
        columns: The headings of its table.
        notes: What to tell the user.
        skipped: Its unreadable images.
    """

    origin: str
    records: Records
    copies: list[list[int]]
    classes: list[str]
    groups: dict[str, str]
    columns: list[str]
    notes: Notes
    skipped: list[Skipped]
    _train: ImageSet

    def __iter__(self) -> Iterator[LabelRecord]:
        images = self.records.images
        for index, copies in enumerate(self.copies):
            name = self._train.name(copies[0]) if copies else images.name(index)
            labels = self.records.labels(index) or ()
            yield LabelRecord(name, images.digest(index), labels, self.records.group(index), self.origin)


def read_label_table(source: Any, context: Context, draft: Draft, skip_missing: bool) -> Contents:
    """Read a table whose rows may mean the draft's images, wherever those lie now, or other files."""
    known = ImageSet.join([draft.train.images, draft.held_out])
    matcher = PathMatcher(source, known=known)
    table = read_table(source, context, matcher)
    refuse_audit_sheet(table.columns, table.name)
    matches = matcher.match([row.reference for row in table.rows])

    labelled = [position for position, row in enumerate(table.rows) if row.labels is not None]
    wanted = [position for position in labelled if table.rows[position].split not in HELD_OUT]
    if held_out := len(labelled) - len(wanted):
        table.notes.add(
            Topic.SPLITS, f"Left out {counted(held_out, 'validation or test row')} of {table.name}."
        )
    for position in wanted:
        if position in matches.ambiguous:
            raise ambiguous_row(table.name, table.rows[position], matches.ambiguous[position])
    missing = [table.rows[position] for position in wanted if position in matches.missing]
    if missing and not skip_missing:
        raise matcher.missing_rows(table.name, missing)
    if missing:
        rows, names = counted(len(missing), "labelled row"), some([row.reference for row in missing])
        table.notes.add(Topic.LABELS, f"Left out {rows} of {table.name} whose image is gone: {names}.")
        wanted = [position for position in wanted if position not in matches.missing]

    def as_records(positions: list[int], with_labels: bool) -> Records:
        """Known images come first, because they need not be files."""
        names = {position: matches.files[position] for position in positions}
        old = [position for position in positions if names[position] in matcher.known_indices]
        new = [position for position in positions if names[position] not in matcher.known_indices]
        old_images = known.subset([matcher.known_indices[names[position]] for position in old])
        images = ImageSet.join([old_images, ImageSet.of(Files(names[position] for position in new))])
        labels, groups = {}, {}
        for index, position in enumerate(old + new):
            row, level = table.rows[position], context.options.group_level
            labels[index] = row.labels if with_labels else None
            if group := row.group or (level and group_at_level(names[position], level)):
                groups[index] = group
        return Records.bare(images).with_labels(labels).with_groups(groups)

    is_wanted = set(wanted)
    only_grouped = [
        position
        for position, row in enumerate(table.rows)
        if row.group and position not in is_wanted and matches.is_found(position)
    ]
    splits = {"train": as_records(wanted, True), "unlabelled": as_records(only_grouped, False)}
    return Contents(table.name, splits, table.notes, columns=table.columns)


def resolve_labels(
    contents: Contents, draft: Draft, context: Context, rename: Callable[[str], str | None] | None
) -> AddedLabels:
    """Check a source's labelled images, match its classes, and find its pictures among the draft's."""
    origin, notes, skipped = contents.name, contents.notes, contents.skipped
    chosen = preferred_splits(contents, "train")
    unused = [
        split for split in contents.splits if split not in chosen and contents.role(split) != "unlabelled"
    ]
    if unused:
        notes.add(Topic.SPLITS, f"Took no labels from these parts of {origin}: {some([*map(repr, unused)])}.")
    records = joined(contents, chosen)
    records = readable(records.subset(records.is_labelled), skipped, with_hashes=True)

    records = with_names(
        records, draft.names_by_id or decode_ids(records.class_names(), draft.listed, origin)
    )
    records = records.renamed(rename or str)
    known = ClassList(draft.classes)
    context.check_class_limit(known.extended(records).names, origin, may_be_ids=True)
    refuse_typos(known, records, origin, context)
    classes = extend_classes(known, records, draft.listed.names, origin, notes)
    records = settle_copies(respelled(records, classes, notes), origin, notes, near=True)
    records = records.subset(records.is_labelled)
    records = records.subset(np.sort(np.unique(records.images.digests, return_index=True)[1]))

    train = draft.train.images
    copies = defaultdict(list)
    for index in np.flatnonzero(np.isin(train.digests, records.images.digests)).tolist():
        copies[train.digest(index)].append(index)
    is_held_out = np.isin(records.images.digests, draft.held_out.digests)
    is_held_out &= ~np.isin(records.images.digests, train.digests)
    if is_held_out.any():
        names = [records.images.name(index) for index in np.flatnonzero(is_held_out).tolist()]
        text = f"{origin} labels validation or test images, which stay as they are: {some(names)}."
        notes.add(Topic.LABELS, text)
    records = records.subset(~is_held_out)
    return AddedLabels(
        origin=origin,
        records=records,
        copies=[copies[records.images.digest(index)] for index in range(len(records))],
        classes=classes.names,
        groups=_groups_by_name(contents),
        columns=contents.columns,
        notes=notes,
        skipped=skipped,
        _train=train,
    )


def _groups_by_name(contents: Contents) -> dict[str, str]:
    groups = {}
    for records in contents.splits.values():
        for index in range(len(records)) if records.group_names else ():
            if group := records.group(index):
                groups[records.images.name(index)] = group
    return groups


def without_refiled(added: AddedLabels, draft: Draft, sorted_folder: Path) -> AddedLabels:
    """Drop the label of each sorted copy whose original has since been moved into another class's folder."""
    folders_then = defaultdict(set)
    for placement in read_placements(sorted_folder):
        if placement.original_folder:
            folders_then[placement.digest].add(placement.original_folder)

    def is_refiled(index: int, record: LabelRecord) -> bool:
        labels, path = draft.train.labels(index), draft.train.images.name(index)
        if labels in (None, record.labels) or record.digest not in folders_then:
            return False
        classes = ClassList(labels or ())
        is_in_class_folder = any(class_name(folder) in classes for folder in Path(path).parts[:-1])
        return is_in_class_folder and folder_key(path) not in folders_then[record.digest]

    kept, refiled = [], []
    for position, (record, copies) in enumerate(zip(added, added.copies, strict=True)):
        if any(is_refiled(index, record) for index in copies):
            refiled.append(record.image)
        else:
            kept.append(position)
    if not refiled:
        return added
    notes = Notes(added.notes)
    notes.add(
        Topic.LABELS,
        f"Took the labels of {some(refiled)} from the folders that they were moved to, and not from their "
        f"copies in {sorted_folder}.",
    )
    copies_kept = [added.copies[position] for position in kept]
    return replace(added, records=added.records.subset(np.array(kept, int)), copies=copies_kept, notes=notes)


def apply_labels(draft: Draft, added: AddedLabels) -> Draft:
    """Label every copy of each picture, and add the pictures that the draft lacks."""
    train = draft.train
    changes: dict[int, Labels | None] = {}
    corrections = []
    for record, copies in zip(added, added.copies, strict=True):
        for index in copies:
            changes[index] = record.labels
            if train.labels(index) not in (None, record.labels):
                corrections.append(Correction(train.images.name(index), train.labels(index), record.labels))
    new = [index for index, copies in enumerate(added.copies) if not copies]
    n_labelled = sum(train.labels(index) is None for index in changes)

    notes = draft.notes.plus(added.notes).plus(
        describe_changes(added.origin, n_labelled, len(new), corrections)
    )
    train = Records.join([train.with_labels(changes), added.records.subset(new)])
    return replace(
        draft,
        classes=added.classes,
        train=with_missing_groups(train, added.groups),
        val=with_missing_groups(draft.val, added.groups),
        test=with_missing_groups(draft.test, added.groups),
        columns=[*draft.columns, *added.columns],
        notes=notes,
        skipped=[*draft.skipped, *added.skipped],
    )


def describe_changes(origin: str, n_labelled: int, n_new_images: int, corrections: list[Correction]) -> Notes:
    """What one source of labels did, with or without a project."""
    notes = Notes()
    additions = f", and added {counted(n_new_images, 'new image')}" if n_new_images else ""
    notes.add(Topic.LABELS, f"{origin} labelled {counted(n_labelled, 'unlabelled image')}{additions}.")
    if corrections:
        changes = [
            f"{image} from {quoted(before)} to {quoted(after)}" for image, before, after in corrections
        ]
        notes.add(Topic.LABELS, f"{origin} corrected {counted(len(changes), 'label')}: {some(changes)}.")
    return notes
