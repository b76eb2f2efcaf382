"""Groups of images that belong together, such as a patient's, from a column or a level of folders."""

import os
import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

import numpy as np

from vlssl.data.collection import NO_GROUP, Data, ImageSet, counted, some
from vlssl.readers.cells import heading, tidy, whole_text
from vlssl.readers.folders import Listing, Trail, Tree
from vlssl.readers.headings import cell_text, named_column
from vlssl.readers.locating import steps
from vlssl.readers.parts import Found, Options
from vlssl.readers.splits import mention, role
from vlssl.runtime.errors import VlsslError

_UNKNOWN = ("", "-1", "-", "?", "na", "n/a", "#n/a", "nan", "none", "null", "unknown")
_USUAL = re.compile(
    r"(patient|subject|participant|person|donor|lesion|case|study|slide|specimen|animal|individual|camera|"
    r"site|station|plot|location|deployment|sequence|seq|burst|video|track|session|batch|lot|wafer|group)"
    r"(id|no|nr|num|number|name|code|uid)?"
)


def check_grouping(column: str | None, level: int | None) -> None:
    if level is not None and (type(level) is not int or level < 1):
        raise VlsslError(
            f"--group-level cannot be {level!r}. Give 1 for the folder that holds an image, "
            "2 for the one above that, and so on."
        )
    if column is not None and level is not None:
        raise VlsslError("Groups come from --group-column or from --group-level. Give only one of them.")


def group_column(columns: Sequence[str], options: Options, where: str) -> str | None:
    return named_column(columns, options.group, "group", where, required=False)


def group_text(cell: object, where: str) -> str | None:
    text = re.sub(r"^(\d+)\.0$", r"\1", tidy(cell_text(cell)))  # an id that has been through floats
    return None if text.casefold() in _UNKNOWN else whole_text(text, where)


def looks_like_groups(column: str) -> bool:
    return bool(_USUAL.fullmatch(heading(column)))


def unused_groups(columns: Mapping[str, Iterable[object]], options: Options, where: str) -> list[str]:
    """A note on the first of these columns that gathers images in groups, if the user named none."""
    for column, cells in columns.items() if options.group is None and options.group_level is None else ():
        sizes = Counter(filter(None, (group_text(cell, where) for cell in cells)))
        if 1 < len(sizes) < sizes.total():
            return [
                f"The column {column!r} of {where} seems to name groups of images. With --group-column "
                f"{column!r}, the estimate of accuracy keeps each group together, and is not flattered by it."
            ]
    return []


def lift_folders(listing: Listing, level: int, *, is_pool: bool) -> tuple[Listing, dict[str, str]]:
    """The listing as if the groups' folders were not there, and each file's group.

    The level counts up from the depth at which most folders of images lie. So an image that lies deeper
    stays in its group, and one directly in a class's folder has none.
    """
    filled = [_named(trail) for trail, files in listing.images.items() if files and not _pool_start(trail)]
    depths = Counter(map(len, filled))
    depth = max(depths, key=lambda own: (depths[own], own), default=0) - level
    depth = max(depth, 0) if is_pool else depth

    def position(trail: Trail) -> int | None:
        named, start = _named(trail), _pool_start(trail)
        if 0 <= depth < len(named) and (not start or named[depth] < start):
            return named[depth]
        inner = [n for n in named if start and n >= start]  # the pool has no folders of classes
        return inner[-min(level, len(inner))] if inner else None

    groups: dict[str, str] = {}
    lifted = replace(listing, images={}, others={}, filled=set())
    for trail, files in listing.images.items():
        place = position(trail)
        rest = trail if place is None else trail[:place] + trail[place + 1 :]
        groups |= {} if place is None else dict.fromkeys(files, trail[place])
        _add(lifted.images, rest, files)
        _add(lifted.others, rest, listing.others[trail])
        lifted.filled |= {rest} if trail in listing.filled else set()
    return lifted, groups


def _named(trail: Trail) -> list[int]:
    """The places in a trail of the folders that are not splits."""
    return [n for n, name in enumerate(trail) if not role(name) and not (n == 0 and _is_split(name))]


