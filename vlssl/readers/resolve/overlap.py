"""The one check of overlap between the images that a model learns from and those that measure it.

The held-out side always stays whole. Training gives way to validation and test, and validation to test.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from vlssl.data.collection import (
    NO_GROUP,
    Data,
    ImageSet,
    Overlap,
    OverlapKind,
    OverlapMatch,
    Skipped,
    some,
)
from vlssl.data.overlap import OverlapCounts
from vlssl.readers.copies import near_copies
from vlssl.runtime.errors import VlsslError

_SPLIT_WORDS = {"test": "test", "val": "validation"}
_REASONS = {
    OverlapKind.EXACT: "a copy of a {} image",
    OverlapKind.NEAR: "a near copy of a {} image",
    OverlapKind.GROUP: "in the group of a {} image",
}


class _Found(NamedTuple):
    """What one image overlaps."""

    kind: OverlapKind
    held_out_split: str
    held_out_index: int


def without_overlap(data: Data, *, near: bool = True, keep: bool = False, strict: bool = True) -> Data:
    """`data` without the images that overlap a held-out set, which count as skipped. No label is changed.

    Args:
        data: If it has been checked already, it comes back as it is.
        near: Whether to seek near copies too.
        keep: Whether only to record the overlap, as for a published split.
        strict: Whether to refuse data in which some class loses all its labels.
    """
    if data.overlap is not None or not len(data.val) + len(data.test):
        return data
    splits = data.splits()
    found = {
        "train": _find(data.train, {"test": data.test, "val": data.val}, near=near, groups=True),
        "val": _find(data.val, {"test": data.test}, near=near, groups=False),
    }
    matches, remaining, overlapping = [], {}, {}
    for split, by_index in found.items():
        images = splits[split]
        for index, (kind, held_out_split, held_out_index) in sorted(by_index.items()):
            held_out = splits[held_out_split].name(held_out_index)
            is_labelled = bool(images.labels[index] >= 0)
            matches.append(
                OverlapMatch(images.name(index), split, is_labelled, kind, held_out, held_out_split)
            )
        overlaps = np.isin(np.arange(len(images)), list(by_index))
        remaining[split], overlapping[split] = images.subset(~overlaps), images.subset(overlaps)

    checked = replace(data, overlap=Overlap(matches, overlapping["train"], near, keep))
    counts = OverlapCounts.of(checked)
    assert counts is not None
    checked = replace(checked, notes=[*data.notes, *counts.sentences()])
    if keep or not matches:
        return checked
    skipped = [*data.skipped, *map(_as_skipped, matches)]
    checked = replace(checked, train=remaining["train"], val=remaining["val"], skipped=skipped)
    _require_labels(data, checked, strict)
    if strict and data.groups_are_recognised:
        _refuse_costly_guess(data, matches)
    return checked


def _find(images: ImageSet, held_out: dict[str, ImageSet], *, near: bool, groups: bool) -> dict[int, _Found]:
    """By index, the first held-out image that each of `images` overlaps, in the order of `OverlapKind`."""
    found: dict[int, _Found] = {}
    digests = images.all_digests()

    def add(kind: OverlapKind, split: str, keys: np.ndarray, held_out_index_by_key: dict) -> None:
        is_match = np.isin(keys, np.array(list(held_out_index_by_key), keys.dtype))
        for index in np.flatnonzero(is_match).tolist():
            found.setdefault(index, _Found(kind, split, held_out_index_by_key[keys[index]]))

    by_digest = {split: _first_indices(others.all_digests()) for split, others in held_out.items()}
    for split in held_out:
        add(OverlapKind.EXACT, split, digests, by_digest[split])
    for split, others in held_out.items() if near else ():
        by_copy = {copy: by_digest[split][digest] for digest, copy in near_copies(others, images)}
        add(OverlapKind.NEAR, split, digests, by_copy)
    for split, others in held_out.items() if groups else ():
        by_group = _first_indices(others.groups)
        by_group.pop(NO_GROUP, None)
        add(OverlapKind.GROUP, split, images.groups, by_group)
    return found


def _first_indices(keys: np.ndarray) -> dict:
    distinct, indices = np.unique(keys, return_index=True)
    return dict(zip(distinct.tolist(), indices.tolist(), strict=True))


def _as_skipped(match: OverlapMatch) -> Skipped:
    reason = _REASONS[match.kind].format(_SPLIT_WORDS[match.held_out_split])
    return Skipped(match.path, f"{reason} ({match.held_out_path})")


def _refuse_costly_guess(data: Data, matches: list[OverlapMatch]) -> None:
    """Groups that were only recognised by their names must not take most of the labels out of a split."""
    grouped = [match for match in matches if match.kind is OverlapKind.GROUP and match.is_labelled]
    n_labelled = int((data.train.labels >= 0).sum())
    if 2 * len(grouped) <= n_labelled:
        return
    raise VlsslError(
        f"{len(grouped):,} of the {n_labelled:,} labelled images seem to share a group with an image that "
        f"measures the model, as {grouped[0].path} does with {grouped[0].held_out_path}. "
        f"{cures_for_recognised_groups(data.group_names)} In a recipe, that is data.group_column=none."
    )


def cures_for_recognised_groups(names: Sequence[str]) -> str:
    """How to say whether the groups that vlssl recognised are real."""
    return (
        f"If {some([repr(name) for name in names], 3)} are groups, such as patients, keep each on one side, "
        "or name them with --group-column or --group-level to have those images left out. If they are not, "
        "give --group-column none."
    )


def _require_labels(before: Data, after: Data, strict: bool) -> None:
    """Refuse to go on without any image or, if `strict`, without any of the labels that some class had."""
    had, has = before.class_counts(before.train), after.class_counts(after.train)
    emptied = [repr(name) for name in before.classes if had[name] and not has[name]]
    if len(after.train) and not (emptied and strict):
        return
    assert after.overlap is not None
    matches = [match for match in after.overlap.matches if match.split == "train"]
    example = _as_skipped(next((match for match in matches if match.is_labelled), matches[0]))
    subject = f"Every labelled image of {some(emptied)}" if len(after.train) else "Every training image"
    cure = "Add other labelled images, or take those out of the test and validation sets."
    if any(match.kind is OverlapKind.GROUP for match in matches):
        cure += " Each group must lie on one side."
        if before.groups_are_recognised:
            cure += (
                f" If {some([repr(name) for name in before.group_names], 3)} are not groups, give "
                "--group-column none (data.group_column=none in a recipe)."
            )
    raise VlsslError(
        f"{subject} overlaps the images that measure the model, so none is left to learn from. "
        f"For example, {example.path} is {example.reason}. {cure}"
    )
