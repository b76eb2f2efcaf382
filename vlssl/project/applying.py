"""Applying a project's labels and classes to data that the reader has read without knowing of them."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from vlssl.data.collection import DIGEST, NONE_OF_THESE, Data, ImageSet, counted, some
from vlssl.data.stores import Files
from vlssl.project.state import Label, State
from vlssl.readers.checks import check
from vlssl.readers.classes import ClassList
from vlssl.readers.layout import Kind
from vlssl.readers.notes import Notes, Topic
from vlssl.readers.options import DataOptions
from vlssl.readers.reading import read_labels, read_source
from vlssl.readers.records import Labels, Records
from vlssl.readers.resolve.added_labels import apply_labels
from vlssl.readers.resolve.draft import Draft
from vlssl.readers.resolve.finish import finish, require_named_columns


class FileLabel(NamedTuple):
    """A label that a source of --labels gave, as the log needs it."""

    path: str
    name: str | None  # None only with --multi-label, whose labels the log does not hold
    origin: str
    outside: bool  # whether the main source lacks the image
    group: str | None


@dataclass(frozen=True)
class ProjectData:
    """A project's data, and what the project needs to know about the reading. Keys are digests."""

    data: Data
    file_labels: dict[str, FileLabel]
    unmatched: set[str]  # the log's labels whose picture is not among the training images
    has_held_out: bool
    ignored_classes: set[str]  # folders that are no class now, and would be if the project had such a class


def read_project_data(
    inputs: Mapping[str, Any],
    state: State,
    log: Path | None,
    label_files: Sequence[str],
    *,
    files_win: bool = False,
    with_answers: bool = True,
    allow_no_classes: bool = False,
    check_columns: bool = False,
) -> ProjectData:
    """Read the source, apply the log, add the files of `labels`, and make the reader's last checks.

    Args:
        inputs: `source`, the fields of `DataOptions`, and any other options of `fit`.
        state: What the log adds up to.
        log: The log's file, if there is one. Its folder is no part of a source around it.
        label_files: Every earlier source of --labels, which is no part of the source either.
        files_win: Whether `labels` is newer than the log, so that it corrects the answers.
        with_answers: False to leave out the answers, but not the classes that they name.
        allow_no_classes: Whether to accept fewer than two classes.
        check_columns: Whether to refuse a named column that no table has.
    """
    options = DataOptions.of(
        **{key: value for key, value in inputs.items() if key in DataOptions.model_fields}
    )
    names = [*state.renamed, *state.renamed.values(), *_classes_in_log(state, False), inputs.get("other")]
    exclude = [str(log), str(log.parent), *label_files] if log else []
    draft = read_source(inputs["source"], options, exclude=exclude, extra_classes=list(filter(None, names)))
    source_digests = draft.train.images.digests
    has_held_out = len(draft.val) + len(draft.test) > 0
    sources = draft.context.options.labels

    draft = apply(draft, state, str(log), with_answers=with_answers, lenient=allow_no_classes and not sources)
    labelled = {digest for digest, label in (state.given | state.labels).items() if label.name}
    unmatched = labelled - _digests(draft.train.images) if labelled else set()
    file_labels = {}
    for source in sources:
        current = ClassList(draft.classes if files_win else ())
        added = read_labels(source, draft, partial(_name_in_a_file, state, current))
        draft = apply_labels(draft, added)
        is_outside = ~np.isin(added.records.images.digests, source_digests)
        for record, outside in zip(added, is_outside.tolist(), strict=True):
            name = record.labels[0] if len(record.labels) == 1 else None
            file_labels[record.digest] = FileLabel(record.image, name, record.origin, outside, record.group)
    if sources and with_answers and not files_win:
        draft = replace(draft, train=overlay(draft.train, state.labels))
    if check_columns and draft.layout.kind is Kind.FOLDER:
        require_named_columns(options, draft.columns, draft.layout.name)
    data = finish(draft, allow_no_classes=allow_no_classes)
    return ProjectData(data, file_labels, unmatched, has_held_out, draft.ignored_classes)


