"""Laying the state of a project's log over its source."""

import os
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from vlssl.data.collection import DIGEST, NONE_OF_THESE, counted, some
from vlssl.options.data import NO_GROUPS
from vlssl.project.source_images import SourceImages
from vlssl.project.state import State
from vlssl.readers.classes.lists import ListedClasses
from vlssl.readers.classes.matching import ClassList
from vlssl.readers.notes import Notes, Topic
from vlssl.readers.records import Labels, Records
from vlssl.readers.resolve.draft import Draft
from vlssl.readers.resolve.groups import with_missing_groups
from vlssl.runtime.errors import VlsslError


def in_project_spelling(draft: Draft, state: State) -> Draft:
    """The source, with the project's spelling for each class that the project knew first.

    So a new folder `fox/` belongs to a class `Fox` that was added on the page.
    """
    in_use = sorted(state.classes_in_use - {NONE_OF_THESE})
    known = ClassList(dict.fromkeys([*state.classes.all_names(), *in_use]))
    spellings: dict[str, str] = {}
    taken = set(draft.classes)
    for name in draft.classes:
        spelling = known.spelling(name)
        if spelling not in taken:  # `a` and `A` stay apart
            spellings[name] = spelling
            taken.add(spelling)
    if not spellings:
        return draft

    def respell(name: str) -> str:
        return spellings.get(name, name)

    return replace(
        draft,
        classes=list(map(respell, draft.classes)),
        listed=_renamed_list(draft.listed, spellings),
        train=draft.train.renamed(respell),
        val=draft.val.renamed(respell),
        test=draft.test.renamed(respell),
    )


def apply_log(source: SourceImages, state: State, *, allow_unnamed_classes: bool = False) -> Draft:
    """The source with the project's classes, labels and groups.

    Args:
        source: What the reader found.
        state: It must be up to date with the source, as `track_changes` makes it.
        allow_unnamed_classes: Whether held-out images of a class that the project does not have yet lose
            their label. Otherwise the reader's last checks refuse them.
    """
    draft = source.draft
    train = labelled_records(source, state)
    classes = ClassList(current_classes(source, state, train))
    if unwanted := list(source.outside.difference(state.labels)):
        train = train.subset(~np.isin(train.images.digests, np.array(unwanted, DIGEST)))

    def held_out_name(name: str) -> str | None:
        class_name = state.classes.meant_by_source(name)
        may_be_dropped = allow_unnamed_classes or class_name in state.classes.retired_names
        return None if may_be_dropped and class_name not in classes else class_name

    groups = _groups_by_path(source, state)
    return replace(
        draft,
        classes=classes.names,
        listed=_renamed_list(draft.listed, state.classes.original_names),
        train=with_missing_groups(train, groups),
        val=with_missing_groups(draft.val.renamed(held_out_name), groups),
        test=with_missing_groups(draft.test.renamed(held_out_name), groups),
    )


def labelled_records(source: SourceImages, state: State) -> Records:
    """All of the source's training images, with today's labels."""
    train = source.draft.train.renamed(state.classes.meant_by_source)
    changes = {}
    for digest, labels in state.labels.items():
        for index in filter(source.is_training, source.copies.get(digest, ())):
            if labels is not None and len(labels) > 1 and not train.multi_label:
                raise VlsslError(
                    f"The project gives {train.images.name(index)} several classes: {some(labels)}. "
                    "Give --multi-label, or correct that with --labels."
                )
            changes[index] = _for_task(labels, train.multi_label)
    return train.with_labels(changes)


def current_classes(source: SourceImages, state: State, train: Records) -> list[str]:
    """The source's classes, then those that were added, then any other that some label has."""
    from_source = [state.classes.original_names.get(name, name) for name in source.draft.classes]
    in_log = state.classes_in_use - {NONE_OF_THESE} if train.multi_label else state.classes_in_use
    in_use = sorted(in_log.union(train.class_sizes()))
    return list(dict.fromkeys([*filter(None, from_source), *state.classes.added, *in_use]))


def note_absent_images(source: SourceImages, state: State, log_name: str) -> Notes:
    """A note on the labels whose image is not among the training images, if there are any."""
    present = set()
    for digest in state.labels:
        if any(map(source.is_training, source.copies.get(digest, ()))):
            present.add(state.keys[digest])
    absent = []
    for key, picture in state.pictures.items():
        if picture.labels is not None and key not in present:
            absent.append(os.path.basename(picture.path) or key)
    notes = Notes()
    if absent:
        count, names = counted(len(absent), "label"), some(sorted(absent))
        text = f"{log_name} keeps {count} whose image is not among the training images now: {names}."
        notes.add(Topic.LABELS, text)
    return notes


def _for_task(labels: Labels | None, multi_label: bool) -> Labels | None:
    """An image of no class has an empty set of labels in one task, and a reserved label in the other."""
    if labels is None:
        return None
    if multi_label:
        return tuple(sorted(set(labels) - {NONE_OF_THESE}))
    return labels or (NONE_OF_THESE,)


def _groups_by_path(source: SourceImages, state: State) -> dict[str, str]:
    if source.draft.context.options.group_column == NO_GROUPS:
        return {}
    groups = {}
    for digest, key in state.keys.items():
        if group := state.pictures[key].group:
            for index in source.copies.get(digest, ()):
                groups[source.images.name(index)] = group
    return groups


def _renamed_list(listed: ListedClasses, new_names: Mapping[str, str | None]) -> ListedClasses:
    """What --classes gave, under new names. Of two merged classes, the one that stays describes both."""
    names, descriptions = [], {}
    for old_name in listed.names:
        name = new_names.get(old_name, old_name)
        if name is None:
            continue
        names.append(name)
        if old_name in listed.descriptions and (name == old_name or name not in descriptions):
            descriptions[name] = listed.descriptions[old_name]
    return replace(listed, names=list(dict.fromkeys(names)), descriptions=descriptions)
