"""What the three stages need to know while they read one source."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from vlssl.data.collection import NONE_OF_THESE
from vlssl.options.data import NO_GROUPS, DataOptions
from vlssl.readers.classes.limit import check_class_count
from vlssl.readers.classes.matching import ClassList
from vlssl.readers.common.arrays import ArrayRanges
from vlssl.readers.common.split_names import HELD_OUT
from vlssl.readers.common.text import read_text

_DEFAULT_OPTIONS = DataOptions()


@dataclass(frozen=True)
class Context:
    """The user's options, and the part that one source plays among the others.

    Attributes:
        options: What the user gave.
        prefix: The start of the names of images that have no file, as in `train/123`.
        is_main: Whether this is the main source, which must have the columns that the user named.
        is_pool: Whether the user gave this source as unlabelled images.
        seek_tables: Whether tables in and above a folder may label its images.
        listed_names: The classes that the user listed. Such a name is a class, whatever it looks like.
        extra_names: More names that are classes if the source has them, although the list omits them.
        main_names: The classes that the main source was found to have.
        main_group_columns: The headings of the columns that gave the main source its groups.
        exclude: The real paths of files and folders that serve another purpose.
        by_earlier_rules: Whether to keep the labels that releases 0.1 and 0.2 accepted, and that
            are now dropped or refused. Their runs need this to resume.
        array_ranges: What has been seen of the images that are arrays, in all the sources together.
    """

    options: DataOptions = _DEFAULT_OPTIONS
    prefix: str = "train"
    is_main: bool = True
    is_pool: bool = False
    seek_tables: bool = True
    listed_names: Sequence[str] = ()
    extra_names: Sequence[str] = ()
    main_names: Sequence[str] = ()
    main_group_columns: Sequence[str] = ()
    exclude: Collection[str] = ()
    by_earlier_rules: bool = False
    array_ranges: ArrayRanges = field(default_factory=ArrayRanges, compare=False)

    @property
    def is_held_out(self) -> bool:
        """Whether this source only measures a model, whose classes come from elsewhere."""
        return self.prefix in HELD_OUT

    @cached_property
    def listed_classes(self) -> ClassList:
        return ClassList(self.listed_names)

    @cached_property
    def known_classes(self) -> ClassList:
        """The classes that the user listed, and then the others of the main source."""
        others = [name for name in dict.fromkeys(self.main_names) if name not in self.listed_classes]
        return ClassList([*self.listed_names, *others])

    @cached_property
    def stated_classes(self) -> ClassList:
        """The names that a person has stated to be classes, in the list or elsewhere."""
        others = [name for name in dict.fromkeys(self.extra_names) if name not in self.listed_classes]
        return ClassList([*self.listed_names, *others])

    def check_class_limit(self, names: Iterable[str], where: str, *, may_be_ids: bool = False) -> None:
        """Refuse too many classes, unless the data is exempt. "None of these" is no class."""
        if not self.options.allow_many_classes:
            count = sum(name.casefold() != NONE_OF_THESE for name in names)
            check_class_count(count, where, may_be_ids=may_be_ids)

    def read_text(self, path: Path) -> str:
        """A user's text file, decoded as the options say."""
        return read_text(path, self.options.encoding, utf8_first=self.options.utf8_first)

    @property
    def group_column(self) -> str | None:
        """The column of groups that the user named."""
        return None if self.options.group_column == NO_GROUPS else self.options.group_column

    @property
    def recognises_groups(self) -> bool:
        """Whether to look for groups by their usual names, because the user said nothing about groups."""
        return self.options.group_column is None and self.options.group_level is None