def apply(
    draft: Draft, state: State, where: str, *, with_answers: bool = True, lenient: bool = False
) -> Draft:
    """The draft with the project's renames, classes and labels.

    The labels that came with the source correct the source's, and the answers correct both.
    If `lenient`, held-out images of a class that nobody has named yet lose their label.
    """

    def rename(name: str) -> str | None:
        return state.renamed.get(name, name)

    from_log = _classes_in_log(state, draft.train.multi_label)
    classes = ClassList(dict.fromkeys([*filter(None, map(rename, draft.classes)), *from_log]))

    def rename_held_out(name: str) -> str | None:
        new_name = rename(name)
        return None if new_name is None or (lenient and new_name not in classes) else new_name

    answers = state.labels if with_answers else {}
    train = Records.join([draft.train.renamed(rename), _images_from_outside(draft, state)])
    train = overlay(overlay(train, state.given), answers)
    if state.groups and draft.context.recognises_groups:
        digests = train.images.digests.astype(str).tolist()
        groups = {
            index: state.groups[digest] for index, digest in enumerate(digests) if digest in state.groups
        }
        train = train.with_groups({index: group for index, group in groups.items() if not train.group(index)})

    # Of two merged classes, the description is that of the one whose name stays.
    descriptions = {}
    for name, text in sorted(draft.listed.descriptions.items(), key=lambda item: rename(item[0]) == item[0]):
        if new_name := rename(name):
            descriptions[new_name] = text
    listed_names = list(dict.fromkeys(filter(None, map(rename, draft.listed.names))))
    return replace(
        draft,
        classes=classes.names,
        listed=replace(draft.listed, names=listed_names, descriptions=descriptions),
        train=train,
        val=draft.val.renamed(rename_held_out),
        test=draft.test.renamed(rename_held_out),
        notes=draft.notes.plus(_account(train.images, state.given | answers, where)),
    )


def overlay(records: Records, labels: Mapping[str, Label]) -> Records:
    """The records with `labels`, which are by digest. Where no image has that content, the path decides."""
    if not labels:
        return records
    digests = records.images.digests.astype(str).tolist()
    present = set(digests)
    by_path = {label.path: label for digest, label in labels.items() if digest not in present}
    changes: dict[int, Labels | None] = {}
    for index, digest in enumerate(digests):
        label = labels.get(digest) or (by_path.get(records.images.name(index)) if by_path else None)
        if label is None:
            continue
        if records.multi_label and label.name == NONE_OF_THESE:
            changes[index] = ()
        else:
            changes[index] = (label.name,) if label.name else None
    return records.with_labels(changes)


def _classes_in_log(state: State, multi_label: bool) -> list[str]:
    used = sorted({label.name for label in (state.given | state.labels).values() if label.name})
    return [*state.added, *(name for name in used if name != NONE_OF_THESE or not multi_label)]


def _name_in_a_file(state: State, current: ClassList, name: str) -> str | None:
    """A file of labels may still call a class by a former name."""
    return name if name in current else state.renamed.get(name, name)


def _digests(images: ImageSet) -> set[str]:
    return set(images.digests.astype(str).tolist())


def _images_from_outside(draft: Draft, state: State) -> Records:
    """The images that came with a label, and that the source lacks."""
    labels = state.given | state.labels
    wanted = np.array([digest for digest in state.outside if digest in labels], DIGEST)
    wanted = wanted[~np.isin(wanted, draft.train.images.digests)] if len(wanted) else wanted
    if not len(wanted):
        return Records(ImageSet.join([]))
    images, _ = check(ImageSet.of(Files(state.outside[digest] for digest in wanted.astype(str))))
    known = np.concatenate([draft.train.images.digests, draft.held_out.digests])
    return Records(images.subset(~np.isin(images.digests, known)))


def _account(train: ImageSet, labels: Mapping[str, Label], where: str) -> Notes:
    """Notes on the labels that were taken, and on those whose image has changed or is gone."""
    paths = {digest: label.path for digest, label in labels.items() if label.name}
    present = _digests(train) if paths else set()
    unmatched = sorted(path for digest, path in paths.items() if digest not in present)
    names = set(map(train.name, range(len(train)))) if unmatched else set()
    gone = [os.path.basename(path) for path in unmatched if path not in names]
    notes = Notes()
    if len(paths) > len(gone):
        notes.add(Topic.LABELS, f"Took {counted(len(paths) - len(gone), 'label')} from {where}.")
    if edited := [path for path in unmatched if path in names]:
        notes.add(Topic.LABELS, f"These images have changed since they were labelled: {some(edited)}.")
    if gone:
        count = counted(len(gone), "label")
        text = f"{where} keeps {count} whose image is not among the training images now: {some(gone)}."
        notes.add(Topic.LABELS, text)
    return notes
