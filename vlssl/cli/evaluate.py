"""The command line of `vlssl evaluate`."""

from typing import Annotated, Any

import typer

from vlssl.cli.flags import Model, with_flags
from vlssl.options.evaluate import EvaluateOptions
from vlssl.runtime.console import say


@with_flags(EvaluateOptions)
def evaluate(
    model: Model,
    data: Annotated[str, typer.Argument(help="Labelled images: class folders, a table or a data set.")],
    **options: Any,
) -> None:
    """Measure a model's accuracy on labelled images."""
    from vlssl.commands import evaluate as command

    result = command.evaluate(model, data, **options)
    say(str(result).capitalize() + ".")
    by_class = result.by_class()
    say("Weakest classes: " + ", ".join(f"{name} {by_class[name]:.0%}" for name in result.weakest()))
    if remark := result.remark():
        say(remark)
