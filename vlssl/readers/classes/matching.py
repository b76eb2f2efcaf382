"""One list of classes, in which a class is found under any of its spellings."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from difflib import SequenceMatcher, get_close_matches
from functools import cached_property

import numpy as np

from vlssl.data.collection import ImageSet, some
from vlssl.readers.classes.names import SIMILAR, clean_name
from vlssl.readers.common.text import tidy
from vlssl.readers.records import Records
from vlssl.runtime.errors import VlsslError

_SHORTEST_WITH_TYPO = 4  # letters: `rat` is no typo for `cat`
_SHORTEST_WITH_TWO_TYPOS = 10
_MOST_TYPOS = 2
_NAMES_SHOWN = 5


def _without_case(name: str) -> str:
    return tidy(name).casefold()


def _without_separators(name: str) -> str:
    """`001.Sea_Lake`, `SeaLake` and `sea lake` agree in this form. `C` and `C++` do not."""
    return re.sub(r"\s|(?<=[^\W\d])-(?=\w)|(?<=\d)\.0$", "", clean_name(name)).replace("’", "'")


_NORMAL_FORMS = (tidy, _without_case, _without_separators)  # from the strictest to the loosest


class _Letters:
    """Counts of the characters in some names. They rule out most names before a slow comparison with each."""

    def __init__(self, names: list[str]) -> None:
        self.names = names
        self.lengths = np.array([len(name) for name in names], int)
        self._counts: dict[str, np.ndarray] = defaultdict(lambda: np.zeros(len(names), np.int32))
        for position, name in enumerate(names):
            for character, count in Counter(name).items():
                self._counts[character][position] = count

    def shared_with(self, text: str) -> np.ndarray:
        """The number (names,) of characters that each name has in common with `text`, in any order."""
        shared = np.zeros(len(self.names), np.int32)
        for character, count in Counter(text).items():
            if character in self._counts:
                shared += np.minimum(self._counts[character], count)
        return shared


class ClassList:
    """Classes in order. A class is found by its exact name, or else by a spelling that fits only it."""

    def __init__(self, names: Iterable[str] = ()) -> None:
        self.names = list(names)
        self._positions: dict[Callable[[str], str], dict[str, list[int]]] = {}
        for normalise in _NORMAL_FORMS:
            self._positions[normalise] = defaultdict(list)
            for position, name in enumerate(self.names):
                self._positions[normalise][normalise(name)].append(position)

    def __contains__(self, name: str) -> bool:
        return self.index(name) is not None

    def index(self, name: str) -> int | None:
        for normalise, positions in self._positions.items() if self.names else ():
            matches = positions.get(normalise(name), [])
            if len(matches) == 1:
                return matches[0]
        return None

    def spelling(self, name: str) -> str:
        """This list's spelling of a class, or `name` itself if the list lacks it."""
        position = self.index(name)
        return name if position is None else self.names[position]

    def extended(self, records: Records) -> "ClassList":
        """With the new classes of `records` at the end. Of names that differ in case, the commonest wins."""
        sizes = records.class_sizes()
        official = set(records.declared) if records.ordered else set()
        spellings = defaultdict(list)
        for name in records.class_names():
            if name not in self:
                spellings[name if name in official else _without_case(name)].append(name)
        new = [max(names, key=lambda name: (sizes[name], name)) for names in spellings.values()]
        return ClassList([*self.names, *(new if official else sorted(new))])

    def relabel(self, batches: Iterable[Records]) -> ImageSet:
        """The records as one set of images, whose labels index this list."""
        return ImageSet.join([records.to_images(self.index, len(self.names)) for records in batches])

    def require(self, batches: Iterable[Records], holder: str, owner: str, cure: str) -> None:
        """Refuse images of classes that this list lacks. `holder` has the images, and `owner` the list."""
        used = dict.fromkeys(name for records in batches for name in sorted(records.class_sizes()))
        if unknown := [name for name in used if name not in self]:
            raise VlsslError(f"{holder} has classes that {owner} lacks: {self.describe(unknown)}. {cure}")

    def nearest(self, name: str) -> str | None:
        matches = get_close_matches(name, self.names, n=1)
        return matches[0] if matches else None

    def describe(self, unknown: Sequence[str]) -> str:
        """Names that this list lacks, for a message, each with the class that it may have meant."""
        described = []
        for position, name in enumerate(unknown):
            nearest = self.nearest(name) if position < _NAMES_SHOWN else None
            described.append(f"{name!r} (did you mean {nearest!r}?)" if nearest else repr(name))
        return some(described, _NAMES_SHOWN)

    def has_similar(self, name: str) -> bool:
        """Whether a class looks broadly like `name`, as `cats` and `cta` look like `cat`."""
        letters = self._lower_case_letters
        highest_ratios = 2 * letters.shared_with(name.lower()) / (letters.lengths + len(name.lower()))
        candidates = np.flatnonzero(highest_ratios >= SIMILAR)
        return any(_is_similar(name, self.names[index]) for index in candidates)

    def has_typo(self, name: str) -> bool:
        """Whether `name` is a class with a slip of the keyboard. This is stricter than `has_similar`."""
        typed = _without_separators(name)
        letters = self._letters_by_numbers.get(_numbers_in(typed))  # `grade3` is no typo for `grade2`
        if letters is None:
            return False
        fewest_edits = np.maximum(letters.lengths, len(typed)) - letters.shared_with(typed)
        candidates = [letters.names[index] for index in np.flatnonzero(fewest_edits <= _MOST_TYPOS)]
        return any(_is_typo(typed, meant) for meant in get_close_matches(typed, candidates, n=3))

    @cached_property
    def _lower_case_letters(self) -> _Letters:
        return _Letters([name.lower() for name in self.names])

    @cached_property
    def _letters_by_numbers(self) -> dict[tuple[str, ...], _Letters]:
        by_numbers = defaultdict(list)
        for name in self._positions[_without_separators]:
            by_numbers[_numbers_in(name)].append(name)
        return {numbers: _Letters(names) for numbers, names in by_numbers.items()}


