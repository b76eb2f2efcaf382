"""The lines of a project's log of labels."""

from datetime import datetime
from typing import Annotated, Any, Literal, Self

from pydantic import AliasChoices, AwareDatetime, BaseModel, Field, model_validator

from vlssl.readers.records import Labels

DIGEST_PATTERN = "^[0-9a-f]{32}$"

_ClassName = Annotated[str, Field(min_length=1)]


class Line(BaseModel, strict=True, extra="allow", frozen=True):
    """One act of a person's, or one observation about an image.

    | `do`           | Meaning                                                                            |
    |----------------|------------------------------------------------------------------------------------|
    | `label`        | The image has `label`: a class, a list of classes, or null for no label.           |
    | `skip`         | Do not ask about the image again.                                                  |
    | `forget`       | Take back the image's earlier `label` and `skip` lines, or `only` some of them.    |
    | `found`        | Nothing but the facts below, which have changed.                                   |
    | `add class`    | `label` is a class, even while no image has it.                                    |
    | `rename class` | The class `label` becomes `to`. Two classes merge that way, and null removes one.  |

    Attributes:
        digest: The hash of the image's file.
        origin: The source of labels that the line came from. The file spells this key `from`.
        batch: Names the answers that one key press gave, so that they are saved once and undone together.
        only: The `batch` or the `origin` whose lines a `forget` takes back.
        time: When the person acted.
        late: Whether earlier lines about the image may have a later time, and so win over this one.
        source_classes: Classes of the source that had images, and keep their meaning from here on.

    Any line about an image may also state these facts:
        path: Where the image is.
        pixels: The hash of its pixels, which survives an edit of its metadata.
        source: The classes that the source gives it, in the source's spelling, or null for no label.
        reading: Stands for the options under which `source` was read. See `SourceImages.reading`.
        was: The digest that the same picture had before its metadata was edited.
        outside: Whether the source lacks it, so that it is read from `path`.
        group: The group that a source of labels put it in.
        by_path: Whether an older release wrote the line, which knew an edited image only by its path.
    """

    do: Literal["label", "skip", "forget", "found", "add class", "rename class"]
    label: _ClassName | list[_ClassName] | None = None
    to: _ClassName | None = None
    source_classes: list[str] = []
    path: str = ""
    digest: str = Field(default="", pattern=DIGEST_PATTERN)
    was: str = ""
    pixels: str = ""
    source: list[str] | None = None
    reading: str = ""
    outside: bool = False
    by_path: bool = False
    group: str | None = None
    origin: str = Field(default="", validation_alias=AliasChoices("from", "origin"))
    batch: str = ""
    only: str = ""
    late: bool = False
    time: AwareDatetime | None = Field(default=None, strict=False)

    @model_validator(mode="after")
    def _check_complete(self) -> Self:
        if not self.is_about_a_class and not self.digest:
            raise ValueError("it has no digest")
        if self.is_about_a_class and not isinstance(self.label, str):
            raise ValueError("it has no label")
        if self.do == "label" and not self.states("label"):
            raise ValueError("it has no label")
        return self

    @classmethod
    def of(cls, do: str, **fields: Any) -> Self:
        """A new line. Empty fields are left out, except `label` and `source`, where None has a meaning."""
        stated = {name: value for name, value in fields.items() if value or name in ("label", "source")}
        return cls.model_validate({"do": do, **stated})

    @property
    def is_about_a_class(self) -> bool:
        return self.do in ("add class", "rename class")

    @property
    def labels(self) -> Labels | None:
        if self.label is None:
            return None
        return (self.label,) if isinstance(self.label, str) else tuple(self.label)

    def states(self, name: str) -> bool:
        """Whether the line has this key at all."""
        return name in self.model_fields_set

    def as_json(self) -> dict[str, Any]:
        content = {}
        for name, value in self:
            if self.states(name):
                key = "from" if name == "origin" else name
                content[key] = value.isoformat() if isinstance(value, datetime) else value
        return content
