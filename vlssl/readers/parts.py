"""What every reader returns: named splits whose labels are still the source's own words."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from vlssl.data.collection import UNLABELLED, ImageSet, Skipped
from vlssl.data.stores import Store
from vlssl.readers.cells import tidy
from vlssl.readers.splits import role
from vlssl.runtime.errors import VlsslError, did_you_mean

MULTI_LABEL = "If an image can have several classes, give --multi-label to `fit` or `inspect`."


@dataclass(frozen=True)
class Options:
    """What the user said about a source. In a second one (not `required`), columns apply only if present."""

    path: str | None = None
    label: str | None = None
    required: bool = True
    encoding: str | None = None
    classes: Sequence[str] = ()  # a name that is listed here is a class, whatever else it looks like
    leave_out: Collection[str] = ()  # the real paths that the user named for another purpose
    seek_tables: bool = True  # whether tables in and above a folder may label it
    group: str | None = None  # the column of groups
    group_level: int | None = None  # or which folder above an image is its group
    is_pool: bool = False  # whether the user gave it as unlabelled
    met: Sequence[str] = ()  # the classes of the main source
    multi_label: bool = False


@dataclass(frozen=True)
class Part:
    """Images whose labels index `names`. `ordered` says that the source itself lists its classes so."""

    images: ImageSet
    names: list[str]
    ordered: bool = False

    @classmethod
    def named(cls, store: Store, labels: Sequence[str | None], empty: Iterable[str] = ()) -> "Part":
        """From one name an image, or None. `empty` adds classes that may have no image."""
        names = sorted({*filter(None, labels), *empty})
        index: dict[str | None, int] = {name: position for position, name in enumerate(names)}
        return cls(ImageSet.of(store, [index.get(label, UNLABELLED) for label in labels]), names)

    def renamed(self, names: Sequence[str | None]) -> "Part":
        """With a new name for each class, or None to leave its images unlabelled."""
        index = {name: position for position, name in enumerate(dict.fromkeys(filter(None, names)))}
        images = self.images.relabelled([index.get(name or "") for name in names], len(index))
        return Part(images, list(index), self.ordered)

    def used_names(self) -> list[str]:
        return [self.names[label] for label in np.flatnonzero(self.images.class_sizes(len(self.names)))]

    def without_labels(self) -> "Part":
        return Part(replace(self.images, labels=np.full(len(self.images), UNLABELLED), tags=None), [])


def label_text(value: object) -> str | None:
    """A typed cell as a class name. Text stays as it is (`01`, `NA`); null, NaN and -1 are no label."""
    if isinstance(value, float | np.floating):
        value = None if np.isnan(value) else int(value) if float(value).is_integer() else value
    if value is None or (isinstance(value, int | np.integer) and value == -1):
        return None
    text = tidy(str(value))
    return None if role(text) == "unlabelled" else text or None


@dataclass
class Found:
    """One source, read but not yet matched with the others."""

    where: str
    splits: dict[str, Part]
    notes: list[str] = field(default_factory=list)
    skipped: list[Skipped] = field(default_factory=list)
    is_folder: bool = False  # whether its labels are the names of folders
    layout: str = "images in memory"
    roles: dict[str, str] = field(default_factory=dict)  # of splits whose names alone do not tell
    groups: dict[str, str] | None = None  # by image, where the reader has looked for them
    columns: list[str] = field(default_factory=list)  # of its tables

    def role(self, split: str) -> str | None:
        return self.roles.get(split) or role(split)

    def names_for(self, kind: str, asked: str | None = None) -> list[str]:
        """The splits that play a role, or those asked for, as in `train+validation`."""
        if asked is None:
            return [name for name in self.splits if self.role(name) == kind]
        chosen = []
        for name in map(str.strip, asked.split("+")):
            alike = self.names_for(role(name) or "")
            if name in self.splits or alike:
                chosen += [name] if name in self.splits else alike
            elif role(name) in ("val", "test"):  # a local copy need not have a Hub set's held-out splits
                chosen += self.names_for("test") if kind == "test" else []
            else:
                raise VlsslError(f"{self.where} has no split {name!r}. {did_you_mean(name, self.splits)}")
        return chosen

    def best(self, *kinds: str) -> list[str]:
        """The splits of the first of these roles that the source has, or else all of them."""
        return next(filter(None, map(self.names_for, kinds)), list(self.splits))