def _numbers_in(name: str) -> tuple[str, ...]:
    return tuple(re.findall(r"\d+", name))


def _is_similar(name: str, other: str) -> bool:
    if not get_close_matches(name, [other]):
        return False
    is_anagram = sorted(name) == sorted(other)
    return is_anagram or SequenceMatcher(None, name.lower(), other.lower()).ratio() >= SIMILAR


def _is_typo(typed: str, meant: str) -> bool:
    shorter, longer = sorted((typed, meant), key=len)
    if len(longer) < _SHORTEST_WITH_TYPO:
        return sorted(typed) == sorted(meant)
    if longer in (prefix + shorter for prefix in ("a", "un", "in", "im", "no")):  # an opposite
        return False
    if (
        typed[:-1] == meant[:-1]
        and len(typed) == len(meant)
        and typed[:-1].endswith(("type", "grade", "class"))
    ):
        return False  # `type_b` is not `type_a`
    return _edit_distance(typed, meant) <= (_MOST_TYPOS if len(shorter) >= _SHORTEST_WITH_TWO_TYPOS else 1)


def _edit_distance(first: str, second: str) -> int:
    """The fewest insertions, deletions, substitutions and swaps of neighbours between two strings."""
    rows = [list(range(len(second) + 1))]
    for i in range(1, len(first) + 1):
        row = [i]
        for j in range(1, len(second) + 1):
            substitution = rows[i - 1][j - 1] + (first[i - 1] != second[j - 1])
            cost = min(substitution, rows[i - 1][j] + 1, row[j - 1] + 1)
            if i > 1 and j > 1 and first[i - 2 : i] == second[j - 2 : j][::-1]:
                cost = min(cost, rows[i - 2][j - 2] + 1)
            row.append(cost)
        rows.append(row)
    return rows[-1][-1]
