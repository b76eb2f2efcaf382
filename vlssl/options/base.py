"""What every class of options is built from.

An option is one field of an `Options` class, declared with `option`. Its keyword in Python, its flag on the
command line, both of their help texts and its validation all come from that field.
"""

import inspect
import textwrap
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Self, TypeVar

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, ValidationError, field_validator

from vlssl.runtime.defaults import DEVICE
from vlssl.runtime.errors import VlsslError, did_you_mean

FAST_HELP = "Embed with cheaper arithmetic. It is much faster, and a few close calls may change."
_DOCSTRING_WIDTH = 100

Function = TypeVar("Function", bound=Callable[..., Any])
UserPath = Annotated[Path, AfterValidator(Path.expanduser)]


@dataclass(frozen=True)
class Traits:
    """What a field's type and default do not say about an option.

    Attributes:
        section: The heading under which `--help` lists it.
        flags: Its spellings on the command line, if they are not its name with dashes.
        value_name: What `--help` calls its value, if not the last word of its name.
        remembered: Whether a project keeps it for later commands.
        may_be_path: Whether text in it can name a file, so that a project stores it as an absolute path.
        holds_images: Whether it is a further source of images, which may be in memory.
        names_classes: Whether its value names classes, so that it must follow a project's renames.
        selects_labels: Whether it decides which labels are read from an unchanged source.
        describes_model: Whether a fit records it with the model, for the commands that open that model.
        needs: The switches, of which one must be on for it to have any effect.
        single_label_only: Whether it is refused together with --multi-label.
        hidden: Whether only a migration sets it, so that it has no flag and no help.
    """

    section: str | None = None
    flags: tuple[str, ...] = ()
    value_name: str | None = None
    remembered: bool = True
    may_be_path: bool = False
    holds_images: bool = False
    names_classes: bool = False
    selects_labels: bool = False
    describes_model: bool = False
    needs: tuple[str, ...] = ()
    single_label_only: bool = False
    hidden: bool = False


def option(
    default: Any, description: str, *, least: int | None = None, most: int | None = None, **traits: Any
) -> Any:
    """Declare a field of an `Options` class.

    Args:
        default: Its value unless it is given. A tuple makes the flag repeatable.
        description: Its text in `--help` and in `help()`.
        least: The smallest number that it accepts.
        most: The largest number that it accepts.
        **traits: The fields of `Traits`.
    """
    return Field(default=default, description=description, ge=least, le=most, json_schema_extra=traits)


def device_option() -> Any:
    return option(DEVICE, "Where the model runs: auto, cpu, cuda, cuda:1 or mps.", remembered=False)


def fast_option() -> Any:
    return option(False, FAST_HELP)


def output_option(description: str, value_name: str) -> Any:
    return option(None, description, flags=("--output", "-o"), value_name=value_name, remembered=False)


class Options(BaseModel):
    """Validated options. `model_fields_set` tells which were given, even if at their defaults."""

    model_config = ConfigDict(frozen=True, extra="forbid", coerce_numbers_to_str=True, defer_build=True)

    @classmethod
    def of(cls, **keywords: Any) -> Self:
        """Validate keywords. None stands for an option that is not given.

        Raises:
            VlsslError: If an option is unknown or its value is wrong.
        """
        for name in keywords:
            if name not in cls.model_fields:
                raise VlsslError(f"There is no option {name!r}. {did_you_mean(name, cls.public_names())}")
        try:
            return cls(**{name: value for name, value in keywords.items() if value is not None})
        except ValidationError as error:
            fault = error.errors()[0]
            flag, rule = cls.flag(str(fault["loc"][0])), fault["msg"].replace("Input", "It")
            raise VlsslError(f"{flag} cannot be {fault['input']!r}. {rule}.") from error

    @classmethod
    def traits(cls, name: str) -> Traits:
        declared: Any = cls.model_fields[name].json_schema_extra
        return Traits(**declared)

    @classmethod
    def names_with(cls, trait: str) -> list[str]:
        """The options for which this field of `Traits` is set."""
        return [name for name in cls.model_fields if getattr(cls.traits(name), trait)]

    @classmethod
    def public_names(cls) -> list[str]:
        """The options that a user can give."""
        return [name for name in cls.model_fields if not cls.traits(name).hidden]

    @classmethod
    def flag(cls, name: str) -> str:
        """How the command line spells an option, such as `--max-pool`."""
        flags = cls.traits(name).flags
        return flags[0] if flags else "--" + name.replace("_", "-")

    def given(self) -> dict[str, Any]:
        """The options that were given, by name."""
        return {name: value for name, value in self if name in self.model_fields_set}

    def as_arguments(self, names: Collection[str]) -> list[str]:
        """The words that give these options on the command line. Those that were not given are left out."""
        words = []
        for name, value in self.given().items():
            if name not in names:
                continue
            flag = self.flag(name)
            if isinstance(value, bool):
                words.append(flag if value else flag.replace("--", "--no-", 1))
                continue
            for item in value if isinstance(value, list | tuple) else [value]:
                words += [flag, str(item)]
        return words

    @field_validator("*", mode="before")
    @classmethod
    def _read_iterator(cls, value: Any) -> Any:
        """An option is read more than once, which would exhaust an iterator."""
        return list(value) if isinstance(value, Iterator) else value


def name_keywords(function: Callable[..., Any], keywords: Iterable[inspect.Parameter]) -> None:
    """Show `keywords` in the signature of `function`, in place of its `**options`."""
    signature = inspect.signature(function)
    named = [entry for entry in signature.parameters.values() if entry.kind is not entry.VAR_KEYWORD]
    function.__signature__ = signature.replace(parameters=[*named, *keywords])  # type: ignore[attr-defined]


def documented_with(model: type[Options]) -> Callable[[Function], Function]:
    """Make `help()` and editors show the options of a function that takes them as `**options`.

    The function's behaviour does not change. It calls `model.of(**options)` itself.
    """

    def document(function: Function) -> Function:
        keywords = []
        lines = [inspect.getdoc(function) or "", "", "Keyword Args:"]
        for name in model.public_names():
            field = model.model_fields[name]
            keywords.append(inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=field.default))
            text = f"{name}: {field.description}"
            lines += textwrap.wrap(
                text,
                _DOCSTRING_WIDTH,
                initial_indent=" " * 4,
                subsequent_indent=" " * 8,
                break_on_hyphens=False,
            )
        name_keywords(function, keywords)
        function.__doc__ = "\n".join(lines)
        return function

    return document
