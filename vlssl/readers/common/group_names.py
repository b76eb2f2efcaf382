"""Recognising groups: images that belong together, such as those of one patient, camera or plot."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence

from vlssl.readers.common.split_names import split_role
from vlssl.readers.common.text import cell_text, checked_text, simplified, tidy, without_decimal_zero

# A column with one of these words names whom an image shows, even if each has only one image in the table.
_SUBJECT_WORDS = ("patient", "mrn", "subject", "participant", "donor", "individual")
# If a table has several such columns, the earliest word here wins: a patient's lesions stay together.
_GROUP_WORDS = (
    *_SUBJECT_WORDS,
    *("person", "pid", "animal", "mouse", "rat", "case", "study", "accession", "exam", "series"),
    *("lesion", "specimen", "slide", "site", "station", "plot", "location", "camera", "deployment"),
    *("session", "video", "sequence", "seq", "burst", "track", "lot", "wafer", "batch", "group"),
)
_WORDS_THAT_NEED_AN_ID = ("mouse", "rat", "exam", "series")  # alone, these are as often a class
_OFTEN_A_LABEL = ("animal", "group", "person", "lesion", "location", "site", "case")
_WORDS = "|".join(_GROUP_WORDS)
_GROUP_HEADING = re.compile(rf"({_WORDS})(id|identifier|no|nr|num|number|name|code|(instance)?uu?id)?")
_NAMED_FOLDER = re.compile(
    r"(patient|subject|participant|donor)[_ #-](?!(data|images?|photos|scans|files)$)\w[\w -]*", re.IGNORECASE
)
_GROUP_FOLDER = re.compile(rf"({_WORDS}|p|pt|sub|subj|cam)[_ #-]?(id[_ -]?)?[a-z]?\d[\w-]*", re.IGNORECASE)
# Folders with these words are commonly numbered afresh wherever they lie, unlike a patient's or a site's.
_LOCAL_FOLDER = re.compile(r"(batch|group|session|sequence|seq|burst|track)[_ #-]?\d+", re.IGNORECASE)
_NO_GROUP = ("", "-1", "-", "?", "na", "n/a", "#n/a", "nan", "none", "null", "unknown")


def group_text(cell: object, where: str) -> str | None:
    """The name of the group in a cell, or None if the cell says that it is not known."""
    text = without_decimal_zero(tidy(cell_text(cell)))
    return None if text.casefold() in _NO_GROUP else checked_text(text, where)


def group_folder_depth(trail: Sequence[str], is_class: Callable[[str], bool]) -> int | None:
    """The place among nested folders of the first that is named like `patient7` or `sub-01`, if any is.

    A name such as `patient_ann` counts only above or below another folder. Alone, it is as likely a class.
    """
    is_nested = sum(not split_role(name) for name in trail) > 1
    for depth, name in enumerate(trail):
        is_like_a_group = _GROUP_FOLDER.fullmatch(name) or (is_nested and _NAMED_FOLDER.fullmatch(name))
        if is_like_a_group and not is_class(name):
            return depth
    return None


def is_numbered_locally(name: str) -> bool:
    """Whether two folders of this name, such as `batch1`, need not be one group."""
    return _LOCAL_FOLDER.fullmatch(name) is not None


def _group_word(column: str) -> str | None:
    heading = simplified(column)
    match = _GROUP_HEADING.fullmatch(heading)
    return match[1] if match and heading not in _WORDS_THAT_NEED_AN_ID else None


def group_headings(columns: Iterable[str]) -> list[str]:
    """The columns with headings such as `patient_id`, the likeliest first."""
    ranks = {column: _GROUP_WORDS.index(word) for column in columns if (word := _group_word(column))}
    return sorted(ranks, key=ranks.__getitem__)


def recognise_group_column(
    candidates: Mapping[str, Sequence[str | None]],
    labels: Sequence[Hashable | None],
    *,
    in_use: Sequence[str] = (),
    has_group_folders: bool = False,
) -> str | None:
    """The column of one table that names the groups, if any does.

    A column may gather no images within its table, and yet name the groups of another table, as that of a
    test set with one image a patient does. So such a column is taken if there is no better one.

    Args:
        candidates: For each of the `group_headings`, the group of each row.
        labels: The label of each row, or nothing if there are no labels.
        in_use: The headings that give the groups of the main source.
        has_group_folders: Whether the images' paths name groups too.
    """
    for column in candidates:
        if simplified(column) in map(simplified, in_use):
            return column
    fallback = None
    for column, groups in candidates.items():
        sizes = Counter(filter(None, groups))
        if not sizes or _is_coarser_label(column, groups, labels):
            continue
        gathers_images = 1 < len(sizes) < sizes.total()
        names_subjects = _group_word(column) in _SUBJECT_WORDS
        if gathers_images or (names_subjects and len(sizes) > 1):
            return column
        if fallback is None and (names_subjects or not (has_group_folders or _counts_rows(groups))):
            fallback = column
    return fallback


def _counts_rows(groups: Sequence[str | None]) -> bool:
    """Whether these are the rows' numbers, which start afresh in every table."""
    return any(all(group == str(row) for row, group in enumerate(groups, start)) for start in (0, 1))


def _is_coarser_label(column: str, groups: Sequence[str | None], labels: Sequence[Hashable | None]) -> bool:
    """A column that puts each class under one value is a kind of label, unless it holds subjects' ids."""
    groups_by_label = defaultdict(set)
    for group, label in zip(groups, labels, strict=False):
        if group and label is not None:
            groups_by_label[label].add(group)
    if not groups_by_label or any(len(found) > 1 for found in groups_by_label.values()):
        return False
    repeats_labels = all(tuple(found) == label for label, found in groups_by_label.items())
    if repeats_labels or simplified(column) in _OFTEN_A_LABEL:
        return True
    if _group_word(column) in _SUBJECT_WORDS:
        return False
    # With a single label for each class, any column has one value for each.
    return sum(label is not None for label in labels) > len(groups_by_label)
