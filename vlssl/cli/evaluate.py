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
    from vlssl.evaluation.scores import Scores

    result = command.evaluate(model, data, **options)
    say(str(result).capitalize() + ".")
    say(result.describe_weakest())
    if isinstance(result, Scores) and result.calibration:
        say(f"The confidence is {result.calibration.describe()}.")
    if remark := result.remark():
        say(remark)