def _is_split(name: str) -> bool:
    """`seg_train`, but not `test_plot_4`."""
    return mention(name) is not None and not re.search(r"\d", name)


def _pool_start(trail: Trail) -> int:
    return next((n for n, name in enumerate(trail, 1) if role(name) == "unlabelled"), 0)


def _add(tree: Tree, trail: Trail, files: list[str]) -> None:
    tree.setdefault(trail, []).extend(files)


def _by_path(found: Found, level: int) -> dict[str, str]:
    """For files that a table or a list names."""
    files = (part.images.name(i) for part in found.splits.values() for i in range(len(part.images)))
    trails = {f: [step for step in steps(f)[:-1] if not role(step)] for f in files if os.path.isabs(f)}
    return {file: trail[-level] for file, trail in trails.items() if len(trail) >= level}


class GroupList:
    """Numbers the groups of several sources. Names that differ only in case are one group."""

    def __init__(self, column: str | None, level: int | None) -> None:
        check_grouping(column, level)
        self._column, self._level = column, level
        self._numbers: dict[str, int] = {}
        self._names: list[str] = []
        self._columns: list[str] = []
        self._files: dict[str, str] = {}  # one source may name the group of another's image

    def _number(self, name: str | None) -> int:
        if name is None:
            return NO_GROUP
        if (number := self._numbers.setdefault(name.casefold(), len(self._names))) == len(self._names):
            self._names.append(name)
        return number

    def _fill(self, images: ImageSet, groups: Mapping[str, str]) -> ImageSet:
        numbers = images.groups.copy()
        for index in np.flatnonzero(numbers == NO_GROUP).tolist() if groups else ():
            numbers[index] = self._number(groups.get(images.name(index)))
        return replace(images, groups=numbers)

    def take(self, found: Found) -> Found:
        """The source, with a number for each image's group."""
        groups = found.groups
        self._columns += found.columns
        if groups is None:
            groups = _by_path(found, self._level) if self._level else {}
        self._files = {file: name for file, name in groups.items() if os.path.isabs(file)} | self._files
        found.splits = {s: replace(p, images=self._fill(p.images, groups)) for s, p in found.splits.items()}
        return found

    def finish(self, data: Data, where: str) -> Data:
        """The data with the groups that it uses, numbered in the order of their names."""
        if self._column is None and self._level is None:
            return data
        sets = [self._fill(images, self._files) for images in (data.train, data.val, data.test)]
        used = sorted({*ImageSet.join(sets).groups.tolist()} - {NO_GROUP}, key=self._names.__getitem__)
        if not used:
            raise self._none_found(where)
        numbers = np.full(len(self._names) + 1, NO_GROUP)
        numbers[used] = np.arange(len(used))
        train, val, test = (replace(images, groups=numbers[images.groups]) for images in sets)
        return replace(data, train=train, val=val, test=test, group_names=[self._names[n] for n in used])

    def _none_found(self, where: str) -> VlsslError:
        if self._level:
            return VlsslError(
                f"No image of {where} has a group's folder at --group-level {self._level}. Give 1 for the "
                "folder that holds an image, 2 for the one above that, and so on."
            )
        columns = list(dict.fromkeys(self._columns))
        cure = f"The columns are: {some(columns, 50)}." if columns else "For folders, use --group-level."
        return VlsslError(f"{where} names no group in a column {self._column!r} (--group-column). {cure}")


def review_groups(data: Data) -> list[str]:
    if not data.group_names:
        return []
    notes = []
    for kind, images in (("validation", data.val), ("test", data.test)):
        if both := spanning(data, images):
            notes.append(
                f"{counted(len(both), 'group')} among both the training and the {kind} images, which "
                f"flatters the accuracy: {some([repr(name) for name in both])}. Keep each on one side."
            )
    if count := int(((data.train.groups == NO_GROUP) & (data.train.labels >= 0)).sum()):
        notes.append(f"No group is known for {counted(count, 'labelled image')}, so each stands alone.")
    return notes


def spanning(data: Data, held_out: ImageSet) -> list[str]:
    """The groups with images both in `held_out` and among the training images, labelled or not."""
    return [data.group_names[n] for n in np.intersect1d(data.train.groups, held_out.groups) if n != NO_GROUP]
