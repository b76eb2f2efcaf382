"""Arguments that several commands take, and the flags of the options that an `Options` class declares."""

import inspect
from collections.abc import Callable, Collection
from pathlib import Path
from typing import Annotated, Any

import typer

from vlssl.options.base import Function, Options, name_keywords
from vlssl.options.data import ENCODING_HELP
from vlssl.options.report import ReportOptions

Model = Annotated[Path, typer.Argument(help="The folder of a model, or of the fit or run that made it.")]
Device = Annotated[str, typer.Option(help=ReportOptions.model_fields["device"].description)]
Encoding = Annotated[str | None, typer.Option(metavar="NAME", help=ENCODING_HELP)]


def with_flags(model: type[Options], omit: Collection[str] = ()) -> Callable[[Function], Function]:
    """Give a command a flag for each field of `model`. It receives them as `**options`.

    One that the user leaves out arrives as None, which `Options.of` takes for not given.
    """

    def add_flags(command: Function) -> Function:
        name_keywords(command, [_parameter(model, name) for name in model.public_names() if name not in omit])
        return command

    return add_flags


def _parameter(model: type[Options], name: str) -> inspect.Parameter:
    field, traits, flag = model.model_fields[name], model.traits(name), model.flag(name)
    flags, description = list(traits.flags or [flag]), field.description
    kind: Any = str  # a path too, since it may also be the name of a data set
    if field.annotation in (bool, bool | None):
        kind, flags = bool, [f"{flag}/{flag.replace('--', '--no-', 1)}"]
    elif field.annotation in (int, int | None):
        kind = int
    elif field.annotation is float:
        kind = float
    elif isinstance(field.default, tuple):
        kind, description = list[str], f"{description} May be repeated."
    shows_default = kind in (int, float, str) and field.default is not None
    declaration = typer.Option(
        *flags,
        help=description,
        metavar=traits.value_name,
        rich_help_panel=traits.section,
        show_default=str(field.default) if shows_default else False,
    )
    annotation = Annotated[kind | None, declaration]
    return inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation)
