"""One list of classes from several sources' spellings."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from difflib import SequenceMatcher, get_close_matches

from vlssl.data.collection import ImageSet, some
from vlssl.readers.cells import tidy
from vlssl.readers.names import clean_name
from vlssl.readers.parts import Options, Part
from vlssl.runtime.errors import VlsslError


def _folded(name: str) -> str:
    return tidy(name).casefold()


def _bare(name: str) -> str:
    """`001.Sea_Lake`, `SeaLake` and `sea lake` agree. `C` and `C++` do not."""
    return re.sub(r"\s|(?<=[^\W\d])-(?=\w)|(?<=\d)\.0$", "", clean_name(name)).replace("’", "'")


class ClassList:
    """Classes in order, found by exact name or else by a spelling that fits only one of them."""

    def __init__(self, names: Iterable[str] = ()) -> None:
        self.names: list[str] = []
        self.respelt: dict[str, str] = {}
        self._keys: dict[Callable[[str], str], dict[str, list[int]]] = {
            key: defaultdict(list) for key in (tidy, _folded, _bare)
        }
        for name in names:
            self._append(name)

    def _append(self, name: str) -> None:
        for key, positions in self._keys.items():
            positions[key(name)].append(len(self.names))
        self.names.append(name)

    def index(self, name: str) -> int | None:
        for key, positions in self._keys.items():
            if len(matches := positions.get(key(name), [])) == 1:
                if key is not tidy:
                    self.respelt[name] = self.names[matches[0]]
                return matches[0]
        return None

    def unknown(self, parts: Iterable[Part], *, used_only: bool = False) -> list[str]:
        """The parts' classes that are not in the list."""
        names = [name for part in parts for name in (part.used_names() if used_only else part.names)]
        return [name for name in dict.fromkeys(names) if self.index(name) is None]

    def extend(self, parts: Sequence[Part]) -> list[str]:
        """Add the parts' new classes. Of names that differ only in case, the commonest is kept."""
        uses: Counter[str] = Counter()
        for part in parts:
            counts = part.images.class_sizes(len(part.names))
            uses.update(dict(zip(part.names, counts.tolist(), strict=True)))
        declared = [name for part in parts if part.ordered for name in part.names]
        spellings: dict[str, list[str]] = defaultdict(list)
        for name in self.unknown(parts):
            spellings[name if name in declared else _folded(name)].append(name)
        new = [max(group, key=lambda name: (uses[name], name)) for group in spellings.values()]
        new = new if declared else sorted(new)
        for name in new:
            self._append(name)
        return new

    def relabel(self, parts: Iterable[Part]) -> ImageSet:
        """The parts as one set, with labels that index this list."""
        sets = []
        for part in parts:
            positions = [self.index(name) for name in part.names]
            sets.append(part.images.relabelled(positions, len(self.names)))
        return ImageSet.join(sets)

    def near(self, name: str) -> str | None:
        return next(iter(get_close_matches(name, self.names, n=1)), None)

    def describe(self, names: Sequence[str]) -> str:
        return some(
            [f"{n!r}" + (f" (did you mean {near!r}?)" if (near := self.near(n)) else "") for n in names]
        )

    def require(self, parts: Sequence[Part], who: str, owner: str, cure: str) -> None:
        if unknown := self.unknown(parts, used_only=True):
            raise VlsslError(f"{who} has classes that {owner} lacks: {self.describe(unknown)}. {cure}")


def known_classes(options: Options) -> ClassList:
    """Those that the user listed, and those of the main source."""
    listed = ClassList(options.classes)
    return ClassList([*listed.names, *(n for n in dict.fromkeys(options.met) if listed.index(n) is None)])


def _is_slip(name: str, near: str | None) -> bool:
    """`cats` or `cta` for `cat`, but not `rat`."""
    if near is None:
        return False
    return sorted(name) == sorted(near) or SequenceMatcher(None, name.lower(), near.lower()).ratio() >= 0.75


def are_albums(parts: list[Part], catalogue: ClassList) -> bool:
    """Whether folders such as 2023 and holiday have nothing to do with the classes that were given."""
    names = {name for part in parts for name in part.names}
    related = any(catalogue.index(name) is not None or catalogue.near(name) for name in names)
    return bool(names and catalogue.names) and not related


def add_classes(
    catalogue: ClassList, parts: list[Part], given: list[str], where: str, notes: list[str]
) -> None:
    """A list of classes may leave some out, unless what it leaves out looks like a slip of the pen."""
    had_classes, unknown = bool(catalogue.names), catalogue.unknown(parts)
    met = {catalogue.index(name) for part in parts for name in part.names}
    unmet = ClassList(name for position, name in enumerate(given) if position not in met)
    if slips := [name for name in unknown if _is_slip(name, unmet.near(name)) or (given and met == {None})]:
        raise VlsslError(
            f"{where} has classes that the list of classes lacks: {unmet.describe(slips)}. "
            "Spell them alike, or add them to the list."
        )
    if (new := catalogue.extend(parts)) and had_classes:
        notes.append(f"{where} adds to the classes: {some([repr(name) for name in new])}.")
