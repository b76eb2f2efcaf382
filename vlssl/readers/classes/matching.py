"""One list of classes, in which a class is found under any of its spellings."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from difflib import SequenceMatcher, get_close_matches

from vlssl.data.collection import ImageSet, some
from vlssl.readers.classes.names import SIMILAR, clean_name
from vlssl.readers.common.text import tidy
from vlssl.readers.records import Records
from vlssl.runtime.errors import VlsslError

_SHORTEST_WITH_TYPO = 4  # letters: `rat` is no typo for `cat`
_SHORTEST_WITH_TWO_TYPOS = 10


def _without_case(name: str) -> str:
    return tidy(name).casefold()


def _without_separators(name: str) -> str:
    """`001.Sea_Lake`, `SeaLake` and `sea lake` agree in this form. `C` and `C++` do not."""
    return re.sub(r"\s|(?<=[^\W\d])-(?=\w)|(?<=\d)\.0$", "", clean_name(name)).replace("’", "'")


_NORMAL_FORMS = (tidy, _without_case, _without_separators)  # from the strictest to the loosest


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
        for name in unknown:
            nearest = self.nearest(name)
            described.append(f"{name!r} (did you mean {nearest!r}?)" if nearest else repr(name))
        return some(described)

    def has_similar(self, name: str) -> bool:
        """Whether a class looks broadly like `name`, as `cats` and `cta` look like `cat`."""
        nearest = self.nearest(name)
        if nearest is None:
            return False
        is_anagram = sorted(name) == sorted(nearest)
        return is_anagram or SequenceMatcher(None, name.lower(), nearest.lower()).ratio() >= SIMILAR

    def has_typo(self, name: str) -> bool:
        """Whether `name` is a class with a slip of the keyboard. This is stricter than `has_similar`."""
        typed = _without_separators(name)
        candidates = self._positions[_without_separators]
        return any(_is_typo(typed, meant) for meant in get_close_matches(typed, list(candidates), n=3))


def _is_typo(typed: str, meant: str) -> bool:
    if re.findall(r"\d+", typed) != re.findall(r"\d+", meant):  # `grade3` is not `grade2`
        return False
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
    return _edit_distance(typed, meant) <= (2 if len(shorter) >= _SHORTEST_WITH_TWO_TYPOS else 1)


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
