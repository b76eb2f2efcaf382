"""The classes that a project has added, renamed, merged and removed, and what each name means now."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import NamedTuple

from vlssl.data.collection import NONE_OF_THESE
from vlssl.readers.records import Labels


class Rename(NamedTuple):
    """A rename, a merge into an existing class, or a removal."""

    old: str
    new: str | None  # None removes the class
    time: datetime | None


def follow_renames(name: str, renames: Iterable[Rename]) -> str:
    """What a class is called after these renames. A removal changes no label, so it changes no name."""
    for old, new, _ in renames:
        if name == old and new:
            name = new
    return name


def follow_all(labels: Labels, renames: Sequence[Rename]) -> Labels:
    """The labels of one image after these renames."""
    return tuple(sorted({follow_renames(name, renames) for name in labels}))


@dataclass
class ClassHistory:
    """A name can be reused, so what it means depends on who says it.

    Suppose that `cat` is renamed to `lion`, and a new class `cat` is added. The folder `cat/` and
    `--classes cat` were there first, and go on meaning `lion`. A label `cat` that is given now means the new
    class. Each of the three maps below serves one of these speakers, and None in one means a removed class.

    Attributes:
        added: The classes that were added, each with the source of labels that brought it, if one did.
        renames: Every rename, in order.
        original_names: For --classes. From each name that was ever renamed, to the present name of the
            first class that had it.
        retired_names: For new labels. From each name that no class has now, to the present name of the
            last class that had it.
        source_names: For the source's folders and tables. From each of their classes that had images when
            its name was renamed or reused, to its present name.
    """

    added: dict[str, str] = field(default_factory=dict)
    renames: list[Rename] = field(default_factory=list)
    original_names: dict[str, str | None] = field(default_factory=dict)
    retired_names: dict[str, str | None] = field(default_factory=dict)
    source_names: dict[str, str] = field(default_factory=dict)

    def __copy__(self) -> "ClassHistory":
        return ClassHistory(
            dict(self.added),
            list(self.renames),
            dict(self.original_names),
            dict(self.retired_names),
            dict(self.source_names),
        )

    def meant_by_label(self, name: str) -> str:
        """The class that a new label means by `name`."""
        return self.retired_names.get(name) or name

    def meant_by_source(self, name: str) -> str:
        """The class that the source means by `name`."""
        return self.source_names.get(name) or self.meant_by_label(name)

    def renamed_since(self, n_earlier_renames: int | None) -> dict[str, str | None]:
        """From each name that was ever renamed, to the class that it means in an option such as --shares.

        Args:
            n_earlier_renames: How many renames there were when the option was given. None means now.
        """
        later = [] if n_earlier_renames is None else self.renames[n_earlier_renames:]
        followed = {old: follow_renames(old, later) for old in self.original_names}
        return {old: self.retired_names.get(name, name) for old, name in followed.items()}

    def renames_after(self, time: datetime) -> list[Rename]:
        return [rename for rename in self.renames if rename.time and rename.time > time]

    def all_names(self) -> list[str]:
        """Every name that the history mentions, past or present."""
        names = [*self.original_names, *self.original_names.values(), *self.added]
        return list(dict.fromkeys(filter(None, names)))

    def pin_source_classes(self, names: Iterable[str]) -> None:
        """Let these classes of the source keep their meaning, even if their names are reused."""
        for name in names:
            self.source_names[name] = self.meant_by_source(name)

    def add(self, name: str, origin: str) -> None:
        self.added.setdefault(name, origin)
        self.revive(name)

    def revive(self, name: str) -> None:
        """Record that a class has this name again."""
        self.retired_names.pop(name, None)

    def rename(self, rename: Rename) -> None:
        old, new, _ = rename

        def after(name: str | None) -> str | None:
            return new if name == old else name

        self.renames.append(rename)

        self.original_names = {name: after(now) for name, now in self.original_names.items()}
        self.original_names.setdefault(old, new)

        self.retired_names = {name: after(now) for name, now in self.retired_names.items() if name != new}
        self.retired_names[old] = new

        source_names, self.source_names = self.source_names, {}
        for name, now in source_names.items():
            if new_name := after(now):
                self.source_names[name] = new_name

        added, self.added = self.added, {}
        for name, origin in added.items():
            new_name = after(name)
            if new_name and new_name != NONE_OF_THESE:
                self.added.setdefault(new_name, origin)
