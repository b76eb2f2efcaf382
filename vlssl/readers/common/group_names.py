"""Recognising groups: images that belong together, such as those of one patient, camera or plot."""

import re
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Mapping, Sequence

from vlssl.readers.common.text import cell_text, checked_text, simplified, tidy, without_decimal_zero

# If a table has several such columns, the earliest word here wins: a patient's lesions stay together.
_GROUP_WORDS = (
    *("patient", "subject", "participant", "person", "donor", "individual", "animal", "case", "study"),
    *("lesion", "specimen", "slide", "site", "station", "plot", "location", "camera", "deployment"),
    *("session", "video", "sequence", "seq", "burst", "track", "lot", "wafer", "batch", "group"),
)
_WORDS = "|".join(_GROUP_WORDS)
_GROUP_HEADING = re.compile(rf"({_WORDS})(id|no|nr|num|number|name|code|uid)?")
_GROUP_FOLDER = re.compile(rf"({_WORDS}|p|pt|sub|subj|cam)[_ #-]?(id[_ -]?)?[a-z]?\d[\w-]*", re.IGNORECASE)
# Folders with these words are commonly numbered afresh wherever they lie, unlike a patient's or a site's.
_LOCAL_FOLDER = re.compile(r"(batch|group|session|sequence|seq|burst|track)[_ #-]?\d+", re.IGNORECASE)
_NO_GROUP = ("", "-1", "-", "?", "na", "n/a", "#n/a", "nan", "none", "null", "unknown")


def group_text(cell: object, where: str) -> str | None:
    """The name of the group in a cell, or None if the cell says that it is not known."""
    text = without_decimal_zero(tidy(cell_text(cell)))
    return None if text.casefold() in _NO_GROUP else checked_text(text, where)


def is_group_folder(name: str) -> bool:
    """Whether a folder is named like `patient7` or `sub-01`."""
    return _GROUP_FOLDER.fullmatch(name) is not None


def is_numbered_locally(name: str) -> bool:
    """Whether two folders of this name, such as `batch1`, need not be one group."""
    return _LOCAL_FOLDER.fullmatch(name) is not None


def group_headings(columns: Iterable[str]) -> list[str]:
    """The columns with headings such as `patient_id`, the likeliest first."""
    ranks = {}
    for column in columns:
        if match := _GROUP_HEADING.fullmatch(simplified(column)):
            ranks[column] = _GROUP_WORDS.index(match[1])
    return sorted(ranks, key=ranks.__getitem__)


def recognise_group_column(
    candidates: Mapping[str, Sequence[str | None]], labels: Sequence[Hashable | None]
) -> str | None:
    """The first candidate that really gathers images in groups.

    Args:
        candidates: For each of the `group_headings`, the group of each row.
        labels: The label of each row, or nothing if there are no labels.
    """
    for column, groups in candidates.items():
        sizes = Counter(filter(None, groups))
        if 1 < len(sizes) < sizes.total() and not _is_coarser_label(column, groups, labels):
            return column
    return None


def _is_coarser_label(column: str, groups: Sequence[str | None], labels: Sequence[Hashable | None]) -> bool:
    """A column such as `animal` or `group` that puts each class under one value is a kind of label."""
    if simplified(column) not in ("animal", "group", "person", "lesion", "location", "site", "case"):
        return False
    groups_by_label = defaultdict(set)
    for group, label in zip(groups, labels, strict=False):
        if group and label is not None:
            groups_by_label[label].add(group)
    return bool(groups_by_label) and all(len(found) == 1 for found in groups_by_label.values())
